"""Learning from pairs of responses."""

METHODS: dict[str, str] = {}

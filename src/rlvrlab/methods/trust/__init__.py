"""Trust regions for several updates a batch."""

METHODS: dict[str, str] = {}

"""Other things to learn from: old rollouts, teachers and hidden states."""

METHODS: dict[str, str] = {}
MEASURES: dict[str, str] = {}

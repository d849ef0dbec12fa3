"""Which of a response's tokens earned its reward."""

METHODS: dict[str, str] = {}

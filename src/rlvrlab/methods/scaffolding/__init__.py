"""Sub-questions before a problem is solved, and judged steps after."""

METHODS: dict[str, str] = {}

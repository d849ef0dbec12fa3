"""Models small enough to describe, and so to vouch for."""

METHODS: dict[str, str] = {}

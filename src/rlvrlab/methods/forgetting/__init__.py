"""Keeping what was once solved."""

METHODS: dict[str, str] = {}

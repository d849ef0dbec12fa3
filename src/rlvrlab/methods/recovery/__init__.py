"""Reaching answers that the policy does not find alone."""

METHODS: dict[str, str] = {}

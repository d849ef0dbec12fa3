"""Other ways to spend generation: stopping early, hints, partners and trees."""

METHODS: dict[str, str] = {}
MEASURES: dict[str, str] = {}

"""Other ways to spend generation: stopping early, hints, partners and trees."""

METHODS = {
    "oc_grpo": "oc_grpo:OcGrpo",
}
MEASURES: dict[str, str] = {}

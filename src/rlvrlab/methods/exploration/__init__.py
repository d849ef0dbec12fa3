"""Other ways to spend generation: stopping early, hints, partners and trees."""

METHODS = {
    "oc_grpo": "oc_grpo:OcGrpo",
    "pair": "pair:Pair",
    "tandem_rl": "tandem:Tandem",
    "trace_tree": "trace_tree:TraceTree",
}
MEASURES = {
    "pair_designs": "pair_replay:PairDesigns",
    "solo": "tandem_measures:Solo",
    "handoff": "tandem_measures:Handoff",
    "drift": "tandem_measures:Drift",
    "legibility": "tandem_measures:Legibility",
}

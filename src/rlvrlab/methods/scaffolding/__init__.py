"""Sub-questions before a problem is solved, and judged steps after."""

METHODS = {"scope_rl": "scope_rl:ScopeRl"}
MEASURES = {"step_quality": "step_quality:StepQuality"}

"""The names that params.yaml may use. A module is imported only when an arm names it."""

from importlib.metadata import entry_points

from rlvrlab.methods import baselines, exploration, merging, reference, selection, supervision, updates

METHODS = {
    key: f"{family.__name__}.{home}"
    for family in (baselines, selection, supervision, reference, exploration, updates, merging)
    for key, home in family.METHODS.items()
}

REWARDS = {
    "math": "rlvrlab.verifiers.rewards:Math",
    "code": "rlvrlab.verifiers.code.reward:Code",
    "environment": "rlvrlab.verifiers.rewards:EpisodeGrade",
}
ENVIRONMENTS = {
    "tools": "rlvrlab.environments.tools:Tools",
    "lookup": "rlvrlab.environments.lookup:Lookup",
}
MEASURES = {
    key: f"{family.__name__}.{home}" for family in (exploration, updates) for key, home in family.MEASURES.items()
}
FUNCTION_REWARD = "rlvrlab.verifiers.functions.reward:Function"  # wraps a user's function


def installed_methods() -> dict[str, str]:
    """Ours, and those of other packages' `rlvrlab.methods` entry points."""
    return {entry.name: entry.value for entry in entry_points(group="rlvrlab.methods")} | METHODS

from rlvrlab.core.parts import Context
from rlvrlab.core.records import Batch, Group, verdicts
from rlvrlab.core.seams import Measure


class Distinct(Measure):
    """How many different texts are among a problem's samples, and among the right ones. Spacing makes no difference."""

    def measure(self, batch: Batch, context: Context) -> list[dict[str, float]]:
        rows: list[dict[str, float]] = [{"distinct/responses": _count(group)} for group in batch]
        for row, group in zip(rows, batch, strict=True):
            if verdicts(group):
                row["distinct/solutions"] = _count([rollout for rollout in group if rollout.correct])
        return rows


def _count(group: Group) -> int:
    return len({tuple(rollout.transcript.split()) for rollout in group})

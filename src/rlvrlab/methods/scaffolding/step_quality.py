from statistics import fmean
from typing import ClassVar

from rlvrlab.core.parts import Context
from rlvrlab.core.records import Batch, Rollout, flatten
from rlvrlab.core.seams import Measure
from rlvrlab.methods.scaffolding.steps import Judging, Kind, Labels


def summary(group: dict[Rollout, Labels]) -> dict[str, float]:
    """Over the responses that have steps and a usable verdict."""
    row = {"unusable_share": fmean(labels is None for labels in group.values())}
    judged = {rollout: labels for rollout, labels in group.items() if labels}
    if judged:
        row["useful_share"] = fmean(labels.count(Kind.USEFUL) / len(labels) for labels in judged.values())
        row["error_share"] = fmean(Kind.ERRONEOUS in labels for labels in judged.values())
    if faulty := [labels for labels in judged.values() if Kind.ERRONEOUS in labels]:
        row["first_error"] = fmean((labels.index(Kind.ERRONEOUS) + 1) / len(labels) for labels in faulty)
    if useful := sum(labels.count(Kind.USEFUL) for labels in judged.values()):
        row["tokens_per_useful"] = sum(rollout.written for rollout in judged) / useful
    return row


class StepQuality(Judging, Measure):
    """How much of each response, right or wrong, a judge finds useful, and where its first error is."""

    prefix: ClassVar[str] = "steps"

    def measure(self, batch: Batch, context: Context) -> list[dict[str, float]]:
        labels = dict(zip(flatten(batch), self.labels(flatten(batch), context), strict=True))
        rows = (summary({rollout: labels[rollout] for rollout in group}) for group in batch)
        return [{f"{self.prefix}/{name}": value for name, value in row.items()} for row in rows]

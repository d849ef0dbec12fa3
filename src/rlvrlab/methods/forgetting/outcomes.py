"""What graded groups say about their problems."""

from rlvrlab.core.records import Batch, accuracy, flatten, verdicts

NEEDS_VERDICTS = (
    "needs to know which responses are right, and the rewards do not say. "
    "Give a reward function the option correct_at: the least score of a right answer."
)


def lacks_verdicts(batch: Batch) -> bool:
    """Whether it has scores, and yet no group has verdicts."""
    return any(rollout.reward is not None for rollout in flatten(batch)) and not any(map(verdicts, batch))


def success_rates(batch: Batch) -> dict[str, float | None]:
    """By problem id, from each problem's first unaided group: a later one may be a supervisor's rewording of it."""
    rates: dict[str, float | None] = {}
    for group in batch:
        if group and group[0].is_unaided:
            rates.setdefault(group[0].problem.id, accuracy(group))
    return rates

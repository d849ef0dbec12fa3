"""The warning for a trust region that never acted.

One update a batch is not refused beforehand: the loss is still sound, and replay makes ratios without a second update.
"""


def unless_fired(metric: str, fired: set[str], what: str) -> str | None:
    if fired & {metric, f"reused/{metric}"}:
        return None
    return (
        f"{what}, so this run did not test it. With one update a batch every ratio is 1. "
        "Raise train.minibatches or train.epochs; if there are several updates already, the policy hardly moved."
    )

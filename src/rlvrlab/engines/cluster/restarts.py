"""Going on after a worker has died. Imports no Ray."""

import sys
from collections.abc import Callable

from rlvrlab.core.errors import UserError

RESTARTS = 3


class WorkerLost(UserError):
    """A worker died, and the others were stopped. The next service gets new ones."""

    def __init__(self, cause: str) -> None:
        super().__init__(f"a worker was lost ({cause}). Check its machine's memory and Ray's logs, then run again.")
        self.cause = cause


def restarting(title: str, work: Callable[[], None]) -> None:
    """`work` must build all its state anew, from what it last saved: parts on the driver are mid-step too."""
    for restart in range(1, RESTARTS + 1):
        try:
            return work()
        except WorkerLost as lost:
            print(f"{title}: a worker was lost ({lost.cause}). Restart {restart} of {RESTARTS}.", file=sys.stderr)
    work()

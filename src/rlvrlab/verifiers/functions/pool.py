"""One reward function, in as many worker processes as there are threads that call it."""

from functools import partial

from rlvrlab.core.errors import UserError
from rlvrlab.verifiers import workers
from rlvrlab.verifiers.functions.styles import Sample
from rlvrlab.verifiers.functions.worker import Caller, Reply, Setup


class Pool:
    def __init__(self, setup: Setup) -> None:
        """Raises UserError if the function cannot be imported or called."""
        self.workers = workers.Pool(partial(Caller, setup), setup.use)
        self.takes_lists, self.place = self.workers.call("introduce")

    def call(self, samples: list[Sample], step: int, timeout: float) -> Reply | str:
        """A string says how the call failed."""
        try:
            reply: Reply | str = self.workers.call("answer", samples, step, timeout=timeout)
        except UserError as error:
            return str(error).rstrip(".")
        except workers.Lost as lost:
            return f"{self.place}: {lost}"
        return reply

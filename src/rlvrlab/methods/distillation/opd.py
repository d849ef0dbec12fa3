from pydantic import NonNegativeFloat, PositiveInt

from rlvrlab.core.parts import Method, Part, Step
from rlvrlab.core.records import Batch, flatten
from rlvrlab.core.seams import StoredResponses, Transform
from rlvrlab.methods.distillation.teaching import TAUGHT, NoPolicyLoss, ReverseKl, teach


class Teach(Transform):
    slot = "teacher"
    writes = TAUGHT
    teacher: str
    top_k: PositiveInt

    @property
    def roles(self) -> frozenset[str]:  # type: ignore[override]
        return frozenset({self.teacher})

    def objection(self, other: Part) -> str | None:
        return "the student must write the responses" if isinstance(other, StoredResponses) else None

    def apply(self, batch: Batch, step: Step) -> Batch:
        teach(flatten(batch), self.teacher, self.top_k, step)
        return batch


class Opd(Method):
    """On-policy distillation: at each token of its own responses, the student moves towards a teacher."""

    teacher: str = "teacher"  # a role
    top_k: PositiveInt = 50
    weight: NonNegativeFloat = 1.0
    alone: bool = True  # if not, the arm's policy loss is added

    def parts(self) -> list[Part]:
        own = [Teach(teacher=self.teacher, top_k=self.top_k), ReverseKl(weight=self.weight)]
        return [*own, NoPolicyLoss()] if self.alone else own

from pydantic import NonNegativeFloat, PositiveInt

from rlvrlab.core.parts import Method, Part
from rlvrlab.methods.ties.extra_novelty import NoveltyBonus
from rlvrlab.methods.ties.extra_regeneration import Regenerate, Regeneration


class Extra(Regeneration, Method):
    """ExTra: rewards right answers that are new, and tries hard problems again from their surest openings."""

    bonus: NonNegativeFloat = 0.1
    history: PositiveInt = 16  # responses of each prompt

    def parts(self) -> list[Part]:
        parts: list[Part] = []
        if self.bonus:
            parts.append(NoveltyBonus(bonus=self.bonus, history=self.history, memory_mb=self.memory_mb))
        if self.regenerate:
            parts.append(Regenerate(**self.model_dump(exclude={"bonus", "history"})))
        return parts

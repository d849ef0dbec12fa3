"""Cuts a call to `generate` into waves whose keys and values fit the token budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from rlvrlab.core.records import TokenIds
from rlvrlab.engines.kv_cache import Cache
from rlvrlab.engines.logits import Draft

SHORTEST_SHARED = 32  # tokens. A copy of a shorter prompt for each row costs less than a second product

Wave = dict[TokenIds, list[Draft]]


@dataclass(frozen=True)
class Size:
    may_share: bool
    rows: int = 0
    prompts: int = 0
    widest: int = 0  # the most rows that one prompt has
    prompt: int = 0  # the longest of each
    response: int = 0
    whole: int = 0

    def with_row(self, context: TokenIds, draft: Draft, siblings: int) -> "Size":
        prompt, response = len(context), len(draft.uniforms)
        return replace(
            self,
            rows=self.rows + 1,
            prompts=self.prompts + (not siblings),
            widest=max(self.widest, siblings + 1),
            prompt=max(self.prompt, prompt),
            response=max(self.response, response),
            whole=max(self.whole, prompt + response),
        )

    @property
    def shares_prompts(self) -> bool:
        """Every prompt is padded to the widest, so a few wide ones among many lone rows gain nothing."""
        is_even = self.prompts < self.rows and self.prompts * self.widest <= 2 * self.rows
        return self.may_share and self.prompt >= SHORTEST_SHARED and is_even

    @property
    def tokens(self) -> int:
        if self.shares_prompts:
            return self.prompts * self.prompt + self.rows * self.response
        return self.rows * self.whole

    def cache(self) -> Cache:
        if self.shares_prompts:
            return Cache(self.rows, self.response - 1, Cache(self.prompts, self.prompt))
        return Cache(self.rows, self.whole - 1)


def waves(
    contexts: Sequence[TokenIds], drafts: Sequence[Draft], budget: int, may_share: bool
) -> Iterator[tuple[Wave, Size]]:
    """Like lengths go together, and so do equal contexts."""
    wave: Wave = {}
    size = Size(may_share)
    rows = sorted(zip(contexts, drafts, strict=True), key=lambda row: (len(row[0]) + len(row[1].uniforms), row[0]))
    for context, draft in rows:
        grown = size.with_row(context, draft, len(wave.get(context, ())))
        if wave and grown.tokens > budget:
            yield wave, size
            wave, grown = {}, Size(may_share).with_row(context, draft, 0)
        wave.setdefault(context, []).append(draft)
        size = grown
    if wave:
        yield wave, size

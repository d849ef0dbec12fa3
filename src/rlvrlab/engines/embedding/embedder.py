"""Texts to unit vectors, whichever encoder fills the role."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from rlvrlab.core.errors import UserError
from rlvrlab.core.files import FORMAT
from rlvrlab.core.hashing import digest
from rlvrlab.core.images import IMAGE
from rlvrlab.core.service import Ledger
from rlvrlab.engines.embedding import EMBEDDER
from rlvrlab.engines.embedding.cache import Embedded, VectorCache
from rlvrlab.engines.embedding.encoders import Encoder
from rlvrlab.engines.endpoint.replies import well_formed

BLANK = "(empty)"  # servers refuse an empty text, and it has no n-grams
AT_ONCE = 256  # texts between writes, so that a kill or a failure loses little


class Embedder:
    """Without a `folder`, nothing goes to disk."""

    def __init__(self, encoder: Encoder, folder: Path | None = None) -> None:
        self.encoder, self.folder = encoder, folder

    @cached_property
    def cache(self) -> VectorCache | None:
        return VectorCache(self.folder / f"{digest(FORMAT, self.encoder.identity)}.sqlite") if self.folder else None

    def embed(self, texts: Sequence[str], ledger: Ledger) -> np.ndarray:
        texts = [well_formed(text).replace(IMAGE, " ").strip() or BLANK for text in texts]
        distinct, found = list(dict.fromkeys(texts)), dict[str, Embedded]()
        for start in range(0, len(distinct), AT_ONCE):
            found |= self._piece(distinct[start : start + AT_ONCE])
        if tokens := sum(each.tokens for each in found.values()):
            ledger[f"{EMBEDDER}/embedded"] += tokens
        if len({len(each.vector) for each in found.values()}) > 1:
            raise UserError(f"the embedder's vectors differ in width, so its model has changed. Delete {self.folder}.")
        return np.stack([found[text].vector for text in texts]) if texts else np.zeros((0, 0), np.float32)

    def _piece(self, texts: list[str]) -> dict[str, Embedded]:
        known, fresh = self.cache.read(texts) if self.cache else {}, {}
        try:
            for text, (vector, tokens) in self.encoder.encode([text for text in texts if text not in known]):
                if not 0 < (length := np.linalg.norm(vector)) < np.inf:
                    raise UserError(f"the embedder gave {text[:40]!r} a zero or NaN vector. Name another under roles.")
                fresh[text] = Embedded((vector / length).astype(np.float32), tokens)
        finally:  # what came before a failure may have been paid for
            known |= self.cache.keep(fresh) if self.cache and fresh else fresh
        return known


def declared(embedder: Embedder | None) -> Embedder:
    if embedder is None:
        raise UserError('a part embeds texts, and did not declare it. Give it roles = frozenset({"embedder"}).')
    return embedder

"""What the vocabularies of models that are trained from nothing share."""

import abc
from collections.abc import Sequence
from typing import Any, Self

from nmt_jax.errors import UserError
from nmt_jax.records import SIDES, SOURCE, TARGET, Direction, SpecialIds
from nmt_jax.vocab.base import Sample
from nmt_jax.vocab.multilingual import MultilingualVocabulary

PAD, END, UNKNOWN = 0, 1, 2


class Own(abc.ABC):
    """It never grows, but by language tokens. Both sides have the three ids above."""

    origins = ()
    source_size = 0
    lossless: bool
    special: SpecialIds

    @abc.abstractmethod
    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]: ...

    @abc.abstractmethod
    def decode(self, ids: Sequence[int], side: str = TARGET) -> str: ...

    def for_direction(self, direction: Direction) -> Self:
        if direction.prefix:
            raise UserError("--prefix is for imported models, such as T5, and this one is not. Leave it out.")
        return self

    def with_languages(self, *directions: Direction, related: str = "") -> Any:
        plain = self.for_direction(directions[0])
        return MultilingualVocabulary(plain).with_languages(*directions, related=related) if directions[1:] else plain

    def extended(self, sample: Sample) -> tuple[Self, dict[str, Any]]:
        if self.lossless:
            return self, {}
        counts = {side: dict.fromkeys(("tokens", "unknown", "lines", "normalised_lines"), 0) for side in SIDES}
        for side, texts in sample():
            count = counts[side]
            for text, ids in zip(texts, self.encode(texts, side), strict=True):
                count["lines"] += 1
                count["tokens"] += len(ids) - 1
                count["unknown"] += ids.count(UNKNOWN)
                count["normalised_lines"] += UNKNOWN not in ids and self.decode(ids, side).split() != text.split()
        return self, {"before": counts, "after": counts, "added": []}

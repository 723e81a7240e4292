"""A vocabulary, and the values of each factor that goes with its words."""

import collections
import dataclasses
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from nmt_jax.errors import UserError
from nmt_jax.records import SOURCE, TARGET, Direction, SpecialIds
from nmt_jax.vocab.base import Kinds, Sample, TokenizerSpec, Vocabulary, packed, unpacked
from nmt_jax.vocab.words import commonest

log = logging.getLogger(__name__)

MOST_VALUES = 200_000
Factors = Mapping[str, Sequence[str]]  # The values of each stream. One that has none shares the words' tokens.


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class FactoredVocabulary:
    """Implements `Vocabulary`, as `plain` does."""

    kind: ClassVar[str] = "factored"

    plain: Vocabulary
    factors: Factors

    @property
    def size(self) -> int:
        return self.plain.size

    @property
    def source_size(self) -> int:
        return self.plain.source_size

    @property
    def special(self) -> SpecialIds:
        return self.plain.special

    @property
    def origins(self) -> Sequence[Sequence[int]]:
        return self.plain.origins

    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        return self.plain.encode(texts, side)

    def decode(self, ids: Sequence[int], side: str = TARGET) -> str:
        return self.plain.decode(ids, side)

    def for_direction(self, direction: Direction) -> "FactoredVocabulary":
        return FactoredVocabulary(self.plain.for_direction(direction), self.factors)

    def with_languages(self, *directions: Direction, related: str = "") -> "FactoredVocabulary":
        return FactoredVocabulary(self.plain.with_languages(*directions, related=related), self.factors)

    def extended(self, sample: Sample) -> tuple["FactoredVocabulary", dict[str, Any]]:
        plain, coverage = self.plain.extended(sample)
        return FactoredVocabulary(plain, self.factors), coverage

    def tokenizer_spec(self) -> TokenizerSpec:
        return self.plain.tokenizer_spec()

    def to_bytes(self) -> bytes:
        return json.dumps({"factors": self.factors, "plain": packed(self.plain)}, ensure_ascii=False).encode()

    @classmethod
    def from_bytes(cls, content: bytes, kinds: Kinds) -> "FactoredVocabulary":
        parts = json.loads(content)
        return cls(unpacked(parts["plain"], kinds), parts["factors"])


def factors_of(vocab: Vocabulary) -> Factors:
    return vocab.factors if isinstance(vocab, FactoredVocabulary) else {}


def find_values(name: str, lines: Iterable[str]) -> list[str]:
    counts = collections.Counter(value for line in lines for value in line.split())
    if len(counts) > MOST_VALUES:
        raise UserError(
            f"{name} has {len(counts):,} different values, and the limit is {MOST_VALUES:,}. "
            f"If they are words, set vocab.shared_factors={name}."
        )
    values = commonest(counts, len(counts), 1)
    log.info("Values of %s (%d): %.200s", name, len(values), " ".join(values[:20]) + " …" * (len(values) > 20))
    return values

"""A vocabulary of words together with the values of their factors, such as parts of speech."""

import collections
import dataclasses
import json
import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Self

from nmt_jax.errors import UserError
from nmt_jax.records import SOURCE, TARGET, Direction, SpecialIds
from nmt_jax.vocab.base import (
    CorpusReader,
    Coverage,
    TokenizerSpec,
    Vocabulary,
    from_nested_json,
    most_frequent,
    to_nested_json,
)

log = logging.getLogger(__name__)

MAX_FACTOR_VALUES = 200_000
_VALUES_IN_LOG = 20

Factors = Mapping[str, Sequence[str]]  # The values of each factor's stream. One with none shares the words' tokens.


@dataclasses.dataclass(frozen=True, repr=False, eq=False)
class FactoredVocabulary(Vocabulary):
    """Leaves the text to `inner`, and holds the factors' values, which `WordAnnotator` encodes."""

    kind = "factored"

    inner: Vocabulary
    factors: Factors

    @property
    def size(self) -> int:
        return self.inner.size

    @property
    def source_size(self) -> int:
        return self.inner.source_size

    @property
    def special(self) -> SpecialIds:
        return self.inner.special

    @property
    def added_token_origins(self) -> Sequence[Sequence[int]]:
        return self.inner.added_token_origins

    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        return self.inner.encode(texts, side)

    def decode(self, ids: Sequence[int], side: str = TARGET) -> str:
        return self.inner.decode(ids, side)

    def for_direction(self, direction: Direction) -> "FactoredVocabulary":
        return FactoredVocabulary(self.inner.for_direction(direction), self.factors)

    def with_languages(self, *directions: Direction, related: str = "") -> "FactoredVocabulary":
        return FactoredVocabulary(self.inner.with_languages(*directions, related=related), self.factors)

    def extend(self, corpus: CorpusReader) -> tuple["FactoredVocabulary", Coverage]:
        inner, coverage = self.inner.extend(corpus)
        return FactoredVocabulary(inner, self.factors), coverage

    def tokenizer_spec(self) -> TokenizerSpec:
        return self.inner.tokenizer_spec()

    def to_bytes(self) -> bytes:
        return json.dumps({"factors": self.factors, "plain": to_nested_json(self.inner)}, ensure_ascii=False).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        stored = json.loads(content)
        return cls(from_nested_json(stored["plain"]), stored["factors"])


def factors_of(vocab: Vocabulary) -> Factors:
    """Returns the values of each factor of any vocabulary."""
    return vocab.factors if isinstance(vocab, FactoredVocabulary) else {}


def collect_factor_values(name: str, lines: Iterable[str]) -> list[str]:
    """Returns the values in the lines of the factor `name`, the most frequent first."""
    counts = collections.Counter(value for line in lines for value in line.split())
    if len(counts) > MAX_FACTOR_VALUES:
        raise UserError(
            f"{name} has {len(counts):,} different values, and the limit is {MAX_FACTOR_VALUES:,}. "
            f"If they are words, set vocab.shared_factors={name}."
        )
    values = most_frequent(counts)
    listing = " ".join(values[:_VALUES_IN_LOG]) + (" …" if len(values) > _VALUES_IN_LOG else "")
    log.info("Values of %s (%d): %.200s", name, len(values), listing)
    return values

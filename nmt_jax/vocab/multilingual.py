"""Vocabularies of models that translate in several directions."""

import dataclasses
import itertools
import json
from collections.abc import Sequence
from typing import Self

from nmt_jax.errors import UserError, argument
from nmt_jax.records import SOURCE, TARGET, Direction, SpecialIds
from nmt_jax.text import languages
from nmt_jax.vocab.base import CorpusReader, Coverage, TokenizerSpec, Vocabulary, from_nested_json, to_nested_json

_LANGUAGE_TOKEN = "<to {}>"  # No word or subword holds a space, so no text is mistaken for it.


@dataclasses.dataclass(frozen=True, repr=False)
class MultilingualVocabulary(Vocabulary):
    """Begins each source with a token that names the target language. These tokens follow those of `inner`."""

    kind = "multilingual"

    inner: Vocabulary
    codes: tuple[str, ...] = ()  # The target languages, in the order of their tokens.
    target_code: str = ""  # One of `codes`, once a direction is set.
    added_token_origins: tuple[tuple[int, ...], ...] = ()

    @property
    def size(self) -> int:
        return self.inner.size + len(self.codes)

    @property
    def source_size(self) -> int:
        return self.inner.source_size + len(self.codes) if self.inner.source_size else 0

    @property
    def special(self) -> SpecialIds:
        special = self.inner.special
        return special._replace(suppressed=(*special.suppressed, *range(self.inner.size, self.size)))

    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        prefix = self._source_prefix() if side == SOURCE else []
        return [prefix + ids for ids in self.inner.encode(texts, side)]

    def decode(self, ids: Sequence[int], side: str = TARGET) -> str:
        first_language_id = self._first_language_id(side)
        return self.inner.decode([token_id for token_id in ids if token_id < first_language_id], side)

    def for_direction(self, direction: Direction) -> "MultilingualVocabulary":
        self.inner.for_direction(direction)  # It refuses a prefix.
        tag = direction.target_lang or self.target_code
        known = ", ".join(self.codes)
        if not tag:
            raise UserError(
                f"This model writes several languages. Choose with {argument('target_lang')}, from {known}."
            )
        if not (code := languages.offered_for(languages.named_by(tag) or tag, self.codes)):
            raise UserError(
                f"The model writes {known}, and not {tag}. Training with {argument('init')} can add a language."
            )
        return dataclasses.replace(self, target_code=code)

    def with_languages(self, *directions: Direction, related: str = "") -> "MultilingualVocabulary":
        targets = [languages.standardize(direction.target_lang) for direction in directions if direction.target_lang]
        new_codes = [code for code in dict.fromkeys(targets) if code not in self.codes]
        related_codes = [self.for_direction(Direction("", related)).target_code] if related else self.codes
        if related_codes and not self.source_size:
            origins = tuple(self.inner.size + self.codes.index(code) for code in related_codes)
        else:
            origins = (0,)  # Padding: no language has a token yet, or its id differs between the two sides.
        vocab = MultilingualVocabulary(
            self.inner, (*self.codes, *new_codes), added_token_origins=(origins,) * len(new_codes)
        )
        if len(directions) > 1:
            return vocab
        return vocab.for_direction(directions[0].with_defaults(Direction("", self.target_code)))

    def extend(self, corpus: CorpusReader) -> tuple[Self, Coverage]:
        _, coverage = self.inner.extend(corpus)
        return self, coverage

    def tokenizer_spec(self) -> TokenizerSpec:
        spec = self.inner.tokenizer_spec()
        language_tokens = {code: _LANGUAGE_TOKEN.format(code) for code in self.codes}
        return dataclasses.replace(
            spec,
            tokens=[*spec.tokens, *language_tokens.values()],
            source_tokens=[*spec.source_tokens, *language_tokens.values()] if spec.source_tokens else (),
            control_ids=(*spec.control_ids, *range(self.inner.size, self.size)),
            source_prefix=self._source_prefix(),
            languages=language_tokens,
            language_marks="target",
        )

    def to_bytes(self) -> bytes:
        stored = {
            "plain": to_nested_json(self.inner),
            "codes": self.codes,
            "target": self.target_code,
            "origins": self.added_token_origins,
        }
        return json.dumps(stored).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        stored = json.loads(content)
        origins = tuple(map(tuple, stored["origins"]))
        return cls(from_nested_json(stored["plain"]), tuple(stored["codes"]), stored["target"], origins)

    def _first_language_id(self, side: str) -> int:
        return self.inner.source_size if side == SOURCE and self.inner.source_size else self.inner.size

    def _source_prefix(self) -> list[int]:
        if not self.target_code:
            return []
        return [self._first_language_id(SOURCE) + self.codes.index(self.target_code)]


class DirectedVocabulary(dict[str, Vocabulary]):
    """A cache of `vocab.for_direction`, by a pair of tags such as `en:de`. The key "" gives `vocab` itself."""

    def __init__(self, vocab: Vocabulary) -> None:
        super().__init__({"": vocab})

    def __missing__(self, direction: str) -> Vocabulary:
        return self.setdefault(direction, self[""].for_direction(Direction.parse(direction)))

    def encode(self, texts: Sequence[str], directions: Sequence[str], side: str) -> list[list[int]]:
        """Returns the ids of each text in its own direction."""
        encoded: list[list[int]] = []
        for direction, run in itertools.groupby(directions):
            start = len(encoded)
            encoded += self[direction].encode(texts[start : start + len(list(run))], side)
        return encoded

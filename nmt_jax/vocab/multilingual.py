"""A vocabulary of our own, with a token at the start of each source that names the target language."""

import dataclasses
import itertools
import json
from collections.abc import Sequence
from typing import Any, ClassVar

from nmt_jax.errors import UserError
from nmt_jax.records import SOURCE, TARGET, Direction, SpecialIds
from nmt_jax.text import languages
from nmt_jax.vocab.base import Kinds, Sample, TokenizerSpec, Vocabulary, packed, unpacked

_TOKEN = "<to {}>"  # No word and no piece holds a space, so no text is taken for it.


@dataclasses.dataclass(frozen=True, repr=False)
class MultilingualVocabulary:
    """Implements `Vocabulary`. The language tokens follow the others, in each side's table."""

    kind: ClassVar[str] = "multilingual"

    plain: Any
    codes: tuple[str, ...] = ()
    target: str = ""  # One of `codes`, once it is directed.
    origins: tuple[tuple[int, ...], ...] = ()

    @property
    def size(self) -> int:
        return self.plain.size + len(self.codes)

    @property
    def source_size(self) -> int:
        return self.plain.source_size and self.plain.source_size + len(self.codes)

    @property
    def special(self) -> SpecialIds:
        special = self.plain.special
        return special._replace(suppressed=(*special.suppressed, *range(self.plain.size, self.size)))

    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        lead = self._lead if side == SOURCE else []
        return [lead + ids for ids in self.plain.encode(texts, side)]

    def decode(self, ids: Sequence[int], side: str = TARGET) -> str:
        first_tag = (side == SOURCE and self.plain.source_size) or self.plain.size
        return self.plain.decode([index for index in ids if index < first_tag], side)

    def for_direction(self, direction: Direction) -> "MultilingualVocabulary":
        self.plain.for_direction(direction)
        tag, known = direction.target_lang or self.target, ", ".join(self.codes)
        if not tag:
            raise UserError(f"This model writes several languages. Choose with --target_lang, from {known}.")
        if not (code := languages.offered_for(languages.named_by(tag) or tag, self.codes)):
            raise UserError(f"The model writes {known}, and not {tag}. `train --init` can add a language.")
        return dataclasses.replace(self, target=code)

    def with_languages(self, *directions: Direction, related: str = "") -> "MultilingualVocabulary":
        """A new token starts from those of the other languages if the sides share their ids, or else from padding."""
        asked = dict.fromkeys(languages.standardize(one.target_lang) for one in directions if one.target_lang)
        new = [code for code in asked if code not in self.codes]
        like = [self.for_direction(Direction("", related)).target] if related else self.codes
        rows = tuple(self.plain.size + self.codes.index(code) for code in like if not self.source_size) or (0,)
        grown = MultilingualVocabulary(self.plain, (*self.codes, *new), origins=(rows,) * len(new))
        return grown if directions[1:] else grown.for_direction(directions[0].with_defaults(Direction("", self.target)))

    def extended(self, sample: Sample) -> tuple["MultilingualVocabulary", dict[str, Any]]:
        return self, self.plain.extended(sample)[1]

    def tokenizer_spec(self) -> TokenizerSpec:
        plain, tags = self.plain.tokenizer_spec(), {code: _TOKEN.format(code) for code in self.codes}
        return dataclasses.replace(
            plain,
            tokens=[*plain.tokens, *tags.values()],
            source_tokens=plain.source_tokens and [*plain.source_tokens, *tags.values()],
            silent=(*plain.silent, *range(self.plain.size, self.size)),
            source_lead=self._lead,
            languages=tags,
            marks="target",
        )

    def to_bytes(self) -> bytes:
        parts = {"plain": packed(self.plain), "codes": self.codes, "target": self.target, "origins": self.origins}
        return json.dumps(parts).encode()

    @classmethod
    def from_bytes(cls, content: bytes, kinds: Kinds) -> "MultilingualVocabulary":
        parts = json.loads(content)
        origins = tuple(map(tuple, parts["origins"]))
        return cls(unpacked(parts["plain"], kinds), tuple(parts["codes"]), parts["target"], origins)

    @property
    def _lead(self) -> list[int]:
        return [(self.plain.source_size or self.plain.size) + self.codes.index(self.target)] if self.target else []


class DirectedVocabulary(dict[str, Vocabulary]):
    """Any vocabulary, as it is for each direction, such as `en:de`. The direction "" leaves it as it is."""

    def __init__(self, vocab: Vocabulary) -> None:
        super().__init__({"": vocab})

    def __missing__(self, direction: str) -> Vocabulary:
        return self.setdefault(direction, self[""].for_direction(Direction.parse(direction)))

    def encode(self, texts: Sequence[str], directions: Sequence[str], side: str) -> list[list[int]]:
        encoded: list[list[int]] = []
        for direction, run in itertools.groupby(directions):
            encoded += self[direction].encode(texts[len(encoded) : len(encoded) + len(list(run))], side)
        return encoded

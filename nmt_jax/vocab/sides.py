"""A vocabulary for each side."""

import dataclasses
import json
from collections.abc import Sequence

from nmt_jax.records import SIDES, SOURCE, TARGET
from nmt_jax.vocab.base import Kinds, TokenizerSpec, packed, unpacked
from nmt_jax.vocab.own import Own
from nmt_jax.vocab.pieces import SentencePieceVocabulary
from nmt_jax.vocab.words import WordVocabulary


class SeparateVocabularies(Own):
    """Implements `Vocabulary`."""

    kind = "sides"

    def __init__(
        self, source: SentencePieceVocabulary | WordVocabulary, target: SentencePieceVocabulary | WordVocabulary
    ) -> None:
        self.of = {SOURCE: source, TARGET: target}
        self.size, self.source_size, self.special = target.size, source.size, target.special
        self.lossless = source.lossless and target.lossless

    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        return self.of[side].encode(texts)

    def decode(self, ids: Sequence[int], side: str = TARGET) -> str:
        return self.of[side].decode(ids)

    def tokenizer_spec(self) -> TokenizerSpec:
        source, target = (self.of[side].tokenizer_spec() for side in SIDES)
        return dataclasses.replace(target, source_model=source.source_model, source_tokens=source.tokens)

    def to_bytes(self) -> bytes:
        return json.dumps({side: packed(vocab) for side, vocab in self.of.items()}).encode()

    @classmethod
    def from_bytes(cls, content: bytes, kinds: Kinds) -> "SeparateVocabularies":
        parts = json.loads(content)
        return cls(*(unpacked(parts[side], kinds) for side in SIDES))

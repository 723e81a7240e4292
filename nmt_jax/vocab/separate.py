"""Separate vocabularies for the source and the target."""

import dataclasses
import json
from collections.abc import Sequence
from typing import Self

from nmt_jax.records import SOURCE, TARGET, SpecialIds
from nmt_jax.vocab.base import TokenizerSpec, from_nested_json, to_nested_json
from nmt_jax.vocab.native import NativeVocabulary


class SeparateVocabularies(NativeVocabulary):
    """A vocabulary for each side, so that each has ids and an embedding table of its own."""

    kind = "sides"

    def __init__(self, source: NativeVocabulary, target: NativeVocabulary) -> None:
        self.by_side = {SOURCE: source, TARGET: target}

    @property
    def size(self) -> int:
        return self.by_side[TARGET].size

    @property
    def source_size(self) -> int:
        return self.by_side[SOURCE].size

    @property
    def special(self) -> SpecialIds:
        return self.by_side[TARGET].special

    @property
    def lossless(self) -> bool:
        return all(vocab.lossless for vocab in self.by_side.values())

    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        return self.by_side[side].encode(texts)

    def decode(self, ids: Sequence[int], side: str = TARGET) -> str:
        return self.by_side[side].decode(ids)

    def tokenizer_spec(self) -> TokenizerSpec:
        source, target = self.by_side[SOURCE].tokenizer_spec(), self.by_side[TARGET].tokenizer_spec()
        return dataclasses.replace(target, source_model=source.source_model, source_tokens=source.tokens)

    def to_bytes(self) -> bytes:
        return json.dumps({side: to_nested_json(vocab) for side, vocab in self.by_side.items()}).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        stored = json.loads(content)
        return cls(from_nested_json(stored[SOURCE]), from_nested_json(stored[TARGET]))

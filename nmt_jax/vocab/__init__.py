"""Text to token ids and back, one file a kind of vocabulary."""

from collections.abc import Callable, Sequence
from typing import Protocol

from nmt_jax.records import SpecialIds
from nmt_jax.vocab.pieces import Pieces


class Vocabulary(Protocol):
    """Lossless: decoding the ids of a text gives that text."""

    kind: str
    size: int
    special: SpecialIds

    def encode(self, texts: Sequence[str]) -> list[list[int]]:
        """The ids of each text, closed by the end id."""

    def decode(self, ids: Sequence[int]) -> str:
        """The text of `ids`, without any end id."""

    def to_bytes(self) -> bytes:
        """What `KINDS[kind]` rebuilds it from."""


KINDS: dict[str, Callable[[bytes], Vocabulary]] = {Pieces.kind: Pieces}

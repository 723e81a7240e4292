"""Text to token ids and back, one file a kind of vocabulary."""

from collections.abc import Callable

from nmt_jax.vocab.base import Spelling, Vocabulary
from nmt_jax.vocab.factored import Factored
from nmt_jax.vocab.imported import Imported
from nmt_jax.vocab.labels import Labels
from nmt_jax.vocab.multilingual import Multilingual
from nmt_jax.vocab.pieces import Pieces
from nmt_jax.vocab.sides import Sides
from nmt_jax.vocab.words import Words

__all__ = ["KINDS", "Spelling", "Vocabulary"]

KINDS: dict[str, Callable[[bytes], Vocabulary]] = {
    Pieces.kind: Pieces,
    Words.kind: Words.from_bytes,
    Imported.kind: Imported.from_bytes,
    Sides.kind: lambda content: Sides.from_bytes(content, KINDS),
    Labels.kind: lambda content: Labels.from_bytes(content, KINDS),
    Multilingual.kind: lambda content: Multilingual.from_bytes(content, KINDS),
    Factored.kind: lambda content: Factored.from_bytes(content, KINDS),
}

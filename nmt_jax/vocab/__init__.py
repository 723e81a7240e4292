"""Text to token ids and back, one file a kind of vocabulary."""

from collections.abc import Callable

from nmt_jax.vocab.base import TokenizerSpec, Vocabulary
from nmt_jax.vocab.factored import FactoredVocabulary
from nmt_jax.vocab.imported import ImportedVocabulary
from nmt_jax.vocab.labels import LabelVocabulary
from nmt_jax.vocab.multilingual import MultilingualVocabulary
from nmt_jax.vocab.pieces import SentencePieceVocabulary
from nmt_jax.vocab.sides import SeparateVocabularies
from nmt_jax.vocab.words import WordVocabulary

__all__ = ["KINDS", "TokenizerSpec", "Vocabulary"]

KINDS: dict[str, Callable[[bytes], Vocabulary]] = {
    SentencePieceVocabulary.kind: SentencePieceVocabulary,
    WordVocabulary.kind: WordVocabulary.from_bytes,
    ImportedVocabulary.kind: ImportedVocabulary.from_bytes,
    SeparateVocabularies.kind: lambda content: SeparateVocabularies.from_bytes(content, KINDS),
    LabelVocabulary.kind: lambda content: LabelVocabulary.from_bytes(content, KINDS),
    MultilingualVocabulary.kind: lambda content: MultilingualVocabulary.from_bytes(content, KINDS),
    FactoredVocabulary.kind: lambda content: FactoredVocabulary.from_bytes(content, KINDS),
}

"""A vocabulary of whole words. Encoding splits at any white space, and decoding joins with one space."""

import collections
import json
import logging
from collections.abc import Iterable, Sequence
from typing import Self

from nmt_jax.records import SOURCE, TARGET, SpecialIds
from nmt_jax.vocab.base import TokenizerSpec, most_frequent
from nmt_jax.vocab.native import EOS, PAD, UNKNOWN, NativeVocabulary

log = logging.getLogger(__name__)

# No word holds a space, so no text is mistaken for padding or EOS.
SPECIAL_TOKENS = ("<no text>", "<end of text>", "<unk>")


class WordVocabulary(NativeVocabulary):
    """A list of words. Any other word becomes `<unk>`."""

    kind = "words"
    lossless = False
    special = SpecialIds(EOS, EOS, suppressed=(PAD,), unknown=UNKNOWN)

    def __init__(self, words: Iterable[str]) -> None:
        self._tokens = list(dict.fromkeys([*SPECIAL_TOKENS, *words]))
        self._ids = {token: token_id for token_id, token in enumerate(self._tokens)}

    @property
    def size(self) -> int:
        return len(self._tokens)

    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        return [[*(self._ids.get(word, UNKNOWN) for word in text.split()), EOS] for text in texts]

    def decode(self, ids: Sequence[int], side: str = TARGET) -> str:
        return " ".join(self._tokens[token_id] for token_id in ids if token_id not in (PAD, EOS))

    def tokenizer_spec(self) -> TokenizerSpec:
        return TokenizerSpec(None, None, self._tokens, control_ids=(PAD, EOS))

    def to_bytes(self) -> bytes:
        return json.dumps({"words": self._tokens[len(SPECIAL_TOKENS) :]}, ensure_ascii=False, indent=0).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        return cls(json.loads(content)["words"])


def train_words(texts: Iterable[str], size: int, min_count: int = 1) -> WordVocabulary:
    """Keeps the most frequent words of `texts`. `size` includes the three special tokens."""
    counts = collections.Counter(word for text in texts for word in text.split())
    del counts[SPECIAL_TOKENS[UNKNOWN]]
    words = most_frequent(counts, max(1, size - len(SPECIAL_TOKENS)), min_count)
    log.info("Vocabulary: %d of the text's %d words.", len(words), len(counts))
    return WordVocabulary(words)

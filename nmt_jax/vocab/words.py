"""A vocabulary of whole words. Any white space parts them, and one space joins them."""

import collections
import json
import logging
from collections.abc import Iterable, Sequence

from nmt_jax.records import SOURCE, TARGET, SpecialIds
from nmt_jax.vocab.base import TokenizerSpec
from nmt_jax.vocab.own import END, PAD, UNKNOWN, Own

log = logging.getLogger(__name__)

_SPECIAL = ("<no text>", "<end of text>", "<unk>")  # No word holds a space, so no text is taken for the first two.


class WordVocabulary(Own):
    """Implements `Vocabulary`. A word that it lacks is written `<unk>`."""

    kind = "words"
    lossless = False
    special = SpecialIds(END, END, suppressed=(PAD,), unknown=UNKNOWN)

    def __init__(self, words: Iterable[str]) -> None:
        self._tokens = list(dict.fromkeys([*_SPECIAL, *words]))
        self._ids = {token: index for index, token in enumerate(self._tokens)}
        self.size = len(self._tokens)

    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        return [[*(self._ids.get(word, UNKNOWN) for word in text.split()), END] for text in texts]

    def decode(self, ids: Sequence[int], side: str = TARGET) -> str:
        return " ".join(self._tokens[index] for index in ids if index not in (PAD, END))

    def tokenizer_spec(self) -> TokenizerSpec:
        return TokenizerSpec(None, None, self._tokens, silent=(PAD, END))

    def to_bytes(self) -> bytes:
        return json.dumps({"words": self._tokens[len(_SPECIAL) :]}, ensure_ascii=False, indent=0).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> "WordVocabulary":
        return cls(json.loads(content)["words"])


def commonest(counts: collections.Counter[str], most: int, least_count: int) -> list[str]:
    """Ties go by spelling, so that the order of the corpus plays no part."""
    frequent = (token for token, count in counts.items() if count >= least_count)
    return sorted(frequent, key=lambda token: (-counts[token], token))[:most]


def train_words(texts: Iterable[str], size: int, least_count: int = 1) -> WordVocabulary:
    """`size` includes the three special tokens."""
    counts = collections.Counter(word for text in texts for word in text.split())
    del counts[_SPECIAL[UNKNOWN]]
    kept = commonest(counts, max(1, size - len(_SPECIAL)), least_count)
    log.info("Vocabulary: %d of the text's %d words.", len(kept), len(counts))
    return WordVocabulary(kept)

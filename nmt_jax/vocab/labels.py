"""The vocabulary of a classifier or a tagger: text on one side, and a token a label on the other."""

import collections
import itertools
import json
import logging
from collections.abc import Iterable, Sequence
from typing import Any

from nmt_jax.errors import UserError
from nmt_jax.records import SOURCE, TARGET, WORD_JOINER, SpecialIds
from nmt_jax.vocab.base import Kinds, Sample, TokenizerSpec, packed, unpacked
from nmt_jax.vocab.own import END, PAD, UNKNOWN, Own
from nmt_jax.vocab.pieces import SentencePieceVocabulary
from nmt_jax.vocab.words import WordVocabulary, commonest

log = logging.getLogger(__name__)

MOST_LABELS = 50_000
_FIRST, _SHOWN = 3, 20  # The first label's id, and how many the log lists.


class LabelVocabulary(Own):
    """With `tags`, `WORD_JOINER` joins a word's tokens. With `pairs`, each of the two texts ends in EOS."""

    kind = "labels"
    special = SpecialIds(END, END, suppressed=(PAD, UNKNOWN), unknown=UNKNOWN)

    def __init__(
        self, source: SentencePieceVocabulary | WordVocabulary, labels: Sequence[str], tags: bool, pairs: bool
    ) -> None:
        self.source, self.labels, self.tags, self.pairs = source, list(labels), tags, pairs
        self.size, self.source_size, self.lossless = _FIRST + len(labels), source.size, source.lossless
        self._ids = {label: index for index, label in enumerate(labels, _FIRST)}

    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        if side == TARGET:
            labels = (text.split() if self.tags else [" ".join(text.split())] for text in texts)
            return [[*(self._ids.get(label, UNKNOWN) for label in own), END] for own in labels]
        if self.tags:
            spelt = self.words(set(itertools.chain.from_iterable(map(str.split, texts))))
            return [[*(index for word in text.split() for index in spelt[word]), END] for text in texts]
        parts = [text.split("\t", 1) if self.pairs else [text] for text in texts]
        encoded = iter(self.source.encode([part.replace("\t", " ").strip() for own in parts for part in own]))
        return [[index for _ in own for index in next(encoded)] for own in parts]

    def words(self, words: Iterable[str]) -> dict[str, list[int]]:
        """The ids of each word, as a tagger reads them."""
        words = list(words)
        pieces = (ids[:-1] or [UNKNOWN] for ids in self.source.encode(words))
        return {
            word: [part for index in ids for part in (WORD_JOINER, index)][1:]
            for word, ids in zip(words, pieces, strict=True)
        }

    def decode(self, ids: Sequence[int], side: str = TARGET) -> str:
        if side == TARGET:
            return " ".join("<unk>" if at == UNKNOWN else self.labels[at - _FIRST] for at in ids if at >= UNKNOWN)
        parts: list[list[int]] = []
        for before, index in itertools.pairwise([END, *ids]):
            if index not in (WORD_JOINER, END):
                parts += [[]] * (before != WORD_JOINER if self.tags else before == END)
                parts[-1].append(index)
        return (" " if self.tags else "\t").join(map(self.source.decode, parts))

    def extended(self, sample: Sample) -> tuple["LabelVocabulary", dict[str, Any]]:
        return self, self.source.extended(lambda: (part for part in sample() if part[0] == SOURCE))[1]

    def tokenizer_spec(self) -> TokenizerSpec:
        source = self.source.tokenizer_spec()
        tokens = [*source.tokens[:_FIRST], *self.labels]
        return TokenizerSpec(source.source_model, None, tokens, (PAD, END), source_tokens=source.tokens)

    def to_bytes(self) -> bytes:
        parts = {"labels": self.labels, "tags": self.tags, "pairs": self.pairs, "plain": packed(self.source)}
        return json.dumps(parts, ensure_ascii=False).encode()

    @classmethod
    def from_bytes(cls, content: bytes, kinds: Kinds) -> "LabelVocabulary":
        parts = json.loads(content)
        return cls(unpacked(parts["plain"], kinds), parts["labels"], parts["tags"], parts["pairs"])


def find_labels(
    source: SentencePieceVocabulary | WordVocabulary, texts: Iterable[str], targets: Iterable[str], *, tags: bool
) -> LabelVocabulary:
    counts = collections.Counter(itertools.chain.from_iterable(map(str.split, targets)) if tags else targets)
    remedy = "Check that data.fields names the labels last."
    if len(counts) > MOST_LABELS:
        raise UserError(f"The data has {len(counts):,} different labels, and the limit is {MOST_LABELS:,}. {remedy}")
    labels = commonest(counts, len(counts), 1)
    shown = ", ".join(f"{label:.40} ({counts[label]})" for label in labels[:_SHOWN])
    log.info("Labels (%d): %s%s", len(labels), shown, " …" * (len(labels) > _SHOWN))
    if len(labels) == 1 or 2 * len(labels) > max(counts.total(), 20):
        log.warning(
            "The data has %d label(s) in %d places, which can teach little. %s", len(labels), counts.total(), remedy
        )
    spellings: dict[str, str] = {}
    for label in labels:
        if (usual := spellings.setdefault(label.casefold(), label)) != label:
            log.warning("%.40s and %.40s differ only in letter case, and are learnt as two labels.", usual, label)
            break
    return LabelVocabulary(source, labels, tags, pairs=any("\t" in text for text in texts))

"""The vocabulary of a classifier or a tagger: text on the source side, and one token for each label on the target."""

import collections
import itertools
import json
import logging
from collections.abc import Iterable, Sequence
from typing import Self

from nmt_jax.errors import UserError
from nmt_jax.records import SOURCE, TARGET, WORD_JOINER, SpecialIds
from nmt_jax.vocab.base import CorpusReader, Coverage, TokenizerSpec, from_nested_json, most_frequent, to_nested_json
from nmt_jax.vocab.native import EOS, PAD, UNKNOWN, NativeVocabulary

log = logging.getLogger(__name__)

MAX_LABELS = 50_000
_FIRST_LABEL_ID = 3
_LABELS_IN_LOG = 20


class LabelVocabulary(NativeVocabulary):
    """A source vocabulary, and a list of labels.

    Attributes:
        per_word: Whether each source word has a label. `WORD_JOINER` then stands between the subwords of one word.
        pairs: Whether a source is two texts with a tab between them. Each of the two then ends in EOS.
    """

    kind = "labels"
    special = SpecialIds(EOS, EOS, suppressed=(PAD, UNKNOWN), unknown=UNKNOWN)

    def __init__(self, source: NativeVocabulary, labels: Sequence[str], per_word: bool, pairs: bool) -> None:
        self.source = source
        self.labels = list(labels)
        self.per_word = per_word
        self.pairs = pairs
        self._label_ids = {label: label_id for label_id, label in enumerate(labels, _FIRST_LABEL_ID)}

    @property
    def size(self) -> int:
        return _FIRST_LABEL_ID + len(self.labels)

    @property
    def source_size(self) -> int:
        return self.source.size

    @property
    def lossless(self) -> bool:
        return self.source.lossless

    def encode(self, texts: Sequence[str], side: str = SOURCE) -> list[list[int]]:
        if side == TARGET:
            return [self._encode_labels(text) for text in texts]
        if self.per_word:
            word_ids = self.encode_words({word for text in texts for word in text.split()})
            return [[*(token_id for word in text.split() for token_id in word_ids[word]), EOS] for text in texts]
        examples = [text.split("\t", 1) if self.pairs else [text] for text in texts]
        encoded = iter(self.source.encode([part.replace("\t", " ").strip() for parts in examples for part in parts]))
        return [[token_id for _ in parts for token_id in next(encoded)] for parts in examples]

    def encode_words(self, words: Iterable[str]) -> dict[str, list[int]]:
        """Returns the ids of each word as a tagger reads them, with `WORD_JOINER` between its subwords."""
        words = list(words)
        word_ids = {}
        for word, ids in zip(words, self.source.encode(words), strict=True):
            first, *rest = ids[:-1] or [UNKNOWN]
            word_ids[word] = [first]
            for token_id in rest:
                word_ids[word] += [WORD_JOINER, token_id]
        return word_ids

    def decode(self, ids: Sequence[int], side: str = TARGET) -> str:
        if side == TARGET:
            return " ".join(self._label(label_id) for label_id in ids if label_id >= UNKNOWN)
        groups: list[list[int]] = []  # The ids of each word, or of each text of a pair.
        for previous, token_id in itertools.pairwise([EOS, *ids]):
            if token_id in (WORD_JOINER, EOS):
                continue
            starts_group = previous != WORD_JOINER if self.per_word else previous == EOS
            if starts_group:
                groups.append([])
            groups[-1].append(token_id)
        separator = " " if self.per_word else "\t"
        return separator.join(map(self.source.decode, groups))

    def extend(self, corpus: CorpusReader) -> tuple[Self, Coverage]:
        _, coverage = self.source.extend(lambda: ((side, texts) for side, texts in corpus() if side == SOURCE))
        return self, coverage

    def tokenizer_spec(self) -> TokenizerSpec:
        source = self.source.tokenizer_spec()
        tokens = [*source.tokens[:_FIRST_LABEL_ID], *self.labels]
        return TokenizerSpec(source.source_model, None, tokens, control_ids=(PAD, EOS), source_tokens=source.tokens)

    def to_bytes(self) -> bytes:
        plain = to_nested_json(self.source)
        stored = {"labels": self.labels, "tags": self.per_word, "pairs": self.pairs, "plain": plain}
        return json.dumps(stored, ensure_ascii=False).encode()

    @classmethod
    def from_bytes(cls, content: bytes) -> Self:
        stored = json.loads(content)
        return cls(from_nested_json(stored["plain"]), stored["labels"], stored["tags"], stored["pairs"])

    def _encode_labels(self, text: str) -> list[int]:
        labels = text.split() if self.per_word else [" ".join(text.split())]
        return [*(self._label_ids.get(label, UNKNOWN) for label in labels), EOS]

    def _label(self, label_id: int) -> str:
        return "<unk>" if label_id == UNKNOWN else self.labels[label_id - _FIRST_LABEL_ID]


def collect_labels(targets: Iterable[str], *, per_word: bool) -> list[str]:
    """Returns the labels of `targets`, the most frequent first, and warns of signs that they are not labels."""
    counts = collections.Counter(itertools.chain.from_iterable(map(str.split, targets)) if per_word else targets)
    remedy = "Check that data.fields names the labels last."
    if len(counts) > MAX_LABELS:
        raise UserError(f"The data has {len(counts):,} different labels, and the limit is {MAX_LABELS:,}. {remedy}")
    labels = most_frequent(counts)
    listing = ", ".join(f"{label:.40} ({counts[label]})" for label in labels[:_LABELS_IN_LOG])
    log.info("Labels (%d): %s%s", len(labels), listing, " …" if len(labels) > _LABELS_IN_LOG else "")
    if len(labels) == 1 or 2 * len(labels) > max(counts.total(), 20):
        log.warning(
            "The data has %d label(s) in %d places, which can teach little. %s", len(labels), counts.total(), remedy
        )
    by_casefold: dict[str, str] = {}
    for label in labels:
        if (usual := by_casefold.setdefault(label.casefold(), label)) != label:
            log.warning("%.40s and %.40s differ only in letter case, and are learnt as two labels.", usual, label)
            break
    return labels

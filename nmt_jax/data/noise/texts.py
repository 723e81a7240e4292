"""Many texts as one array of code points, and their words as hashes, so that NumPy can score them all at once."""

import functools
import unicodedata
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import regex

from nmt_jax.data.tokens import positions_within
from nmt_jax.text import scripts

# Pairs are dealt into this many folds. Each is scored by the counts of the others, so that none vouches for itself.
FOLDS = 16
_MAX_CHARACTERS = 4000  # Of a text, which are read.
_MAX_WORDS = 120  # A pair costs the product of its lengths, so a longer text is represented by evenly spaced words.
_HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)
_SPACE, _PUNCTUATION, _DIGIT, _LETTER, _IDEOGRAPH, _UNSPACED_LETTER = range(6)
_CLASSES = {
    _IDEOGRAPH: regex.compile(scripts.HAN),
    _UNSPACED_LETTER: regex.compile(f"[{scripts.UNSPACED_BESIDES_HAN}]"),
    _LETTER: regex.compile(r"[\p{L}\p{M}]"),
    _DIGIT: regex.compile(r"\d"),
    _SPACE: regex.compile(r"[\s\p{Cf}]"),
}
# By class, the characters by which a word is known. The start of a word is a crude stem, for any language.
_STEM_LENGTHS = np.array([0, 1, 4, 4, 1, 3])


class Words(NamedTuple):
    """The words, numbers and punctuation marks of some texts, end to end. Each text has at least one."""

    hashes: np.ndarray
    is_word: np.ndarray  # Whether it is made of letters.
    lengths: np.ndarray  # How many each text has.

    @property
    def owners(self) -> np.ndarray:
        """The index of each one's text."""
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @property
    def progress(self) -> np.ndarray:
        """How far through its text each one is, from 0 to 1."""
        return ((positions_within(self.lengths) + 0.5) / np.repeat(self.lengths, self.lengths)).astype(np.float32)


class Texts:
    """One side of some pairs, in lower case."""

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = texts
        lines = [unicodedata.normalize("NFKC", text.strip()[:_MAX_CHARACTERS]).lower() + " " for text in texts]
        self.codes = np.frombuffer("".join(lines).encode("utf-32-le", "replace"), "<u4").astype(np.intp)
        self.lengths = np.fromiter(map(len, lines), np.intp, len(lines))  # In characters, with a final space.
        self.owners = np.repeat(np.arange(len(lines)), self.lengths)  # The index of each character's text.
        counts = np.bincount(self.codes)
        classes = np.zeros(len(counts), np.int8)
        classes[counts > 0] = list(map(_class_of, np.flatnonzero(counts).tolist()))
        self._classes = classes[self.codes]

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def letter_counts(self) -> np.ndarray:
        return np.bincount(self.owners[self._classes >= _LETTER], minlength=len(self))

    @property
    def word_counts(self) -> np.ndarray:
        """Numbers and punctuation do not count."""
        return np.bincount(self.words.owners, self.words.is_word)

    @property
    def ends_in_punctuation(self) -> np.ndarray:
        return self._classes[np.cumsum(self.lengths) - 2] == _PUNCTUATION

    def ngram_hashes(self, order: int) -> list[np.ndarray]:
        """Returns, for n from 1 to `order`, a hash of the n characters that end at each one. All digits are alike."""
        codes = np.where(self._classes == _DIGIT, ord("0"), self.codes).astype(np.uint64)
        hashes = [codes * _HASH_FACTOR]
        for _ in range(order - 1):
            hashes.append((np.roll(hashes[-1], 1) + codes) * _HASH_FACTOR)
        return hashes

    @functools.cached_property
    def words(self) -> Words:
        classes = self._classes
        continues = (classes == np.roll(classes, 1)) & ((classes == _LETTER) | (classes == _DIGIT))
        is_start = ~continues & (classes != _SPACE)
        is_start[np.cumsum(self.lengths) - self.lengths] = True
        starts = np.flatnonzero(is_start)
        lengths = np.bincount(self.owners[starts], minlength=len(self))
        if lengths.max() > _MAX_WORDS:
            totals = np.repeat(lengths, lengths)
            starts = starts[positions_within(lengths) * _MAX_WORDS % totals < _MAX_WORDS]
            lengths = np.minimum(lengths, _MAX_WORDS)

        hashes, is_open, kinds = np.zeros(len(starts), np.uint64), np.ones(len(starts), bool), classes[starts]
        for offset in range(_STEM_LENGTHS.max()):
            at = np.minimum(starts + offset, len(classes) - 1)
            is_open &= (classes[at] == kinds) & (offset < _STEM_LENGTHS[kinds])
            hashes = np.where(is_open, (hashes + self.codes[at].astype(np.uint64)) * _HASH_FACTOR, hashes)
        return Words(hashes, kinds >= _LETTER, lengths)


@functools.cache
def _class_of(code: int) -> int:
    return next((kind for kind, pattern in _CLASSES.items() if pattern.match(chr(code))), _PUNCTUATION)


def held_out_counts(keys: np.ndarray, folds: np.ndarray, size: int, weights: np.ndarray | None = None) -> np.ndarray:
    """Returns a [size, FOLDS] table of how often each key occurs in all the other folds."""
    by_fold = np.bincount(keys * FOLDS + folds, weights, size * FOLDS).reshape(size, FOLDS).astype(np.float32)
    return np.maximum(by_fold.sum(1, keepdims=True) - by_fold, 0)

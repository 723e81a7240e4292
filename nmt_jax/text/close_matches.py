"""Finds the text of a collection that is closest to another: a translation memory's fuzzy match.

Similarity is 1 less the edit distance between the two texts' words, over the number of words of the longer. Case and
punctuation do not count. In a script with no spaces, each character is a word.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from rapidfuzz.distance import Levenshtein

_NOT_IN_WORD = r"[^\pL\pM\pN ]+"
_UNSPACED_LETTER = r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}])"
_MAX_POSTINGS = 40_000  # That a lookup reads. Past this, its commoner words do not suggest candidates.
_CANDIDATES = 50  # Whose edit distance is computed.
_MAX_WORDS = 1000  # Of a text to look up.


class CloseMatch(NamedTuple):
    position: int  # Of the text in the collection.
    similarity: float


class CloseMatchIndex:
    """An inverted index of words. Threads may share it."""

    def __init__(self, texts: Sequence[str]) -> None:
        words, self._lengths = _split_words(texts)
        encoded = pc.dictionary_encode(words)
        self._ids = {word: number for number, word in enumerate(encoded.dictionary.to_pylist())}
        self._words = encoded.indices.to_numpy()
        self._starts = np.concatenate([[0], np.cumsum(self._lengths)])
        # For each word in turn, the texts that have it.
        postings = np.sort(self._words.astype(np.int64) << 32 | np.repeat(np.arange(len(texts)), self._lengths))
        postings = postings[np.diff(postings, prepend=-1) != 0]
        self._postings = postings.astype(np.int32)
        self._posting_starts = np.searchsorted(postings, np.arange(len(self._ids) + 1, dtype=np.int64) << 32)

    def find(self, texts: Sequence[str], min_similarity: float) -> list[CloseMatch | None]:
        """Returns the closest text to each, if it is similar enough. Of two that are as close, the first is taken."""
        words, lengths = _split_words(texts)
        ids = [self._ids.get(word, -1) for word in words.to_pylist()]
        ends = np.cumsum(lengths).tolist()
        ranges = zip([0, *ends], ends, strict=False)
        return [next(iter(self._matches(ids[start:end], min_similarity)), None) for start, end in ranges]

    def neighbours(self, position: int, min_similarity: float) -> list[CloseMatch]:
        """Returns other texts of the collection that are close to one of its own, the closest first."""
        matches = self._matches(self._words_of(position), min_similarity)
        return [match for match in matches if match.position != position]

    def _words_of(self, position: int) -> list[int]:
        return self._words[self._starts[position] : self._starts[position + 1]].tolist()

    def _matches(self, query: list[int], min_similarity: float) -> list[CloseMatch]:
        if not 0 < len(query) <= _MAX_WORDS:
            return []
        matches = [
            CloseMatch(position, Levenshtein.normalized_similarity(query, self._words_of(position)))
            for position in self._candidates(query, min_similarity)
        ]
        close = [match for match in matches if match.similarity >= min_similarity - 1e-9]
        return sorted(close, key=lambda match: (-match.similarity, match.position))

    def _candidates(self, query: list[int], min_similarity: float) -> list[int]:
        """Returns the texts of a like length that have the most of the query's rarer words."""
        known = np.array(sorted(set(query) - {-1}), np.int64)
        if len(query) - query.count(-1) < min_similarity * len(query) - 1e-9:
            return []
        starts, ends = self._posting_starts[known], self._posting_starts[known + 1]
        rarest_first = np.argsort(ends - starts, kind="stable")
        count = max(1, int(np.searchsorted(np.cumsum((ends - starts)[rarest_first]), _MAX_POSTINGS)))
        found = np.concatenate([self._postings[starts[word] : ends[word]] for word in rarest_first[:count]])
        lengths = self._lengths[found]
        shortest, longest = math.ceil(min_similarity * len(query) - 1e-9), len(query) / min_similarity + 1e-9
        positions, shared = np.unique(found[(lengths >= shortest) & (lengths <= longest)], return_counts=True)
        # The share of words that they could have in common, if they have all those that were not looked up.
        bound = (shared + len(query) - count) / np.maximum(self._lengths[positions], len(query))
        bound -= 1e-3 * (self._lengths[positions] < len(query))
        return positions[np.argsort(-bound, kind="stable")[:_CANDIDATES]].tolist()


def _split_words(texts: Sequence[str]) -> tuple[pa.Array, np.ndarray]:
    """Returns the words of all texts end to end, and how many each has."""
    array = pc.utf8_lower(pa.array(texts, pa.large_string()))
    if pc.all(pc.string_is_ascii(array)).as_py():  # Unicode's classes take 3 ms to compile, at each call.
        array = pc.replace_substring_regex(array, "[^a-z0-9 ]+", " ")
    else:
        array = pc.replace_substring_regex(
            pc.replace_substring_regex(array, _NOT_IN_WORD, " "), _UNSPACED_LETTER, r" \1 "
        )
    lists = pc.ascii_split_whitespace(array)
    words, owners = pc.list_flatten(lists), pc.list_parent_indices(lists)
    is_word = pc.not_equal(words, "")
    return words.filter(is_word), np.bincount(owners.filter(is_word).to_numpy(), minlength=len(texts)).astype(np.int32)

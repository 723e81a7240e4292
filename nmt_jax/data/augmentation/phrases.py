"""Finds the words and short phrases that translate each other in sentence pairs."""

import collections
import itertools
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import regex

from nmt_jax.data import alignment
from nmt_jax.data.alignment import UNALIGNED
from nmt_jax.data.tokens import Sequences
from nmt_jax.text import profile, scripts

_UNSPACED = rf"[{scripts.UNSPACED}{scripts.LONG_VOWEL_MARK}]"
_WORD = regex.compile(rf"{profile.WORD.pattern}|\d+(?:[.,:]\d+)*|({_UNSPACED}+)")
_GRAPHEME = regex.compile(r"\X")
_STEM_LENGTH = 6  # Words are aligned by their beginning, so that a small corpus pools their inflected forms.
_MAX_PHRASE_WORDS = 3
_MAX_TOKEN_GRAPHEMES = 8

Range = tuple[int, int]  # Of characters.


class Phrase(NamedTuple):
    """Some adjacent words of a source, and the adjacent words of its target that are their whole translation."""

    source: str
    target: str
    source_start: int
    target_start: int

    @property
    def source_range(self) -> Range:
        return self.source_start, self.source_start + len(self.source)

    @property
    def target_range(self) -> Range:
        return self.target_start, self.target_start + len(self.target)


class AlignedPair(NamedTuple):
    source: str
    target: str
    phrases: Sequence[Phrase]  # In the source's order. They do not overlap, and words that are in doubt have none.


def align_pairs(pairs: Sequence[tuple[str, str]], tokens: Collection[str]) -> list[AlignedPair]:
    """Aligns the pairs by what they themselves show. In a script with no spaces, subword `tokens` count as words."""
    texts = list(zip(*pairs, strict=True))
    ranges = [[list(_word_ranges(text, tokens)) or [(0, 0)] for text in side] for side in texts]
    sides = list(map(_stem_ids, texts, ranges))
    links = (
        Sequences.end_to_end([side_links], side.lengths)
        for side_links, side in zip(alignment.align(*sides), sides, strict=True)
    )
    aligned = []
    for (source, target), source_words, target_words, of_source, of_target in zip(pairs, *ranges, *links, strict=True):
        phrases = []
        for (first, last), (target_first, target_last) in _phrase_positions(of_source.tolist(), of_target.tolist()):
            start, target_start = source_words[first][0], target_words[target_first][0]
            phrase = source[start : source_words[last][1]], target[target_start : target_words[target_last][1]]
            if all(phrase):
                phrases.append(Phrase(*phrase, start, target_start))
        aligned.append(AlignedPair(source, target, phrases))
    return aligned


def _word_ranges(text: str, tokens: Collection[str]) -> Iterator[Range]:
    for match in _WORD.finditer(text):
        if not match.lastindex:
            yield match.span()
            continue
        bounds, done = [match.start(), *(grapheme.end() for grapheme in _GRAPHEME.finditer(text, *match.span()))], 0
        while done < len(bounds) - 1:
            ends = range(min(done + _MAX_TOKEN_GRAPHEMES, len(bounds) - 1), done + 1, -1)
            end = next((end for end in ends if text[bounds[done] : bounds[end]] in tokens), done + 1)
            yield bounds[done], bounds[end]
            done = end


def _stem_ids(texts: Sequence[str], ranges: Sequence[Sequence[Range]]) -> Sequences:
    id_of: dict[str, int] = collections.defaultdict(itertools.count().__next__)
    return Sequences.of(
        [
            [id_of[text[start:end][:_STEM_LENGTH].lower()] for start, end in words]
            for text, words in zip(texts, ranges, strict=True)
        ]
    )


def _phrase_positions(of_source: Sequence[int], of_target: Sequence[int]) -> Iterator[tuple[Range, Range]]:
    """Yields the first and the last word of each phrase, on both sides.

    A phrase grows from a link that both directions agree on, by the neighbours that are linked to its two words.
    """
    for source, target in enumerate(of_source):
        if target == UNALIGNED or of_target[target] != source:
            continue
        source_span, target_span = _run_of(of_source, source), _run_of(of_target, target)
        if source_span and target_span:
            yield source_span, target_span


def _run_of(links: Sequence[int], position: int) -> Range | None:
    """Returns the first and last word that have the link of `position`, or None unless they are few and adjacent."""
    count = links.count(links[position])
    if count == 1:
        return position, position
    first = links.index(links[position])
    is_run = links[first : first + count].count(links[position]) == count
    return (first, first + count - 1) if is_run and count <= _MAX_PHRASE_WORDS else None

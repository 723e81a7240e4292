"""Finds, in a translation, the places that answer to places in its source."""

import bisect
import collections
import itertools
from collections.abc import Sequence

import numpy as np
import regex

from nmt_jax.text import scripts

_UNSPACED = rf"[\p{{L}}&&[{scripts.UNSPACED}]]"
# Each looks ahead before it looks behind, and no further than it must, so that a long run of spaces, marks or
# brackets is not scanned again from each of its positions.
_AFTER_SPACE = r"(?=[^\s\u200b])(?<=\S\s*[^\S\xa0\u202f]|\u200b)(?![\p{Pe}\p{Pf}.,;:!?]+(?:\s|$))"
_IN_A_RUN = rf"(?=[\p{{Ps}}\p{{Pi}}]{{0,20}}{_UNSPACED})(?<={_UNSPACED}\p{{M}}*[\p{{P}}--\p{{Ps}}--\p{{Pi}}]*)"
_OPENING = regex.compile(f"(?V1){_AFTER_SPACE}|{_IN_A_RUN}")
_PAUSE = regex.compile(r"(?r)[\p{Term}\p{Pd}][\p{Pe}\p{Pf}\p{Pi}\"'\s]*")
_SPACES = regex.compile(r"\s*")
_LETTER_OR_DIGIT = regex.compile(r"[\p{L}\p{N}]")
# What a cut costs, where each word on the wrong side of it costs 1.
_A_WORD_FROM_PROPORTION, _NO_PAUSE, _NO_PAUSE_LIKE_THE_SOURCE, _NO_SPACE = 0.3, 1.0, 3.0, 2.0


def word_starts(text: str) -> list[int]:
    """Where each word begins. In a script with no spaces, each letter is taken for a word."""
    return [0, *(found.start() for found in _OPENING.finditer(text))] if text else []


class TagProjector:
    """Each of the source's `breaks` gets a cut between words, and every line has a word if there are enough.

    `links` pair the words of `source` and `target`, as `str.split` counts them. `cuts` gives the breaks' places if they
    are known already.
    """

    def __init__(
        self,
        source: str,
        target: str,
        links: Sequence[tuple[int, int]],
        breaks: Sequence[int],
        cuts: Sequence[int] = (),
    ) -> None:
        self._source, self._target, self._starts = source, target, [*word_starts(target), len(target)]
        self._origins = _origins(source, target, self._starts[:-1], links)
        self._breaks = [0, *breaks, len(source)]
        self._shares = np.array(self._starts) / max(1, len(target))  # How far into the target each word begins.
        self._after_pause = np.array([bool(_PAUSE.match(target, 0, start)) for start in self._starts])
        self._after_space = np.array([target[start - 1 : start] in (" ", "\u200b") for start in self._starts])
        known = [bisect.bisect_left(self._starts, cut) for cut in cuts]
        self._words = [0, *(known or self._best(breaks)), len(self._starts) - 1]

    def __call__(self, offset: int) -> int:
        """The place in the target for an `offset` in the source. It is in the same line."""
        offset = _SPACES.match(self._source, offset).end()
        line = bisect.bisect_right(self._breaks, offset) - 1
        if offset == self._breaks[line]:
            return self._starts[self._words[line]]
        first, last = self._words[line : line + 2]
        if not _LETTER_OR_DIGIT.search(self._source, offset, self._breaks[line + 1]):
            return self._starts[last]
        return self._starts[first + int(self._costs(offset)[first : last + 1].argmin())]

    def word(self, offset: int, low: int, high: int) -> tuple[int, int] | None:
        """Of the words that begin between two places, the one that comes from nearest to `offset` in the source."""
        first, last = bisect.bisect_left(self._starts, low), bisect.bisect_left(self._starts, high)
        if first >= last:
            return None
        best = first + int(np.abs(self._origins[first:last] - offset).argmin())
        return self._starts[best], min(high, self._starts[best + 1])

    def _best(self, breaks: Sequence[int]) -> list[int]:
        count = len(self._starts) - 1
        if count <= len(breaks):
            return [min(line, count) for line in range(1, len(breaks) + 1)]
        totals = [np.where(np.arange(count + 1) == 0, 0, np.inf)]
        for offset in breaks:
            totals.append(self._costs(offset) + np.concatenate([[np.inf], np.minimum.accumulate(totals[-1])[:-1]]))
        cuts = [count]
        for total in totals[:0:-1]:
            cuts.append(int(total[: cuts[-1]].argmin()))
        return cuts[:0:-1]

    def _costs(self, offset: int) -> np.ndarray:
        """The cost of a cut before each word of the target, and after the last, for a cut at `offset` in the source."""
        from_later = np.concatenate([[0], np.cumsum(self._origins >= offset)])
        words = np.arange(len(self._starts))
        on_wrong_side = from_later + (words[-1] - words) - (from_later[-1] - from_later)
        from_proportion = np.abs(self._shares - offset / len(self._source)) * words[-1]
        no_pause = _NO_PAUSE_LIKE_THE_SOURCE if _PAUSE.match(self._source, 0, offset) else _NO_PAUSE
        awkwardness = np.where(self._after_pause, 0, no_pause + np.where(self._after_space, 0, _NO_SPACE))
        return on_wrong_side + _A_WORD_FROM_PROPORTION * from_proportion + awkwardness


def _origins(source: str, target: str, starts: Sequence[int], links: Sequence[tuple[int, int]]) -> np.ndarray:
    """The offset in the source that each word comes from. Those that are linked to one word share it evenly."""
    spans, ends = _spans(source), [end for _, end in _spans(target)]
    linked = {word: spans[origin] for origin, word in links if origin < len(spans)}
    own = [linked.get(bisect.bisect_right(ends, start)) for start in starts]
    totals, seen = collections.Counter(own), collections.defaultdict(itertools.count)  # type: ignore[var-annotated]
    return np.array(
        [
            span[0] + (span[1] - span[0]) * (next(seen[span]) + 0.5) / totals[span]
            if span
            else len(source) * (start + 0.5) / len(target)
            for span, start in zip(own, starts, strict=True)
        ]
    )


def _spans(text: str) -> list[tuple[int, int]]:
    found, end = [], 0
    for word in text.split():
        end = text.index(word, end) + len(word)
        found.append((end - len(word), end))
    return found


openings = word_starts  # TEMPORARY

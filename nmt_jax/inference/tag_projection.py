"""Tag projection: finds the offsets in a translation that correspond to offsets in its source, by word alignment."""

import bisect
import collections
from collections.abc import Sequence

import numpy as np
import regex

from nmt_jax.text import scripts

_UNSPACED = rf"[\p{{L}}&&[{scripts.UNSPACED}]]"
# Each looks ahead before it looks behind, and no further than it must, so that a long run of spaces, marks or
# brackets is not scanned again from each of its positions.
_AFTER_SPACE = r"(?=[^\s\u200b])(?<=\S\s*[^\S\xa0\u202f]|\u200b)(?![\p{Pe}\p{Pf}.,;:!?]+(?:\s|$))"
_IN_UNSPACED_TEXT = rf"(?=[\p{{Ps}}\p{{Pi}}]{{0,20}}{_UNSPACED})(?<={_UNSPACED}\p{{M}}*[\p{{P}}--\p{{Ps}}--\p{{Pi}}]*)"
_WORD_START = regex.compile(f"(?V1){_AFTER_SPACE}|{_IN_UNSPACED_TEXT}")
_PAUSE = regex.compile(r"(?r)[\p{Term}\p{Pd}][\p{Pe}\p{Pf}\p{Pi}\"'\s]*")
_SPACES = regex.compile(r"\s*")
_LETTER_OR_DIGIT = regex.compile(r"[\p{L}\p{N}]")
# What a cut costs, where each word on the wrong side of it costs 1.
_COST_PER_WORD_OFF_PROPORTION = 0.3
_COST_OF_NO_PAUSE = 1.0  # No punctuation comes before it.
_COST_OF_LOSING_A_PAUSE = 3.0  # Likewise, where the source has some.
_COST_OF_NO_SPACE = 2.0
_COST_OF_ENCLOSING_ANOTHER_WORD = 0.7  # Where each of the right words gains 1.


def word_starts(text: str) -> list[int]:
    """Returns the offset at which each word begins. In a script with no spaces, each letter is taken for a word."""
    return [0, *(match.start() for match in _WORD_START.finditer(text))] if text else []


class TagProjector:
    """Maps offsets in `source` to the starts of words in `target`.

    `links` pair their words, as `str.split` counts them. `breaks` are the offsets at which the source's lines begin,
    as in poetry. Each gets a cut in the target, so that every line has a word if there are enough. `cuts` gives those
    offsets in the target, if they are known already. `origins` has the source offset of each of the target's
    `word_starts`, if that is known more finely than by `links`.
    """

    def __init__(
        self,
        source: str,
        target: str,
        links: Sequence[tuple[int, int]],
        breaks: Sequence[int],
        cuts: Sequence[int] = (),
        origins: Sequence[float] = (),
    ) -> None:
        self._source, self._target, self._starts = source, target, [*word_starts(target), len(target)]
        self._origins = np.array(origins) if origins else _origins(source, target, self._starts[:-1], links)
        self._breaks = [0, *breaks, len(source)]
        self._progress = np.array(self._starts) / max(1, len(target))  # How far into the target each word begins.
        self._after_pause = np.array([bool(_PAUSE.match(target, 0, start)) for start in self._starts])
        self._after_space = np.array([target[start - 1 : start] in (" ", "\u200b") for start in self._starts])
        known = [bisect.bisect_left(self._starts, cut) for cut in cuts]
        self._line_starts = [0, *(known or self._best_cuts(breaks)), len(self._starts) - 1]

    def __call__(self, offset: int) -> int:
        """Returns the offset in the target for an `offset` in the source. It is in the same line."""
        offset = _SPACES.match(self._source, offset).end()
        line = bisect.bisect_right(self._breaks, offset) - 1
        if offset == self._breaks[line]:
            return self._starts[self._line_starts[line]]
        first, last = self._line_starts[line : line + 2]
        if not _LETTER_OR_DIGIT.search(self._source, offset, self._breaks[line + 1]):
            return self._starts[last]
        return self._starts[first + int(self._costs(offset)[first : last + 1].argmin())]

    def word(self, offset: int, low: int, high: int) -> tuple[int, int] | None:
        """Returns the range of the target word from nearest to `offset`, among those that begin in [low, high)."""
        first, last = bisect.bisect_left(self._starts, low), bisect.bisect_left(self._starts, high)
        if first >= last:
            return None
        best = first + int(np.abs(self._origins[first:last] - offset).argmin())
        return self._starts[best], min(high, self._starts[best + 1])

    def words(self, start: int, end: int) -> tuple[int, int] | None:
        """Returns the range of the target words that best cover the source's [start, end), if any comes from there."""
        is_inside = (self._origins >= start) & (self._origins < end)
        if not is_inside.any():
            return None
        gains = np.concatenate([[0], np.cumsum(np.where(is_inside, 1, -_COST_OF_ENCLOSING_ANOTHER_WORD))])
        last = int((gains - np.minimum.accumulate(gains)).argmax())
        return self._starts[int(gains[:last].argmin())], self._starts[last]

    def _best_cuts(self, breaks: Sequence[int]) -> list[int]:
        """Returns the first target word of each line after the first, at the least total cost."""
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
        """Returns the cost of cutting the target before each word and at its end, for a source cut at `offset`."""
        from_later = np.concatenate([[0], np.cumsum(self._origins >= offset)])
        words = np.arange(len(self._starts))
        on_wrong_side = from_later + (words[-1] - words) - (from_later[-1] - from_later)
        from_proportion = np.abs(self._progress - offset / len(self._source)) * words[-1]
        no_pause = _COST_OF_LOSING_A_PAUSE if _PAUSE.match(self._source, 0, offset) else _COST_OF_NO_PAUSE
        awkwardness = np.where(self._after_pause, 0, no_pause + np.where(self._after_space, 0, _COST_OF_NO_SPACE))
        return on_wrong_side + _COST_PER_WORD_OFF_PROPORTION * from_proportion + awkwardness


def _origins(source: str, target: str, starts: Sequence[int], links: Sequence[tuple[int, int]]) -> np.ndarray:
    """Returns the source offset that each target word comes from. Those linked to one word share it evenly."""
    spans, ends = _word_ranges(source), [end for _, end in _word_ranges(target)]
    linked = {word: spans[origin] for origin, word in links if origin < len(spans)}
    linked_spans = [linked.get(bisect.bisect_right(ends, start)) for start in starts]
    totals, seen, origins = collections.Counter(linked_spans), collections.Counter[object](), []
    for span, start in zip(linked_spans, starts, strict=True):
        if span:
            origins.append(span[0] + (span[1] - span[0]) * (seen[span] + 0.5) / totals[span])
            seen[span] += 1
        else:  # A word with no link comes from as far into the source as it is into the target.
            origins.append(len(source) * (start + 0.5) / len(target))
    return np.array(origins)


def _word_ranges(text: str) -> list[tuple[int, int]]:
    ranges, end = [], 0
    for word in text.split():
        end = text.index(word, end) + len(word)
        ranges.append((end - len(word), end))
    return ranges

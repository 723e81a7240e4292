"""Warns of what ruins a run: sides that are swapped, the same or out of step, and text that is not raw."""

import logging
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from nmt_jax.records import SIDES, Direction
from nmt_jax.text import languages

log = logging.getLogger(__name__)

_SAMPLE = 500
_WINDOW, _FARTHEST = 40, 30  # The pairs whose lengths are compared, and the most lines by which a side may be out.
_NOT_RAW = {  # The share of lines from which it is told.
    "is tokenised, with spaces before its punctuation": (re.compile(r"\w [.,](?: |$)"), 0.4),
    "is split into subwords": (re.compile("\\w@@ |(?:^| )\u2581\\w"), 0.1),
    "is escaped, as in &apos;": (re.compile(r"&(?:apos|quot|#39|#x27|#124|#91|#93);|\\u00[\da-f]{2}"), 0.01),
    "was decoded wrongly, as in Ã©": (re.compile("[ÃÐÑ][\x80-\xbf]|â€"), 0.02),
}

Row = Sequence[Any]  # It begins with the source, the target, the file, the line and the direction.


class CorpusChecks:
    """For one corpus. It tells of each kind once."""

    def __init__(self, name: str, direction: Direction) -> None:
        self._name, self._direction = name, direction
        self._pending: list[Callable[[Sequence[Row]], Iterator[str]]] = [self._drift, self._same]
        self._once = [self._swapped, self._not_raw]

    def look_at(self, rows: Sequence[Row]) -> None:
        """Takes the corpus in parts."""
        for check in [*self._pending, *self._once]:
            for warning in check(rows):
                log.warning("%s", warning)
                self._pending = [other for other in self._pending if other != check]
        self._once = []

    def _same(self, rows: Sequence[Row]) -> Iterator[str]:
        same = [row for row in rows if row[0] == row[1]]
        if 3 * len(same) > len(rows) and any(map(str.isalpha, same[0][0])):
            yield (
                f"{self._name}: the sides are identical in {len(same) / len(rows):.0%} of {len(rows)} pairs, first at "
                f"line {same[0][3]}. A model would learn to copy. Check that the target is translated."
            )

    def _not_raw(self, rows: Sequence[Row]) -> Iterator[str]:
        sample = _spread(rows)
        for cause, (sign, share) in _NOT_RAW.items():
            found = [[row for row in sample if sign.search(row[side])] for side in (0, 1)]
            if sides := {
                name: own[0] for name, own in zip(SIDES, found, strict=True) if len(own) > max(2, share * len(sample))
            }:
                yield (
                    f"{self._name}: the {' and '.join(sides)} text {cause}; see line {next(iter(sides.values()))[3]}. "
                    "A model would expect and write such text. Give the raw text."
                )

    def _swapped(self, rows: Sequence[Row]) -> Iterator[str]:
        stated = (Direction.parse(rows[0][4]) if rows[0][4] else self._direction)[:2]
        if not languages.differ(*stated) or languages.same_language(*stated):
            return
        import py3langid

        texts = (" ".join(row[side][:200] for row in _spread(rows)[::5]) for side in (0, 1))
        detected = [py3langid.classify(text)[0] for text in texts]
        is_right = any(map(languages.same_language, detected, stated))
        if not is_right and any(map(languages.same_language, detected, stated[::-1])):
            names = list(map(languages.english_name, (*detected, *stated)))
            yield (
                f"{self._name}: the sides look swapped. They seem to be {names[0]} and {names[1]}, but the run is from "
                f"{names[2]} to {names[3]}. Check the order of the files or columns."
            )

    def _drift(self, rows: Sequence[Row]) -> Iterator[str]:
        """A translation's length follows its source's. Where it follows a neighbour's instead, a line is missing."""
        source, target = (np.log([len(row[side]) + 5 for row in rows], dtype=np.float32) for side in (0, 1))
        usual = np.median(source) - np.median(target)
        own = _likeness(source, target)
        if len(own) < 2 or not ((own[1:] < 0.4) & (own[:-1] < 0.4)).any():
            return
        found = []
        for shift in (shift for size in range(1, _FARTHEST + 1) for shift in (size, -size)):
            other = _likeness(source, np.roll(target, -shift))
            better = (own < 0.4) & (other > 0.65) & (other > own + 0.4)
            found += [(window, shift) for window in np.flatnonzero(better[1:] & better[:-1])[:1]]
        for window, shift in sorted(found)[:1]:
            end = (window + 2) * _WINDOW
            gains = np.abs(source - target - usual) - np.abs(source - np.roll(target, -shift) - usual)
            row = rows[int(np.concatenate([[0], np.cumsum(gains[: end - 1])]).argmin())]
            yield (
                f"{self._name}: the alignment seems to drift from about line {row[3]} on. There, each target is "
                f"{abs(shift)} line(s) {'below' if shift > 0 else 'above'} its source. Find the missing or split line."
            )


def _spread(rows: Sequence[Row]) -> Sequence[Row]:
    return rows[:: 1 + len(rows) // _SAMPLE]


def _likeness(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Their correlation in each whole window."""
    windows = [own[: len(own) // _WINDOW * _WINDOW].reshape(-1, _WINDOW) for own in (first, second)]
    one, other = (own - own.mean(axis=1, keepdims=True) for own in windows)
    return (one * other).sum(1) / (np.sqrt((one**2).sum(1) * (other**2).sum(1)) + 1e-4)

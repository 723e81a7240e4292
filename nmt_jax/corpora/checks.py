"""Warns of what ruins a run: swapped, identical or misaligned sides, text that is not raw, and mistyped labels."""

import logging
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from nmt_jax.corpora.base import Record
from nmt_jax.records import SIDES, Direction
from nmt_jax.text import identification, languages

log = logging.getLogger(__name__)

_SAMPLE_PAIRS = 500
_MAX_LABELS = 100_000  # A column with more distinct values holds no labels, and no more are compared.
_WINDOW = 40  # The number of pairs over which the lengths of the two sides are correlated.
_MAX_SHIFT = 30  # The most lines by which a side is tested for being out of step.
# Each sign of text that is not raw: its description, its pattern, and the share of lines that earns a warning.
_NOT_RAW = {
    "is tokenised, with spaces before its punctuation": (re.compile(r"\w [.,](?: |$)"), 0.4),
    "is split into subwords": (re.compile("\\w@@ |(?:^| )\u2581\\w"), 0.1),
    "is escaped, as in &apos;": (re.compile(r"&(?:apos|quot|#39|#x27|#124|#91|#93);|\\u00[\da-f]{2}"), 0.01),
    "was decoded wrongly, as in Ã©": (re.compile("[ÃÐÑ][\x80-\xbf]|â€"), 0.02),
}

Row = Sequence[Any]  # It begins with the source, the target, the file, the line and the direction.


class CorpusChecks:
    """Checks the pairs of one corpus, and warns once of each kind of problem."""

    def __init__(self, name: str, direction: Direction) -> None:
        self._name, self._direction = name, direction
        self._pending: list[Callable[[Sequence[Row]], Iterator[str]]] = [self._check_drift, self._check_identical]
        self._first_chunk_only = [self._check_swapped, self._check_raw]

    def look_at(self, rows: Sequence[Row]) -> None:
        """Checks the next chunk of the corpus."""
        for check in [*self._pending, *self._first_chunk_only]:
            for warning in check(rows):
                log.warning("%s", warning)
                self._pending = [other for other in self._pending if other != check]
        self._first_chunk_only = []

    def _check_identical(self, rows: Sequence[Row]) -> Iterator[str]:
        same = [row for row in rows if row[0] == row[1]]
        if 3 * len(same) > len(rows) and any(map(str.isalpha, same[0][0])):
            yield (
                f"{self._name}: the sides are identical in {len(same) / len(rows):.0%} of {len(rows)} pairs, first at "
                f"line {same[0][3]}. A model would learn to copy. Check that the target is translated."
            )

    def _check_raw(self, rows: Sequence[Row]) -> Iterator[str]:
        sample = _sample(rows)
        for cause, (sign, share) in _NOT_RAW.items():
            first_lines = {}
            for index, side in enumerate(SIDES):
                matches = [row for row in sample if sign.search(row[index])]
                if len(matches) > max(2, share * len(sample)):
                    first_lines[side] = matches[0][3]
            if first_lines:
                sides, line = " and ".join(first_lines), next(iter(first_lines.values()))
                yield (
                    f"{self._name}: the {sides} text {cause}; see line {line}. "
                    "A model would expect and write such text. Give the raw text."
                )

    def _check_swapped(self, rows: Sequence[Row]) -> Iterator[str]:
        stated = (Direction.parse(rows[0][4]) if rows[0][4] else self._direction)[:2]
        if not languages.differ(*stated) or languages.same_language(*stated):
            return
        texts = (" ".join(row[side][:200] for row in _sample(rows)[::5]) for side in (0, 1))
        detected = list(map(identification.identify, texts))
        is_right = any(map(languages.same_language, detected, stated))
        if not is_right and any(map(languages.same_language, detected, stated[::-1])):
            names = list(map(languages.english_name, (*detected, *stated)))
            yield (
                f"{self._name}: the sides look swapped. They seem to be {names[0]} and {names[1]}, but the run is from "
                f"{names[2]} to {names[3]}. Check the order of the files or columns."
            )

    def _check_drift(self, rows: Sequence[Row]) -> Iterator[str]:
        """Looks for a missing or split line, after which a target's length follows that of a neighbouring source."""
        source, target = (np.log([len(row[side]) + 5 for row in rows], dtype=np.float32) for side in (0, 1))
        aligned = _window_correlations(source, target)
        is_poor = aligned < 0.4
        if not (is_poor[1:] & is_poor[:-1]).any():
            return

        # A shift explains the drift if it correlates much better in two windows in a row.
        candidates = []
        for shift in (*range(-_MAX_SHIFT, 0), *range(1, _MAX_SHIFT + 1)):
            shifted = _window_correlations(source, np.roll(target, -shift))
            is_better = is_poor & (shifted > 0.65) & (shifted > aligned + 0.4)
            windows = np.flatnonzero(is_better[1:] & is_better[:-1])
            if len(windows):
                candidates.append((windows[0], shift))
        if candidates:
            window, shift = min(candidates)
            # The drift begins where the running sum of what each pair gains by the shift is lowest.
            usual_gap, end = np.median(source) - np.median(target), (window + 2) * _WINDOW
            gains = np.abs(source - target - usual_gap) - np.abs(source - np.roll(target, -shift) - usual_gap)
            row = rows[int(np.concatenate([[0], np.cumsum(gains[: end - 1])]).argmin())]
            yield (
                f"{self._name}: the alignment seems to drift from about line {row[3]} on. There, each target is "
                f"{abs(shift)} line(s) {'below' if shift > 0 else 'above'} its source. Find the missing or split line."
            )


def _sample(rows: Sequence[Row]) -> Sequence[Row]:
    return rows[:: 1 + len(rows) // _SAMPLE_PAIRS]


def _window_correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Returns the Pearson correlation of two series within each whole window."""
    windows = [series[: len(series) // _WINDOW * _WINDOW].reshape(-1, _WINDOW) for series in (first, second)]
    x, y = (series - series.mean(axis=1, keepdims=True) for series in windows)
    return (x * y).sum(1) / (np.sqrt((x**2).sum(1) * (y**2).sum(1)) + 1e-4)


def with_checked_labels(records: Iterable[Record]) -> Iterator[Record]:
    """Normalises each label (the last cell) to NFC, and warns of two that differ only in case, width or a period."""
    seen: set[str] = set()
    first_spellings: dict[str, str] = {}
    for record in records:
        *texts, cell = record.cells
        if not isinstance(cell, str):
            yield record
            continue
        label = unicodedata.normalize("NFC", " ".join(cell.split()))
        if label and label not in seen and len(seen) < _MAX_LABELS:
            seen.add(label)
            first = first_spellings.setdefault(unicodedata.normalize("NFKC", label).casefold().rstrip("."), label)
            if first != label:
                log.warning(
                    "%s, line %d: the label %.60r is read as a class of its own, beside %.60r. "
                    "If they are one class, spell them alike.",
                    *(record.file, record.line, label, first),
                )
        yield record._replace(cells=[*texts, label])

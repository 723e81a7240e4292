"""The page of a cleaning job: its counts, and for each reason the pairs on either side of the threshold."""

import collections
import heapq
from collections.abc import Mapping
from typing import NamedTuple

from etils import epath

from nmt_jax import pages
from nmt_jax.corpora import tally
from nmt_jax.data.noise import detector
from nmt_jax.workflows.cleaning.spool import Row

DESCRIPTIONS = tally.REASONS | detector.REASONS  # Of each reason.
_SHOWN = 8  # Pairs on each side of a threshold.
_MIN_SHOWN_PROBABILITY = 0.01
_MAX_CHARACTERS = 600
_TITLE = "Cleaning"


class _Sample(NamedTuple):
    nearness: float  # To the threshold. It is at most 0.
    earliness: int
    probability: float
    row: Row


class NearThreshold:
    """Keeps, for each reason, the rejected and the kept pairs whose probability of noise is nearest to `threshold`."""

    def __init__(self, threshold: float) -> None:
        self._threshold, self._seen = threshold, 0
        self._heaps: dict[tuple[str, bool], list[_Sample]] = collections.defaultdict(list)

    def add(self, row: Row, reason: str, probability: float) -> None:
        self._seen += 1
        if probability >= min(_MIN_SHOWN_PROBABILITY, self._threshold):
            heap = self._heaps[reason, probability >= self._threshold]
            sample = _Sample(-abs(probability - self._threshold), -self._seen, probability, row)
            (heapq.heappush if len(heap) < _SHOWN else heapq.heappushpop)(heap, sample)

    def render(self, corpus: str, kept: int, rejected: Mapping[str, int]) -> bytes:
        total = kept + sum(rejected.values())
        counts = [("", "Pairs", "Share", "With"), ("kept", f"{kept:,}", f"{kept / total:.1%}", "")]
        counts += [(name, f"{n:,}", f"{n / total:.1%}", DESCRIPTIONS.get(name, "")) for name, n in rejected.items()]
        sections = {
            reason: [self._samples(reason, is_rejected) for is_rejected in (True, False)]
            for reason in dict.fromkeys([*rejected, *(reason for reason, _ in self._heaps)])
        }
        return pages.render(
            "cleaning",
            title=f"{_TITLE} {corpus}",
            counts=counts,
            threshold=self._threshold,
            sections=sections,
            max_characters=_MAX_CHARACTERS,
        )

    def _samples(self, reason: str, is_rejected: bool) -> list[_Sample]:
        return sorted(self._heaps.get((reason, is_rejected), ()), key=lambda s: (-s.probability, -s.earliness))


def is_page(file: epath.Path) -> bool:
    """Returns whether an earlier cleaning job wrote `file`."""
    with file.open("rb") as stream:
        head = stream.read(1000)
    return b"Content-Security-Policy" in head and f"<title>{_TITLE} ".encode() in head

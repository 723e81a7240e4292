"""The endless sequence of packed rows: which pairs are in row n, for any n, with no state to save."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from nmt_jax.data.packing import Memory, plan_in_order, plan_packing


class Part(NamedTuple):
    """Consecutive pairs that have a share of their own in an epoch."""

    pairs: int
    share: float


class Rows(NamedTuple):
    pairs: np.ndarray  # The pairs of the first row, then those of the second.
    counts: np.ndarray  # The number in each row.

    @classmethod
    def join(cls, parts: Sequence["Rows"]) -> "Rows":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))

    def select(self, rows: np.ndarray) -> "Rows":
        return _gather(self.pairs, np.concatenate([[0], np.cumsum(self.counts)]), rows)


def _gather(pairs: np.ndarray, starts: np.ndarray, rows: np.ndarray) -> Rows:
    counts = starts[rows + 1] - starts[rows]
    return Rows(pairs[np.repeat(starts[rows] - (np.cumsum(counts) - counts), counts) + np.arange(counts.sum())], counts)


class _Epochs:
    """One part's pairs, once in each epoch. With a seed, each epoch has a new order and new neighbours."""

    def __init__(
        self,
        lengths: np.ndarray,
        first: int,
        row_lengths: tuple[int, int],
        seed: list[int] | None,
        memory: Memory | None,
        packs: bool,
    ) -> None:
        self._first, self._seed, self.pairs, self.tokens = first, seed, len(lengths), int(lengths.sum())
        self._packing = plan_packing(lengths, row_lengths, memory) if packs and seed is not None else None
        if self._packing:
            self._starts = self._packing.row_starts
        else:
            self._starts = plan_in_order(lengths, row_lengths) if packs else np.arange(self.pairs + 1)
        self.rows = len(self._starts) - 1
        self._epoch = functools.lru_cache(maxsize=2)(self._draw)

    def between(self, start: int, stop: int) -> list[Rows]:
        found = []
        for epoch in range(start // self.rows, -(-stop // self.rows)):
            order, pairs = self._epoch(epoch)
            before = epoch * self.rows
            found.append(_gather(pairs, self._starts, order[max(0, start - before) : stop - before]))
        return found

    def _draw(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        if self._seed is None:
            return np.arange(self.rows), self._first + np.arange(self.pairs)
        rng = np.random.default_rng([*self._seed, epoch])
        order = rng.permutation(self.rows)
        return order, self._first + (self._packing.fill(rng) if self._packing else np.arange(self.pairs))


class Mixture:
    """Takes rows from each part in proportion. Every part goes through all its pairs before it repeats one."""

    def __init__(
        self,
        lengths: np.ndarray,
        parts: Sequence[Part],
        row_lengths: tuple[int, int],
        seed: int | None,
        memory: Memory | None,
        packs: bool = True,
    ) -> None:
        """With no `seed`, pairs keep their order. Unless it `packs`, each has a row to itself."""
        self._parts, rows, first = [], [], 0
        for number, part in enumerate(parts):
            if part.share:
                seeds = None if seed is None else [seed, number] if number else [seed]
                self._parts.append(
                    _Epochs(lengths[first : first + part.pairs], first, row_lengths, seeds, memory, packs)
                )
                rows.append(Fraction(part.share) * len(lengths) / part.pairs * self._parts[-1].rows)
            first += part.pairs
        self._of_the_rest = [count / sum(rows[index:]) for index, count in enumerate(rows)]
        self.rows_per_epoch = float(sum(rows))  # An epoch has as many pairs as all the parts together.
        tokens = sum(count * part.tokens / part.rows for count, part in zip(rows, self._parts, strict=True))
        self.fill = float(tokens / (sum(rows) * sum(row_lengths)))

    def between(self, start: int, stop: int) -> Rows:
        found = []
        for part, share in zip(self._parts, self._of_the_rest, strict=True):
            first, last = math.floor(start * share), math.floor(stop * share)
            found += part.between(first, last)
            start, stop = start - first, stop - last
        return Rows.join(found)

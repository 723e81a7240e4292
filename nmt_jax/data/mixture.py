"""The endless sequence of packed rows. The pairs of row n follow from n and the seed, so there is no state to save."""

import functools
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

import numpy as np

from nmt_jax.data.packing import PlanCache, plan_in_order, plan_packing


class CorpusShare(NamedTuple):
    """A run of consecutive pairs, and the share of an epoch's pairs that come from it."""

    pairs: int
    share: float


class Rows(NamedTuple):
    """Which pairs are packed into each of some rows."""

    pairs: np.ndarray  # The indices of the first row's pairs, then of the second's, and so on.
    counts: np.ndarray  # The number of pairs in each row.

    @classmethod
    def concatenate(cls, parts: Sequence["Rows"]) -> "Rows":
        return cls(np.concatenate([part.pairs for part in parts]), np.concatenate([part.counts for part in parts]))

    def select(self, rows: np.ndarray) -> "Rows":
        return _gather_rows(self.pairs, np.concatenate([[0], np.cumsum(self.counts)]), rows)


def _gather_rows(pairs: np.ndarray, row_starts: np.ndarray, rows: np.ndarray) -> Rows:
    """Returns `rows`, where row r holds `pairs[row_starts[r]:row_starts[r + 1]]`."""
    counts = row_starts[rows + 1] - row_starts[rows]
    shifts = row_starts[rows] - (np.cumsum(counts) - counts)
    return Rows(pairs[np.repeat(shifts, counts) + np.arange(counts.sum())], counts)


class _CorpusRows:
    """The rows of one corpus, epoch after epoch. With a seed, each epoch has a new order and new neighbours."""

    def __init__(
        self,
        lengths: np.ndarray,
        first_pair: int,
        row_lengths: tuple[int, int],
        seed: list[int] | None,
        plan_cache: PlanCache | None,
        packs: bool,
    ) -> None:
        self._first_pair, self._seed = first_pair, seed
        self.pairs, self.tokens = len(lengths), int(lengths.sum())
        self._packing = None
        if not packs:
            self._row_starts = np.arange(self.pairs + 1)
        elif seed is None:
            self._row_starts = plan_in_order(lengths, row_lengths)
        else:
            self._packing = plan_packing(lengths, row_lengths, plan_cache)
            self._row_starts = self._packing.row_starts
        self.rows_per_epoch = len(self._row_starts) - 1
        self._epoch = functools.lru_cache(maxsize=2)(self._draw_epoch)

    def between(self, start: int, stop: int) -> list[Rows]:
        """Returns the rows from `start` up to `stop`, as one entry for each epoch that they touch."""
        rows = []
        for epoch in range(start // self.rows_per_epoch, -(-stop // self.rows_per_epoch)):
            row_order, pairs = self._epoch(epoch)
            offset = epoch * self.rows_per_epoch
            rows.append(_gather_rows(pairs, self._row_starts, row_order[max(0, start - offset) : stop - offset]))
        return rows

    def _draw_epoch(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        """Returns the order of an epoch's rows, and the pair in each of their slots."""
        if self._seed is None:
            return np.arange(self.rows_per_epoch), self._first_pair + np.arange(self.pairs)
        rng = np.random.default_rng([*self._seed, epoch])
        row_order = rng.permutation(self.rows_per_epoch)
        return row_order, self._first_pair + (self._packing.fill(rng) if self._packing else np.arange(self.pairs))


class Mixture:
    """Interleaves the rows of corpora by their shares. Each corpus goes through all its pairs before it repeats one.

    With no `seed`, pairs keep their order. Unless it `packs`, each pair has a row to itself.
    """

    def __init__(
        self,
        lengths: np.ndarray,
        shares: Sequence[CorpusShare],
        row_lengths: tuple[int, int],
        seed: int | None,
        plan_cache: PlanCache | None,
        packs: bool = True,
    ) -> None:
        self._corpora: list[_CorpusRows] = []
        row_counts: list[Fraction] = []  # The rows that each corpus adds to an epoch of the mixture.
        first_pair = 0
        for number, (pairs, share) in enumerate(shares):
            if share:
                corpus_lengths = lengths[first_pair : first_pair + pairs]
                corpus = _CorpusRows(corpus_lengths, first_pair, row_lengths, _seed_of(number, seed), plan_cache, packs)
                self._corpora.append(corpus)
                row_counts.append(Fraction(share) * len(lengths) / pairs * corpus.rows_per_epoch)
            first_pair += pairs
        # Each corpus takes this fraction of the rows that the corpora before it have left.
        self._fractions = [count / sum(row_counts[index:]) for index, count in enumerate(row_counts)]
        self.rows_per_epoch = float(sum(row_counts))  # An epoch has as many pairs as all the corpora together.
        tokens = sum(
            count * corpus.tokens / corpus.rows_per_epoch
            for count, corpus in zip(row_counts, self._corpora, strict=True)
        )
        self.fill = float(tokens / (sum(row_counts) * sum(row_lengths)))  # The share of slots that are not padding.

    def between(self, start: int, stop: int) -> Rows:
        """Returns the rows from `start` up to `stop`."""
        rows = []
        for corpus, fraction in zip(self._corpora, self._fractions, strict=True):
            corpus_start, corpus_stop = math.floor(start * fraction), math.floor(stop * fraction)
            rows += corpus.between(corpus_start, corpus_stop)
            start, stop = start - corpus_start, stop - corpus_stop
        return Rows.concatenate(rows)


def _seed_of(corpus_number: int, seed: int | None) -> list[int] | None:
    if seed is None:
        return None
    return [seed, corpus_number] if corpus_number else [seed]

"""Packed batches of one shape. A batch is a pure function of the data, the seed and the step."""

import functools
import math
from collections.abc import Iterator, Mapping

import grain
import numpy as np

from nmt_jax.data.packing import plan_packing
from nmt_jax.data.tokens import Sequences, pair_lengths
from nmt_jax.records import SIDES, Batch

_SHORTEST_ROW = 48  # Shorter rows hold too few sentences to be filled on both sides.


def batch_shape(lengths: np.ndarray, batch_tokens: int) -> tuple[int, tuple[int, int]]:
    """The rows of a batch, and their source and target lengths.

    Attention costs the square of a row's length, so rows are as short as the longest pair allows. The two sides are
    in the proportion of the corpus, so that both fill up.
    """
    ratio = lengths[:, 0].mean() / lengths[:, 1].mean()
    longest_source, longest_target = lengths.max(axis=0)
    needed = max(longest_target, math.ceil(longest_source / ratio), min(_SHORTEST_ROW, batch_tokens))
    rows = max(1, int(batch_tokens // needed))
    rows -= rows % 2 ** max(min(1, rows - 1), rows.bit_length() - 3)  # A round number, for devices to share.
    target = int(max(needed, batch_tokens // rows))
    return rows, (int(max(longest_source, round(target * ratio))), target)


class Batches:
    """The rows of each epoch in a new order and with new neighbours, cut into batches."""

    def __init__(self, pairs: Mapping[str, Sequences], batch_tokens: int, seed: int, shards: int = 1) -> None:
        """Empty rows are added, if needed, so that `shards` devices get the same number."""
        lengths = pair_lengths(pairs)
        self._pairs, self._seed = pairs, seed
        self.rows, self.row_lengths = batch_shape(lengths, batch_tokens)
        self.padded_rows = -(-self.rows // shards) * shards
        self._packing = plan_packing(lengths, self.row_lengths)
        self._epoch = functools.lru_cache(maxsize=2)(self._draw_epoch)
        self.steps_per_epoch = self._packing.rows / self.rows
        self.fill = float(lengths.sum() / (self._packing.rows * sum(self.row_lengths)))

    def at(self, step: int) -> Batch:
        """The batch of `step`, counted from 0."""
        return self._batch(range(step * self.rows, (step + 1) * self.rows))

    def prefetched(self, start: int, stop: int) -> grain.IterDataset:
        """The batches of steps `start` to `stop`, built ahead of need on another thread."""
        options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=8)
        return grain.MapDataset.range(start, stop).map(self.at).to_iter_dataset(options)

    def once(self) -> Iterator[Batch]:
        """Every pair exactly once. The last batch ends in empty rows."""
        for start in range(0, self._packing.rows, self.rows):
            yield self._batch(range(start, min(start + self.rows, self._packing.rows)))

    def _draw_epoch(self, epoch: int) -> tuple[np.ndarray, np.ndarray]:
        rng = np.random.default_rng([self._seed, epoch])
        return rng.permutation(self._packing.rows), self._packing.fill(rng)

    def _batch(self, numbers: range) -> Batch:
        rows, starts = [], self._packing.row_starts
        for number in numbers:
            order, examples = self._epoch(number // self._packing.rows)
            row = order[number % self._packing.rows]
            rows.append(examples[starts[row] : starts[row + 1]])
        return {
            side: self._pairs[side].in_rows(rows, (self.padded_rows, length))
            for side, length in zip(SIDES, self.row_lengths, strict=True)
        }

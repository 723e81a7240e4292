"""Packed batches of one shape. A batch is a pure function of the data, the seed and the step."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nmt_jax import streams
from nmt_jax.data.packing import Memory
from nmt_jax.data.rows import Mixture, Part
from nmt_jax.data.tokens import Sequences, links_in_rows, pair_lengths
from nmt_jax.records import SIDES, SOURCE, TARGET, Batch, Stream

if TYPE_CHECKING:
    import grain

_SHORTEST_ROW = 64  # Shorter rows fill less well on both sides, and fit vector units worse.


class BatchShape(NamedTuple):
    rows: int
    row_lengths: tuple[int, int]  # Of the source and of the target.


def batch_shape(lengths: np.ndarray, batch_tokens: int, labels: bool = False) -> BatchShape:
    """The rows of a batch, and their source and target lengths.

    Attention costs the square of a row's length, so rows are as short as the longest pair allows. The two sides are
    in the proportion of the corpus, so that both fill up. With `labels` as targets, the source has the `batch_tokens`,
    and the target has room for a row of short sources.
    """
    if labels:
        rows, (target, source) = batch_shape(lengths[:, ::-1], batch_tokens)
        return BatchShape(rows, (source, 2 * math.ceil(0.7 * target + 1)))
    ratio = lengths[:, 0].mean() / lengths[:, 1].mean()
    longest_source, longest_target = lengths.max(axis=0)
    needed = max(longest_target, math.ceil(longest_source / ratio), min(_SHORTEST_ROW, batch_tokens))
    rows = max(1, int(batch_tokens // needed))
    rows -= rows % 2 ** max(min(1, rows - 1), rows.bit_length() - 3)  # A round number, for devices to share.
    target = int(max(needed, batch_tokens // rows))
    return BatchShape(rows, (int(max(longest_source, round(target * ratio))), target))


class Batches:
    """Cuts the sequence of rows into batches. `mine` names the rows of a batch that this host is to read."""

    def __init__(
        self,
        pairs: Mapping[str, Sequences],
        batch_tokens: int,
        seed: int | None,
        shards: int = 1,
        parts: Sequence[Part] = (),
        memory: Memory | None = None,
        labels: bool = False,
        sentences: int = 0,
        choose_shape: Callable[[np.ndarray, int], BatchShape] = batch_shape,
        loss_mask: Callable[[Stream], np.ndarray] = lambda target: np.asarray(target.segments) > 0,
    ) -> None:
        """With no `seed`, pairs keep their order. Empty rows are added so that `shards` devices get as many each.

        With `sentences`, a batch has that many rows, of one pair each.
        """
        lengths = pair_lengths(pairs)
        self._pairs, self._loss_mask = pairs, loss_mask
        self.rows, self.row_lengths = (
            batch_shape(lengths, batch_tokens, labels) if labels else choose_shape(lengths, batch_tokens)
        )
        if sentences:
            self.rows, self.row_lengths = sentences, (int(lengths[:, 0].max()), int(lengths[:, 1].max()))
        self.lengths = {side: length for side, length in zip(SIDES, self.row_lengths, strict=True) if side in pairs}
        self.padded_rows = -(-self.rows // shards) * shards
        self._mixture = Mixture(
            lengths, parts or [Part(len(lengths), 1)], self.row_lengths, seed, memory, not sentences
        )
        self.steps_per_epoch, self.fill = self._mixture.rows_per_epoch / self.rows, self._mixture.fill

    def at(self, step: int, mine: np.ndarray | None = None) -> Batch:
        """The batch of `step`, counted from 0."""
        return self._batch(step * self.rows, (step + 1) * self.rows, mine)

    def prefetched(self, start: int, stop: int, mine: np.ndarray | None = None) -> "grain.IterDataset":
        """The batches of steps `start` to `stop`, built ahead of need on another thread."""
        import grain

        options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=8)
        return grain.MapDataset.range(start, stop).map(lambda step: self.at(step, mine)).to_iter_dataset(options)

    def once(self, mine: np.ndarray | None = None) -> Iterator[Batch]:
        """The first epoch, in which unmixed data has every pair exactly once. The last batch ends in empty rows."""
        end = round(self._mixture.rows_per_epoch)
        for start in range(0, end, self.rows):
            yield self._batch(start, min(start + self.rows, end), mine)

    def _batch(self, start: int, stop: int, mine: np.ndarray | None) -> Batch:
        rows = self._mixture.between(start, stop)
        rows = rows._replace(counts=np.pad(rows.counts, (0, self.padded_rows - len(rows.counts))))
        rows = rows if mine is None else rows.select(mine)
        names = (name for name in self._pairs if name != streams.ALIGNMENT)
        batch = {name: self._pairs[name].in_rows(*rows, self.lengths[streams.side_of(name)]) for name in names}
        if links := self._pairs.get(streams.ALIGNMENT):
            batch[streams.ALIGNMENT] = links_in_rows(links.take(rows.pairs), batch[SOURCE], batch[TARGET])
        return Batch(batch, loss_mask=self._loss_mask(batch[TARGET]))

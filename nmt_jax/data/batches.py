"""Packed batches of one shape. A batch is a pure function of the data, the seed and the step."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from nmt_jax import streams
from nmt_jax.data.mixture import CorpusShare, Mixture, Rows
from nmt_jax.data.packing import PlanCache
from nmt_jax.data.token_aligner import TokenAligner
from nmt_jax.data.tokens import Sequences, alignment_in_rows, pair_lengths
from nmt_jax.records import SHARED_PREFIX, SIDES, SOURCE, TARGET, Batch, Stream

if TYPE_CHECKING:
    import grain

_MIN_ROW_LENGTH = 64  # Shorter rows fill less well on both sides, and fit vector units worse.


class BatchShape(NamedTuple):
    rows: int
    row_lengths: tuple[int, int]  # Of the source and of the target.


def batch_shape(lengths: np.ndarray, batch_tokens: int) -> BatchShape:
    """Returns the shape of a batch of `batch_tokens` target tokens, given the [pairs, 2] `lengths` of the data.

    Attention costs the square of a row's length, so rows are as short as the longest pair allows. The two sides are
    in the proportion of the corpus, so that both fill up.
    """
    ratio = lengths[:, 0].mean() / lengths[:, 1].mean()
    longest_source, longest_target = lengths.max(axis=0)
    min_target_length = max(longest_target, math.ceil(longest_source / ratio), min(_MIN_ROW_LENGTH, batch_tokens))
    rows = max(1, int(batch_tokens // min_target_length))
    if rows > 1:  # An even number with at most three significant bits divides well among devices.
        rows -= rows % 2 ** max(1, rows.bit_length() - 3)
    target_length = int(max(min_target_length, batch_tokens // rows))
    return BatchShape(rows, (int(max(longest_source, round(target_length * ratio))), target_length))


def _all_tokens(target: Stream) -> np.ndarray:
    return np.asarray(target.segments) > 0


class Batches:
    """Cuts the endless sequence of packed rows into batches. A task makes them with `Task.training_batches`.

    With no `seed`, pairs keep their order. Empty rows are added so that `shards` devices get as many each. With
    `sentences`, a batch has that many rows of one pair each. `loss_mask` marks the tokens of a batch's targets.

    With `first_phase`, the pairs go on after those of `shares`, and that phase has these shares of them all.
    An `aligner` gives each batch its alignment stream. `shared_prefix` has been cut from the start of all sources.

    Where a method takes `host_rows`, it builds only those rows of each batch, which are the ones that this host feeds.
    """

    def __init__(
        self,
        pairs: Mapping[str, Sequences],
        batch_tokens: int,
        seed: int | None,
        shards: int = 1,
        shares: Sequence[CorpusShare] = (),
        plan_cache: PlanCache | None = None,
        *,
        sentences: int = 0,
        first_phase: Sequence[CorpusShare] = (),
        aligner: TokenAligner | None = None,
        shared_prefix: Sequence[int] = (),
        choose_shape: Callable[[np.ndarray, int], BatchShape] = batch_shape,
        loss_mask: Callable[[Stream], np.ndarray] = _all_tokens,
    ) -> None:
        self._pairs, self._aligner, self._loss_mask = pairs, aligner, loss_mask
        self._shared_prefix = np.array(shared_prefix, np.int32)
        lengths = pair_lengths(pairs)
        if sentences:
            self.rows, self.row_lengths = sentences, (int(lengths[:, 0].max()), int(lengths[:, 1].max()))
        else:
            self.rows, self.row_lengths = choose_shape(lengths, batch_tokens)
        self.lengths = {side: length for side, length in zip(SIDES, self.row_lengths, strict=True) if side in pairs}
        self.padded_rows = -(-self.rows // shards) * shards
        shares = shares or [CorpusShare(len(lengths), 1)]

        def mixture(corpora: Sequence[CorpusShare]) -> Mixture:
            count = sum(corpus.pairs for corpus in corpora)
            return Mixture(lengths[:count], corpora, self.row_lengths, seed, plan_cache, packs=not sentences)

        self._mixture = mixture(shares)
        self._first_mixture = mixture(first_phase) if first_phase else self._mixture
        self.steps_per_epoch = self._mixture.rows_per_epoch / self.rows
        self.fill = self._first_mixture.fill

    def for_step(self, step: int, host_rows: np.ndarray | None = None, *, in_first_phase: bool = False) -> Batch:
        """Returns the batch of `step`, counted from 0."""
        mixture = self._first_mixture if in_first_phase else self._mixture
        return self._batch(mixture.between(step * self.rows, (step + 1) * self.rows), host_rows)

    def prefetched(
        self, start: int, stop: int, host_rows: np.ndarray | None = None, *, in_first_phase: bool = False
    ) -> "grain.IterDataset":
        """Returns the batches of the steps from `start` up to `stop`, which another thread builds ahead of need."""
        import grain  # It imports JAX.

        steps = grain.MapDataset.range(start, stop)
        batches = steps.map(lambda step: self.for_step(step, host_rows, in_first_phase=in_first_phase))
        return batches.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=8))

    def one_epoch(self, host_rows: np.ndarray | None = None) -> Iterator[Batch]:
        """Yields the first epoch, in which unmixed data has every pair once. The last batch ends in empty rows."""
        end = round(self._mixture.rows_per_epoch)
        for start in range(0, end, self.rows):
            yield self._batch(self._mixture.between(start, min(start + self.rows, end)), host_rows)

    def _batch(self, rows: Rows, host_rows: np.ndarray | None) -> Batch:
        rows = rows._replace(counts=np.pad(rows.counts, (0, self.padded_rows - len(rows.counts))))
        if host_rows is not None:
            rows = rows.select(host_rows)
        packed = {
            name: sequences.in_rows(rows.pairs, rows.counts, self.lengths[streams.side_of(name)])
            for name, sequences in self._pairs.items()
            if name != streams.ALIGNMENT
        }
        if alignments := self._pairs.get(streams.ALIGNMENT):
            packed[streams.ALIGNMENT] = alignment_in_rows(alignments.take(rows.pairs), packed[SOURCE], packed[TARGET])
        elif self._aligner:
            links = self._aligner.align(packed[SOURCE], packed[TARGET])
            packed[streams.ALIGNMENT] = packed[TARGET]._replace(tokens=links)
        if len(self._shared_prefix):
            tokens = np.tile(self._shared_prefix, (len(rows.counts), 1))
            packed[SHARED_PREFIX] = Stream(tokens, np.ones_like(tokens), np.indices(tokens.shape, np.int32)[1])
        return Batch(packed, loss_mask=self._loss_mask(packed[TARGET]))

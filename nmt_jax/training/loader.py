"""Puts batches on a mesh. Each host reads only the rows that its own devices hold."""

import contextlib
from collections.abc import Callable, Generator, Iterator

import jax
import numpy as np
from jax.sharding import Mesh

from nmt_jax.data.batches import Batches
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import Batch, Stream

ExtraStreams = Callable[[int, np.ndarray | None], dict[str, Stream]]  # Of a step, and of this host's rows or all.


class BatchLoader:
    """Yields global batches. On one host they stay NumPy arrays, which the compiled step shards by itself.

    `extra_streams` gives further streams for the batch of each step. `first_phase` is the share of a run's steps that
    take the batches of that phase.
    """

    def __init__(
        self, batches: Batches, mesh: Mesh, extra_streams: ExtraStreams | None = None, first_phase: float = 0.0
    ) -> None:
        self._extra_streams, self.first_phase = extra_streams, first_phase
        self.steps_per_epoch = batches.steps_per_epoch
        self._batches, self._sharding = batches, meshes.batch_sharding(mesh)
        self._local_rows = None  # None stands for all rows.
        if not self._sharding.is_fully_addressable:
            rows = np.arange(batches.padded_rows)
            slices = self._sharding.addressable_devices_indices_map(rows.shape).values()
            self._local_rows = np.unique([rows[device_slice] for device_slice in slices])

    def for_step(self, step: int) -> Batch:
        """Returns the batch of `step`, counted from 0."""
        return self._complete(step, self._batches.for_step(step, self._local_rows))

    def from_step(self, step: int, total_steps: Callable[[], int] = lambda: 0) -> Generator[Batch]:
        """Yields the batches from `step` on, prefetched in the background until the generator is closed.

        `total_steps` returns the run's length as it stands, which says where a first phase ends.
        """
        while True:
            in_first_phase = self.is_in_first_phase(step, total_steps())
            prefetched = self._batches.prefetched(step, 2**31 - 1, self._local_rows, in_first_phase=in_first_phase)
            with contextlib.closing(iter(prefetched)) as batches:
                while self.is_in_first_phase(step, total_steps()) == in_first_phase:
                    yield self._complete(step, next(batches))
                    step += 1

    def is_in_first_phase(self, step: int, total_steps: int) -> bool:
        return step < self.first_phase * total_steps

    def one_epoch(self) -> Iterator[Batch]:
        """Yields batches that hold each example once."""
        return map(self._to_global, self._batches.one_epoch(self._local_rows))

    def _complete(self, step: int, batch: Batch) -> Batch:
        if self._extra_streams:
            batch = batch.with_streams(self._extra_streams(step, self._local_rows))
        return self._to_global(batch)

    def _to_global(self, batch: Batch) -> Batch:
        def to_global(local: np.ndarray) -> jax.Array:
            global_shape = (self._batches.padded_rows, *local.shape[1:])
            return jax.make_array_from_process_local_data(self._sharding, local, global_shape)

        return batch if self._local_rows is None else jax.tree.map(to_global, batch)

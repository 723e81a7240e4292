"""Batches for a mesh. Each host reads only the rows that its own devices hold."""

import contextlib
from collections.abc import Generator, Iterator

import jax
import numpy as np
from jax.sharding import Mesh

from nmt_jax.data.batches import Batches
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import Batch


class BatchLoader:
    def __init__(self, batches: Batches, mesh: Mesh) -> None:
        self._batches, self._sharding = batches, meshes.batch_sharding(mesh)
        self.steps_per_epoch = batches.steps_per_epoch
        rows, places = np.arange(batches.padded_rows), self._sharding.addressable_devices_indices_map
        mine = np.unique([rows[place] for place in places(rows.shape).values()])
        self._mine = None if self._sharding.is_fully_addressable else mine

    def at(self, step: int) -> Batch:
        return self._placed(self._batches.at(step, self._mine))

    def from_step(self, step: int) -> Generator[Batch]:
        with contextlib.closing(iter(self._batches.prefetched(step, 2**31 - 1, self._mine))) as batches:
            yield from map(self._placed, batches)

    def once(self) -> Iterator[Batch]:
        return map(self._placed, self._batches.once(self._mine))

    def _placed(self, batch: Batch) -> Batch:
        def place(rows: np.ndarray) -> jax.Array:
            return jax.make_array_from_process_local_data(
                self._sharding, rows, (self._batches.padded_rows, *rows.shape[1:])
            )

        return batch if self._mine is None else jax.tree.map(place, batch)

"""Finds the largest batch that fits in memory, by compiling the step and asking what it needs."""

import functools
import logging
from collections.abc import Callable

import psutil
from jax.sharding import Mesh

from nmt_jax.config.schema import KEYS, Config
from nmt_jax.data.batches import batch_shape
from nmt_jax.data.dataset import Dataset
from nmt_jax.data.tokens import pair_lengths
from nmt_jax.errors import UserError
from nmt_jax.parallel import hosts
from nmt_jax.parallel import mesh as meshes
from nmt_jax.training import compile_report
from nmt_jax.training.step import TrainStep
from nmt_jax.training.trainable import TrainableParams

log = logging.getLogger(__name__)


def largest_batch(config: Config, dataset: Dataset, tuning: TrainableParams, mesh: Mesh) -> int:
    """The `data.batch_tokens` that `data.fit_memory` asks for, and no more than an epoch. Every host calls it."""
    lengths, labels = pair_lengths(dataset.train), config.model.writes == "label"
    stepper, parts = TrainStep(config, tuning, mesh), meshes.batch_shards(mesh) * config.train.accumulate
    memory = meshes.device_memory(mesh.devices.flat[0]) or psutil.virtual_memory().total / len(mesh.local_devices)
    room = hosts.from_primary(lambda: config.data.fit_memory * memory)
    row = batch_shape(lengths, 64, labels)[1][not labels]
    log.info("Compiling to find the largest batch that fits in %.2f GiB a device.", room / 2**30)

    @functools.cache
    def needed(tokens: int) -> float:
        rows, row_lengths = batch_shape(lengths, tokens, labels)
        step = compile_report.lower_step(stepper, config.model, rows + -rows % parts, row_lengths)
        peak = compile_report.peak_bytes(step)  # Every host compiles, for XLA shares out the autotuning among them.
        return hosts.from_primary(lambda: peak)

    unit = row * parts
    if needed(unit) > room:
        raise UserError(
            f"Even one row a device needs {needed(unit) / 2**30:.3g} GiB, and data.fit_memory leaves "
            f"{room / 2**30:.3g}. Raise it or mesh.fsdp, set model.remat=true, or lower data.max_length."
        )
    most = min(int(lengths[:, int(not labels)].sum()), int(KEYS["data.batch_tokens"].below) - 1)
    found = _largest(lambda units: needed(units * unit), room, _round_counts(max(1, most // unit))) * unit
    log.info("data.batch_tokens is %d, and a step needs %.2f GiB a device.", found, needed(found) / 2**30)
    return found


def _round_counts(most: int) -> list[int]:
    """Those of three significant bits, as `batch_shape` has them."""
    return sorted({count << shift for count in range(1, 8) for shift in range(24) if count << shift <= most})


def _largest(needed: Callable[[int], float], room: float, counts: list[int]) -> int:
    """The first of `counts` fits. Memory is nearly linear in them, so few need to be tried."""
    fits, rest = counts[0], counts[1:]
    other = rest[min(len(rest) - 1, 6)] if rest else fits
    while rest:
        slope = (needed(other) - needed(counts[0])) / (other - counts[0])
        expected = [count for count in rest if needed(counts[0]) + slope * (count - counts[0]) <= room]
        other = max(expected, default=rest[0])
        if needed(other) <= room:
            fits, rest = other, [count for count in rest if count > other]
        else:
            rest = [count for count in rest if count < other]
    return fits

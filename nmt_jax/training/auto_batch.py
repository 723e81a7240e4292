"""Finds the largest batch that fits in memory, by compiling the step and asking what it needs."""

import functools
import logging
from collections.abc import Callable

import psutil
from jax.sharding import Mesh

from nmt_jax import tasks
from nmt_jax.config.schema import KEYS, Config
from nmt_jax.data.dataset import Dataset
from nmt_jax.data.tokens import pair_lengths
from nmt_jax.errors import UserError
from nmt_jax.parallel import hosts
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import SIDES
from nmt_jax.training import compile_report
from nmt_jax.training.local_steps import make_train_step
from nmt_jax.training.trainable import TrainableParams

log = logging.getLogger(__name__)


def largest_batch(config: Config, dataset: Dataset, trainable: TrainableParams, mesh: Mesh) -> int:
    """Returns the `data.batch_tokens` that `data.fit_memory` asks for, up to one epoch. Every host must call it."""
    task, train_step = tasks.get(config.data.task), make_train_step(config, trainable, mesh)
    lengths, counted_side = pair_lengths(dataset.train), SIDES.index(task.batch_side)
    shards = meshes.batch_shards(mesh) * config.train.accumulate
    memory = meshes.device_memory(mesh.devices.flat[0]) or psutil.virtual_memory().total / len(mesh.local_devices)
    room = hosts.from_primary(lambda: config.data.fit_memory * memory)
    log.info("Compiling to find the largest batch that fits in %.2f GiB a device.", room / 2**30)

    @functools.cache
    def bytes_needed(tokens: int) -> float:
        rows, row_lengths = task.batch_shape(lengths, tokens)
        step = compile_report.lower_step(train_step, config.model, rows + -rows % shards, row_lengths)
        peak = compile_report.peak_bytes(step)  # Every host compiles, because XLA shares out its autotuning among them.
        return hosts.from_primary(lambda: peak)

    _, shortest_rows = task.batch_shape(lengths, 64)
    unit = shortest_rows[counted_side] * shards  # The tokens of one row a shard.
    if bytes_needed(unit) > room:
        raise UserError(
            f"Even one row a device needs {bytes_needed(unit) / 2**30:.3g} GiB, and data.fit_memory leaves "
            f"{room / 2**30:.3g}. Raise it or mesh.fsdp, set model.remat=true, or lower data.max_length."
        )
    most_tokens = min(int(lengths[:, counted_side].sum()), int(KEYS["data.batch_tokens"].below) - 1)
    candidates = _round_counts(max(1, most_tokens // unit))
    tokens = unit * _largest_that_fits(lambda units: bytes_needed(units * unit), room, candidates)
    log.info("data.batch_tokens is %d, and a step needs %.2f GiB a device.", tokens, bytes_needed(tokens) / 2**30)
    return tokens


def _round_counts(most: int) -> list[int]:
    """Returns the numbers up to `most` that have three significant bits, as the row counts of `batch_shape` do."""
    return sorted({count << shift for count in range(1, 8) for shift in range(24) if count << shift <= most})


def _largest_that_fits(bytes_needed: Callable[[int], float], room: float, counts: list[int]) -> int:
    """Returns the largest of `counts` that fits in `room`, given that the first does.

    Memory is nearly linear in the count, so each try is the largest that a line through two earlier ones allows.
    """
    smallest, untried = counts[0], counts[1:]
    best = smallest
    latest = untried[min(len(untried) - 1, 6)] if untried else smallest
    while untried:
        slope = (bytes_needed(latest) - bytes_needed(smallest)) / (latest - smallest)
        expected_to_fit = [count for count in untried if bytes_needed(smallest) + slope * (count - smallest) <= room]
        latest = max(expected_to_fit, default=untried[0])
        if bytes_needed(latest) <= room:
            best, untried = latest, [count for count in untried if count > latest]
        else:
            untried = [count for count in untried if count < latest]
    return best

"""Settles `model.attention=auto`: the fused kernel is used where it runs, gives the same results, and is faster."""

import functools
import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nmt_jax import mesh as meshes
from nmt_jax.config.schema import ModelConfig
from nmt_jax.models import fused, ops
from nmt_jax.records import SOURCE, TARGET, Batch

log = logging.getLogger(__name__)

TOLERANCE = 0.03  # Of the size of a result. Rounding to bfloat16 gives about a sixth of this.
_REPEATS = 20


class Trial(NamedTuple):
    error: float
    plain_seconds: float
    fused_seconds: float


def choose(config: ModelConfig, batch: Batch) -> str:
    """`batch` has the rows that one device takes at a time."""
    if config.attention == "fused" and not config.can_fuse:
        log.warning("Attention: plain, for model.attention=fused needs bfloat16, and positions that are not relative.")
    if config.attention != "auto" or meshes.platform() == "cpu" or not config.can_fuse:
        return config.attention
    try:
        found = trial(config, batch)
    except Exception as error:  # Each kernel and driver has its own way to refuse a shape.
        log.info("Attention: plain, for the fused kernel does not run here (%s).", " ".join(str(error).split())[:200])
        return "plain"
    chosen = "fused" if found.error < TOLERANCE and found.fused_seconds < found.plain_seconds else "plain"
    speed = found.plain_seconds / found.fused_seconds
    log.info(
        "Attention: %s. The fused kernel has %.2f times the speed, and differs by %.2g.", chosen, speed, found.error
    )
    return chosen


def trial(config: ModelConfig, batch: Batch) -> Trial:
    """Results and gradients of the three kinds of attention, on random values."""
    sides = {side: jnp.asarray(batch[side].segments) for side in (SOURCE, TARGET)}
    noise = ops.Noise(0)

    def heads(side: str) -> jax.Array:
        rows, length = sides[side].shape
        return noise.uniform((rows, config.heads, length, config.head_width), config.head_width**-0.25)

    kinds = [(SOURCE, SOURCE, False), (TARGET, TARGET, True), (TARGET, SOURCE, False)]
    inputs = [(heads(own), heads(other), heads(other)) for own, other, _ in kinds]

    def plain(query: Any, key: Any, value: Any, segments: Any, causal: bool) -> jax.Array:
        return ops.attend(query, key, value, fused.visibility(segments[0], segments[1], causal), None, config.dtype)

    def results(attend: Callable[..., jax.Array], inputs: Any, sides: Any) -> list[jax.Array]:
        found = []
        for arrays, (own, other, causal) in zip(inputs, kinds, strict=True):
            out, back = jax.vjp(functools.partial(attend, segments=(sides[own], sides[other]), causal=causal), *arrays)
            real = out * (sides[own] > 0)[:, None, :, None]
            found += [real, *back(real)]
        return found

    timed = (_timed(jax.jit(functools.partial(results, attend)), inputs, sides) for attend in (plain, fused.attend))
    (expected, plain_seconds), (found, fused_seconds) = timed
    errors = [jnp.linalg.norm(a - b) / jnp.linalg.norm(a) for a, b in zip(expected, found, strict=True)]
    return Trial(float(np.max(errors)), plain_seconds, fused_seconds)


def _timed(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    result, start = jax.block_until_ready(function(*arguments)), time.perf_counter()
    for _ in range(_REPEATS):
        result = function(*arguments)
    return jax.block_until_ready(result), (time.perf_counter() - start) / _REPEATS

"""Resolves `model.attention=auto`: the fused kernel is used where it runs, gives the same results, and is faster."""

import functools
import logging
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from nmt_jax.config.model import TransformerConfig
from nmt_jax.models import fused_attention, ops
from nmt_jax.models.attention import attention_mask
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import SOURCE, TARGET, Batch

log = logging.getLogger(__name__)

TOLERANCE = 0.03  # Of the size of a result. Rounding to bfloat16 gives about a sixth of this.
_REPEATS = 20


class Trial(NamedTuple):
    """The fused kernel compared with plain attention."""

    error: float  # The largest relative error of an output or a gradient.
    plain_seconds: float
    fused_seconds: float


class KernelUnavailable(Exception):
    """The fused kernel refuses this device, driver or shape."""


def choose(config: TransformerConfig, batch: Batch, deterministic: bool = False) -> str:
    """Returns the value for `model.attention`. `batch` has the rows that one device takes at a time.

    The trial runs on one local device, so a host can make it without the others. A `deterministic` run has no trial,
    because a timing must not decide its results.
    """
    if config.attention == "fused" and not config.can_fuse:
        log.warning("Attention: plain, because model.attention=fused needs bfloat16 and no relative positions.")
    if config.attention != "auto" or meshes.platform() == "cpu" or not config.can_fuse:
        return config.attention
    if deterministic:
        log.info("Attention: plain, because train.deterministic is set.")
        return "plain"
    try:
        result = trial(config, batch)
    except KernelUnavailable as error:
        log.info(
            "Attention: plain, because the fused kernel does not run here (%s).", " ".join(str(error).split())[:200]
        )
        return "plain"
    chosen = "fused" if result.error < TOLERANCE and result.fused_seconds < result.plain_seconds else "plain"
    speed = result.plain_seconds / result.fused_seconds
    log.info(
        "Attention: %s. The fused kernel has %.2f times the speed, and differs by %.2g.", chosen, speed, result.error
    )
    return chosen


def trial(config: TransformerConfig, batch: Batch) -> Trial:
    """Compares the outputs and gradients of both kernels on random values, for each kind of attention in the model."""
    kinds = [(TARGET, TARGET, True)]  # The side of the queries, the side of the keys, and whether it is causal.
    if config.encoder_layers:
        kinds += [(SOURCE, SOURCE, False), (TARGET, SOURCE, False)]
    segments = {side: jnp.asarray(batch.streams[side].segments) for _, side, _ in kinds}
    rng = ops.DropoutRng(0)

    def random_heads(side: str) -> jax.Array:
        rows, length = segments[side].shape
        return rng.uniform((rows, config.heads, length, config.head_width), config.head_width**-0.25)

    inputs = [(random_heads(queries), random_heads(keys), random_heads(keys)) for queries, keys, _ in kinds]

    def plain(query: Any, key: Any, value: Any, segments: Any, causal: bool) -> jax.Array:
        return ops.attend(query, key, value, attention_mask(segments[0], segments[1], causal), None, config.dtype)

    def outputs_and_gradients(attend: Callable[..., jax.Array], inputs: Any, segments: Any) -> list[jax.Array]:
        results = []
        for arrays, (queries, keys, causal) in zip(inputs, kinds, strict=True):
            masked = functools.partial(attend, segments=(segments[queries], segments[keys]), causal=causal)
            output, backward = jax.vjp(masked, *arrays)
            output *= (segments[queries] > 0)[:, None, :, None]
            results += [output, *backward(output)]
        return results

    expected, plain_seconds = _run_and_time(jax.jit(functools.partial(outputs_and_gradients, plain)), inputs, segments)
    try:
        actual, fused_seconds = _run_and_time(
            jax.jit(functools.partial(outputs_and_gradients, fused_attention.attend)), inputs, segments
        )
    except Exception as error:
        if _is_refusal(error):
            raise KernelUnavailable(str(error)) from error
        raise
    errors = [jnp.linalg.norm(a - b) / jnp.linalg.norm(a) for a, b in zip(expected, actual, strict=True)]
    return Trial(float(np.max(errors)), plain_seconds, fused_seconds)


def _is_refusal(error: Exception) -> bool:
    """Whether `error` is of a type by which Pallas or XLA declines. A KeyError or a TypeError is a bug here."""
    from_pallas = "pallas" in type(error).__module__  # Its classes are private, and derive from Exception.
    return from_pallas or isinstance(error, RuntimeError | ValueError | ImportError)


def _run_and_time(function: Callable[..., Any], *arguments: Any) -> tuple[Any, float]:
    """Returns the function's result, and its mean time in seconds once it is compiled."""
    result, start = jax.block_until_ready(function(*arguments)), time.perf_counter()
    for _ in range(_REPEATS):
        result = function(*arguments)
    return jax.block_until_ready(result), (time.perf_counter() - start) / _REPEATS

"""Position encodings: sinusoids, rotary embeddings (RoPE) and T5's relative bias."""

import functools
import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from nmt_jax.config.model import PromptedConfig, TransformerConfig


class PositionEncoding(NamedTuple):
    """The position information that enters inside self-attention. Sinusoids are added to the embeddings instead."""

    rope: Float[Array, "batch length head"] | None = None  # The sines and cosines that rotate queries and keys.
    bias: Float[Array, "heads queries keys"] | None = None  # Added to the attention logits.


NO_POSITIONS = PositionEncoding()


def apply_rope(x: Float[Array, "batch heads length head"], rope: Float[Array, "batch length head"] | None) -> Array:
    """Rotates each head's first half against its second. With no `rope`, it returns `x`."""
    if rope is None:
        return x
    sin, cos = jnp.split(rope[:, None], 2, axis=-1)
    first, second = jnp.split(x, 2, axis=-1)
    return jnp.concatenate([first * cos - second * sin, second * cos + first * sin], axis=-1)


def sinusoids(config: TransformerConfig, length: int) -> Float[np.ndarray, "length size"]:
    """Returns a table with sines in its first half and cosines in its second. For RoPE it has a head's width."""
    half = (config.head_width if config.positions == "rotary" else config.width) // 2
    first_position, periods = (2, half - 1) if config.positions == "fairseq" else (0, half)
    angles = np.arange(first_position, first_position + length)[:, None] * 10_000.0 ** (-np.arange(half) / periods)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=-1).astype(np.float32)


@functools.lru_cache(16)
def rope_tables(config: PromptedConfig, length: int) -> Float[np.ndarray, "2 length head"]:
    """Returns the sines and cosines of each position, for the layers without a sliding window and for those with."""
    frequencies = np.stack([_rope_frequencies(config, in_window=in_window) for in_window in (False, True)])
    angles = np.arange(length)[:, None] * frequencies[:, None]
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=-1).astype(np.float32)


def _rope_frequencies(config: PromptedConfig, *, in_window: bool) -> Float[np.ndarray, " half"]:
    """Returns the angle by which each pair of a head's dimensions turns from one position to the next."""
    half = config.head_width // 2
    if in_window and config.window_rope_base:
        return config.window_rope_base ** (-np.arange(half) / half)
    frequencies = config.rope_base ** (-np.arange(half) / half)
    lowered: np.ndarray | float = float(config.rope_scaling == "linear")  # From 0 for not at all, to 1 for fully.
    if config.rope_scaling == "llama3":
        lowered = np.interp(frequencies * config.rope_length / math.tau, config.rope_turns, (1, 0))
    elif config.rope_scaling == "yarn":  # Its ramp is over the index of the frequency (Peng and others, 2023).
        slowest, fastest = (
            half * math.log(config.rope_length / (turns * math.tau), config.rope_base) for turns in config.rope_turns
        )
        ends = max(math.floor(fastest), 0), min(math.ceil(slowest), config.head_width - 1)
        lowered = np.interp(np.arange(half), ends, (0, 1))
    return frequencies * (1 - lowered + lowered / config.rope_factor)


def relative_position_buckets(config: TransformerConfig, length: int, *, causal: bool) -> np.ndarray:
    """Returns T5's bucket for each offset of a key from its query, from `-length` to `length`.

    Half the buckets hold one distance each, and the rest grow geometrically. An encoder has a set for each direction.
    """
    offsets = np.arange(-length, length + 1)
    count = config.relative_buckets if causal else config.relative_buckets // 2
    distance = np.maximum(-offsets, 0) if causal else np.abs(offsets)
    exact = count // 2
    log_share = np.log2(np.maximum(distance, 1) / exact) / np.log2(config.relative_distance / exact)
    far = np.minimum(exact + (log_share * (count - exact)).astype(int), count - 1)
    buckets = np.where(distance < exact, distance, far)
    return buckets if causal else np.where(offsets > 0, buckets + count, buckets)

"""The tables by which a model learns of word order. They are constants, made without JAX."""

import numpy as np

from nmt_jax.config.schema import ModelConfig


def sinusoids(config: ModelConfig, longest: int) -> np.ndarray:
    """[position, size], with sines in the first half and cosines in the second. Rotary ones are a head's size."""
    half = (config.head_width if config.positions == "rotary" else config.width) // 2
    first, periods = (2, half - 1) if config.positions == "fairseq" else (0, half)
    angles = np.arange(first, first + longest)[:, None] * 10_000.0 ** (-np.arange(half) / periods)
    return np.concatenate([np.sin(angles), np.cos(angles)], axis=-1).astype(np.float32)


def relative_position_buckets(config: ModelConfig, longest: int, *, causal: bool) -> np.ndarray:
    """The class of a key that lies d places after its query, at index d + `longest`.

    Half of the classes are single distances, and the rest grow geometrically. An encoder has a set for each direction.
    """
    after = np.arange(-longest, longest + 1)
    count = config.relative_buckets if causal else config.relative_buckets // 2
    distance, single = np.maximum(-after, 0) if causal else np.abs(after), count // 2
    share = np.log2(np.maximum(distance, 1) / single) / np.log2(config.relative_distance / single)
    far = np.minimum(single + (share * (count - single)).astype(int), count - 1)
    return np.where(distance < single, distance, far) + (0 if causal else count * (after > 0))

"""A checksum of arrays that is the same on the host and on any mesh, so that no device's share need be gathered."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def checksum(arrays: Sequence[Any]) -> Any:
    """Returns the checksum of NumPy or JAX arrays of 32-bit values. A change to any value changes it."""
    xp = arrays[0].__array_namespace__()
    return _sum(xp.stack([_sum(array[None].view(np.uint32), xp) for array in arrays]), xp)


def _sum(bits: Any, xp: Any) -> Any:
    """Scrambles each value with its index, reversibly, and adds them up modulo 2**32."""
    for axis, size in enumerate(bits.shape):
        indices = xp.arange(size, dtype=np.uint32).reshape(size, *[1] * (bits.ndim - 1 - axis))
        bits = (bits ^ indices) * np.uint32(0x9E3779B1)
        bits = bits ^ (bits >> 15)
    return bits.sum(dtype=np.uint32)

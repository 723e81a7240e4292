"""A checksum of arrays that is the same on the host and on any mesh, so that no device's share need be gathered."""

from collections.abc import Sequence
from typing import Any

import numpy as np


def checksum(arrays: Sequence[Any]) -> int:
    """Returns the checksum of arrays of 32-bit values. A change to any value changes it."""
    return combine([array_checksum(array) for array in arrays])


def array_checksum(array: Any) -> Any:
    """Returns one NumPy or JAX array's part of a `checksum`."""
    return _sum(array[None].view(np.uint32), array.__array_namespace__())


def combine(array_checksums: Sequence[Any]) -> int:
    return int(_sum(np.array(array_checksums, np.uint32), np))


def _sum(bits: Any, xp: Any) -> Any:
    """Scrambles each value with its index, reversibly, and adds them up modulo 2**32."""
    for axis, size in enumerate(bits.shape):
        indices = xp.arange(size, dtype=np.uint32).reshape(size, *[1] * (bits.ndim - 1 - axis))
        bits = (bits ^ indices) * np.uint32(0x9E3779B1)
        bits = bits ^ (bits >> 15)
    return bits.sum(dtype=np.uint32)

"""What can be said of the processor without importing JAX."""

import os

BUFFER_ALIGNMENT = 64  # In bytes. A CPU device can use an array that is so aligned where it lies, with no copy.


def cores() -> int:
    """Returns how many cores this process may use."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def has_bfloat16() -> bool:
    """Returns whether the processor has instructions for bfloat16 products."""
    from numpy._core._multiarray_umath import __cpu_features__

    return bool(__cpu_features__.get("AVX512BF16"))

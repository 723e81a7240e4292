"""Sets up the process and the compiler for speed, and says what the hardware can do."""

import contextlib
import ctypes
import os
import platform
from typing import Any

import jax
from numpy._core._multiarray_umath import __cpu_features__

from nmt_jax import files


def prepare() -> None:
    """Call before JAX first runs anything. Whatever the user has set in JAX stays as it is."""
    if jax.config.jax_compilation_cache_dir is None:
        folder = files.cache_folder() / "compiled"
        with contextlib.suppress(OSError):  # A read-only home costs compile time and no more.
            folder.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
    if platform.libc_ver()[0] == "glibc":
        # XLA frees its scratch memory after each step. Keeping it spares the kernel from zeroing it again.
        libc, trim_threshold, mmap_threshold = ctypes.CDLL(None), -1, -3
        libc.mallopt(mmap_threshold, 1 << 30)
        libc.mallopt(trim_threshold, 2**31 - 1)


def compiler_options() -> dict[str, Any]:
    if jax.default_backend() != "cpu":
        return {}
    return eval(os.environ.get("CO", "{}"))


def device_kind() -> str:
    """`cpu`, `gpu` or `tpu`."""
    return jax.default_backend()


def gains_from_bfloat16() -> bool:
    device = jax.devices()[0]
    if device.platform == "cpu":
        return bool(__cpu_features__.get("AVX512BF16"))
    capability = str(getattr(device, "compute_capability", ""))
    return not capability.replace(".", "").isdecimal() or float(capability) >= 8  # NVIDIA has it from Ampere on.

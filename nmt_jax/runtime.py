"""Sets up the process and the compiler for speed, and says what the hardware can do."""

import contextlib
import ctypes
import functools
import os
import platform
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from nmt_jax.io import cache
from nmt_jax.parallel.cpu import cores, has_bfloat16

_MOST_CPU_DEVICES = 8
_MOST_CORES_AN_ARENA = 16
_A_WEEK = 7 * 24 * 3600


def configure_process(devices: Sequence[str] = ()) -> None:
    """Call before JAX first runs anything. Whatever the user has set in JAX stays as it is.

    JAX then takes no memory on a GPU that is not among `devices`, if those are given.
    """
    if [name.lower() for name in devices] == ["cpu"] and not jax.config.values["jax_platforms"]:
        jax.config.update("jax_platforms", "cpu")
    elif devices and all(map(str.isdecimal, devices)) and jax.config.values.get("jax_cuda_visible_devices") == "all":
        jax.config.update("jax_cuda_visible_devices", ",".join(devices))
    # Hosts that are joined must all hit the cache or all miss it. `hosts.join` sees to those that join later.
    if jax.config.values["jax_compilation_cache_dir"] is None and not jax.distributed.is_initialized():
        folder = cache.cache_folder() / "compiled"
        with contextlib.suppress(OSError):  # A read-only home costs compile time and no more.
            folder.mkdir(parents=True, exist_ok=True)
            jax.config.update("jax_compilation_cache_dir", str(folder))
            jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
            warnings.showwarning = functools.partial(_drop_damaged_program, Path(folder), warnings.showwarning)
    if jax.config.values["jax_num_cpu_devices"] < 0 and "host_platform_device_count" not in os.environ.get(
        "XLA_FLAGS", ""
    ):
        # A small model's operations are too short to share between threads, so each core takes rows of its own.
        with contextlib.suppress(RuntimeError):  # The program that called us has already started JAX.
            jax.config.update("jax_num_cpu_devices", min(_MOST_CPU_DEVICES, 1 << (cores().bit_length() - 1)))
    if platform.libc_ver()[0] == "glibc":
        # XLA frees its scratch memory after each step. Keeping it spares the kernel from zeroing it again.
        libc, trim_threshold, mmap_threshold, most_arenas = ctypes.CDLL(None), -1, -3, -8
        libc.mallopt(mmap_threshold, 2**31 - 1)
        libc.mallopt(trim_threshold, 2**31 - 1)
        if cores() <= _MOST_CORES_AN_ARENA:  # Only the first arena can keep a block of more than 64 MB.
            libc.mallopt(most_arenas, 1)


def _drop_damaged_program(folder: Path, show: Callable[..., None], warning: Any, *rest: Any, **named: Any) -> None:
    """JAX only warns of a cached program that a full disk cut short. It writes it again once the file is gone."""
    if found := re.match(r"Error reading persistent compilation cache entry for '(\w+)'", str(warning)):
        with contextlib.suppress(OSError):
            for file in folder.glob(f"{found[1]}-*"):
                file.unlink()
            return
    show(warning, *rest, **named)


def compiler_options(mesh: Mesh, deterministic: bool = False) -> dict[str, Any]:
    """XLA's options for a program on `mesh`. `deterministic` matters only to a GPU: the others always are."""
    if device_kind(mesh) == "gpu" and deterministic:
        return {"xla_gpu_exclude_nondeterministic_ops": True}
    if device_kind(mesh) != "cpu":
        return {}
    options: dict[str, Any] = {
        "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",  # Uses a result while it is in the cache.
        # By default XLA ends the process when one device waits 40 s for another, as it does if a laptop sleeps.
        "xla_cpu_collective_call_warn_stuck_seconds": _A_WEEK,
        "xla_cpu_collective_call_terminate_timeout_seconds": _A_WEEK,
    }
    if 2 * jax.local_device_count() > cores():
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    return options


def device_kind(mesh: Mesh | None = None) -> str:
    """`cpu`, `gpu` or `tpu`. A mesh that is only compiled for may be of another kind than this machine."""
    return jax.default_backend() if mesh is None else mesh.devices.flat[0].platform


def gains_from_bfloat16() -> bool:
    device = jax.devices()[0]
    if device.platform == "cpu":
        return has_bfloat16()
    capability = str(getattr(device, "compute_capability", ""))
    return not capability.replace(".", "").isdecimal() or float(capability) >= 8  # NVIDIA has it from Ampere on.

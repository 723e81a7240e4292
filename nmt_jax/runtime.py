"""Sets up the process and the compiler for speed, and says what the devices can do."""

import contextlib
import ctypes
import functools
import logging
import os
import platform
import re
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.sharding import Mesh

from nmt_jax.config.schema import check_argument
from nmt_jax.io import cache
from nmt_jax.parallel.cpu import cores, has_bfloat16

_MOST_CPU_DEVICES = 8
_MOST_CORES_AN_ARENA = 16
_A_WEEK = 7 * 24 * 3600
# The makers' dense bfloat16 TFLOP/s. The first name that occurs in a device's kind is taken.
_TFLOPS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "B200": 2250, "A100": 312}
_TFLOPS |= {"L40S": 362, "L40": 181, "L4": 121, "TPU v4": 275, "TPU v5 lite": 197, "TPU v5e": 197, "TPU v5": 459}
_TFLOPS |= {"TPU v6": 918}
_GPU_OPTIONS: dict[str, Any] = {
    "xla_gpu_enable_triton_gemm": False,  # cuBLAS needs no minutes of autotuning for each new shape.
    "xla_gpu_dot_merger_threshold_mb": 0,  # Merging two products costs copies of their weights and of their results.
    "xla_gpu_enable_latency_hiding_scheduler": True,  # Collectives overlap the kernels that do not wait for them.
}
# libtpu would otherwise ask a cloud's metadata server about this machine. The answers play no part in compiling.
_TPU_COMPILER_ENVIRONMENT = {
    "TPU_SKIP_MDS_QUERY": "1",
    "TPU_ACCELERATOR_TYPE": "v5litepod-8",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
}

log = logging.getLogger(__name__)
_is_configured = False


def configure_process(devices: str | int | Sequence[str | int] = ()) -> None:
    """Sets up this process for speed, as the command line does. Call it before JAX first runs anything.

    It keeps compiled programs in the cache folder, makes each CPU core a device, and tells glibc's allocator to keep
    freed memory. If `devices` names GPUs by number, or is "cpu", JAX takes no memory on any other GPU. Whatever you
    have set in JAX yourself stays as it is.
    """
    global _is_configured
    _is_configured = True
    _limit_visible_devices(check_argument("devices", devices, like="mesh.devices"))
    _enable_compilation_cache()
    _make_cpu_cores_devices()
    _keep_freed_memory()


def warn_if_not_configured() -> None:
    """Says, once in a process, that training loses speed without `configure_process`."""
    global _is_configured
    if not _is_configured:
        _is_configured = True
        losses = []
        if device_kind() == "cpu" and jax.local_device_count() < _cpu_device_count():
            losses.append("uses the CPU's cores less well")
        if not jax.config.values["jax_compilation_cache_dir"] and not jax.distributed.is_initialized():
            losses.append("compiles anew at each start")
        if losses:
            remedy = "Call nmt_jax.configure_process() before any other use of JAX."
            log.warning("Training is slower than it could be: it %s. %s", " and ".join(losses), remedy)


def configure_for_compiling() -> None:
    """Leaves the process on the CPU, so that it can compile for an accelerator without disturbing one in use."""
    os.environ.update(_TPU_COMPILER_ENVIRONMENT)
    jax.config.update("jax_platforms", "cpu")


def _limit_visible_devices(devices: Sequence[str]) -> None:
    if [name.lower() for name in devices] == ["cpu"] and not jax.config.values["jax_platforms"]:
        jax.config.update("jax_platforms", "cpu")
    elif devices and all(map(str.isdecimal, devices)) and jax.config.values.get("jax_cuda_visible_devices") == "all":
        jax.config.update("jax_cuda_visible_devices", ",".join(devices))


def _enable_compilation_cache() -> None:
    # Joined hosts must all hit the cache or all miss it. `hosts.initialize` sees to those that join later.
    if jax.config.values["jax_compilation_cache_dir"] is not None or jax.distributed.is_initialized():
        return
    folder = cache.cache_folder() / "compiled"
    with contextlib.suppress(OSError):  # A read-only home costs compile time and no more.
        folder.mkdir(parents=True, exist_ok=True)
        jax.config.update("jax_compilation_cache_dir", str(folder))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
        warnings.showwarning = functools.partial(_delete_damaged_program, Path(folder), warnings.showwarning)


def _delete_damaged_program(folder: Path, show: Callable[..., None], warning: Any, *args: Any, **kwargs: Any) -> None:
    """Deletes a cached program that a full disk cut short. JAX only warns of it, and rewrites it once it is gone."""
    if match := re.match(r"Error reading persistent compilation cache entry for '(\w+)'", str(warning)):
        with contextlib.suppress(OSError):
            for file in folder.glob(f"{match[1]}-*"):
                file.unlink()
            return
    show(warning, *args, **kwargs)


def _make_cpu_cores_devices() -> None:
    """A small model's operations are too short to share between threads, so each core takes rows of its own."""
    is_set = jax.config.values["jax_num_cpu_devices"] >= 0
    if not is_set and "host_platform_device_count" not in os.environ.get("XLA_FLAGS", ""):
        with contextlib.suppress(RuntimeError):  # The program that called us has already started JAX.
            jax.config.update("jax_num_cpu_devices", _cpu_device_count())


def _cpu_device_count() -> int:
    """Returns the largest power of two that is at most the number of cores, up to a limit."""
    return min(_MOST_CPU_DEVICES, 1 << (cores().bit_length() - 1))


def _keep_freed_memory() -> None:
    """XLA frees its scratch memory after each step. Keeping it spares the kernel from zeroing it again."""
    if platform.libc_ver()[0] != "glibc":
        return
    libc, m_trim_threshold, m_mmap_threshold, m_arena_max = ctypes.CDLL(None), -1, -3, -8
    libc.mallopt(m_mmap_threshold, 2**31 - 1)
    libc.mallopt(m_trim_threshold, 2**31 - 1)
    if cores() <= _MOST_CORES_AN_ARENA:  # Only the first arena can keep a block of more than 64 MB.
        libc.mallopt(m_arena_max, 1)


def compiler_options(mesh: Mesh, deterministic: bool = False) -> dict[str, Any]:
    """Returns XLA's options for a program on `mesh`. `deterministic` matters only to a GPU: the others always are."""
    if device_kind(mesh) == "gpu":
        return _GPU_OPTIONS | ({"xla_gpu_exclude_nondeterministic_ops": True} if deterministic else {})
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
    """Returns `cpu`, `gpu` or `tpu`. A mesh that is only compiled for may be of another kind than this machine."""
    return jax.default_backend() if mesh is None else mesh.devices.flat[0].platform


def gains_from_bfloat16(device: Any = None) -> bool:
    """Returns whether a device, or else the default one, multiplies matrices faster in bfloat16."""
    device = device or jax.devices()[0]
    if device.platform == "cpu":
        return has_bfloat16()
    capability = str(getattr(device, "compute_capability", ""))
    return not capability.replace(".", "").isdecimal() or float(capability) >= 8  # NVIDIA has it from Ampere on.


def peak_flops(mesh: Mesh | None = None) -> float | None:
    """Returns the peak FLOP/s of all the mesh's devices together, or of the default device. None if it is not known."""
    devices = jax.devices()[:1] if mesh is None else mesh.devices.flatten()
    return next((len(devices) * peak * 1e12 for name, peak in _TFLOPS.items() if name in devices[0].device_kind), None)

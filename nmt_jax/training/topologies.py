"""TPU slices and GPU nodes by name, as devices that can be compiled for on a machine that has none."""

import importlib.metadata
import importlib.util
from typing import Any

import jax
from jax.experimental import topologies

from nmt_jax.errors import UserError, argument
from nmt_jax.parallel.gpus import GPUS, GPUS_PER_NODE, Gpu

_2D_GRIDS = ("2x2", "2x4", "4x4", "4x8", "8x8", "8x16", "16x16")
_3D_GRIDS = ("2x2x1", "2x2x2", "2x2x4", "2x4x4", "4x4x4", "4x4x8", "4x8x8", "8x8x8", "8x8x16", "8x16x16")
# The compiler's name for each slice. Those of v4 and v5p count cores, of which a chip has two.
_SLICES = {
    family: {first << doublings: f"{chip}:{grid}" for doublings, grid in enumerate(grids)}
    for family, chip, first, grids in (
        ("v4", "v4", 8, _3D_GRIDS),
        ("v5e", "v5e", 4, _2D_GRIDS),
        ("v5p", "v5", 8, _3D_GRIDS),
        ("v6e", "v6e", 4, _2D_GRIDS),
    )
}
_GPU_COUNTS = [1 << doublings for doublings in range(10)]


def devices(name: str) -> list[Any]:
    """Returns the devices of a topology. Set the process up with `runtime.configure_for_compiling` first."""
    family, _, size = name.lower().replace("v5litepod", "v5e").partition("-")
    count = int(size) if size.isdecimal() else 0
    if family in GPUS and count in _GPU_COUNTS:
        return _gpus(GPUS[family], count)
    topology = _SLICES.get(family, {}).get(count)
    if topology is None:
        all_sizes = {**dict.fromkeys(GPUS, _GPU_COUNTS), **_SLICES}
        known = "; ".join(f"{family}-{', -'.join(map(str, sizes))}" for family, sizes in all_sizes.items())
        raise UserError(f"{argument('topology', name)} is not known here. Give one of these: {known}.")
    if not importlib.util.find_spec("libtpu"):
        raise UserError('The TPU compiler is not installed. On x86-64 Linux, run: pip install "nmt-jax[tpu]"')
    options = {"chip_config_name": "megacore"} if family in ("v4", "v5p") else {}  # A chip is one device, as in a run.
    return topologies.get_topology_desc(topology, "tpu", **options).devices


def has_gpu_compiler() -> bool:
    return any("cuda" in plugin.name for plugin in importlib.metadata.entry_points(group="jax_plugins"))


def _gpus(gpu: Gpu, count: int) -> list[Any]:
    if not has_gpu_compiler():
        raise UserError('The GPU compiler is not installed. On Linux, run: pip install "nmt-jax[gpu-compiler]"')
    jax.devices()  # This loads the plugins.
    per_node = min(count, GPUS_PER_NODE)
    grid = f"1x{count // per_node}x{per_node}"
    return topologies.get_topology_desc(platform="cuda", target_config=_target_config(gpu), topology=grid).devices


def _target_config(gpu: Gpu) -> str:
    """Returns what XLA would learn from the driver, as the text of its `GpuTargetConfigProto`."""
    extension = "feature_extension: ACCELERATED_FEATURES" if gpu.compute_capability >= 9 else ""
    figures = {
        "core_count": gpu.multiprocessors,
        "fpus_per_core": gpu.float32_units,
        "clock_rate_ghz": gpu.clock_ghz,
        "device_memory_size": gpu.memory_mib << 20,
        "memory_bandwidth": int(gpu.memory_bytes_per_s),
        "l2_cache_size": gpu.l2_cache_mib << 20,
        "shared_memory_per_core": gpu.shared_memory_kib << 10,
        "shared_memory_per_block_optin": (gpu.shared_memory_kib - 1) << 10,
        # The rest are the same since Volta.
        "shared_memory_per_block": 48 << 10,
        "threads_per_warp": 32,
        "threads_per_block_limit": 1024,
        "threads_per_core_limit": 2048,
        "registers_per_block_limit": 2**16,
        "registers_per_core_limit": 2**16,
        "block_dim_limit_x": 2**31 - 1,
        "block_dim_limit_y": 2**16 - 1,
        "block_dim_limit_z": 2**16 - 1,
        "cuda_compute_capability": f"{{ major: {gpu.compute_capability} {extension} }}",
    }
    device = " ".join(f"{name}: {value}" for name, value in figures.items())
    return (
        f'platform_name: "CUDA" device_description_str: "{gpu.kind}" gpu_device_info {{ {device} }} '
        "dnn_version_info { major: 9 minor: 10 }"
    )

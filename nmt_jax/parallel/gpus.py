"""The published figures of the GPUs that can be compiled for on a machine that has none."""

import dataclasses


@dataclasses.dataclass(frozen=True)
class Gpu:
    """One model of GPU, as a node of eight has it. Rates are the maker's peaks, and a link's is for one direction."""

    kind: str  # As JAX names the device.
    compute_capability: int
    multiprocessors: int
    float32_units: int  # Of a multiprocessor.
    shared_memory_kib: int  # Of a multiprocessor.
    clock_ghz: float
    l2_cache_mib: int
    memory_mib: int
    memory_bytes_per_s: float
    nvlink_bytes_per_s: float
    network_bytes_per_s: float  # Of the whole node.

    @property
    def float32_flops(self) -> float:
        """The rate of products that may not be rounded to TF32, and so get no tensor cores."""
        return 2e9 * self.clock_ghz * self.multiprocessors * self.float32_units


GPUS_PER_NODE = 8
GPUS = {
    "a100": Gpu("NVIDIA A100-SXM4-80GB", 8, 108, 64, 164, 1.41, 40, 81_221, 2.039e12, 300e9, 200e9),
    "h100": Gpu("NVIDIA H100 80GB HBM3", 9, 132, 128, 228, 1.98, 50, 81_008, 3.352e12, 450e9, 400e9),
}
GPUS_BY_KIND = {gpu.kind: gpu for gpu in GPUS.values()}

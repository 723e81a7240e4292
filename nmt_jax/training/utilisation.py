"""The peak FLOP/s of known accelerators, against which model FLOPs utilisation (MFU) is measured."""

from jax.sharding import Mesh

# The makers' dense bfloat16 TFLOP/s. The first name that occurs in a device's kind is taken.
_PEAKS = {"H100 PCIe": 756, "H100 NVL": 835, "H200 NVL": 835, "H100": 989, "H200": 989, "B200": 2250, "A100": 312}
_PEAKS |= {"L40S": 362, "L40": 181, "L4": 121, "TPU v4": 275, "TPU v5 lite": 197, "TPU v5e": 197, "TPU v5": 459}
_PEAKS |= {"TPU v6": 918}


def peak_flops(mesh: Mesh) -> float | None:
    """Returns the peak FLOP/s of all the mesh's devices together, or None if their kind is not known."""
    kind = mesh.devices.flat[0].device_kind
    return next((mesh.size * peak * 1e12 for name, peak in _PEAKS.items() if name in kind), None)

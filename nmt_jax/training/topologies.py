"""TPU slices by name, as devices that can be compiled for on a machine with no TPU."""

import importlib.util
from typing import Any

from jax.experimental import topologies

from nmt_jax.errors import UserError, argument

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


def devices(name: str) -> list[Any]:
    """Returns the devices of a slice. Set the process up with `runtime.configure_for_tpu_compiler` first."""
    family, _, size = name.replace("v5litepod", "v5e").partition("-")
    topology = _SLICES.get(family, {}).get(int(size) if size.isdecimal() else 0)
    if topology is None:
        known = "; ".join(f"{family}-{', -'.join(map(str, sizes))}" for family, sizes in _SLICES.items())
        raise UserError(f"{argument('topology', name)} is no slice that is known here. Give one of these: {known}.")
    if not importlib.util.find_spec("libtpu"):
        raise UserError('The TPU compiler is not installed. On x86-64 Linux, run: pip install "nmt-jax[tpu]"')
    options = {"chip_config_name": "megacore"} if family in ("v4", "v5p") else {}  # A chip is one device, as in a run.
    return topologies.get_topology_desc(topology, "tpu", **options).devices

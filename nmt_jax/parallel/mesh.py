"""The devices, and the one table that maps logical axes onto them."""

import logging
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import psutil
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from nmt_jax.errors import UserError

log = logging.getLogger(__name__)

AXES = ("data", "fsdp", "tensor")
BATCH_AXES = ("data", "fsdp")
_RULES = {"embed": "fsdp", "heads": "tensor", "mlp": "tensor", "vocab": "tensor"}
_ACTIVATION_RULES = {**_RULES, "embed": None, "rows": BATCH_AXES, "values": None, "factor": None}
# What a program may use of a chip, in GiB. A device that is only compiled for cannot be asked.
_TPU_MEMORY = {"TPU v4": 30.75, "TPU v5 lite": 15.75, "TPU v5e": 15.75, "TPU v6 lite": 31.25}
_TPU_MEMORY |= {"TPU v5": 95.0, "TPU v5p": 95.0}
_STATE_BYTES_A_WEIGHT = 20  # The weight, its average, its gradient and two moments.
_STATE_SHARE = 0.5  # The rest of the memory is left for activations.

Shapes = Mapping[str, tuple[int, ...]]


def make_mesh(
    data: int = 0,
    fsdp: int = 0,
    tensor: int = 1,
    *,
    network_shapes: Shapes | None = None,
    frozen: Collection[str] = (),
    heads: int | None = None,
    devices: Sequence[Any] | None = None,
) -> Mesh:
    """A mesh of the sizes in `MeshConfig`, for a network with those weights and heads.

    It has every device, unless `data` asks for fewer and all are in one process.
    """
    devices, shapes = devices or jax.devices(), network_shapes or {}
    count, one_host = len(devices), len({device.process_index for device in devices}) == 1
    # All divides 0, so what is not known rules nothing out.
    ffn_width, width = next((shape for name, shape in shapes.items() if name.endswith(".up.matrix")), (0, 0))
    possible = [
        (rest, across, within)
        for within in range(1, count + 1)
        for across in range(1, count // within + 1)
        for rest in range(1, count // (within * across) + 1)
        if not (width % across or ffn_width % within or (heads or 0) % within)
    ]
    full = [shape for shape in possible if math.prod(shape) == count]
    allowed = [
        shape
        for shape in (possible if data and one_host else full)
        if shape == (data or shape[0], fsdp or shape[1], tensor)
    ]
    if not allowed:
        raise UserError(_refusal((data, fsdp, tensor), (width, ffn_width, heads or 0), full))
    state = sum((4 if name in frozen else _STATE_BYTES_A_WEIGHT) * math.prod(shape) for name, shape in shapes.items())
    share_of_host = psutil.virtual_memory().total / jax.local_device_count() if one_host else math.inf
    room = _STATE_SHARE * (device_memory(devices[0]) or share_of_host)
    shape = next((shape for shape in allowed if state / (shape[1] * tensor) <= room), allowed[-1])
    used = devices[: math.prod(shape)]
    if len(used) < count and used[0].platform != "cpu":
        log.warning("The mesh has %d of the %d devices. Set mesh.data=0 to use them all.", len(used), count)
    # `jax.make_mesh` refuses GPUs of several nodes, and on most TPUs any size that is not a side of the slice.
    grid = mesh_utils.create_device_mesh(shape, used, allow_split_physical_axes=True)
    return Mesh(grid, AXES, axis_types=(AxisType.Auto,) * 3)


def select_devices(names: Sequence[str]) -> list[Any]:
    """Those of `mesh.devices`. A GPU keeps its number even if `runtime.prepare` has hidden the others."""
    if not names:
        return jax.devices()
    if [name.lower() for name in names] == ["cpu"]:
        return jax.devices("cpu")
    if jax.process_count() > 1:
        raise UserError("Devices cannot be chosen by number across hosts. Set CUDA_VISIBLE_DEVICES on each instead.")
    known = {str(one.local_hardware_id if one.platform == "gpu" else one.id): one for one in jax.devices()}
    if unknown := [name for name in names if name not in known]:
        kind = jax.devices()[0].device_kind
        raise UserError(f"There is no device {unknown[0]}. Give cpu, or some of {','.join(known)} ({kind}).")
    return [known[name] for name in dict.fromkeys(names)]


def _refusal(asked: tuple[int, int, int], model: tuple[int, int, int], working: list[tuple[int, int, int]]) -> str:
    (data, fsdp, tensor), (width, ffn_width, heads), count = asked, model, math.prod(working[0])
    product = math.prod(size or 1 for size in asked)
    if heads % tensor or ffn_width % tensor:
        cause = f"mesh.tensor does not divide both model.heads={heads} and model.ffn_width={ffn_width}"
    elif width % (fsdp or 1):
        cause = f"mesh.fsdp does not divide model.width={width}"
    elif product > count:
        cause = f"it needs {product} devices"
    else:
        cause = "it would leave some idle"

    def distance(shape: tuple[int, int, int]) -> float:
        return sum(abs(math.log(size / wish)) for size, wish in zip(shape, asked, strict=True) if wish)

    nearest = ", ".join("×".join(map(str, shape)) for shape in sorted(working, key=distance)[:10])
    return (
        f"mesh.data={data}, mesh.fsdp={fsdp} and mesh.tensor={tensor} cannot work on {count} device{'s' * (count > 1)}:"
        f" {cause}. These sizes of data×fsdp×tensor would: {nearest}."
    )


def device_memory(device: Any) -> int | None:
    """In bytes. A CPU has no limit of its own."""
    if device.device_kind in _TPU_MEMORY:
        return int(_TPU_MEMORY[device.device_kind] * 2**30)
    if device.platform == "cpu":
        return None
    ours = device if device.process_index == jax.process_index() else jax.local_devices()[0]
    return (ours.memory_stats() or {}).get("bytes_limit")


def shards_weights(mesh: Mesh) -> bool:
    return mesh.shape["data"] < mesh.size


def batch_shards(mesh: Mesh) -> int:
    return math.prod(mesh.shape[axis] for axis in BATCH_AXES)


def batch_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(BATCH_AXES))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def weight_shardings(mesh: Mesh, axes: Mapping[str, tuple[str, ...]], shapes: Shapes) -> dict[str, NamedSharding]:
    """Splits each weight by `_RULES`. An axis that they do not name stays whole.

    A stored array splits only evenly, and its shape must not depend on the mesh. So the devices that do not divide
    a vocabulary share the table's other axis, and the step splits it anew.
    """

    def sharding(name: str) -> NamedSharding:
        sizes = list(shapes[name])
        wanted = [(own, _RULES[axis]) for own, axis in enumerate(axes[name]) if axis in _RULES]
        split: list[tuple[str, ...]] = [() for _ in sizes]
        for own, on in sorted(wanted, key=lambda pair: AXES.index(pair[1])):
            for index in (own, *range(len(sizes))):
                if mesh.shape[on] > 1 and sizes[index] % mesh.shape[on] == 0:
                    split[index] += (on,)
                    sizes[index] //= mesh.shape[on]
                    break
        return NamedSharding(mesh, PartitionSpec(*(on or None for on in split)))

    return {name: sharding(name) for name in axes}


def put_sharded(weight: Any, sharding: NamedSharding) -> jax.Array:
    """Each device reads only its own part, so a weight that is still in its file is never whole on the host."""

    def part(index: Any) -> np.ndarray:
        # CPU devices share one array, if it is aligned as JAX's own are.
        on_cpu = sharding.mesh.devices.flat[0].platform == "cpu"
        return np.asarray(jax.device_put(weight[index], may_alias=False)) if on_cpu else weight[index]

    return jax.make_array_from_callback(weight.shape, sharding, part)


def partitioning(mesh: Mesh) -> Any:
    """A context in which to trace code that the compiler is to split over `mesh`."""
    return jax.sharding.use_abstract_mesh(mesh.abstract_mesh)


def platform() -> str:
    """That of the devices which the code being traced is for. They need not be this machine's."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    return device.platform if device else jax.default_backend()


def is_partitioning() -> bool:
    """False in code that each device runs by itself."""
    return partition_count() > 1


def partition_count() -> int:
    """The devices among which the compiler is to split the code being traced."""
    mesh = jax.sharding.get_abstract_mesh()
    return math.prod(mesh.shape[axis] for axis in mesh.auto_axes)


def constrain(x: jax.Array, *axes: str | None) -> jax.Array:
    """Names the leading axes of a value in a step, and of its gradient. The compiler pads one that is uneven."""
    if not is_partitioning():
        return x
    return jax.lax.with_sharding_constraint(x, PartitionSpec(*(axis and _ACTIVATION_RULES[axis] for axis in axes)))


def gather_over_fsdp(weight: jax.Array, axes: tuple[str, ...]) -> jax.Array:
    """A weight split over `tensor` alone. In one move, the compiler would go by way of a whole copy on each device."""
    if not is_partitioning():
        return weight
    return constrain(
        jax.lax.with_sharding_constraint(weight, PartitionSpec(*(_RULES.get(axis) for axis in axes))), *axes
    )

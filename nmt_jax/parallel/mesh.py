"""The device mesh, and the one table that maps logical axis names onto it."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from nmt_jax.errors import UserError
from nmt_jax.parallel.cpu import BUFFER_ALIGNMENT
from nmt_jax.parallel.gpus import GPUS_BY_KIND

log = logging.getLogger(__name__)

AXES = ("data", "fsdp", "tensor")
BATCH_AXES = ("data", "fsdp")
# The mesh axes of each logical axis, in a parameter and in an activation.
_PARAM_RULES: dict[str | None, str] = {"embed": "fsdp", "heads": "tensor", "mlp": "tensor", "vocab": "tensor"}
_ACTIVATION_RULES = {**_PARAM_RULES, "embed": None, "rows": BATCH_AXES}
# What a program may use of a chip, in GiB. A device that is only compiled for cannot be queried.
_TPU_MEMORY = {"TPU v4": 30.75, "TPU v5 lite": 15.75, "TPU v5e": 15.75, "TPU v6 lite": 31.25}
_TPU_MEMORY |= {"TPU v5": 95.0, "TPU v5p": 95.0}
_GPU_MEMORY_SHARE = 0.75  # What JAX takes by default.
_STATE_SHARE = 0.5  # Of a device's memory. The rest is left for activations.


class _MeshShape(NamedTuple):
    data: int
    fsdp: int
    tensor: int


@dataclasses.dataclass(frozen=True)
class ModelNeeds:
    """What a model requires of a mesh: room for its training state, and axes that divide its sizes."""

    state_bytes: int = 0
    fsdp_sizes: Mapping[str, int] = dataclasses.field(default_factory=dict)  # By the name of their config key.
    tensor_sizes: Mapping[str, int] = dataclasses.field(default_factory=dict)


def make_mesh(
    data: int = 0,
    fsdp: int = 0,
    tensor: int = 1,
    *,
    needs: ModelNeeds | None = None,
    devices: Sequence[Any] | None = None,
) -> Mesh:
    """Returns a mesh of the given sizes. An `fsdp` of 0 is the least that fits, and a `data` of 0 takes the rest.

    The mesh has every device, unless `data` asks for fewer and all are in one process.
    """
    devices, needs = devices or jax.devices(), needs or ModelNeeds()
    count, one_host = len(devices), len({device.process_index for device in devices}) == 1
    possible = _possible_shapes(count, needs)
    full = [shape for shape in possible if math.prod(shape) == count]
    allowed = [
        shape
        for shape in (possible if data and one_host else full)
        if shape == (data or shape.data, fsdp or shape.fsdp, tensor)
    ]
    if not allowed:
        raise UserError(_explain_refusal(_MeshShape(data, fsdp, tensor), needs, full))
    share_of_host = psutil.virtual_memory().total / jax.local_device_count() if one_host else math.inf
    budget = _STATE_SHARE * (device_memory(devices[0]) or share_of_host)
    shape = next((shape for shape in allowed if needs.state_bytes / (shape.fsdp * tensor) <= budget), allowed[-1])
    used = devices[: math.prod(shape)]
    if len(used) < count and used[0].platform != "cpu":
        log.warning("The mesh has %d of the %d devices. Set mesh.data=0 to use them all.", len(used), count)
    # `jax.make_mesh` refuses GPUs of several nodes, and on most TPUs any size that is not a side of the slice.
    grid = mesh_utils.create_device_mesh(tuple(shape), used, allow_split_physical_axes=True)
    return Mesh(grid, AXES, axis_types=(AxisType.Auto,) * 3)


def mesh_for_search(needs: ModelNeeds, devices: Sequence[Any]) -> Mesh:
    """Returns a mesh of all devices that splits the weights as little as lets them fit, and by `tensor` if it can.

    Then a step exchanges only activations. CPU devices share their memory, so they never split weights.
    """
    budget = _STATE_SHARE * (device_memory(devices[0]) or math.inf)
    shapes = [shape for shape in _possible_shapes(len(devices), needs) if math.prod(shape) == len(devices)]
    shapes.sort(key=lambda shape: (-shape.data, shape.fsdp))
    fitting = (shape for shape in shapes if needs.state_bytes / (shape.fsdp * shape.tensor) <= budget)
    shape = next(fitting, min(shapes, key=lambda shape: (shape.data, shape.fsdp)))
    return make_mesh(*shape, needs=needs, devices=devices)


def _possible_shapes(count: int, needs: ModelNeeds) -> list[_MeshShape]:
    """Returns the shapes of at most `count` devices that suit the model. For one `tensor`, `fsdp` ascends."""
    return [
        _MeshShape(data, fsdp, tensor)
        for tensor in range(1, count + 1)
        if _divides(tensor, needs.tensor_sizes)
        for fsdp in range(1, count // tensor + 1)
        if _divides(fsdp, needs.fsdp_sizes)
        for data in range(1, count // (tensor * fsdp) + 1)
    ]


def _divides(devices: int, sizes: Mapping[str, int]) -> bool:
    return all(size % devices == 0 for size in sizes.values())


def _explain_refusal(requested: _MeshShape, needs: ModelNeeds, working: list[_MeshShape]) -> str:
    def list_sizes(sizes: Mapping[str, int]) -> str:
        return ("both " if len(sizes) == 2 else "") + " and ".join(f"{name}={size}" for name, size in sizes.items())

    def distance(shape: _MeshShape) -> float:
        return sum(abs(math.log(size / wanted)) for size, wanted in zip(shape, requested, strict=True) if wanted)

    count, needed = math.prod(working[0]), math.prod(size or 1 for size in requested)
    if not _divides(requested.tensor, needs.tensor_sizes):
        cause = f"mesh.tensor does not divide {list_sizes(needs.tensor_sizes)}"
    elif not _divides(requested.fsdp or 1, needs.fsdp_sizes):
        cause = f"mesh.fsdp does not divide {list_sizes(needs.fsdp_sizes)}"
    elif needed > count:
        cause = f"it needs {needed} devices"
    else:
        cause = "it would leave some idle"
    nearest = ", ".join("×".join(map(str, shape)) for shape in sorted(working, key=distance)[:10])
    return (
        f"mesh.data={requested.data}, mesh.fsdp={requested.fsdp} and mesh.tensor={requested.tensor} cannot work on "
        f"{count} {'devices' if count > 1 else 'device'}: {cause}. These sizes of data×fsdp×tensor would: {nearest}."
    )


def select_devices(names: Sequence[str]) -> list[Any]:
    """Returns the devices that `mesh.devices` names. A GPU keeps its number even if the others have been hidden."""
    if not names:
        return jax.devices()
    if [name.lower() for name in names] == ["cpu"]:
        return jax.devices("cpu")
    if jax.process_count() > 1:
        raise UserError("Devices cannot be chosen by number across hosts. Set CUDA_VISIBLE_DEVICES on each instead.")
    known = {
        str(device.local_hardware_id if device.platform == "gpu" else device.id): device for device in jax.devices()
    }
    if unknown := [name for name in names if name not in known]:
        kind = jax.devices()[0].device_kind
        raise UserError(f"There is no device {unknown[0]}. Give cpu, or some of {','.join(known)} ({kind}).")
    return [known[name] for name in dict.fromkeys(names)]


def device_memory(device: Any) -> int | None:
    """Returns the bytes that a program may use on `device`, or None if it has no limit of its own, as a CPU."""
    if device.device_kind in _TPU_MEMORY:
        return int(_TPU_MEMORY[device.device_kind] * 2**30)
    if device.platform == "cpu":
        return None
    if device.client.runtime_type == "compile_only_runtime":
        return int(_GPU_MEMORY_SHARE * GPUS_BY_KIND[device.device_kind].memory_mib * 2**20)
    local = device if device.process_index == jax.process_index() else jax.local_devices()[0]
    return (local.memory_stats() or {}).get("bytes_limit")


def shards_weights(mesh: Mesh) -> bool:
    """Whether the mesh splits parameters, and does not only replicate them."""
    return mesh.shape["data"] < mesh.size


def batch_shards(mesh: Mesh) -> int:
    """Returns the number of parts into which a batch's rows are split."""
    return math.prod(mesh.shape[axis] for axis in BATCH_AXES)


def batch_sharding(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(BATCH_AXES))


def replicated(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec())


def weight_shardings(
    mesh: Mesh, axes: Mapping[str, tuple[str | None, ...]], shapes: Mapping[str, tuple[int, ...]]
) -> dict[str, NamedSharding]:
    """Returns the sharding of each parameter, from its logical axes. An axis with no rule is not split.

    A stored array splits only evenly, and its shape must not depend on the mesh. So a mesh axis that does not divide
    its dimension, such as a vocabulary, moves to another one, and the step reshards the parameter.
    """

    def sharding(name: str) -> NamedSharding:
        sizes = list(shapes[name])
        wanted = [(dim, _PARAM_RULES[axis]) for dim, axis in enumerate(axes[name]) if axis in _PARAM_RULES]
        spec: list[tuple[str, ...]] = [() for _ in sizes]
        for preferred_dim, mesh_axis in sorted(wanted, key=lambda pair: AXES.index(pair[1])):
            devices = mesh.shape[mesh_axis]
            for dim in (preferred_dim, *range(len(sizes))):
                if devices > 1 and sizes[dim] % devices == 0:
                    spec[dim] += (mesh_axis,)
                    sizes[dim] //= devices
                    break
        return NamedSharding(mesh, PartitionSpec(*(mesh_axes or None for mesh_axes in spec)))

    return {name: sharding(name) for name in axes}


def put_sharded(weight: Any, sharding: NamedSharding) -> jax.Array:
    """Puts an array on devices shard by shard, so that one which is still in its file is never whole on the host."""

    def read_shard(index: Any) -> np.ndarray:
        # CPU devices share one buffer, if it is aligned as JAX's own are.
        part = weight[index]
        if sharding.mesh.devices.flat[0].platform != "cpu":
            return part
        is_shareable = isinstance(part, np.ndarray) and not part.flags.writeable and part.flags.c_contiguous
        is_aligned = is_shareable and part.ctypes.data % BUFFER_ALIGNMENT == 0
        return part if is_aligned else np.asarray(jax.device_put(part, may_alias=False))

    return jax.make_array_from_callback(weight.shape, sharding, read_shard)


def partitioning(mesh: Mesh) -> Any:
    """Returns a context in which to trace code that the compiler is to split over `mesh`."""
    return jax.sharding.use_abstract_mesh(mesh.abstract_mesh)


def platform() -> str:
    """Returns the platform that the code being traced is for, which need not be this machine's."""
    device = jax.sharding.get_abstract_mesh().abstract_device
    return device.platform if device else jax.default_backend()


def is_partitioning() -> bool:
    """Whether the compiler is to split the code being traced. It is not, inside a `shard_map` or on one device."""
    return partition_count() > 1


def partition_count() -> int:
    """Returns the number of devices among which the compiler is to split the code being traced."""
    mesh = jax.sharding.get_abstract_mesh()
    return math.prod(mesh.shape[axis] for axis in mesh.auto_axes)


def constrain(x: jax.Array, *axes: str | None) -> jax.Array:
    """Shards an activation and its gradient by the logical names of its leading axes. An uneven one is padded."""
    if not is_partitioning():
        return x
    return jax.lax.with_sharding_constraint(x, PartitionSpec(*map(_ACTIVATION_RULES.get, axes)))


def gather_over_fsdp(weight: jax.Array, axes: tuple[str | None, ...]) -> jax.Array:
    """Returns a parameter sharded over `tensor` alone."""
    if not is_partitioning():
        return weight
    # In one move, the compiler would go by way of a whole copy on each device.
    by_rules = jax.lax.with_sharding_constraint(weight, PartitionSpec(*map(_PARAM_RULES.get, axes)))
    return constrain(by_rules, *axes)

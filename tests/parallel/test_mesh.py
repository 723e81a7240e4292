"""Choosing and refusing meshes, on stand-ins for the devices of larger machines."""

import dataclasses
import math
import re
import types

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax.config.model import TransformerConfig
from nmt_jax.errors import UserError
from nmt_jax.parallel.mesh import ModelNeeds, make_mesh

GIB = 2**30


@dataclasses.dataclass(frozen=True)
class Device:
    client = types.SimpleNamespace(runtime_type="pjrt_ifrt")
    id: int
    process_index: int = 0
    platform: str = "gpu"
    device_kind: str = "GPU"
    coords: tuple[int, ...] = ()
    core_on_chip: int = 0

    @property
    def slice_index(self):
        return self.process_index if self.platform == "gpu" else 0

    def memory_stats(self):
        return {"bytes_limit": 16 * GIB}


def gpus(count, hosts=1):
    return [Device(index, index * hosts // count) for index in range(count)]


def mesh_of(sizes, devices, weights=0, width=48, ffn_width=96, heads=12):
    config = TransformerConfig(width=width, ffn_width=ffn_width, heads=heads)
    needs = ModelNeeds(20 * weights, config.fsdp_sizes, config.tensor_sizes)
    return make_mesh(*sizes, needs=needs, devices=devices).devices


@pytest.mark.parametrize(
    ("sizes", "weights", "expected"),
    [
        ((0, 0, 1), 2e8, (16, 1, 1)),
        ((0, 0, 1), 3e9, (2, 8, 1)),
        ((0, 0, 4), 3e9, (2, 2, 4)),
        ((0, 2, 1), 3e9, (8, 2, 1)),
        ((0, 0, 1), 1e11, (1, 16, 1)),
        ((4, 0, 2), 2e8, (4, 2, 2)),
    ],
)
def test_fsdp_is_as_small_as_memory_allows_and_data_takes_the_rest(sizes, weights, expected):
    assert mesh_of(sizes, gpus(16, hosts=2), int(weights)).shape == expected


def test_a_cpu_splits_only_weights_that_memory_cannot_hold_twice():
    assert mesh_of((0, 0, 1), None, weights=10**7).shape == (2, 1, 1)
    assert mesh_of((0, 0, 1), None, weights=10**11).shape == (1, 2, 1)


def test_one_host_may_ask_for_fewer_devices_and_is_told(caplog):
    assert mesh_of((1, 0, 2), gpus(8)).shape == (1, 1, 2)
    assert "2 of the 8 devices" in caplog.text


@pytest.mark.parametrize(
    ("sizes", "hosts", "cause"),
    [
        ((4, 4, 1), 1, "needs 16 devices"),
        ((0, 3, 1), 1, "idle"),
        ((4, 1, 1), 2, "idle"),
        ((0, 0, 8), 1, "model.heads=12"),
        ((1, 5, 1), 1, "model.width=48"),
    ],
)
def test_a_refusal_gives_its_cause(sizes, hosts, cause):
    with pytest.raises(UserError, match=cause):
        mesh_of(sizes, gpus(8, hosts))


@given(sizes=st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(1, 9)), count=st.sampled_from([2, 6, 8, 24]))
def test_a_mesh_is_as_asked_or_is_refused_with_sizes_that_work(sizes, count):
    devices = gpus(count, hosts=2)
    try:
        shapes = [sizes] if mesh_of(sizes, devices).size else []
    except UserError as error:
        shapes = [tuple(map(int, match)) for match in re.findall(r"(\d+)×(\d+)×(\d+)", str(error))]
    assert shapes
    for shape in shapes:
        grid = mesh_of(shape, devices)
        assert all(requested in (0, size) for requested, size in zip(shape, grid.shape, strict=True))
        assert set(grid.flat) == set(devices)
        assert 48 % grid.shape[1] == 12 % grid.shape[2] == 0


@pytest.mark.parametrize(
    ("kind", "grid"),
    [("TPU v5 lite", (8, 8, 1)), ("TPU v5 lite", (16, 16, 1)), ("TPU v6 lite", (8, 16, 1)), ("TPU v4", (4, 4, 8))],
)
def test_a_mesh_need_not_follow_the_sides_of_a_slice(kind, grid):
    coords = [(x, y, z) for z in range(grid[2]) for y in range(grid[1]) for x in range(grid[0])]
    devices = [Device(index, index // 4, "tpu", kind, coord) for index, coord in enumerate(coords)]
    mesh = mesh_of((0, 16, 4), devices)
    assert mesh.shape == (math.prod(grid) // 64, 16, 4)
    assert set(mesh.flat) == set(devices)

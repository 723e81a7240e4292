"""Reads the kernels of a program from its optimised HLO for a GPU, and estimates their time with a roofline model.

Each kernel takes a launch, and the longer of its arithmetic and its memory traffic. The model knows no caches, counts a
whole operand where a kernel reads a part, and lets no transfer overlap a kernel. It was never checked on a GPU.
"""

import dataclasses
import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from nmt_jax.parallel.gpus import GPUS_PER_NODE, Gpu

_LAUNCH_SECONDS = 2e-6
_SUSTAINED_FLOPS, _SUSTAINED_BANDWIDTH = 0.7, 0.8  # Shares of the peak.
# How often a ring sends each byte of a collective's whole array, for many devices.
_COLLECTIVES = {"all-reduce": 2, "all-gather": 1, "reduce-scatter": 1, "all-to-all": 1, "collective-permute": 1}
_HOST_TRANSFERS = frozenset(["infeed", "outfeed", "send", "recv", "copy-start"])
_LAUNCHED = frozenset(["fusion", "copy", "custom-call", "sort", *_COLLECTIVES, *_HOST_TRANSFERS])
_ARRAY = re.compile(r"\b(pred|[a-z]+\d+\w*)\[([\d,]*)\]")
_INSTRUCTION = re.compile(
    r" +(?:ROOT )?%(?P<name>\S+) = (?P<shape>.+?) (?P<op>[a-z][a-z-]*)\((?P<operands>[^)]*)\)(?P<attributes>.*)"
)
_CALLED = re.compile(r"(?:body|condition|calls|to_apply|(?:true|false|branch)_computations?)=\{?((?:%[\w.-]+,? ?)+)")
_NAME = re.compile(r"%([\w.-]+)")


class ArrayType(NamedTuple):
    dtype: str  # As HLO spells it: `bf16`, `f32`.
    shape: tuple[int, ...]

    @property
    def nbytes(self) -> int:
        bits = re.search(r"\d+", self.dtype)
        return math.prod(self.shape) * (int(bits[0]) if bits else 8) // 8


@dataclasses.dataclass(frozen=True)
class Kernel:
    """One instruction that a device launches."""

    op: str  # Without the `-start` of an asynchronous one. A call of cuBLAS is a `matmul`.
    inputs: Sequence[ArrayType]
    outputs: Sequence[ArrayType]
    flops: int = 0  # Counted only for a `matmul`.
    launches: int = 1  # In a loop whose length the compiler does not know, each counts once.
    is_in_loop: bool = False

    @property
    def is_host_transfer(self) -> bool:
        return self.op in _HOST_TRANSFERS or self.op == "callback"

    def link_bytes(self, devices: int) -> float:
        """Returns what a device sends in one launch, if the collective is over all `devices`."""
        whole = max(sum(array.nbytes for array in arrays) for arrays in (self.inputs, self.outputs))
        return _COLLECTIVES.get(self.op, 0) * whole * (devices - 1) / devices


def read_kernels(hlo: str) -> list[Kernel]:
    """Returns the kernels that one device runs for the program."""
    computations: dict[str, list[re.Match[str]]] = {}
    entry, current = "", list[re.Match[str]]()
    for line in hlo.splitlines():
        if line.startswith(("%", "ENTRY ")):
            name = _NAME.findall(line)[0]
            entry = name if line.startswith("ENTRY ") else entry
            current = computations[name] = []
        elif instruction := _INSTRUCTION.fullmatch(line):
            current.append(instruction)
    return list(_kernels_of(entry, computations))


def estimate_seconds(kernels: Iterable[Kernel], gpu: Gpu, bfloat16_flops: float, devices: int) -> float:
    """Returns the time of `kernels` on one of so many `devices`, each of which has that peak rate."""
    link = gpu.nvlink_bytes_per_s if devices <= GPUS_PER_NODE else min(gpu.nvlink_bytes_per_s, gpu.network_bytes_per_s)
    total = 0.0
    for kernel in kernels:
        peak = gpu.float32_flops if kernel.flops and kernel.inputs[0].dtype == "f32" else bfloat16_flops
        bounds = (
            kernel.flops / peak / _SUSTAINED_FLOPS,
            sum(array.nbytes for array in (*kernel.inputs, *kernel.outputs))
            / (gpu.memory_bytes_per_s * _SUSTAINED_BANDWIDTH),
            kernel.link_bytes(devices) / (link * _SUSTAINED_BANDWIDTH),
        )
        total += kernel.launches * (_LAUNCH_SECONDS + max(bounds))
    return total


def _kernels_of(name: str, computations: Mapping[str, Sequence[re.Match[str]]]) -> Iterator[Kernel]:
    results: dict[str, list[ArrayType]] = {}
    for instruction in computations[name]:
        op, attributes = instruction["op"], instruction["attributes"]
        outputs = results[instruction["name"]] = [
            ArrayType(dtype, tuple(map(int, filter(None, sizes.split(",")))))
            for dtype, sizes in _ARRAY.findall(instruction["shape"])
        ]
        inputs = [array for operand in _NAME.findall(instruction["operands"]) for array in results.get(operand, ())]
        if op in ("while", "conditional", "call", "async-start") or (op.endswith("-start") and "calls=" in attributes):
            trips = int(_backend_config(attributes).get("known_trip_count", {}).get("n", 1))
            for called in _NAME.findall(" ".join(_CALLED.findall(attributes))):
                for kernel in _kernels_of(called, computations):
                    is_in_loop = kernel.is_in_loop or op == "while"
                    yield dataclasses.replace(kernel, launches=trips * kernel.launches, is_in_loop=is_in_loop)
        elif op == "custom-call" and "cublas" in attributes:
            dimensions = _backend_config(attributes)["gemm_backend_config"]["dot_dimension_numbers"]
            depth = math.prod(inputs[0].shape[int(axis)] for axis in dimensions["lhs_contracting_dimensions"])
            yield Kernel("matmul", inputs, outputs[:1], 2 * depth * math.prod(outputs[0].shape))  # Then its scratch.
        elif op == "custom-call" and re.search(r'custom_call_target="[^"]*callback', attributes):
            yield Kernel("callback", inputs, outputs)
        elif op in _LAUNCHED:
            yield Kernel(op, inputs, outputs)
        elif op.removesuffix("-start") in _COLLECTIVES:
            repeats_inputs = op != "all-reduce-start"  # The result of such a start has its operands first.
            yield Kernel(op.removesuffix("-start"), inputs, outputs[len(inputs) :] if repeats_inputs else outputs)


def _backend_config(attributes: str) -> dict:
    _, found, rest = attributes.partition("backend_config={")
    return json.JSONDecoder().raw_decode("{" + rest)[0] if found else {}

"""Writes and reads a safetensors file one tensor at a time. The library would hold two more copies of them all."""

import itertools
import json
import math
from collections.abc import Mapping
from typing import Any

import ml_dtypes
import numpy as np
from etils import epath

from nmt_jax.io import writing
from nmt_jax.parallel.cpu import BUFFER_ALIGNMENT

_DTYPES = {"F32": np.dtype(np.float32), "BF16": np.dtype(ml_dtypes.bfloat16), "I8": np.dtype(np.int8)}
_METADATA = "__metadata__"


def write(file: epath.Path, weights: Mapping[str, Any], metadata: Mapping[str, str]) -> None:
    """Writes arrays or lazy tensors, whole or not at all."""
    names = sorted(weights, key=lambda name: (-weights[name].dtype.itemsize, name))  # So that each is aligned.
    sizes = (math.prod(weights[name].shape) * weights[name].dtype.itemsize for name in names)
    offsets, kinds = list(itertools.accumulate(sizes, initial=0)), {dtype: kind for kind, dtype in _DTYPES.items()}
    tensors = {
        name: {
            "dtype": kinds[weights[name].dtype],
            "shape": weights[name].shape,
            "data_offsets": offsets[index : index + 2],
        }
        for index, name in enumerate(names)
    }
    header = json.dumps({_METADATA: metadata, **tensors}).encode()
    header += b" " * (-len(header) % 8)
    with writing.replacing(file) as stream:
        stream.write(len(header).to_bytes(8, "little") + header)
        for name in names:
            stream.write(np.ravel(weights[name]).view(np.uint8).data)


def read(file: epath.Path) -> tuple[dict[str, np.ndarray], dict[str, str]]:
    """Returns the arrays, which are read-only, and the metadata. Raises ValueError if the sizes do not add up."""
    with file.open("rb") as stream:
        size = stream.seek(0, 2)
        stream.seek(0)
        header_size = int.from_bytes(stream.read(8), "little")
        if header_size > size:
            raise ValueError("its header is cut short")
        tensors = json.loads(stream.read(header_size))
        metadata, arrays = tensors.pop(_METADATA), {}
        sizes = {name: math.prod(entry["shape"]) * _DTYPES[entry["dtype"]].itemsize for name, entry in tensors.items()}
        if 8 + header_size + sum(map(abs, sizes.values())) != size:
            raise ValueError("its size is wrong")
        for name, entry in sorted(tensors.items(), key=lambda item: item[1]["data_offsets"]):
            buffer = np.empty(sizes[name] + BUFFER_ALIGNMENT, np.uint8)
            buffer = buffer[-buffer.ctypes.data % BUFFER_ALIGNMENT :][: sizes[name]]
            stream.readinto(buffer.data)
            buffer.flags.writeable = False
            arrays[name] = buffer.view(_DTYPES[entry["dtype"]]).reshape(entry["shape"])
    return arrays, metadata

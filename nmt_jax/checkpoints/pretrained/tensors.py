"""The weights of a published model, read from their files a part at a time."""

import dataclasses
import functools
import importlib.util
import pickle
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (it teaches NumPy bfloat16)
import numpy as np
import safetensors

from nmt_jax.checkpoints.pretrained.repository import Repository
from nmt_jax.errors import UserError, argument

_ROWS_PER_BLOCK = 4096


@dataclasses.dataclass(frozen=True)
class Tensor:
    """A lazy array. Slicing it reads only that slice, so each device loads only its own shard."""

    read: Callable[[Any], np.ndarray]
    shape: tuple[int, ...]
    factor: float = 1.0
    addend: float = 0.0
    dtype: np.dtype = np.dtype(np.float32)

    def __getitem__(self, index: Any) -> np.ndarray:
        part = self.read(index)
        if (self.factor, self.addend) != (1, 0):
            part = np.asarray(part, np.float32) * np.float32(self.factor)
            part = part + np.float32(self.addend) if self.addend else part
        return np.asarray(part, self.dtype)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)

    def __mul__(self, factor: float) -> "Tensor":
        return dataclasses.replace(self, factor=self.factor * factor, addend=self.addend * factor)

    def __add__(self, addend: float) -> "Tensor":
        return dataclasses.replace(self, addend=self.addend + addend)

    def astype(self, dtype: Any) -> "Tensor":
        return dataclasses.replace(self, dtype=np.dtype(dtype))

    def equals(self, other: "Tensor") -> bool:
        """Compares every row, a block at a time: fine-tuning may have changed only the rows of added tokens."""
        rows = self.shape[0]
        blocks = (slice(start, min(start + _ROWS_PER_BLOCK, rows)) for start in range(0, rows, _ROWS_PER_BLOCK))
        return self.shape == other.shape and all(np.array_equal(self[block], other[block]) for block in blocks)


def open_tensors(repository: Repository) -> dict[str, Tensor]:
    """Opens a model's safetensors, whole or in shards, or else its PyTorch files."""
    for name, reader in (("model.safetensors", _open_safetensors), ("pytorch_model.bin", _open_pytorch)):
        if index := repository.json(f"{name}.index.json", optional=True):
            shards = sorted(set(index.typed("weight_map", dict[str, str]).values()))
            return {key: tensor for shard in shards for key, tensor in reader(repository.file(shard)).items()}
        if whole := repository.find(name):
            return reader(whole)
    raise UserError(
        f"{repository.name} has neither model.safetensors nor pytorch_model.bin. Give a model that has one."
    )


def _open_safetensors(file: Path) -> dict[str, Tensor]:
    try:
        opened = safetensors.safe_open(file, "numpy")
    except safetensors.SafetensorError as error:
        raise _damaged(file, error) from None
    slices = {name: opened.get_slice(name) for name in opened.keys()}  # noqa: SIM118
    for name, part in slices.items():
        _require_floats(file, name, part.get_dtype() in ("F64", "F32", "F16", "BF16"))

    def read(name: str, index: Any) -> np.ndarray:
        """Opens the file anew, because a mapping that stayed open would keep every page that was read."""
        with safetensors.safe_open(file, "numpy") as reopened:
            return reopened.get_slice(name)[index]

    return {name: Tensor(functools.partial(read, name), tuple(part.get_shape())) for name, part in slices.items()}


def _open_pytorch(file: Path) -> dict[str, Tensor]:
    """Opens a pickle with `weights_only`, under which PyTorch builds tensors and refuses all else."""
    if not importlib.util.find_spec("torch"):
        raise UserError(f'{file} is in the format of PyTorch, which must read it. Run pip install "nmt-jax[torch]".')
    import torch

    if torch.__version__ < "2.10":
        raise UserError(f'PyTorch before 2.10 cannot read {file} safely. Run pip install "nmt-jax[torch]".')
    try:
        tensors = torch.load(file, map_location="cpu", weights_only=True, mmap=zipfile.is_zipfile(file))
    except pickle.UnpicklingError:
        raise UserError(
            f"{file} is damaged or holds more than weights, so it is not opened. Use another copy."
        ) from None
    except (MemoryError, PermissionError):
        raise
    except Exception as error:  # PyTorch has no common type for a damaged file.
        raise _damaged(file, error) from None
    if not isinstance(tensors, dict) or not all(map(torch.is_tensor, tensors.values())):
        raise UserError(f"{file} holds more than named weights. Save the model with `save_pretrained`.")

    def read(name: str, index: Any) -> np.ndarray:
        return tensors[name].detach()[index].float().numpy()

    for name, tensor in tensors.items():
        _require_floats(file, name, tensor.is_floating_point())
    return {name: Tensor(functools.partial(read, name), tuple(tensor.shape)) for name, tensor in tensors.items()}


def _require_floats(file: Path, name: str, is_float: bool) -> None:
    if not is_float:
        raise UserError(
            f"{file}: {name} is quantised. Give the model that it was made from, and use {argument('dtype', 'int8')}."
        )


def _damaged(file: Path, cause: Exception) -> UserError:
    return UserError(f"{file} is damaged ({str(cause)[:200]}). Remove it, and download or save it again.")

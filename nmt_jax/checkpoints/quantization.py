"""Converts a model's matrices between float32, bfloat16 and int8. Its vectors stay in float32."""

from collections.abc import Mapping

import ml_dtypes
import numpy as np

from nmt_jax.errors import UserError

DTYPES = ("float32", "bfloat16", "int8")
_MATRIX, _SCALE = ".matrix", ".row_scale"


def dtype_of(weights: Mapping[str, np.ndarray]) -> str:
    return next((weight.dtype.name for name, weight in weights.items() if name.endswith(_MATRIX)), "float32")


def convert(weights: Mapping[str, np.ndarray], dtype: str) -> dict[str, np.ndarray]:
    if dtype not in DTYPES:
        raise UserError(f"dtype is {dtype!r}, but it takes {' or '.join(DTYPES)}.")
    if dtype == dtype_of(weights):
        return dict(weights)
    converted = {name: weight for name, weight in weights.items() if not name.endswith(_SCALE)}
    for name in [name for name in weights if name.endswith(_MATRIX)]:
        matrix, scale_name = np.array(weights[name], np.float32), name.removesuffix(_MATRIX) + _SCALE
        if scale_name in weights:
            matrix *= weights[scale_name][:, None]
        if dtype == "int8":
            converted[scale_name] = scale = np.maximum(np.abs(matrix).max(axis=1), 1e-12) / 127
            matrix = np.round(matrix / scale[:, None])
        converted[name] = matrix.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    return converted

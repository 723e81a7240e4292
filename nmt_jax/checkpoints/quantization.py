"""Converts a model's matrices between float32, bfloat16 and int8. Its vectors and its stock layers stay in float32."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import ml_dtypes
import numpy as np

from nmt_jax.errors import UserError

if TYPE_CHECKING:
    from nmt_jax.models.network import Network

DTYPES = ("float32", "bfloat16", "int8")


def dtype_of(weights: Mapping[str, Any]) -> str:
    """Returns the dtype in which a model's matrices are stored."""
    return next((weight.dtype.name for weight in weights.values() if weight.dtype != np.float32), "float32")


def convert_weights(network: "Network", weights: Mapping[str, Any], dtype: str) -> dict[str, Any]:
    """Returns the weights of `network` with its matrices in `dtype`. In int8, each row has a float32 scale."""
    if dtype not in DTYPES:
        raise UserError(f"dtype is {dtype!r}, but it takes {' or '.join(DTYPES)}.")
    converted = dict(weights)
    if dtype == dtype_of(weights):
        return converted
    for name, scale_name in network.quantizable.items():
        if dtype != "int8" and scale_name not in converted:  # A weight that is still in its file stays there.
            converted[name] = weights[name].astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
            continue
        matrix = np.array(weights[name], np.float32)
        if scale_name in converted:
            matrix *= converted.pop(scale_name)[:, None]
        if dtype == "int8":
            converted[scale_name] = scale = np.maximum(np.abs(matrix).max(axis=1), 1e-12) / 127
            matrix = np.round(matrix / scale[:, None])
        converted[name] = matrix.astype(ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype)
    return converted

"""Moves our weights into the layers of a CTranslate2 specification, of an encoder-decoder or of a decoder alone."""

from typing import Any

import numpy as np

from nmt_jax.errors import UserError, argument

ACTIVATIONS = {"relu": "RELU", "gelu": "GELU", "gelu_tanh": "GELUTanh", "swish": "SWISH"}


def fill_linear(spec: Any, weights: dict[str, np.ndarray], *names: str) -> None:
    """Moves projections into `spec`. Several become one, as CTranslate2 computes them together."""
    matrices = [weights.pop(f"{name}.matrix") for name in names]
    spec.weight = np.concatenate(matrices) if len(names) > 1 else matrices[0]
    if f"{names[0]}.bias" in weights:
        spec.bias = np.concatenate([weights.pop(f"{name}.bias") for name in names])


def fill_norm(spec: Any, weights: dict[str, np.ndarray], name: str) -> None:
    spec.gamma = weights.pop(f"{name}.scale")
    if f"{name}.bias" in weights:
        spec.beta = weights.pop(f"{name}.bias")


def refusal(cause: str, other_format: str = "jax") -> UserError:
    return UserError(f"{cause} Export it with {argument('format', other_format)} or {argument('format', 'model')}.")

"""int8 quantisation for CTranslate2, in two ways more accurate than that library's own.

No overflow. On x86, CTranslate2 shifts a product's inputs to unsigned bytes. A processor without VNNI multiplies them
with `vpmaddubsw`, which adds each two neighbouring products in 16 bits and saturates at 32,767. CTranslate2's quantiser
maps a row's largest weight to 127, so such a sum can reach 255 * (127 + 127). Here a row is scaled so that neither a
weight nor the sum of two neighbours passes 127. Rounding can add 1 to a sum, and 255 * 128 still fits.

Outliers. CTranslate2 rounds each input of a product on the scale of its largest entry. T5's last norm makes a few
entries dozens of times the rest, which are then left with only a few levels. As in SmoothQuant, part of that scale is
moved into the output projection.
"""

import dataclasses
from typing import Any

import numpy as np

from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.inference.backends.ctranslate2_backend import library

_INT8_MAX = 127
_GAIN_WORTH_UNTYING = 2  # How many times less error pays for an output projection apart from the embeddings.


def quantize_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns `matrix` in int8, and the factor by which each row was multiplied before rounding."""
    largest_weight = np.abs(matrix).max(axis=1)
    largest_sum = np.abs(matrix[:, :-1] + matrix[:, 1:]).max(axis=1, initial=0)
    scales = (_INT8_MAX / np.maximum(np.maximum(largest_weight, largest_sum), 1e-12)).astype(np.float32)
    scaled = matrix * scales[:, None]
    return np.rint(scaled, out=scaled).astype(np.int8), scales


def quantize(spec: Any) -> None:
    """Replaces each float32 matrix of a specification. CTranslate2 loads int8 weights and scales as they are."""

    def quantize_layer(layer: Any, path: str, value: Any) -> None:
        if path.endswith("/weight"):
            layer.weight, layer.weight_scale = quantize_rows(value)

    library().specs.model_spec.visit_spec(spec, quantize_layer)


def smooth_output(model: StoredModel) -> StoredModel:
    """Returns a float32 Transformer with the same probabilities, whose output projection loses less to int8.

    Scale moves between the last norm and the projection's columns, until both are equally uneven.
    """
    config, weights = model.config.model, dict(model.weights)
    last_layer_norm = f"decoder.layers.{config.decoder_layers - 1}.ffn_norm"
    norm = "decoder.norm" if "decoder.norm.scale" in weights else last_layer_norm  # Only pre-norm has a final one.
    norm_params = [name for name in (f"{norm}.scale", f"{norm}.bias") if name in weights]
    input_sizes = np.linalg.norm([weights[name] for name in norm_params], axis=0)  # Of each of the norm's outputs.
    matrix = weights["embedding.matrix" if config.tied_output else "untied.matrix"]
    smoothed = matrix - matrix.mean(axis=0)  # What all rows share moves all logits alike.
    factors = np.sqrt(_clip_small(input_sizes) / _clip_small(np.linalg.norm(smoothed, axis=0)))
    smoothed *= factors
    required_gain = _GAIN_WORTH_UNTYING if config.tied_output else 1
    if _logit_error(matrix, input_sizes) <= _logit_error(smoothed, input_sizes / factors) * required_gain:
        return model
    weights |= {name: weights[name] / factors for name in norm_params} | {"untied.matrix": smoothed}
    if "embedding.bias" in weights:
        weights["untied.bias"] = weights.pop("embedding.bias")
    return dataclasses.replace(model, config=model.config.updated({"model.tied_output": False}), weights=weights)


def _clip_small(sizes: np.ndarray) -> np.ndarray:
    return np.maximum(sizes, max(0.1 * float(np.median(sizes)), 1e-12))


def _logit_error(matrix: np.ndarray, input_sizes: np.ndarray) -> float:
    """Returns a figure proportional to a logit's expected error from rounding the inputs and the matrix."""
    from_inputs = input_sizes.max() * np.linalg.norm(matrix)
    from_matrix = np.linalg.norm(np.abs(matrix).max(axis=1)) * np.linalg.norm(input_sizes)
    return float(np.hypot(from_inputs, from_matrix))

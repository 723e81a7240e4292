"""Quantises the matrices of a CTranslate2 specification so that every processor multiplies them exactly.

On x86, CTranslate2 shifts a product's inputs to unsigned bytes. A processor without VNNI multiplies them with
`vpmaddubsw`, which adds each two neighbouring products in 16 bits and saturates at 32,767. CTranslate2's own quantiser
maps a row's largest weight to 127, so such a sum can reach 255 * (127 + 127). Here a row is scaled so that neither a
weight nor the sum of two neighbours passes 127. Rounding can add 1 to a sum, and 255 * 128 still fits.
"""

from typing import Any

import numpy as np

from nmt_jax.inference.backends.ctranslate2_backend import library

_LARGEST = 127


def quantize_rows(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns `matrix` in int8, and the factor by which each row was multiplied before rounding."""
    largest_weight = np.abs(matrix).max(axis=1)
    largest_sum = np.abs(matrix[:, :-1] + matrix[:, 1:]).max(axis=1, initial=0)
    scales = (_LARGEST / np.maximum(np.maximum(largest_weight, largest_sum), 1e-12)).astype(np.float32)
    scaled = matrix * scales[:, None]
    return np.rint(scaled, out=scaled).astype(np.int8), scales


def quantize(spec: Any) -> None:
    """Replaces each float32 matrix of `spec`. CTranslate2 loads int8 weights and their scales as they are."""

    def quantize_layer(layer: Any, path: str, value: Any) -> None:
        if path.endswith("/weight"):
            layer.weight, layer.weight_scale = quantize_rows(value)

    library().specs.model_spec.visit_spec(spec, quantize_layer)

"""Readies the output projection for int8, without changing the model's probabilities.

CTranslate2 rounds each input of a product on the scale of its largest entry. T5's last norm makes a few entries dozens
of times the rest, which are then left with only a few levels.
"""

import dataclasses

import numpy as np

from nmt_jax.checkpoints.model_folder import StoredModel

_WORTH_A_TABLE = 2  # How many times less error pays for a projection apart from the embeddings.


def balanced(model: StoredModel) -> StoredModel:
    """Moves scale between the last norm and the projection's columns, until both are equally uneven."""
    config, weights = model.config.model, dict(model.weights)
    norm = "decoder.norm" if config.norm_first else f"decoder.layers.{config.decoder_layers - 1}.ffn_norm"
    parts = [name for name in (f"{norm}.scale", f"{norm}.bias") if name in weights]
    inputs = np.linalg.norm([weights[name] for name in parts], axis=0)  # The usual size of each of the norm's outputs.
    matrix = weights["embedding.matrix" if config.tied_output else "untied.matrix"]
    centred = matrix - matrix.mean(axis=0)  # What all rows share moves all logits alike.
    factors = np.sqrt(_floored(inputs) / _floored(np.linalg.norm(centred, axis=0)))
    centred *= factors
    if _error(matrix, inputs) <= _error(centred, inputs / factors) * (_WORTH_A_TABLE if config.tied_output else 1):
        return model
    weights |= {name: weights[name] / factors for name in parts} | {"untied.matrix": centred}
    if "embedding.bias" in weights:
        weights["untied.bias"] = weights.pop("embedding.bias")
    return dataclasses.replace(model, config=model.config.updated({"model.tied_output": False}), weights=weights)


def _floored(sizes: np.ndarray) -> np.ndarray:
    return np.maximum(sizes, max(0.1 * float(np.median(sizes)), 1e-12))


def _error(matrix: np.ndarray, inputs: np.ndarray) -> float:
    """In proportion to a logit's expected error, from rounding the inputs and from rounding the matrix."""
    of_inputs = inputs.max() * np.linalg.norm(matrix)
    of_matrix = np.linalg.norm(np.abs(matrix).max(axis=1)) * np.linalg.norm(inputs)
    return float(np.hypot(of_inputs, of_matrix))

"""The small weights that fine-tuning trains in place of a frozen matrix, and how they merge into it."""

from collections.abc import Mapping
from typing import Any

import numpy as np

MATRIX = ".matrix"
DOWN, UP = ".adapter.down", ".adapter.up"  # LoRA.
NEW_ROWS = ".new_rows"  # They replace the last rows of a table: those of the tokens that were added.


def base_of(name: str) -> str:
    """The weight that `name` changes, which may be itself."""
    return next((name.removesuffix(end) + MATRIX for end in (DOWN, UP, NEW_ROWS) if name.endswith(end)), name)


def merge_adapters(frozen: Mapping[str, Any], trained: Mapping[str, np.ndarray]) -> dict[str, Any]:
    """The weights of a plain model."""
    weights = dict(frozen)
    for name, weight in trained.items():
        base = base_of(name)
        if name.endswith(UP):
            weights[base] = np.asarray(frozen[base]) + weight @ trained[name.removesuffix(UP) + DOWN]
        elif name.endswith(NEW_ROWS):
            weights[base] = np.concatenate([np.asarray(frozen[base])[: -len(weight)], weight])
        elif name == base:
            weights[name] = weight
    return weights

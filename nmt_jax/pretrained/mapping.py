"""What the families share in giving another toolkit's weights our names."""

import fnmatch
from typing import Any, NamedTuple

import numpy as np

from nmt_jax.errors import UserError
from nmt_jax.pretrained.repository import Repository
from nmt_jax.pretrained.tensors import Tensor, open_tensors
from nmt_jax.vocab.imported import Imported

_ACTIVATIONS = {"silu": "swish", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}
_ROWS_COMPARED = 1000


class Mapped(NamedTuple):
    settings: dict[str, Any]
    vocab: Imported
    weights: dict[str, Any]


def activation(name: str) -> str:
    return _ACTIVATIONS.get(name, name)


class Checkpoint:
    """Hands out each weight once, so that `close` can refuse a model with a part that we would leave out."""

    def __init__(self, repository: Repository) -> None:
        self._name, self._left = repository.name, open_tensors(repository)

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def take(self, name: str) -> Tensor:
        if name not in self._left:
            raise UserError(f"{self._name} lacks the weight {name}. Give a whole model for translation or generation.")
        return self._left.pop(name)

    def tables(self, stem: str) -> tuple[Tensor, Tensor | None]:
        """The embeddings, and the output projection if it differs. A file may hold a tied table under any name."""
        names = [f"{stem}{name}.weight" for name in ("shared", "encoder.embed_tokens", "decoder.embed_tokens")]
        copies = [self.take(name) for name in names if name in self]
        output = self.take("lm_head.weight") if "lm_head.weight" in self or not copies else copies[0]
        table = (*copies, output)[0]
        if not all(_same(table, copy) for copy in copies[1:]):
            raise UserError(f"{self._name} has separate source and target embeddings. Give a model with one table.")
        return table, None if _same(table, output) else output

    def close(self, *unused: str) -> None:
        """`unused` has the patterns of weights that the model's own code ignores or computes."""
        for name in self._left:
            if not any(fnmatch.fnmatchcase(name, pattern) for pattern in unused):
                raise UserError(
                    f"{self._name} has the weight {name}, for which nmt-jax has no place. Give another model."
                )


def _same(first: Tensor, second: Tensor) -> bool:
    rows = slice(min(_ROWS_COMPARED, first.shape[0]))
    return first.shape == second.shape and np.array_equal(first[rows], second[rows])

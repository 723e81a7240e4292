"""Helpers that all families use to convert a `transformers` checkpoint to our parameter names."""

import fnmatch
import logging
from typing import Any, NamedTuple

from nmt_jax.checkpoints.pretrained.repository import Repository
from nmt_jax.checkpoints.pretrained.tensors import Tensor, open_tensors
from nmt_jax.errors import UserError
from nmt_jax.vocab import Vocabulary

log = logging.getLogger(__name__)

HEAD = "lm_head.weight"
_ACTIVATIONS = {"silu": "swish", "gelu_new": "gelu_tanh", "gelu_pytorch_tanh": "gelu_tanh"}


class Converted(NamedTuple):
    """A published model as a config layer, a vocabulary and weights of ours."""

    settings: dict[str, Any]
    vocab: Vocabulary
    weights: dict[str, Any]


def activation(name: str) -> str:
    """Returns our name for an activation function of `transformers`."""
    return _ACTIVATIONS.get(name, name)


class Checkpoint:
    """A published model's weights. Each is taken once, so that a part which we would leave out is noticed."""

    def __init__(self, repository: Repository) -> None:
        self._name, self._untaken = repository.name, open_tensors(repository)

    def __contains__(self, name: str) -> bool:
        return name in self._untaken

    def take(self, name: str) -> Tensor:
        if name not in self._untaken:
            raise UserError(f"{self._name} lacks the weight {name}. Give a whole model for translation or generation.")
        return self._untaken.pop(name)

    def take_embeddings(self, prefix: str, *, drop_stale_head: bool = False) -> tuple[Tensor, Tensor | None]:
        """Returns the embeddings, and the output projection if it differs. A file may hold a tied table under any name.

        With `drop_stale_head`, the embeddings are the projection whatever the file holds as `lm_head.weight`.
        """
        names = [f"{prefix}{name}.weight" for name in ("shared", "encoder.embed_tokens", "decoder.embed_tokens")]
        copies = [self.take(name) for name in names if name in self]
        head = self.take(HEAD) if HEAD in self else None
        table = copies[0] if copies else head or self.take(names[0])
        if len(table.shape) != 2:
            raise UserError(f"{self._name}: its embeddings are no matrix. Download or save the model again.")
        if not all(table.equals(copy) for copy in copies[1:]):
            raise UserError(f"{self._name} has separate source and target embeddings. Give a model with one table.")
        if head is None or head is table or table.equals(head):
            return table, None
        if drop_stale_head:
            log.warning(
                "%s ties its output projection to its embeddings, so the other %s in its weights is not used. "
                "If that was trained, set tie_word_embeddings to false in config.json.",
                self._name,
                HEAD,
            )
            return table, None
        return table, head

    def check_all_taken(self, *unused: str) -> None:
        """Refuses a weight that is left, unless it matches `unused`: those that `transformers` ignores or computes."""
        for name in self._untaken:
            if not any(fnmatch.fnmatchcase(name, pattern) for pattern in unused):
                raise UserError(
                    f"{self._name} has the weight {name}, for which nmt-jax has no place. Give another model."
                )

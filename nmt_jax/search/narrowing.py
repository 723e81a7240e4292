"""Search among a few tokens for each sentence. It knows a token by its place in that sentence's list."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from nmt_jax.models import ops
from nmt_jax.records import SpecialIds
from nmt_jax.search.scorer import ModelScorer


def leading(special: SpecialIds) -> list[int]:
    """The tokens with which every list begins. It holds no other that search must never produce."""
    return list(dict.fromkeys([special.eos, special.bos, *special.forced_prefix]))


def by_place(special: SpecialIds) -> SpecialIds:
    place = {token: at for at, token in enumerate(leading(special))}
    never = tuple(place[token] for token in special.suppressed if token in place)
    return SpecialIds(
        place[special.bos], place[special.eos], never, None, tuple(map(place.__getitem__, special.forced_prefix))
    )


@dataclasses.dataclass(frozen=True)
class ShortlistScorer(ModelScorer):
    """The probabilities of a sentence's list sum to 1. Each sentence copies its rows of the output table once."""

    lists: Int[Array, "sentences size"]
    sizes: Int[Array, " sentences"]

    def prefill(self, sentences: Array, beams: int, length: int) -> Any:
        ids, output = self.lists[sentences], self.model.output
        bias = 0.0 if output.bias is None else output.bias[...][ids]
        bias = jnp.where(jnp.arange(ids.shape[1]) < jnp.maximum(self.sizes[sentences], 1)[:, None], bias, -jnp.inf)
        table = output.rows(ids).mT.astype(ops.attention_dtype(output.dtype))
        return ids, table, bias, super().prefill(sentences, beams, length)

    def step(self, state: Any, tokens: Array, position: Array) -> tuple[Array, Any]:
        ids, table, bias, own = state
        features, own = self.model.step_features(own, jnp.take_along_axis(ids, tokens, axis=1), position)
        logits = ops.dot(features.astype(table.dtype), table, 0) + bias[:, None]
        return jax.nn.log_softmax(logits), (ids, table, bias, own)

    def reorder_cache(self, state: Any, parents: Array) -> Any:
        return *state[:3], super().reorder_cache(state[3], parents)

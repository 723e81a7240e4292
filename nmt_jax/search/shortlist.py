"""Search within a vocabulary shortlist for each sentence. Search then knows a token by its index in that list.

`inference.shortlist` chooses the lists.
"""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int

from nmt_jax.models import ops
from nmt_jax.records import SpecialIds
from nmt_jax.search.scorer import LogProbs, ModelScorer


def leading_tokens(special: SpecialIds) -> list[int]:
    """Returns the tokens with which every shortlist must begin. It may hold no other suppressed token."""
    return list(dict.fromkeys([special.eos, special.bos, *special.forced_prefix]))


def special_indices(special: SpecialIds) -> SpecialIds:
    """Returns the special tokens as indices into a shortlist."""
    index_of = {token: index for index, token in enumerate(leading_tokens(special))}
    return SpecialIds(
        bos=index_of[special.bos],
        eos=index_of[special.eos],
        suppressed=tuple(index_of[token] for token in special.suppressed if token in index_of),
        forced_prefix=tuple(index_of[token] for token in special.forced_prefix),
    )


@dataclasses.dataclass(frozen=True)
class ShortlistScorer(ModelScorer):
    """Scores with a softmax over each sentence's shortlist. Prefill copies those rows of the output projection."""

    shortlists: Int[Array, "sentences size"]
    sizes: Int[Array, " sentences"]

    def prefill(self, sentences: Array, beams: int, length: int) -> Any:
        ids, output = self.shortlists[sentences], self.model.output
        is_listed = jnp.arange(ids.shape[1]) < jnp.maximum(self.sizes[sentences], 1)[:, None]
        bias = jnp.where(is_listed, 0.0 if output.bias is None else output.bias[...][ids], -jnp.inf)
        projection = output.rows(ids).mT.astype(ops.attention_dtype(output.dtype))
        return ids, projection, bias, super().prefill(sentences, beams, length)

    def step(self, state: Any, tokens: Array, position: Array) -> tuple[LogProbs, Any]:
        ids, projection, bias, cache = state
        features, cache = self.model.step_features(cache, jnp.take_along_axis(ids, tokens, axis=1), position)
        logits = ops.dot(features.astype(projection.dtype), projection, 0) + bias[:, None]
        return jax.nn.log_softmax(logits), (ids, projection, bias, cache)

    def reorder_cache(self, state: Any, parents: Array) -> Any:
        ids, projection, bias, cache = state
        return ids, projection, bias, super().reorder_cache(cache, parents)

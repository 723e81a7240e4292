"""Several scorers as one."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from nmt_jax.search.scorer import Scorer


class Mixing(NamedTuple):
    shares: tuple[float, ...] = (1.0,)  # They sum to 1.
    geometric: bool = False  # Whether log-probabilities are averaged, and not probabilities.

    def __call__(self, log_probs: Sequence[Array]) -> Array:
        """The last axis is the vocabulary."""
        if len(log_probs) == 1:
            return log_probs[0]
        each = list(zip(self.shares, log_probs, strict=True))
        if self.geometric:
            return jax.nn.log_softmax(sum(share * own for share, own in each))
        return jax.nn.logsumexp(jnp.stack([float(np.log(share)) + own for share, own in each]), axis=0)


@dataclasses.dataclass(frozen=True)
class Ensemble:
    members: Sequence[Scorer]
    mixing: Mixing

    def prefill(self, sentences: Array, beams: int, length: int) -> Any:
        return [member.prefill(sentences, beams, length) for member in self.members]

    def step(self, state: Any, tokens: Array, position: Array) -> tuple[Array, Any]:
        steps = [member.step(own, tokens, position) for member, own in zip(self.members, state, strict=True)]
        return self.mixing([log_probs for log_probs, _ in steps]), [own for _, own in steps]

    def reorder_cache(self, state: Any, parents: Array) -> Any:
        return [member.reorder_cache(own, parents) for member, own in zip(self.members, state, strict=True)]

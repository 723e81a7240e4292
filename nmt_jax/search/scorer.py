"""What search sees of a model."""

import dataclasses
from typing import Any, Protocol

import jax
from jaxtyping import Array, Float, Int

from nmt_jax.models.network import Model
from nmt_jax.records import Batch


class Scorer(Protocol):
    """A state, and a step from it to log-probabilities. The state is any pytree whose arrays have a row a sentence."""

    def prefill(self, sentences: Int[Array, " batch"], beams: int, length: int) -> Any:
        """The state of `beams` empty hypotheses for each of those sentences, which may grow to `length` tokens."""

    def step(
        self, state: Any, tokens: Int[Array, "batch beams"], position: Int[Array, " #batch"]
    ) -> tuple[Float[Array, "batch beams vocab"], Any]:
        """Takes each hypothesis's latest token, and returns the log-probabilities of its token at `position`."""

    def reorder_cache(self, state: Any, parents: Int[Array, "batch beams"]) -> Any:
        """Makes each hypothesis the continuation of its parent."""


@dataclasses.dataclass(frozen=True)
class ModelScorer:
    """One model's opinion of the translations of a batch that holds one source a row."""

    model: Model
    batch: Batch

    def prefill(self, sentences: Array, beams: int, length: int) -> Any:
        return self.model.prefill(jax.tree.map(lambda rows: rows[sentences], self.batch), beams, length)

    def step(self, state: Any, tokens: Array, position: Array) -> tuple[Array, Any]:
        logits, state = self.model.step(state, tokens, position)
        # A CPU makes logits with the vocabulary first. If all that reads them does so too, the transposes cancel.
        totals = jax.nn.logsumexp(logits.reshape(-1, logits.shape[-1]).T, axis=0)
        return logits - totals.reshape(*tokens.shape, 1), state

    def reorder_cache(self, state: Any, parents: Array) -> Any:
        return self.model.reorder_cache(state, parents)

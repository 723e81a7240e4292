"""The `Scorer` interface, which is all that search sees of a model, and the scorers of one model and of an ensemble."""

import abc
import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nmt_jax.models.base import Model
from nmt_jax.records import Batch

LogProbs = Float[Array, "batch beams vocab"]


class Scorer(abc.ABC):
    """Gives the log-probabilities of the next token, for a fixed table of sentences.

    Its state is any pytree whose arrays have one row for each sentence being searched.
    """

    @abc.abstractmethod
    def prefill(self, sentences: Int[Array, " batch"], beams: int, length: int) -> Any:
        """Returns the state of `beams` empty hypotheses for each sentence. They may grow to `length` tokens."""

    @abc.abstractmethod
    def step(
        self, state: Any, tokens: Int[Array, "batch beams"], position: Int[Array, " #batch"]
    ) -> tuple[LogProbs, Any]:
        """Reads each hypothesis's last token. Returns the log-probabilities at `position`, and the new state."""

    @abc.abstractmethod
    def reorder_cache(self, state: Any, parents: Int[Array, "batch beams"]) -> Any:
        """Returns the state in which each hypothesis continues its parent."""


@dataclasses.dataclass(frozen=True)
class ModelScorer(Scorer):
    """Scores with one model. `batch` has one sentence in each row."""

    model: Model
    batch: Batch
    shared: Any = dataclasses.field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "shared", self.model.encode_shared(self.batch))  # Here, it is outside search's loop.

    def prefill(self, sentences: Array, beams: int, length: int) -> Any:
        return self.model.prefill(jax.tree.map(lambda rows: rows[sentences], self.batch), beams, length, self.shared)

    def step(self, state: Any, tokens: Array, position: Array) -> tuple[LogProbs, Any]:
        logits, state = self.model.step(state, tokens, position)
        # A CPU computes logits with the vocabulary axis first. If all that reads them does so too, transposes cancel.
        normaliser = jax.nn.logsumexp(logits.reshape(-1, logits.shape[-1]).T, axis=0)
        return logits - normaliser.reshape(*tokens.shape, 1), state

    def reorder_cache(self, state: Any, parents: Array) -> Any:
        return self.model.reorder_cache(state, parents)


class Mixture(NamedTuple):
    """How an ensemble combines the distributions of its members."""

    weights: tuple[float, ...] = (1.0,)  # They sum to 1.
    log_linear: bool = False  # Whether to average log-probabilities, and not probabilities.

    def __call__(self, member_log_probs: Sequence[Array]) -> Array:
        """Returns the mixed log-probabilities. The last axis is the vocabulary."""
        if len(member_log_probs) == 1:
            return member_log_probs[0]
        weighted = list(zip(self.weights, member_log_probs, strict=True))
        if self.log_linear:
            return jax.nn.log_softmax(sum(weight * log_probs for weight, log_probs in weighted))
        terms = [float(np.log(weight)) + log_probs for weight, log_probs in weighted]
        return jax.nn.logsumexp(jnp.stack(terms), axis=0)


@dataclasses.dataclass(frozen=True)
class Ensemble(Scorer):
    """Scores with a mixture of scorers that share a vocabulary."""

    members: Sequence[Scorer]
    mixture: Mixture

    def prefill(self, sentences: Array, beams: int, length: int) -> Any:
        return [member.prefill(sentences, beams, length) for member in self.members]

    def step(self, state: Any, tokens: Array, position: Array) -> tuple[LogProbs, Any]:
        steps = [member.step(part, tokens, position) for member, part in zip(self.members, state, strict=True)]
        log_probs, states = zip(*steps, strict=True)
        return self.mixture(log_probs), list(states)

    def reorder_cache(self, state: Any, parents: Array) -> Any:
        return [member.reorder_cache(part, parents) for member, part in zip(self.members, state, strict=True)]

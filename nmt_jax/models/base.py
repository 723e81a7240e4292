"""What every architecture shares: the embeddings, the factors and the output."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
from flax import nnx
from jaxtyping import Array, Float, Int

from nmt_jax.config.schema import ModelConfig
from nmt_jax.models import ops
from nmt_jax.models.factors import Factors
from nmt_jax.models.layers import Linear
from nmt_jax.models.ops import Noise
from nmt_jax.records import NO_VALUE, SOURCE, TARGET, Batch, SpecialIds, Stream


class Reading(NamedTuple):
    features: Float[Array, "rows length embed"]
    attention: Float[Array, "rows length source"] | None = None  # As probabilities, on the first source.


class State(NamedTuple):
    """A token's factors are predicted one step after it, when it is known. So search need not choose among them."""

    own: Any  # The architecture's.
    factors: list[Int[Array, "batch beams"]]  # Those of the token that the latest step took.


def delayed(stream: Stream, steps: int, first: int) -> Int[Array, "rows length"]:
    """The token that many places before each, in its own example, or else `first`."""
    return jnp.where(stream.positions < steps, first, jnp.roll(stream.tokens, steps, axis=1))


class EncoderDecoder(nnx.Module):
    """Implements `Model`, given the four methods of an architecture. Those take embeddings, and give features."""

    def __init__(self, config: ModelConfig, vocab_size: int, special: SpecialIds, dtype: str) -> None:
        self.config, self.start_id, self.dtype = config, special.start, dtype
        vocab, embed = ("vocab", vocab_size), ("embed", config.width)
        self.embedding = Linear(vocab, embed, dtype=dtype, bias=config.output_bias and config.tied_output)
        self.source_embedding = (
            Linear(("vocab", config.source_vocab), embed, dtype=dtype) if config.source_vocab else None
        )
        self.untied = None if config.tied_output else Linear(vocab, embed, dtype=dtype, bias=config.output_bias)
        self.source_factors = Factors(config.factors(SOURCE), config.width, dtype)
        self.target_factors = Factors(config.factors(TARGET), config.width, dtype, predicted=True)

    def _read(self, batch: Batch, noise: Noise | None, aligns: bool) -> Reading:
        raise NotImplementedError

    def _start(self, batch: Batch, beams: int, length: int) -> Any:
        raise NotImplementedError

    def _advance(self, own: Any, x: Float[Array, "batch beams embed"], position: Array) -> tuple[Array, Any]:
        raise NotImplementedError

    def _follow(self, own: Any, parents: Array) -> Any:
        raise NotImplementedError

    @property
    def output(self) -> Linear:
        return self.embedding if self.untied is None else self.untied

    def features(self, batch: Batch, noise: Noise | None = None) -> Float[Array, "rows length embed"]:
        return self.read(batch, noise).features

    def read(self, batch: Batch, noise: Noise | None = None, *, aligns: bool = False) -> Reading:
        return self._read(batch, noise, aligns)

    def factor_outputs(self, features: Array) -> list[tuple[Array, Linear]]:
        return [table.output(features, self.output) for table in self.target_factors.tables]

    def start(self, batch: Batch, beams: int, length: int) -> State:
        nothing = jnp.full((batch[SOURCE].tokens.shape[0], beams), NO_VALUE, jnp.int32)
        return State(self._start(batch, beams, length), [nothing for _ in self.target_factors.tables])

    def advance(self, state: State, tokens: Array, position: Array) -> tuple[Array, State]:
        x = self._embedded(tokens, self.embedding, self.target_factors, state.factors)
        features, own = self._advance(state.own, x, position)
        likeliest = (table.likeliest(features, self.output) for table in self.target_factors.tables)
        return features, State(own, [jnp.where(position[:, None] > 0, ids, NO_VALUE) for ids in likeliest])

    def step(self, state: State, tokens: Array, position: Array) -> tuple[Array, State]:
        features, state = self.advance(state, tokens, position)
        return self.output(features), state

    def follow(self, state: State, parents: Array) -> State:
        factors = [jnp.take_along_axis(ids, parents, axis=1) for ids in state.factors]
        return State(self._follow(state.own, parents), factors)

    def _source(self, batch: Batch, name: str, noise: Noise | None) -> Float[Array, "rows length embed"]:
        """The embeddings of one source. Only the first has factors."""
        table = self.embedding if self.source_embedding is None else self.source_embedding
        ids = [batch[own].tokens for own in self.config.factor_streams(SOURCE)]
        x = self._embedded(batch[name].tokens, table, self.source_factors if name == SOURCE else None, ids)
        return _without_some(x, self.config.source_word_dropout, noise)

    def _target(self, batch: Batch, noise: Noise | None) -> Float[Array, "rows length embed"]:
        """The embeddings of what the decoder reads."""
        ids = [delayed(batch[own], 2, NO_VALUE) for own in self.config.factor_streams(TARGET)]
        x = self._embedded(delayed(batch[TARGET], 1, self.start_id), self.embedding, self.target_factors, ids)
        return _without_some(x, self.config.target_word_dropout, noise)

    def _embedded(self, tokens: Any, table: Linear, factors: Factors | None, ids: Sequence[Any]) -> Array:
        x = table.rows(tokens) * self.config.width**0.5
        return x if factors is None else factors(x, ids, table)


def _without_some(x: Float[Array, "rows length embed"], rate: float, noise: Noise | None) -> Array:
    """Drops whole embeddings."""
    return x * ops.dropout(jnp.ones((*x.shape[:2], 1)), rate, noise) if noise and rate else x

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
from nmt_jax.models.ops import DropoutRng
from nmt_jax.records import NO_FACTOR, SOURCE, TARGET, Batch, SpecialIds, Stream


class DecoderOutput(NamedTuple):
    features: Float[Array, "rows length embed"]
    attention: Float[Array, "rows length source"] | None = None  # As probabilities, on the first source.


class DecodeState(NamedTuple):
    """A token's factors are predicted one step after it, when it is known. So search need not choose among them."""

    own: Any  # The architecture's.
    factors: list[Int[Array, "batch beams"]]  # Those of the token that the latest step took.


def shift_right(stream: Stream, steps: int, first: int) -> Int[Array, "rows length"]:
    """The token that many places before each, in its own example, or else `first`."""
    return jnp.where(stream.positions < steps, first, jnp.roll(stream.tokens, steps, axis=1))


class EncoderDecoder(nnx.Module):
    """Implements `Model`, given the four methods of an architecture. Those take embeddings, and give features."""

    def __init__(self, config: ModelConfig, vocab_size: int, special: SpecialIds, dtype: str) -> None:
        self.config, self.start_id, self.dtype = config, special.bos, dtype
        vocab, embed = ("vocab", vocab_size), ("embed", config.width)
        self.embedding = Linear(vocab, embed, dtype=dtype, bias=config.output_bias and config.tied_output)
        self.source_embedding = (
            Linear(("vocab", config.source_vocab), embed, dtype=dtype) if config.source_vocab else None
        )
        self.untied = None if config.tied_output else Linear(vocab, embed, dtype=dtype, bias=config.output_bias)
        self.source_factors = Factors(config.factors(SOURCE), config.width, dtype)
        self.target_factors = Factors(config.factors(TARGET), config.width, dtype, predicted=True)

    def _read(self, batch: Batch, noise: DropoutRng | None, aligns: bool) -> DecoderOutput:
        raise NotImplementedError

    def _prefill(self, batch: Batch, beams: int, length: int) -> Any:
        raise NotImplementedError

    def _step_features(self, own: Any, x: Float[Array, "batch beams embed"], position: Array) -> tuple[Array, Any]:
        raise NotImplementedError

    def _reorder_cache(self, own: Any, parents: Array) -> Any:
        raise NotImplementedError

    @property
    def output(self) -> Linear:
        return self.embedding if self.untied is None else self.untied

    def features(self, batch: Batch, noise: DropoutRng | None = None) -> Float[Array, "rows length embed"]:
        return self.read(batch, noise).features

    def read(self, batch: Batch, noise: DropoutRng | None = None, *, aligns: bool = False) -> DecoderOutput:
        return self._read(batch, noise, aligns)

    def factor_outputs(self, features: Array) -> list[tuple[Array, Linear]]:
        return [table.output(features, self.output) for table in self.target_factors.tables]

    def prefill(self, batch: Batch, beams: int, length: int) -> DecodeState:
        nothing = jnp.full((batch.source.tokens.shape[0], beams), NO_FACTOR, jnp.int32)
        return DecodeState(self._prefill(batch, beams, length), [nothing for _ in self.target_factors.tables])

    def step_features(self, state: DecodeState, tokens: Array, position: Array) -> tuple[Array, DecodeState]:
        x = self._embedded(tokens, self.embedding, self.target_factors, state.factors)
        features, own = self._step_features(state.own, x, position)
        likeliest = (table.likeliest(features, self.output) for table in self.target_factors.tables)
        return features, DecodeState(own, [jnp.where(position[:, None] > 0, ids, NO_FACTOR) for ids in likeliest])

    def step(self, state: DecodeState, tokens: Array, position: Array) -> tuple[Array, DecodeState]:
        features, state = self.step_features(state, tokens, position)
        return self.output(features), state

    def reorder_cache(self, state: DecodeState, parents: Array) -> DecodeState:
        factors = [jnp.take_along_axis(ids, parents, axis=1) for ids in state.factors]
        return DecodeState(self._reorder_cache(state.own, parents), factors)

    def _source(self, batch: Batch, name: str, noise: DropoutRng | None) -> Float[Array, "rows length embed"]:
        """The embeddings of one source. Only the first has factors."""
        table = self.embedding if self.source_embedding is None else self.source_embedding
        ids = [batch.streams[own].tokens for own in self.config.factor_streams(SOURCE)]
        x = self._embedded(batch.streams[name].tokens, table, self.source_factors if name == SOURCE else None, ids)
        return _without_some(x, self.config.source_word_dropout, noise)

    def _target(self, batch: Batch, noise: DropoutRng | None) -> Float[Array, "rows length embed"]:
        """The embeddings of what the decoder reads."""
        ids = [shift_right(batch.streams[own], 2, NO_FACTOR) for own in self.config.factor_streams(TARGET)]
        x = self._embedded(shift_right(batch.target, 1, self.start_id), self.embedding, self.target_factors, ids)
        return _without_some(x, self.config.target_word_dropout, noise)

    def _embedded(self, tokens: Any, table: Linear, factors: Factors | None, ids: Sequence[Any]) -> Array:
        x = table.rows(tokens) * self.config.width**0.5
        return x if factors is None else factors(x, ids, table)


def _without_some(x: Float[Array, "rows length embed"], rate: float, noise: DropoutRng | None) -> Array:
    """Drops whole embeddings."""
    return x * ops.dropout(jnp.ones((*x.shape[:2], 1)), rate, noise) if noise and rate else x

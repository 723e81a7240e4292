"""Finds the words in a tagger's source, where `WORD_JOINER` joins the tokens of each."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from nmt_jax.models import ops
from nmt_jax.records import WORD_JOINER, Stream


def word_numbers(source: Stream) -> Int[Array, "rows length"]:
    """The word of each token, from 0 in each example. The end token counts as one more word."""
    tokens = jnp.asarray(source.tokens)
    begun = jnp.cumsum(
        (tokens != WORD_JOINER) & (jnp.roll(tokens, 1, axis=1) != WORD_JOINER) & (source.positions > 0), axis=1
    )
    return begun - jnp.take_along_axis(begun, jnp.arange(tokens.shape[1]) - source.positions, axis=1)


def word_means(encoded: Float[Array, "rows length embed"], source: Stream, wanted: Stream) -> Array:
    """For each place of `wanted`, the mean of `encoded` over the word that has its position, in its example."""
    own = jnp.equal(wanted.positions[:, :, None], word_numbers(source)[:, None])
    own &= jnp.equal(wanted.segments[:, :, None], source.segments[:, None]) & (source.tokens != WORD_JOINER)[:, None]
    return ops.dot(own / jnp.maximum(1, own.sum(-1, keepdims=True)), encoded, 0)

"""The pure functions that are compiled for translating, scoring and exporting."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nmt_jax.config.schema import LONGEST_SOURCE, DecodeConfig, ModelConfig
from nmt_jax.inference.backend import Sampling, length_limit
from nmt_jax.models.network import Model
from nmt_jax.models.words import word_numbers
from nmt_jax.records import SOURCE, TARGET, SpecialIds, Stream
from nmt_jax.search.beam import Hypotheses, beam_search
from nmt_jax.search.scorer import ModelScorer, Scorer
from nmt_jax.search.steering import Counted, Prompted, Sampled

# A batch is padded to the first of these that holds its longest sentence.
BUCKETS = tuple(2**power for power in range(4, LONGEST_SOURCE.bit_length()))
Padded = tuple[Int[Array, "batch length"], Int[Array, " batch"]]  # Tokens and lengths. A length of 0 is an empty row.


def search(
    model: Model,
    special: SpecialIds,
    config: DecodeConfig,
    source: Padded,
    *,
    beam: int,
    n_best: int,
    length_penalty: float | Array,
    rows: int | None = None,
    sampling: tuple[Sampling, Int[Array, "batch 2"]] | None = None,
) -> Hypotheses:
    """`sampling` comes with two seeds for each sentence."""
    tokens, lengths = source
    limits = np.array([0, *(length_limit(length, config) for length in range(1, tokens.shape[1] + 1))], np.int32)
    own_limits, stream = jnp.asarray(limits)[lengths], _stream(source)
    scorer: Scorer = ModelScorer(model, {SOURCE: stream})
    if (prompts := _prompt_lengths(model.config, lengths)) is not None:
        scorer = Prompted(scorer, special, tokens, prompts)
    if model.config.writes != "text":
        words = (word_numbers(stream) * stream.segments).max(axis=1)
        scorer = Counted(scorer, special, words if model.config.writes == "tags" else jnp.ones_like(words))
    shortest = int(bool(model.config.encoder_layers or model.config.prepend_input))  # A prompt may be complete.
    if sampling:
        how, seeds = sampling
        scorer = Sampled(scorer, special, seeds, own_limits, shortest, *how)
    return beam_search(
        scorer,
        own_limits,
        special,
        length=int(limits[-1]),
        beams=beam,
        rows=rows,
        n_best=n_best,
        length_penalty=length_penalty,
        length_offset=config.length_offset,
        shortest=shortest,
    )


def score(model: Model, special: SpecialIds, source: Padded, target: Padded) -> Float[Array, " batch"]:
    given: Array | int = len(special.forced)
    if (prompts := _prompt_lengths(model.config, source[1])) is not None:
        places, both = jnp.arange(2 * target[0].shape[1]), jnp.hstack([source[0], target[0]])
        given = prompts[:, None]
        places = jnp.where(places < given, places, places - given + source[0].shape[1])
        target = jnp.take_along_axis(both, places, axis=1, mode="clip"), prompts + target[1]
    batch = {SOURCE: _stream(source), TARGET: _stream(target)}
    log_probs = jax.nn.log_softmax(model.output(model.features(batch)))
    chosen = jnp.take_along_axis(log_probs, target[0][..., None], axis=-1)[..., 0]
    return (chosen * batch[TARGET].segments * (batch[TARGET].positions >= given)).sum(-1)


def _prompt_lengths(config: ModelConfig, lengths: Array) -> Array | None:
    """How much of each source the decoder reads before its target. A language model goes on before the end token."""
    if config.prepend_input:
        return lengths
    return None if config.encoder_layers else jnp.maximum(lengths - 1, 0)


def _stream(padded: Padded) -> Stream:
    tokens, lengths = padded
    positions = jnp.broadcast_to(jnp.arange(tokens.shape[1]), tokens.shape)
    return Stream(tokens, (positions < lengths[:, None]).astype(jnp.int32), positions)

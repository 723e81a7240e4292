"""The pure functions that are compiled for translating, scoring and exporting."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from nmt_jax.config.schema import LONGEST_SOURCE, DecodeConfig
from nmt_jax.inference.backend import length_limit
from nmt_jax.models.network import Model
from nmt_jax.records import SOURCE, TARGET, SpecialIds, Stream
from nmt_jax.search.beam import Hypotheses, beam_search
from nmt_jax.search.scorer import ModelScorer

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
) -> Hypotheses:
    tokens, lengths = source
    limits = np.array([0, *(length_limit(length, config) for length in range(1, tokens.shape[1] + 1))], np.int32)
    return beam_search(
        ModelScorer(model, {SOURCE: _stream(source)}),
        jnp.asarray(limits)[lengths],
        special,
        length=int(limits[-1]),
        beams=beam,
        rows=rows,
        n_best=n_best,
        length_penalty=length_penalty,
        length_offset=config.length_offset,
    )


def score(model: Model, special: SpecialIds, source: Padded, target: Padded) -> Float[Array, " batch"]:
    batch = {SOURCE: _stream(source), TARGET: _stream(target)}
    log_probs = jax.nn.log_softmax(model.output(model.features(batch)))
    chosen = jnp.take_along_axis(log_probs, target[0][..., None], axis=-1)[..., 0]
    return (chosen * batch[TARGET].segments)[:, len(special.forced) :].sum(-1)


def _stream(padded: Padded) -> Stream:
    tokens, lengths = padded
    positions = jnp.broadcast_to(jnp.arange(tokens.shape[1]), tokens.shape)
    return Stream(tokens, (positions < lengths[:, None]).astype(jnp.int32), positions)

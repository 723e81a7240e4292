"""Scorers and models that are small enough to try every output on. Token 0 is suppressed, and 1 is BOS and EOS."""

import dataclasses
import itertools

import jax
import jax.numpy as jnp
import numpy as np

from nmt_jax import tasks
from nmt_jax.config.model import TransformerConfig
from nmt_jax.models.network import Network
from nmt_jax.records import Batch, SpecialIds, Stream
from nmt_jax.search.scorer import Scorer

SPECIAL = SpecialIds(bos=1, eos=1, suppressed=(0,))
SIZES = {"width": 16, "ffn_width": 24, "heads": 2, "encoder_layers": 1, "decoder_layers": 2}


@dataclasses.dataclass(frozen=True)
class Trigrams(Scorer):
    """Looks up log-probabilities by the last two tokens. Like a KV cache, its state has a slot for each position."""

    table: jax.Array  # [sentence, token before, last token, next token], with tokens taken modulo the axis.

    def prefill(self, sentences, beams, length):
        return sentences, jnp.ones((len(sentences), beams, length + 1), jnp.int32)

    def step(self, state, tokens, position):
        (sentences, history), size, position = state, self.table.shape[1], position[:, None, None]
        before = jnp.take_along_axis(history, position, axis=2, mode="clip")[..., 0]
        history = jnp.where(jnp.arange(history.shape[2]) == position + 1, tokens[..., None], history)
        return jnp.asarray(self.table)[sentences[:, None], before % size, tokens % size], (sentences, history)

    def reorder_cache(self, state, parents):
        sentences, history = state
        return sentences, jnp.take_along_axis(history, parents[..., None], axis=1)


def make_table(sentences, vocab):
    return np.asarray(jax.nn.log_softmax(np.random.default_rng(0).normal(0, 2, (sentences, 5, 5, vocab))))


def log_prob(table, ids):
    """Returns the log-probability of `ids` under one sentence's table of trigrams."""
    padded = [1, 1, *ids]
    return sum(table[padded[i] % 5, padded[i + 1] % 5, token] for i, token in enumerate(ids))


def all_outputs(limit, min_tokens=1):
    """Returns every output of the tokens 2, 3 and 4 that has at most `limit` tokens with its EOS."""
    return [[*ids, 1] for size in range(min_tokens, limit) for ids in itertools.product([2, 3, 4], repeat=size)]


def until_eos(ids):
    return ids[: ids.index(1) + 1]


def random_model(config=None, task="translation"):
    config = config or TransformerConfig(**SIZES)
    network = Network(config, 5, SPECIAL, "float32", decoder_input=tasks.get(task).decoder_input)
    rng = np.random.default_rng(0)
    return network.bind({name: jnp.asarray(rng.normal(0, 0.5, shape), "f4") for name, shape in network.shapes.items()})


def batch_of(**rows):
    """Returns a batch with one example in each row. The rows of a stream have one length."""
    arrays = {name: jnp.array(tokens) for name, tokens in rows.items()}
    return Batch({name: Stream(ids, jnp.ones_like(ids), jnp.indices(ids.shape)[1]) for name, ids in arrays.items()})

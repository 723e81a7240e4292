"""Packing does not change a model's opinion, and neither does decoding step by step."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nmt_jax.config.schema import ModelConfig
from nmt_jax.data.tokens import Sequences
from nmt_jax.models.network import Network
from nmt_jax.records import SpecialIds

SIZES = {"width": 16, "ffn_width": 24, "heads": 2, "encoder_layers": 1, "decoder_layers": 2}
CLASSIC = {"norm": "layer", "norm_first": False, "positions": "sinusoidal", "activation": "relu", "gated": False}
T5 = {"positions": "relative", "relative_buckets": 4, "relative_distance": 3, "head_size": 6, "source_vocab": 10}
PAIRS = {"source": [[5, 0, 7, 1], [8, 0, 3, 2, 4, 5, 1], [9, 4, 1]], "target": [[3, 4, 1], [5, 6, 7, 8, 1], [9, 1]]}
PAIRS |= {
    "source2": [[4, 4, 6, 7, 8, 1], [2, 1], [3, 9, 1]],
    "source_factor1": [[2, 3, 3, 0], [4, 2, 3, 2, 4, 2, 0], [3, 2, 0]],
    "source_factor2": [[9, 8, 3, 0], [4, 5, 6, 2, 4, 7, 0], [3, 6, 0]],
    "target_factor1": [[2, 3, 0], [3, 2, 2, 3, 0], [3, 0]],
    "target_factor2": [[7, 3, 0], [3, 9, 5, 6, 0], [8, 0]],
}
RNN = {"name": "rnn", "encoder_layers": 2}
STREAMS = {"sources": 2, "source_factors": (5, 0), "target_factors": (4, 0)}
STREAMS |= {"source_factor_combine": ("concat", "average"), "target_factor_combine": ("sum", "concat")}

OPTIONS = [{}, {**CLASSIC, "biases": True, "tied_output": False, "output_bias": True}, T5]


PLAIN_LSTM = {**RNN, "cell": "lstm", "bidirectional": False, "skip": False, "cell_norm": False}


@pytest.fixture(
    scope="module", params=[*OPTIONS, {"encoder_layers": 0}, {"writes": "tags"}, STREAMS, RNN | STREAMS, PLAIN_LSTM]
)
def model(request):
    network = Network(ModelConfig(**{**SIZES, **request.param}), 11, SpecialIds(1, 1, (0,)), "float32")
    rng = np.random.default_rng(0)
    return network.bind({name: jnp.asarray(rng.normal(0, 0.5, shape), "f4") for name, shape in network.shapes.items()})


def batch(rows, length, pairs=PAIRS):
    chosen, counts = np.concatenate(rows), np.array([len(row) for row in rows])
    return {side: Sequences.of(ids).in_rows(chosen, counts, length) for side, ids in pairs.items()}


def logits(model, rows, length, pairs=PAIRS):
    return np.asarray(jax.jit(lambda batch: model.output(model.features(batch)))(batch(rows, length, pairs)))


def test_packed_equals_unpacked(model):
    alone = logits(model, [[0], [1], [2]], 7)
    expected = np.concatenate([alone[index, : len(PAIRS["target"][index])] for index in (2, 0, 1)])
    np.testing.assert_allclose(logits(model, [[2, 0, 1]], 15)[0, :10], expected, atol=1e-4)


def test_stepwise_equals_teacher_forced(model):
    """The true prefix hops between two beams, and the other beam is fed noise."""
    state = jax.jit(lambda batch: model.prefill(batch, 2, 7))(batch([[1]], 7))
    step, found, factors = jax.jit(lambda *arguments: model.step(*arguments)), [], []
    for position, token in enumerate([1, *PAIRS["target"][1][:-1]]):
        beam = position % 2
        own, state = step(state, np.array([[10, token] if beam else [token, 10]]), np.array([position]))
        state = model.reorder_cache(state, np.array([[beam, beam]]))
        found.append(own[0, beam])
        factors.append([int(ids[0, 0]) for ids in state.factors])
    chosen = {f"target_factor{at}": [[], [*ids[1:], 0]] for at, ids in enumerate(zip(*factors, strict=True), 1)}
    np.testing.assert_allclose(found, logits(model, [[1]], 7, PAIRS | chosen)[0, :5], atol=1e-4)


def test_an_alignment_stays_in_its_example_and_changes_no_feature(model):
    if not model.config.encoder_layers:
        pytest.skip("It has no attention to a source.")
    packed = batch([[2, 0, 1]], 15)
    plain, (features, attention) = jax.jit(lambda rows: (model.features(rows), model.read(rows, aligns=True)))(packed)
    own = packed["target"].segments[0, :10, None] == packed["source"].segments[0]
    np.testing.assert_allclose((attention[0, :10] * own).sum(-1), 1, atol=1e-5)
    np.testing.assert_allclose(features, plain, atol=1e-5)

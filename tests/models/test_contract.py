"""What every architecture promises. Each registered one joins with its defaults, and `VARIANTS` adds other options."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from nmt_jax import tasks
from nmt_jax.data.tokens import Sequences
from nmt_jax.models.network import Network
from nmt_jax.records import Batch, SpecialIds
from tests.models.user_architectures import all_architectures

SIZES = {"width": 16, "ffn_width": 24, "heads": 2, "encoder_layers": 1, "decoder_layers": 2}
EXAMPLES = {
    "source": [[5, 0, 7, 1], [8, 0, 3, 2, 4, 5, 1], [9, 4, 1]],
    "target": [[3, 4, 1], [5, 6, 7, 8, 1], [9, 1]],
    "source2": [[4, 4, 6, 7, 8, 1], [2, 1], [3, 9, 1]],
    "source_factor1": [[2, 3, 3, 0], [4, 2, 3, 2, 4, 2, 0], [3, 2, 0]],
    "source_factor2": [[9, 8, 3, 0], [4, 5, 6, 2, 4, 7, 0], [3, 6, 0]],
    "target_factor1": [[2, 3, 0], [3, 2, 2, 3, 0], [3, 0]],
    "target_factor2": [[7, 3, 0], [3, 9, 5, 6, 0], [8, 0]],
}
CLASSIC = {"norm": "layer", "norm_first": False, "positions": "sinusoidal", "activation": "relu", "gated": False}
T5 = {"positions": "relative", "relative_buckets": 4, "relative_distance": 3, "head_size": 6, "source_vocab": 10}
STREAMS = {"sources": 2, "source_factors": (5, 0), "target_factors": (4, 0)}
STREAMS |= {"source_factor_combine": ("concat", "average"), "target_factor_combine": ("sum", "concat")}
PLAIN_LSTM = {"encoder_layers": 2, "cell": "lstm", "bidirectional": False, "skip": False, "cell_norm": False}
GROUPED = {"heads": 4, "kv_heads": 2, "qk_norm": "before_rope", "branch_norms": True, "attention_biases": "qkv"}
NEEDS = {"prompted": {"encoder_layers": 0}}
# Each is an architecture, its options and a task.
VARIANTS = {
    "classic": ("transformer", {**CLASSIC, "biases": True, "tied_output": False, "output_bias": True}, "translation"),
    "t5": ("transformer", T5, "translation"),
    "decoder-only": ("transformer", {"encoder_layers": 0}, "language_model"),
    "grouped": ("transformer", GROUPED, "translation"),
    "tagger": ("transformer", {}, "tagging"),
    "streams": ("transformer", STREAMS, "translation"),
    "rnn-streams": ("rnn", {"encoder_layers": 2, **STREAMS}, "translation"),
    "plain-lstm": ("rnn", PLAIN_LSTM, "translation"),
}
with all_architectures() as registered:
    CASES = {name: (name, {}, "translation") for name in registered} | VARIANTS


@pytest.fixture(scope="module", params=CASES.values(), ids=CASES)
def model(request):
    name, options, task = request.param
    with all_architectures() as architectures:
        config = architectures[name].config_class(name=name, **SIZES | NEEDS.get(name, {}) | options)
        network = Network(config, 11, SpecialIds(1, 1, (0,)), "float32", decoder_input=tasks.get(task).decoder_input)
    rng = np.random.default_rng(0)
    return network.bind({name: jnp.asarray(rng.normal(0, 0.5, shape), "f4") for name, shape in network.shapes.items()})


def pack(rows, length, examples=EXAMPLES):
    """`rows` has the indices of each row's examples."""
    indices, counts = np.concatenate(rows), np.array([len(row) for row in rows])
    return Batch({name: Sequences.of(ids).in_rows(indices, counts, length) for name, ids in examples.items()})


def logits(model, batch):
    return np.asarray(jax.jit(lambda batch: model.logits(batch))(batch))


def test_packed_equals_unpacked(model):
    unpacked = logits(model, pack([[0], [1], [2]], 7))
    expected = np.concatenate([unpacked[index, : len(EXAMPLES["target"][index])] for index in (2, 0, 1)])
    np.testing.assert_allclose(logits(model, pack([[2, 0, 1]], 15))[0, :10], expected, atol=1e-4)


def test_stepwise_equals_teacher_forced(model):
    """The true prefix hops between two beams, and the other beam is fed a wrong token."""
    state = jax.jit(lambda batch: model.prefill(batch, 2, 7))(pack([[1]], 7))
    step, stepwise, factors = jax.jit(lambda *arguments: model.step(*arguments)), [], []
    for position, token in enumerate([1, *EXAMPLES["target"][1][:-1]]):
        beam = position % 2
        step_logits, state = step(state, np.array([[10, token] if beam else [token, 10]]), np.array([position]))
        state = model.reorder_cache(state, np.array([[beam, beam]]))
        stepwise.append(step_logits[0, beam])
        factors.append([int(ids[0, 0]) for ids in state.factors])
    predicted = {f"target_factor{n}": [[], [*ids[1:], 0]] for n, ids in enumerate(zip(*factors, strict=True), 1)}
    np.testing.assert_allclose(stepwise, logits(model, pack([[1]], 7, EXAMPLES | predicted))[0, :5], atol=1e-4)


def test_an_alignment_stays_in_its_example_and_changes_no_feature(model):
    if not model.config.encoder_layers:
        pytest.skip("It has no attention to a source.")
    packed = pack([[2, 0, 1]], 15)
    plain, aligned = jax.jit(lambda batch: (model.features(batch), model.forward(batch, align=True)))(packed)
    same_example = packed.target.segments[0, :10, None] == packed.source.segments[0]
    np.testing.assert_allclose((aligned.attention[0, :10] * same_example).sum(-1), 1, atol=1e-5)
    np.testing.assert_allclose(aligned.features, plain, atol=1e-5)


def test_flops_count_neither_padding_nor_packing(model):
    flops = jax.jit(lambda *batches: [model.flops(batch) for batch in batches])
    packed, unpacked = flops(pack([[2, 0, 1]], 15), pack([[0], [1], [2]], 7))
    assert packed == unpacked > 2 * 10 * 11 * SIZES["width"]  # That much is the output projection's.

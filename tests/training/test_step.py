"""The compiled training step: its meshes, its loss and its optimizers."""

import functools
import re

import jax
import numpy as np
import optax
import pytest

from nmt_jax.config.schema import Config, OptimizerConfig
from nmt_jax.data.batches import Batches
from nmt_jax.data.tokens import Sequences
from nmt_jax.inference.backends.base import SearchOptions, encoded_requests
from nmt_jax.inference.backends.jax_backend import JaxBackend
from nmt_jax.models.network import Network
from nmt_jax.models.params import ParamKind, ParamSpec
from nmt_jax.parallel.mesh import make_mesh, replicated, weight_shardings
from nmt_jax.records import SpecialIds
from nmt_jax.training import sharded_update
from nmt_jax.training.loss import cross_entropy
from nmt_jax.training.muon import orthogonalise
from nmt_jax.training.optimizers import Optimizer
from nmt_jax.training.schedules import learning_rate
from nmt_jax.training.step import TrainStep
from nmt_jax.training.trainable import TrainableParams
from tests import helpers

SPECIAL = SpecialIds(1, 1, (0,))
CONFIG = Config().updated(helpers.TINY)
_RNG = np.random.default_rng(0)
_IDS = [_RNG.integers(2, 40, _RNG.integers(2, 12)).tolist() for _ in range(100)]
BATCHES = Batches({"source": Sequences.of(_IDS), "target": Sequences.of([ids[::-1] for ids in _IDS])}, 256, 0, 2)


def network(config=CONFIG, dtype="float32"):
    return Network(config.model, 41, SPECIAL, dtype)


@functools.cache
def make_step(config, mesh):
    return TrainStep(config, TrainableParams(config, 41, SPECIAL), mesh)


def losses(config, mesh):
    """Returns the loss of six steps on one batch."""
    train_step = make_step(config, mesh)
    state, history = train_step.init_state(), []
    for step in range(6):
        state, metrics = train_step(state, BATCHES.for_step(0), np.int32(step), np.float32(0.01))
        history.append(float(metrics.loss.cross_entropy / metrics.loss.tokens))
    return history


@pytest.fixture(scope="module")
def on_one_device():
    return losses(CONFIG, make_mesh(1))


@pytest.mark.parametrize("shape", [(2, 1, 1), (1, 2, 1), (1, 1, 2)])
def test_any_mesh_takes_the_same_steps(on_one_device, shape):
    np.testing.assert_allclose(losses(CONFIG, make_mesh(*shape)), on_one_device, rtol=1e-3)


@pytest.mark.parametrize(
    ("settings", "tolerance"),
    [({}, 1e-3), pytest.param({"model.dtype": "bfloat16", "train.accumulate": 2}, 0.03, marks=pytest.mark.full)],
)
def test_sharded_updates_take_the_same_steps(on_one_device, monkeypatch, settings, tolerance):
    monkeypatch.setattr(sharded_update, "applies_to", lambda mesh: True)
    monkeypatch.setitem(globals(), "make_step", functools.cache(make_step.__wrapped__))
    config, mesh = CONFIG.updated(settings), make_mesh(2)
    np.testing.assert_allclose(losses(config, mesh), on_one_device, rtol=tolerance)
    state = make_step(config, mesh).init_state()
    assert all(2 * x.addressable_data(0).size == x.size for x in jax.tree.leaves(state) if x.ndim == 2)


@pytest.mark.parametrize("shape", [(1, 2, 1), (1, 1, 2)])
def test_a_device_holds_its_share_of_the_state_and_of_the_logits(shape):
    train_step = make_step(CONFIG, make_mesh(*shape))
    state, batch = train_step.init_state(), BATCHES.for_step(0)
    assert all(2 * x.addressable_data(0).size == x.size for x in jax.tree.leaves(state) if x.ndim == 2)
    program = train_step.trace(batch).lower().compile().as_text()
    tokens = batch.target.tokens.size
    assert f"f32[{tokens},41]" not in program
    assert (f"f32[{tokens // 2},41]" if shape[1] == 2 else f"f32[{tokens},21]") in program
    gathered = {tuple(map(int, dims.split(","))) for dims in re.findall(r"\[([\d,]+)\]\S* all-gather\(", program)}
    assert gathered <= set(network().shapes.values())


@pytest.mark.full
def test_split_weights_translate_as_whole_ones_do():
    def translations(mesh):
        backend = JaxBackend(model, SPECIAL, CONFIG, mesh)
        backend.weights = jax.device_put(weights, weight_shardings(mesh, model.axes, model.shapes))
        return [
            best
            for best, *_ in backend.search(encoded_requests(_IDS[:5]), SearchOptions(2, 1.0, batch_size=3 * mesh.size))
        ]

    model, rng = network(dtype="bfloat16"), np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.5, shape).astype("f4") for name, shape in model.shapes.items()}
    for split, whole in zip(translations(make_mesh(1, 1, 2)), translations(make_mesh(1)), strict=True):
        assert split.ids == whole.ids
        assert split.score == pytest.approx(whole.score, abs=1e-5)


@pytest.mark.full
@pytest.mark.parametrize("shape", [(2, 1, 1), (1, 2, 1)])
def test_saving_memory_changes_no_step(on_one_device, shape):
    config = CONFIG.updated({"train.accumulate": 2, "model.remat": True})
    np.testing.assert_allclose(losses(config, make_mesh(*shape)), on_one_device, rtol=1e-4)


def test_bfloat16_stays_close_to_float32(on_one_device):
    actual = losses(CONFIG.updated({"model.dtype": "bfloat16"}), make_mesh(2))
    np.testing.assert_allclose(actual, on_one_device, rtol=0.03)


def test_a_plain_step_is_as_long_as_the_clipped_gradient():
    settings = {"optimizer.name": "sgd", "optimizer.weight_decay": 0, "optimizer.clip_norm": 0.05}
    train_step = make_step(CONFIG.updated(settings), make_mesh(1))
    before = jax.tree.map(np.array, (state := train_step.init_state()).weights)
    after = train_step(state, BATCHES.for_step(0), np.int32(0), np.float32(2))[0].weights
    assert float(optax.tree.norm(optax.tree.sub(after, before))) == pytest.approx(2 * 0.05, rel=1e-3)


def test_adamw_is_that_of_optax_and_a_skipped_step_leaves_no_trace():
    params = {"matrix": ParamSpec((3, 3), ("mlp", "embed"), ParamKind.MATRIX), "bias": ParamSpec((3, 3), (None, None))}
    rng = np.random.default_rng(0)
    ours = Optimizer(OptimizerConfig(name="adamw", momentum=0.8, variance_decay=0.5), params, {}, "float32")
    theirs = optax.adamw(0.01, 0.8, 0.5, 1e-9, weight_decay=0.1, mask={"matrix": True, "bias": False})
    first, *gradients = ({name: rng.normal(size=(3, 3)).astype("f4") for name in params} for _ in range(4))
    actual, expected, update = (first, ours.init(first, {})), (first, theirs.init(first)), jax.jit(ours.update)
    for gradient in gradients:
        actual = update(*actual, optax.tree.scale(np.nan, gradient), 0.01, False)
        actual = update(*actual, gradient, 0.01, True)
        changes, moments = theirs.update(gradient, expected[1], expected[0])
        expected = optax.apply_updates(expected[0], changes), moments
    for name in params:
        np.testing.assert_allclose(actual[0][name], expected[0][name], atol=1e-6)


@pytest.mark.parametrize("bias", [{}, {"embedding.bias": np.linspace(-2, 3, 41, dtype="f4")}])
def test_the_loss_is_smoothed_cross_entropy(bias):
    @jax.jit
    def both(batch):
        structure = network(CONFIG.updated({"model.output_bias": bool(bias)}))
        model = structure.bind(structure.initial_weights(0) | bias)
        labels = optax.smooth_labels(jax.nn.one_hot(batch.target.tokens, 41), 0.1)
        per_token = optax.softmax_cross_entropy(model.logits(batch), labels)
        fused = cross_entropy(model.features(batch), model.output, batch.target.tokens, batch.loss_mask, 0.1)
        return fused.objective, (per_token * (batch.target.segments > 0)).sum()

    np.testing.assert_allclose(*both(BATCHES.for_step(0)), rtol=1e-5)


def test_muon_points_where_the_singular_vectors_do():
    gradients = {name: _RNG.normal(size=shape).astype("f4") for name, shape in {"a": (8, 24), "b": (24, 8)}.items()}
    shardings = dict.fromkeys(gradients, replicated(make_mesh(2)))
    updates = jax.jit(lambda matrices: orthogonalise(matrices, shardings, "float32"))(gradients)
    for name, gradient in gradients.items():
        u, _, vt = np.linalg.svd(gradient, full_matrices=False)
        np.testing.assert_allclose(u.T @ updates[name] @ vt.T / (0.2 * 24**0.5), np.eye(8), atol=0.38)


def test_the_rate_rises_holds_and_falls():
    config = OptimizerConfig(learning_rate=2.0, warmup=0.1, decay=0.5)
    actual = [float(learning_rate(config, step, 100)) for step in (0, 4, 9, 50, 75, 99)]
    assert actual == pytest.approx([0.2, 1, 2, 2, 1, 0.04])

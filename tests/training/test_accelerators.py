"""What only an accelerator or a large model takes gives the results of the plain path. A CPU stands in for both."""

import json
import math
import sys
import types
import unittest.mock

import jax
import numpy as np
import pytest

from nmt_jax import runtime
from nmt_jax.checkpoints import quantization
from nmt_jax.checkpoints.load import open_model
from nmt_jax.inference import load
from nmt_jax.inference.backends import jax_backend
from nmt_jax.inference.backends.base import SearchOptions, encoded_requests
from nmt_jax.inference.backends.jax_backend import JaxBackend
from nmt_jax.models import fused_attention, ops, transformer
from nmt_jax.parallel import mesh as meshes
from nmt_jax.parallel.mesh import make_mesh
from nmt_jax.records import Batch
from nmt_jax.training import attention_trial
from nmt_jax.training.step import TrainStep
from nmt_jax.training.trainable import TrainableParams
from tests import helpers
from tests.training.test_step import BATCHES, CONFIG, SPECIAL

DEEPER = CONFIG.updated({"model.encoder_layers": 2, "model.decoder_layers": 2, "model.dropout": 0.2})
BFLOAT16 = CONFIG.updated({"model.dtype": "bfloat16"})


def make_step(config, *sizes):
    return TrainStep(config, TrainableParams(config, 41, SPECIAL), make_mesh(*sizes))


def losses_and_norms(config, *sizes):
    """Returns the loss and the gradient's norm in three steps."""
    train_step = make_step(config.updated({"optimizer.name": "adamw"}), *sizes)
    state, history = train_step.init_state(), []
    for step in range(3):
        state, metrics = train_step(state, BATCHES.for_step(step), np.int32(step), np.float32(0.01))
        history.append((metrics.loss.cross_entropy, metrics.gradient_norm))
    return np.array(history)


@pytest.fixture(params=["gpu", "tpu"])
def platform(request, monkeypatch):
    monkeypatch.setattr(meshes, "platform", lambda: request.param)
    monkeypatch.setattr(attention_trial, "_REPEATS", 1)
    return request.param


def test_a_fused_kernel_gives_the_values_and_gradients_of_plain_attention(platform):
    assert (
        attention_trial.trial(BFLOAT16.model, BATCHES.for_step(0, np.arange(2))).error < attention_trial.TOLERANCE / 2
    )


@pytest.mark.parametrize(
    ("result", "chosen"), [((0.01, 2, 1), "fused"), ((0.01, 1, 2), "plain"), ((math.nan, 2, 1), "plain")]
)
def test_a_kernel_is_chosen_only_if_it_agrees_and_is_faster(platform, monkeypatch, result, chosen):
    monkeypatch.setattr(attention_trial, "trial", lambda *_: attention_trial.Trial(*result))
    assert attention_trial.choose(BFLOAT16.model, BATCHES.for_step(0)) == chosen


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(meshes, "platform", lambda: "gpu")
    monkeypatch.setattr(attention_trial, "_REPEATS", 1)


def test_a_language_model_gets_the_fused_kernel(gpu, monkeypatch):
    run, seconds = attention_trial._run_and_time, iter([2.0, 1.0])
    monkeypatch.setattr(attention_trial, "_run_and_time", lambda *arguments: (run(*arguments)[0], next(seconds)))
    decoder_only = BFLOAT16.updated({"model.encoder_layers": 0}).model
    assert attention_trial.choose(decoder_only, Batch({"target": BATCHES.for_step(0, np.arange(2)).target})) == "fused"


def test_a_kernel_that_refuses_is_passed_over_but_a_bug_of_ours_is_raised(gpu, monkeypatch, caplog):
    def choose(error):
        monkeypatch.setattr(fused_attention, "_on_gpu", unittest.mock.Mock(side_effect=error))
        with caplog.at_level("INFO", "nmt_jax"):
            return attention_trial.choose(BFLOAT16.model, BATCHES.for_step(0, np.arange(2)))

    with pytest.raises(KeyError):
        choose(KeyError("source"))
    assert "does not run here" not in caplog.text
    assert choose(NotImplementedError("The head dim must be <= 128")) == "plain"
    assert "does not run here (The head dim" in caplog.text


def test_a_deterministic_run_on_a_gpu_excludes_what_does_not_repeat(gpu, monkeypatch):
    def step_options(config):
        with unittest.mock.patch("jax.jit", wraps=jax.jit) as jit:
            make_step(config, 1)
        return [call.kwargs["compiler_options"] for call in jit.call_args_list if "compiler_options" in call.kwargs]

    monkeypatch.setattr(runtime, "device_kind", lambda mesh: "gpu")
    (usual,) = step_options(CONFIG)
    assert "xla_gpu_exclude_nondeterministic_ops" not in usual
    (options,) = step_options(CONFIG.updated({"train.deterministic": True}))
    assert options == {**usual, "xla_gpu_exclude_nondeterministic_ops": True}
    jax.jit(lambda: 0, compiler_options=options).lower().compile()  # XLA refuses an option that it does not know.
    assert attention_trial.choose(BFLOAT16.model, BATCHES.for_step(0), deterministic=True) == "plain"


@pytest.mark.full
@pytest.mark.parametrize(("attention", "sizes"), [("plain", (2,)), ("fused", (2,)), ("fused", (1, 1, 2))])
def test_an_accelerator_takes_the_steps_of_float32(platform, attention, sizes):
    actual = losses_and_norms(BFLOAT16.updated({"model.attention": attention}), *sizes)
    np.testing.assert_allclose(actual, losses_and_norms(CONFIG, 1), rtol=0.03)


@pytest.mark.parametrize("sizes", [(2, 1, 1), (1, 1, 2)])
def test_the_step_lowers_to_the_kernel_of_a_tpu_and_without_the_layouts_of_a_cpu(monkeypatch, sizes):
    monkeypatch.setattr(meshes, "platform", lambda: "tpu")
    monkeypatch.setattr(fused_attention, "_is_simulated", lambda: False)
    traced = make_step(BFLOAT16.updated({"model.attention": "fused"}), *sizes).trace(BATCHES.for_step(0))
    program = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert "tpu_custom_call" in program
    assert "LayoutConstraint" not in program


@pytest.mark.full
def test_loops_over_layers_and_over_chunks_of_logits_change_no_step(monkeypatch):
    expected = losses_and_norms(DEEPER, 1)
    monkeypatch.setattr(transformer, "_MAX_UNROLLED_LAYERS", 1)
    monkeypatch.setattr(ops, "_MAX_LOGITS", 1000)
    for remat, sizes in ((False, (2,)), (True, (1, 2))):
        np.testing.assert_allclose(
            losses_and_norms(DEEPER.updated({"model.remat": remat}), *sizes), expected, rtol=1e-4
        )


@pytest.mark.parametrize("settings", [{"model.remat": True}, {"model.norm_first": False, "model.norm": "layer"}])
def test_a_gpu_carries_a_bfloat16_residual_stream_through_a_loop_of_layers(gpu, monkeypatch, settings):
    monkeypatch.setattr(transformer, "_MAX_UNROLLED_LAYERS", 1)
    batch, config = BATCHES.for_step(0), DEEPER.updated({"model.dtype": "bfloat16", **settings})
    loop = next(eqn for eqn in make_step(config, 1).trace(batch).jaxpr.eqns if eqn.primitive.name == "scan")
    carried = loop.outvars[0].aval
    assert (carried.shape, carried.dtype) == ((*batch.source.tokens.shape, config.model.width), "bfloat16")


def test_decoding_makes_no_copy_of_a_deep_encoder():
    def scratch_bytes(layers):
        config = CONFIG.updated({"model.encoder_layers": layers, "model.ffn_width": 4096})
        network = TrainableParams(config, 41, SPECIAL).network
        backend = JaxBackend(network, SPECIAL, config, make_mesh(1))
        backend.weights = {name: jax.ShapeDtypeStruct(shape, "float32") for name, shape in network.shapes.items()}
        return (
            backend.lower_search(16, SearchOptions(1, 1.0, batch_size=1)).compile().memory_analysis().temp_size_in_bytes
        )

    assert scratch_bytes(transformer._MAX_UNROLLED_LAYERS + 1) < 2 * scratch_bytes(2)


def test_a_run_that_chose_fused_attention_goes_on_with_plain_attention_on_a_cpu():
    assert "pallas" not in str(
        make_step(BFLOAT16.updated({"model.attention": "fused"}), 1).trace(BATCHES.for_step(0)).jaxpr
    )


@pytest.mark.parametrize(
    ("kind", "capability", "stored", "expected"),
    [
        ("gpu", "9.0", "float32", "bfloat16"),
        ("gpu", "7.5", "float32", "float32"),
        ("tpu", "", "int8", "int8"),
        ("cpu", "", "float32", "float32"),
    ],
)
def test_translation_defaults_to_bfloat16_where_it_is_faster(trained, monkeypatch, kind, capability, stored, expected):
    device = types.SimpleNamespace(platform=kind, compute_capability=capability)
    monkeypatch.setattr(meshes, "select_devices", lambda names: [device])
    model = load._in_default_dtype(open_model(str(trained), dtype=stored), ())
    assert quantization.dtype_of(model.weights) == expected


def test_fused_attention_that_cannot_be_had_is_reported(caplog):
    config = BFLOAT16.updated({"model.attention": "fused", "model.dtype": "float32"})
    attention_trial.choose(config.model, BATCHES.for_step(0))
    assert "Attention: plain" in caplog.text


def test_a_paged_cache_and_continuous_batching_give_the_translations_of_a_plain_batch(monkeypatch):
    def translations():
        backend = JaxBackend(network, SPECIAL, CONFIG, make_mesh(1))
        backend.weights = weights
        return [best for best, *_ in backend.search(encoded_requests(sources), SearchOptions(3, 2.0, batch_size=2))]

    network = TrainableParams(CONFIG.updated({"model.positions": "relative"}), 41, SPECIAL).network
    rng = np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.5, shape).astype("f4") for name, shape in network.shapes.items()}
    sources = [[*range(first, 16), 1] for first in (2, 14, 5, 11, 9)]
    paged = translations()
    assert len(paged[0].ids) > 32  # It reaches a third page.
    monkeypatch.setattr(meshes, "platform", lambda: "gpu")
    monkeypatch.setattr(jax_backend, "_SENTENCES_PER_CPU_ROW", 1)
    for actual, expected in zip(paged, translations(), strict=True):
        assert (actual.ids, actual.score) == (expected.ids, pytest.approx(expected.score, abs=1e-5))


def test_flops_are_those_of_each_real_pair_by_itself():
    model, batch, expected = CONFIG.model, BATCHES.for_step(0), 0
    projection, ffn = model.width**2, 3 * model.width * model.ffn_width
    for sources, targets in zip(batch.source.segments, batch.target.segments, strict=True):
        for source, target in zip(np.bincount(sources)[1:], np.bincount(targets)[1:], strict=True):
            encoder = source * (4 * projection + ffn) + 2 * model.width * source**2
            decoder = target * (6 * projection + ffn) + source * 2 * projection
            decoder += 2 * model.width * (target * (target + 1) / 2 + target * source)
            expected += model.encoder_layers * encoder + model.decoder_layers * decoder + target * 41 * model.width
    actual = jax.jit(TrainableParams(CONFIG, 41, SPECIAL).flops)(batch)
    assert actual == pytest.approx(6 * expected)


def test_a_frozen_matrix_costs_two_products_in_place_of_three():
    frozen = TrainableParams(CONFIG.updated({"init.model": "parent", "init.freeze": "decoder.*.ffn"}), 41, SPECIAL)
    whole, batch = TrainableParams(CONFIG, 41, SPECIAL), BATCHES.for_step(0)
    saved = jax.jit(lambda batch: whole.flops(batch) - frozen.flops(batch))(batch)
    ffn_size = 3 * CONFIG.model.width * CONFIG.model.ffn_width
    assert saved == pytest.approx(2 * ffn_size * (batch.target.segments > 0).sum(), rel=1e-4)


@pytest.mark.full
def test_the_accelerator_benchmark_runs_shrunk(task, tmp_path):
    import gzip

    pytest.importorskip("torch")
    for ours, theirs in {"train": "train", "dev": "val", "test": "test_2016_flickr"}.items():
        for language, named in {"en": "en", "es": "de"}.items():
            (tmp_path / f"{theirs}.{named}.gz").write_bytes(gzip.compress((task / f"{ours}.{language}").read_bytes()))
    command = [sys.executable, "-m", "benchmarks.accelerator"]
    lines = helpers.process("--shrunk", f"--multi30k={tmp_path}", command=command).out.splitlines()
    parts = {record["part"]: record for record in map(json.loads, lines)}
    assert parts["checks"]["passed"]
    assert all(parts[part]["target_tokens_per_s"] > 0 for part in ("training", "baseline"))
    assert parts["decoding"]["mean_tokens"] > 1
    assert parts["quality"]["training_seconds"] > 0

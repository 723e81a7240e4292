"""Optimizers, schedules, R-Drop, the size of a batch and the scores of validation."""

import json
import math
import shlex
import sys

import jax
import numpy as np
import optax
import pytest

import nmt_jax
from nmt_jax.checkpoints.load import open_model
from nmt_jax.config.schema import OptimizerConfig
from nmt_jax.models.ops import DropoutRng
from nmt_jax.models.params import ParamKind, ParamSpec
from nmt_jax.training import auto_batch, loss, validation
from nmt_jax.training.optimizers import Optimizer
from nmt_jax.training.progress import Progress
from nmt_jax.training.schedules import learning_rate
from tests import helpers
from tests.training.test_step import BATCHES, CONFIG, network

REFERENCES = {
    "sgd": optax.sgd(0.01, momentum=0.9),
    "adagrad": optax.adagrad(0.01, 0.0, 1e-12),
    "adam": optax.adam(0.01, 0.9, 0.98, 1e-9),
    "adafactor": optax.adafactor(0.01, multiply_by_parameter_scale=False),
}


@pytest.mark.parametrize("name", REFERENCES)
def test_an_optimizer_is_that_of_optax_and_a_skipped_step_leaves_no_trace(name):
    rng, reference = np.random.default_rng(0), REFERENCES[name]
    config = OptimizerConfig(name=name, weight_decay=0.1 * (name == "adam"))
    ours = Optimizer(config, {"a.matrix": ParamSpec((130, 128), ("mlp", "embed"), ParamKind.MATRIX)}, {}, "float32")
    first, *gradients = ({"a.matrix": rng.normal(size=(130, 128)).astype("f4")} for _ in range(4))
    actual, expected, update = (first, ours.init(first, {})), (first, reference.init(first)), jax.jit(ours.update)
    for gradient in gradients:
        actual = update(*update(*actual, optax.tree.scale(np.nan, gradient), 0.01, False), gradient, 0.01, True)
        changes, moments = jax.jit(reference.update)(gradient, expected[1], expected[0])
        expected = optax.apply_updates(expected[0], changes), moments
    np.testing.assert_allclose(actual[0]["a.matrix"], expected[0]["a.matrix"], atol=1e-5)


def test_a_cosine_rate_is_that_of_optax():
    config, reference = (
        OptimizerConfig(learning_rate=2.0, schedule="cosine", warmup=0.1),
        optax.cosine_decay_schedule(2, 90),
    )
    actual = [learning_rate(config, step, 100) for step in (4, 10, 55, 99)]
    assert actual == pytest.approx([1, *(float(reference(step)) for step in (0, 45, 89))], abs=1e-6)


def test_each_plateau_multiplies_the_rate():
    config = OptimizerConfig(learning_rate=2.0, schedule="plateau", plateau_factor=0.1)
    assert [learning_rate(config, 50, 100, plateaus) for plateaus in range(3)] == pytest.approx([2, 0.2, 0.02])


def test_each_metric_has_its_best_and_plateaus_follow_the_first():
    progress, actual = Progress(), []
    for progress.step, (ter, chrf) in enumerate([(50, 1), (40, 0), (45, 2), (41, 2), (60, 3), (39, 1), (70, 1)], 1):
        actual.append((progress.add_validation(["ter", "chrf"], {"ter": ter, "chrf": chrf}, 1.0, 2), progress.plateaus))
    assert actual == [(["ter", "chrf"], 0), (["ter"], 0), (["chrf"], 0), ([], 1), (["chrf"], 1), (["ter"], 1), ([], 1)]


def test_r_drop_and_the_accuracies_follow_their_formulas():
    @jax.jit
    def both(batch):
        net, target = network(CONFIG.updated({"model.dropout": 0.3})), batch.target
        model, real = net.bind(net.initial_weights(0)), target.segments > 0
        rngs = DropoutRng(0), DropoutRng(0).branch(loss._SECOND_PASS), None
        first, second, plain = (jax.nn.log_softmax(model.output(model.features(batch, rng))) for rng in rngs)
        losses = sum(
            optax.softmax_cross_entropy_with_integer_labels(log_probs, target.tokens) for log_probs in (first, second)
        )
        divergence = optax.losses.kl_divergence_with_log_targets(
            first, second
        ) + optax.losses.kl_divergence_with_log_targets(second, first)
        in_top5 = jax.lax.top_k(plain, 5)[1] == target.tokens[..., None]
        expected = (
            ((losses + 5 / 2 * divergence) * real).sum() / 2,
            (in_top5[..., 0] * real).sum(),
            (in_top5.any(-1) * real).sum(),
        )
        config = CONFIG.updated({"train.r_drop": 5, "train.label_smoothing": 0})
        _, hits = validation.likelihood_sums(model, batch, count_hits=True)
        return (loss.CrossEntropy(config)(model, batch, DropoutRng(0)).objective, *hits), expected

    np.testing.assert_allclose(*both(BATCHES.for_step(0)), rtol=1e-4)


@pytest.mark.parametrize("room", [101, 700, 5_000, 123_456, math.inf])
@pytest.mark.parametrize("power", [0.8, 1, 1.5])
def test_the_search_for_a_batch_finds_the_largest(room, power):
    counts = auto_batch._round_counts(5000)
    expected = max(count for count in counts if 100 + count**power <= room)
    assert auto_batch._largest_that_fits(lambda count: 100 + count**power, room, counts) == expected


def train(task, workdir, settings):
    stated = {key: value for key, value in {**helpers.TINY, **settings}.items() if value is not None}
    return nmt_jax.train(stated, train=helpers.corpus(task, "train"), dev=helpers.corpus(task, "dev"), workdir=workdir)


@pytest.mark.full
def test_validation_keeps_the_best_model_by_each_score(cli, task, tmp_path):
    """The command's score falls after its first try, so the rate falls at each validation and the run stops early."""
    code = f"f = open({str(tmp_path / 'calls')!r}, 'a'); print(-f.tell()); f.write('x'); f.close()"
    names = "command,cross_entropy,perplexity,token_accuracy,top5_accuracy,accuracy,bleu,chrf,ter,rouge2,rougel"
    settings = {"train.metrics": names, "train.validation_command": shlex.join([sys.executable, "-c", code])}
    settings |= {"train.steps": 500, "train.eval_every": 20, "train.log_every": 20, "train.patience": 3}
    settings |= {"optimizer.schedule": "plateau", "optimizer.plateau_patience": 1, "optimizer.warmup_steps": 1}
    settings |= {"train.validation_beam": 3, "train.validation_length_penalty": 2, "data.batch_sentences": 32}
    settings |= {"data.augment": False}  # An epoch is then the kept pairs alone.
    result = train(task, run := tmp_path / "run", settings)
    rows = helpers.metrics(run)
    assert (result.steps, result.best_step) == (80, 20)
    assert [row["train/learning_rate"] for row in rows] == pytest.approx([0.02, 0.02, 0.01, 0.005])
    assert rows[-1]["epoch"] == pytest.approx(80 * 32 / json.loads((run / "data.json").read_text())["train"]["kept"])
    for name in names.split(",")[1:]:
        sign = -1 if name in ("cross_entropy", "perplexity", "ter") else 1
        best = max(rows, key=lambda row: (sign * row[f"dev/{name}"], -row["dev/loss"]))
        assert open_model(run / "best" / name).step == best["step"]
    assert rows[0]["dev/perplexity"] == pytest.approx(math.exp(rows[0]["dev/cross_entropy"]))
    flags = f"--test={helpers.corpus(task, 'dev')}", "--beam=3", "--length_penalty=2", "--as_is", "--json"
    actual = json.loads(cli("evaluate", f"--model={run}", *flags).out)
    assert all(actual[name] == pytest.approx(rows[0][f"dev/{name}"]) for name in names.split(",")[5:])


@pytest.mark.full
@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer.name": "sgd"},
        {"optimizer.name": "adagrad", "mesh.tensor": 2},
        {"optimizer.name": "adafactor", "mesh.fsdp": 2, "model.width": 128, "model.ffn_width": 128},
        {"optimizer.name": "adam", "train.r_drop": 1},
    ],
    ids=str,
)
def test_each_optimizer_learns_at_the_recipes_rate_and_resumes(task, tmp_path, settings):
    settings = {
        **settings,
        "optimizer.learning_rate": None,
        "optimizer.schedule": "cosine",
        "train.metrics": "token_accuracy",
    }
    train(task, tmp_path, {**settings, "train.steps": 10})
    result = train(task, tmp_path, {**settings, "train.steps": 800})
    assert result.dev_scores["token_accuracy"] > 95


@pytest.mark.full
def test_a_batch_is_fitted_to_memory_and_kept(task, tmp_path, monkeypatch):
    def fitted(name, megabytes, steps=2):
        monkeypatch.setattr(auto_batch.meshes, "device_memory", lambda _: megabytes * 2e6)
        train(task, tmp_path / name, {"data.fit_memory": 0.5, "train.steps": steps, "train.metrics": "perplexity"})
        return json.loads((tmp_path / name / "config.json").read_text())["data"]["batch_tokens"]

    small, large = fitted("small", 10), fitted("large", 40)
    assert 3 < large / small < 6
    assert fitted("small", 40, steps=4) == small
    with pytest.raises(nmt_jax.UserError, match="Even one row"):
        fitted("none", 0.1)

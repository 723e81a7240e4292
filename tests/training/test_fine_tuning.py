"""A run with --init starts as its parent, changes only what it should, and needs the parent no more."""

import json
import shutil

import jax
import numpy as np
import pytest

import nmt_jax
from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.load import open_model
from nmt_jax.config.schema import Config
from nmt_jax.data.tokens import Sequences
from nmt_jax.models import lora
from nmt_jax.models.network import Network
from nmt_jax.records import Batch, SpecialIds
from nmt_jax.training.progress import Progress
from nmt_jax.training.trainable import TrainableParams
from tests import helpers

SMALL = {"data.batch_tokens": 384, "model.dtype": "float32", "train.eval_every": 50, "train.keep_checkpoints": 9}


def flags(task, parent, workdir, **settings):
    data = [f"--train={helpers.corpus(task, 'train')}", f"--dev={helpers.corpus(task, 'dev')}"]
    return ["train", *data, f"--init={parent}", f"--workdir={workdir}", *helpers.flags_of(SMALL | settings)]


def changed(before, after):
    return {name for name in before if not np.array_equal(before[name], after[name][: before[name].shape[0]])}


@pytest.mark.full
def test_an_imported_model_learns_a_new_language_and_its_letters(task, nllb, cli, tmp_path):
    settings = {"train.steps": 900, "train.eval_every": 900, "optimizer.learning_rate": 0.06}
    log = cli(*flags(task, f"hf:{nllb}", tmp_path, **settings), "--target_lang=lad-Latn").err
    coverage = json.loads((tmp_path / "data.json").read_text("utf-8"))["coverage"]
    assert {"lad_Latn", "ñ", "á", "j"} <= set(coverage["added"])
    assert coverage["before"]["target"]["unknown"] > 0 == coverage["after"]["target"]["unknown"]
    assert "before, 0% after" in log
    assert open_model(tmp_path).config.origin.licence == "cc-by-nc-4.0"
    sources, targets = (helpers.read_lines(task / f"test.{language}") for language in ("en", "es"))
    assert "ñ" in "".join(targets)
    cli("config", f"--config={tmp_path / 'config.json'}", f"--init={tmp_path}")  # Its size is of before the additions.
    assert (
        "named for es where the model has lad"
        in cli("score", f"--model={tmp_path}", f"--input={helpers.corpus(task, 'test')}").err
    )
    assert sum(map(str.__eq__, nmt_jax.Translator(tmp_path).translate(sources, beam=1), targets)) >= 36


@pytest.mark.full
def test_lora_trains_new_rows_merges_and_resumes_without_its_parent(task, nllb, cli, tmp_path):
    parent, whole, cut = shutil.copytree(nllb, tmp_path / "parent"), tmp_path / "whole", tmp_path / "cut"
    settings = {"init.lora_rank": 4, "init.freeze": "encoder", "train.steps": 100}
    cli(*flags(task, f"hf:{parent}", whole, **settings))
    before, after = open_model(f"hf:{nllb}").weights, open_model(whole, 100).weights
    assert changed(before, after) == {name for name in before if name.startswith("decoder") and "matrix" in name}
    name, start = "decoder.layers.0.ffn.up.matrix", model_folder.load(whole / "start").weights
    assert np.linalg.matrix_rank(after[name] - before[name][:], tol=1e-5) == 4
    assert (after["embedding.matrix"] != start["embedding.matrix"])[before["embedding.matrix"].shape[0] :].all()
    parents, first, last = (record["dev/loss"] for record in helpers.metrics(whole) if "dev/loss" in record)
    assert last < first < parents

    shutil.rmtree(parent)
    shutil.copytree(whole, cut)
    shutil.rmtree(cut / "checkpoints" / "100")
    cli(*flags(task, f"hf:{parent}", cut, **settings))
    np.testing.assert_equal(open_model(cut, 100).weights, after)


def test_one_of_our_models_is_a_parent_and_frozen_weights_stay(task, trained, tmp_path):
    settings = {**SMALL, "init.freeze": ["embedding", "*.cross_attention,encoder"], "train.steps": 3}
    data = {"train": helpers.corpus(task, "train"), "dev": helpers.corpus(task, "dev")}
    result = nmt_jax.train(settings, **data, init=trained, workdir=tmp_path)
    before, after = open_model(trained).weights, open_model(tmp_path, 3).weights
    assert changed(before, after) == {name for name in before if name.startswith("decoder") and "cross_a" not in name}
    assert result.dev_bleu > 90
    parents, last = result.history
    assert (parents["step"], parents["train/loss"], last["step"]) == (0, None, 3)
    assert parents["dev/bleu"] == max(record.get("dev/bleu", 0) for record in helpers.metrics(trained))
    assert "parent (step 0)" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.full
@pytest.mark.parametrize("rank", [0, 4])
def test_the_parent_stays_the_model_if_no_step_beats_it(task, trained, cli, tmp_path, rank):
    def assert_is_parent(folder):
        model = open_model(folder)
        np.testing.assert_equal(model.weights, parent.weights)
        assert (model.step, model.profiles) == (0, parent.profiles)

    wrong = helpers.write_lines(tmp_path / "wrong.es", helpers.read_lines(task / "train.es")[::-1])
    parent, workdir = open_model(trained), tmp_path / "run"
    settings = {"train.steps": 40, "train.eval_every": 20, "train.metrics": "bleu,chrf", "init.lora_rank": rank}
    command = flags(task, trained, workdir, **settings, **{"optimizer.learning_rate": 0.05})
    command[1] = f"--train={task / 'train.en'},{wrong}"
    out, err = cli(*command)
    assert "Step 0, before training: validation loss" in err
    assert "No step beat the parent" in out
    assert_is_parent(workdir)
    assert_is_parent(workdir / "best" / "chrf")
    assert changed(parent.weights, open_model(workdir, 40).weights)

    shutil.rmtree(workdir / "model")
    shutil.rmtree(workdir / "checkpoints" / "40")
    assert "No step beat the parent" in cli(*command).out
    assert_is_parent(workdir)
    assert [record["step"] for record in helpers.metrics(workdir)] == [0, 20, 40]


def test_patience_counts_from_the_best_trained_model_and_not_from_the_parent():
    progress, seen = Progress(), []
    for progress.step, bleu in enumerate([30, 20, 25, 24, 23, 29, 31, 30.5]):
        improved = progress.add_validation(["bleu"], {"bleu": bleu}, 1.0, plateau_patience=9)
        seen.append((bool(improved), progress.best_step, progress.stale))
    assert seen == [(1, 0, 0), (0, 0, 0), (0, 0, 0), (0, 0, 1), (0, 0, 2), (0, 0, 0), (1, 6, 0), (0, 6, 1)]
    assert progress.parent_scores == {"bleu": 30}


def test_a_merged_model_gives_the_logits_of_the_adapted_one():
    config = Config().updated({**helpers.TINY, "init.lora_rank": 3, "model.tied_output": False})
    special, rng = SpecialIds(1, 1, (0,)), np.random.default_rng(0)
    trainable = TrainableParams(config, 11, special, added=2)
    shapes = {name: trainable.network.shapes[name] for name in trainable.frozen}, trainable.shapes
    frozen, trained = ({name: rng.normal(0, 0.2, size).astype("f4") for name, size in part.items()} for part in shapes)
    rows = Sequences.of([[9, 4, 10, 1]]).in_rows(np.array([0]), np.array([1]), 4)

    def logits(network, weights):
        def run(weights):
            model = network.bind(weights)
            return model.output(model.features(Batch({"source": rows, "target": rows})))

        return jax.jit(run)(weights)

    merged = logits(Network(config.model, 11, special, "float32"), lora.merge_adapters(frozen, trained))
    np.testing.assert_allclose(logits(trainable.network, trainable.combine(frozen, trained)), merged, atol=1e-5)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--config.model.width=64"], "model.width is 32 and not 64"),
        (["--config.origin.licence=mit"], "origin.licence is 'cc-by-nc-4.0' and not 'mit'"),
        (["--config.init.freeze=ffn"], "Did you mean *.ffn?"),
        (["--target_lang=Hausa"], "--target_lang=Hausa is no language tag. Did you mean ha?"),
        (["--init=", "--config.init.lora_rank=4"], "init.lora_rank is for fine-tuning"),
        (["--init={trained}", "--prefix=say:"], "--prefix is for imported models"),
        (["--init={trained}", "--config.init.freeze=*"], "leaves nothing to train"),
        (["--init={trained}/model", "--workdir={trained}", "--overwrite"], "would replace --init"),
    ],
)
def test_mistakes_are_refused_before_anything_is_written(task, nllb, trained, cli, tmp_path, more, message):
    more = [flag.format(trained=trained) for flag in more]
    assert message in cli(*flags(task, f"hf:{nllb}", tmp_path / "run"), *more, status=2).err
    assert not (tmp_path / "run").exists()


def test_data_prepared_for_a_parent_and_a_printed_config_give_the_same_run(task, nllb, cli, tmp_path):
    data = flags(task, f"hf:{nllb}", tmp_path)[1:4]
    direct = json.loads(cli("config", *data).out)
    assert (direct["model"]["norm"], direct["optimizer"]["name"]) == ("layer", "adamw")
    (tmp_path / "config.json").write_text(json.dumps(direct))
    assert json.loads(cli("config", f"--config={tmp_path / 'config.json'}").out) == direct
    cli("prepare", *data, f"--output={tmp_path / 'data'}")
    prepared = json.loads(cli("config", f"--train={tmp_path / 'data'}").out)
    assert {**prepared, "data": None} == {**direct, "data": None}
    assert json.loads(cli("read", tmp_path / "data").out.split("\n")[0]) == {
        side: helpers.read_lines(task / f"train.{code}")[0] for side, code in (("source", "en"), ("target", "es"))
    }
    assert "prepared for another" in cli("config", f"--train={tmp_path / 'data'}", "--prefix=a", status=2).err


@pytest.mark.full
@pytest.mark.parametrize("family", ["t5", "marian", "m2m100"])
@pytest.mark.parametrize("rank", [0, 4])
def test_each_family_takes_the_same_steps_on_any_mesh(task, cli, tmp_path, family, rank):
    from tests.checkpoints.pretrained import published

    published.build(family, tmp_path / "parent", [(text, text) for text, _ in helpers.pairs(300, seed=1)])
    losses = []
    for axis in ("data", "fsdp", "tensor"):
        settings = {"init.lora_rank": rank, "train.steps": 20, "train.log_every": 5, f"mesh.{axis}": 2}
        cli(*flags(task, f"hf:{tmp_path / 'parent'}", tmp_path / axis, **settings))
        losses.append([record["train/loss"] for record in helpers.metrics(tmp_path / axis)[1:]])
    assert losses[0][-1] < losses[0][0]
    np.testing.assert_allclose(losses[1:], losses[:1] * 2, rtol=2e-3)


@pytest.mark.full
@pytest.mark.parametrize("rank", [0, 4])
def test_two_hosts_fine_tune_as_one_does(task, nllb, cli, tmp_path, rank):
    settings = {"init.lora_rank": rank, "train.steps": 10, "mesh.fsdp": 2}
    cli(*flags(task, f"hf:{nllb}", tmp_path / "one", **settings))
    with helpers.hosts(*flags(task, f"hf:{nllb}", tmp_path / "two", **settings), folder=tmp_path) as children:
        helpers.finish(children, tmp_path)
    first, second = (helpers.metrics(tmp_path / name)[-1]["dev/loss"] for name in ("one", "two"))
    assert first == pytest.approx(second, rel=1e-4)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--dev={0}/dev.es,{0}/dev.en"], "is named for es to en, but this run has one direction"),
        (["--config.init.related_lang=xx"], "init.related_lang=xx has no effect"),
        (["--target_lang=apd"], "gets the new token apd_Arab, which starts from arb_Arab."),
        (["--init={1}", "--source_lang=es", "--target_lang=en"], "this run goes the other way"),
    ],
)
def test_doubtful_languages_are_pointed_out(task, nllb, trained, cli, tmp_path, more, message):
    data = flags(task, f"hf:{nllb}", tmp_path)[1:4]
    assert message in cli("config", *data, *(flag.format(task, trained) for flag in more)).err

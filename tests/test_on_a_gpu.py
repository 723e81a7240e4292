"""Runs the commands on this machine's GPU, with its CPU as the reference. All other tests are kept to the CPU."""

import json
import os
import shutil

import pytest

from nmt_jax import tasks
from tests import helpers
from tests.conftest import made_once

pytestmark = [pytest.mark.full, pytest.mark.skipif(not shutil.which("nvidia-smi"), reason="needs a GPU")]

BFLOAT16 = ["--config.model.dtype=bfloat16", "--config.model.width=64"]


def run(*arguments):
    """Runs a command that finds its devices by itself, and leaves memory for the other tests."""
    environment = {name: value for name, value in os.environ.items() if name != "JAX_PLATFORMS"}
    return helpers.process(*arguments, env=environment | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})


def train(task, workdir, *flags, steps=300):
    limits = [f"--config.train.steps={steps}", f"--config.train.eval_every={steps}"]
    return run("train", *helpers.task_flags(task), *BFLOAT16, *limits, *flags, f"--workdir={workdir}", "--overwrite")


def translate(task, model, *flags):
    return run("translate", f"--model={model}", f"--input={task / 'test.en'}", *flags).out.splitlines()


def share_right(task, lines):
    references = helpers.read_lines(task / "test.es")
    return sum(line == reference for line, reference in zip(lines, references, strict=True)) / len(references)


@pytest.fixture(scope="session")
def model(task, tmp_path_factory):
    return made_once(tmp_path_factory, "gpu", lambda workdir: train(task, workdir, "--config.model.attention=fused"))


@pytest.mark.parametrize("flag", ["model.name=rnn", "model.remat=true", "train.accumulate=2"])
def test_other_kinds_of_run_learn(task, tmp_path, flag):
    only_for_transformers = ("--config.model.ffn_width", "--config.model.heads") if "rnn" in flag else ()
    flags = [each for each in helpers.task_flags(task) if not each.startswith(only_for_transformers)]
    run("train", *flags, *BFLOAT16, "--config.train.steps=300", f"--config.{flag}", f"--workdir={tmp_path / 'run'}")
    assert helpers.metrics(tmp_path / "run")[-1]["dev/bleu"] > 80


@pytest.mark.parametrize("name", [name for name in tasks.TASKS if name != "translation"])
def test_other_tasks_learn(tmp_path, name):
    task = tasks.get(name)
    sentences = list(dict.fromkeys(source.lower().rstrip(".") for source, _ in helpers.pairs(400, seed=0)))
    marks = [" ".join("N" if word in helpers.NOUNS else "O" for word in line.split()) for line in sentences]
    rows = ["\t".join(row[: min(task.record_layout.field_counts)]) for row in zip(sentences, marks, strict=True)]
    file = helpers.write_lines(tmp_path / ("train.tsv" if "\t" in rows[0] else "train.txt"), rows)
    settings = {key: value for key, value in helpers.TINY.items() if key not in task.required_settings}
    settings |= {"data.task": name, "vocab.kind": "word", "train.steps": 100, "train.log_every": 10}
    settings |= {"data.fields": "1,2"} if file.suffix == ".tsv" else {}
    run("train", f"--train={file}", *helpers.flags_of(settings), *BFLOAT16, f"--workdir={tmp_path / 'run'}")
    first, *_, last = helpers.metrics(tmp_path / "run")
    assert last["train/loss"] < 0.7 * first["train/loss"]


def test_a_deterministic_run_repeats_exactly(task, tmp_path):
    for name in "ab":
        train(task, tmp_path / name, "--config.train.deterministic=true", steps=50)
    first, second = ((tmp_path / name / "model" / "weights.safetensors").read_bytes() for name in "ab")
    assert first == second


def test_the_model_was_trained_on_the_gpu(model):
    assert "x NVIDIA" in (model / "train.log").read_text()


def test_float32_gives_the_translations_and_scores_of_the_cpu(task, model):
    flags = ["--dtype=float32", "--format=jsonl"]
    on_gpu, on_cpu = ([*map(json.loads, translate(task, model, *flags, *more))] for more in ([], ["--devices=cpu"]))
    assert [row["translation"] for row in on_gpu] == [row["translation"] for row in on_cpu]
    assert [row["score"] for row in on_gpu] == pytest.approx([row["score"] for row in on_cpu], abs=1e-4)


@pytest.mark.parametrize("flag", ["--devices=0", "--dtype=int8", "--top_k=1", "--target_prefix=El", "--model={model}"])
def test_each_way_of_decoding_translates(task, model, flag):
    assert share_right(task, translate(task, model, flag.format(model=model))) > 0.9


def test_a_glossary_is_followed(task, model, tmp_path):
    glossary = helpers.write_lines(tmp_path / "terms.tsv", ["wolf\tperro"])
    pairs = zip(helpers.read_lines(task / "test.en"), translate(task, model, f"--glossary={glossary}"), strict=True)
    assert {"perro" in translation for source, translation in pairs if "wolf" in source} == {True}


def test_a_shortlist_translates(task, model, tmp_path):
    run("shortlist", f"--model={model}", f"--output={tmp_path / 'table'}")
    assert share_right(task, translate(task, model, f"--shortlist={tmp_path / 'table'}")) > 0.9


def test_lora_keeps_what_the_parent_learnt(task, model, tmp_path):
    corpora = [f"--{name}={helpers.corpus(task, name)}" for name in ("train", "dev")]
    flags = helpers.flags_of({"init.lora_rank": 4, "train.steps": 30})
    run("train", f"--init={model}", *corpora, *flags, f"--workdir={tmp_path / 'run'}")
    assert helpers.metrics(tmp_path / "run")[-1]["dev/bleu"] > 90

"""The real commands learn each kind of task."""

import csv
import json
import math
import random
import sys

import numpy as np
import pytest

from nmt_jax import Translator
from tests import helpers
from tests.problems.helpers import isolated_problems

SIZES = helpers.flags_of(helpers.TINY)
PAIR_CONFIG = """
from nmt_jax import Problem, register

register(Problem("agree", task="classification", train="train.csv", test="test.csv", fields=["a", "b", "same"],
                 tokenizer=lambda text: text.lower().split("/"), settings={"vocab.kind": "word"}))

def get_config():
    return {"problem.name": "agree"}
"""


@pytest.fixture(autouse=True)
def scratch_problems():
    with isolated_problems():
        yield


def evaluate(cli, workdir, *flags):
    return [json.loads(line) for line in cli("evaluate", f"--model={workdir}", "--json", *flags).out.splitlines()]


def translate(cli, workdir, lines, *flags):
    file = helpers.write_lines(workdir / "input", lines)
    return cli("translate", f"--model={workdir}", f"--input={file}", *flags).out.split("\n")[:-1]


def run_exported_script(folder, lines):
    return helpers.process(folder / "translate.py", command=[sys.executable], text="\n".join(lines)).out.splitlines()


@pytest.mark.full
def test_one_model_writes_the_language_that_is_asked_for(cli, task, tmp_path):
    for split in ("train", "dev", "test"):
        lines = helpers.read_lines(task / f"{split}.en")
        helpers.write_lines(tmp_path / f"{split}.tsv", (f"{line}\t{line.replace('he ', 'a ')}" for line in lines))

    def both(flag, split):
        return f"--{flag}={helpers.corpus(task, split)}", f"--{flag}=eng:nl:{tmp_path / split}.tsv"

    run = tmp_path / "run"
    cli("train", *both("train", "train"), *both("dev", "dev"), *SIZES, "--config.train.steps=450", f"--workdir={run}")
    last = helpers.metrics(run)[-1]
    assert last["dev/bleu"] == pytest.approx((last["dev/en-es/bleu"] + last["dev/en-nl/bleu"]) / 2)
    rows = evaluate(cli, run, *both("test", "test"))
    assert [(row["direction"], row["bleu"] > 80) for row in rows] == [("en-es", True), ("en-nl", True)]
    assert Translator(run, target_lang="nld").translate(["The cat sees the dog."]) == ["Ta cat sees ta dog."]
    assert "from es, nl" in cli("translate", f"--model={run}", status=2).err
    assert "writes es, nl, and not fr" in cli("translate", f"--model={run}", "--target_lang=fr", status=2).err


@pytest.mark.full
def test_a_language_model_reaches_the_entropy_of_its_text(cli, tmp_path):
    """A line is one of 6 nouns, one of 5 verbs, and the same noun."""
    rng, run = random.Random(0), tmp_path / "run"
    for name, count in (("train", 3000), ("test", 60)):
        nouns = rng.choices(list(helpers.NOUNS), k=count)
        helpers.write_lines(tmp_path / name, (f"{noun} {rng.choice(list(helpers.VERBS))} {noun}" for noun in nouns))
    sizes = [flag for flag in SIZES if "encoder" not in flag]
    data = ["--config.data.task=language_model", f"--train={tmp_path / 'train'}", f"--dev={tmp_path / 'test'}"]
    cli("train", *data, *sizes, "--config.train.steps=150", "--config.train.eval_every=50", f"--workdir={run}")
    (result,) = evaluate(cli, run, f"--test={tmp_path / 'test'}")
    assert result["word_perplexity"] == pytest.approx(30 ** (1 / 4), rel=0.05)
    assert result["perplexity"] == pytest.approx(min(row["dev/perplexity"] for row in helpers.metrics(run)), rel=1e-3)
    scores = map(float, cli("score", f"--model={run}", f"--input={tmp_path / 'test'}").out.split())
    assert math.exp(-sum(scores) / (60 * 4)) == pytest.approx(result["word_perplexity"], rel=1e-3)

    model, prompts = Translator(run), ["wolf"] * 30 + [""]
    first, again, other = (model.sample(prompts, seed=seed, batch_size=size) for seed, size in ((0, 4), (0, 8), (1, 4)))
    texts = [[sample.text for (sample,) in samples] for samples in (first, again, other)]
    assert texts[0] == texts[1] != texts[2]
    assert {f"wolf {verb} wolf" for verb in helpers.VERBS} <= set(texts[0] + texts[2])
    assert len(texts[0][-1].split()) == 3
    assert translate(cli, run, ["wolf sees", "cat sees cat"], "--temperature=0") == ["wolf sees wolf", "cat sees cat"]
    assert len(translate(cli, run, ["wolf"], "--max_tokens=1")[0].split()) == 2
    long = helpers.write_lines(tmp_path / "long", ["wolf sees " * 600])
    score = float(cli("score", f"--model={run}", f"--input={long}").out)
    assert math.exp(-score / 1201) == pytest.approx(
        evaluate(cli, run, f"--test={long}")[0]["word_perplexity"], rel=1e-3
    )


@pytest.mark.full
def test_a_classifier_of_pairs_with_its_own_tokenizer(cli, tmp_path):
    rng, run, config = random.Random(0), tmp_path / "run", f"--config={tmp_path / 'agree.py'}"
    (tmp_path / "agree.py").write_text(PAIR_CONFIG)
    for name, count in (("train", 3000), ("test", 100)):
        rows = [("a", "b", "same")]
        for _ in range(count):
            texts = [rng.sample([*helpers.NOUNS, *helpers.VERBS], 3) for _ in "ab"]
            where = rng.choice([0, 1, None])
            if where is not None:
                texts[where][rng.randrange(3)] = "RED"
            rows.append((*map("/".join, texts), {0: "the first", 1: "the second", None: "neither"}[where]))
        with (tmp_path / f"{name}.csv").open("w", newline="") as stream:
            csv.writer(stream).writerows(rows)
    cli("train", config, *SIZES, "--config.train.steps=300", f"--workdir={run}")
    (result,) = evaluate(cli, run, config)
    assert min(result["accuracy"], result["f1"]) > 90

    lines = ["cat/Red/dog\tsees/wolf/bird", "", "☃", "cat/" * 5000]
    labels = translate(cli, run, lines, config)
    assert labels[:2] == ["the first", ""]
    assert set(labels[2:]) <= {"the first", "the second", "neither"}
    output, table = f"{tmp_path / 'labels'}", f"--input={tmp_path / 'test.csv'}"
    cli("translate", f"--model={run}", table, "--config.data.fields=a,b", f"--output={output}")
    assert json.loads(cli("evaluate", f"--hypotheses={output}", config, "--json").out)["f1"] == result["f1"]
    ranked = Translator(run).n_best(lines[:1], 3)[0]
    assert sum(math.exp(label.score) for label in ranked) == pytest.approx(1, abs=1e-4)
    with isolated_problems(without="agree"):
        assert "no tokenizer agree" in cli("translate", f"--model={run}", f"--input={run / 'input'}", status=2).err
    assert "Give --format=model" in cli("export", f"--model={run}", f"--output={tmp_path / 'out'}", status=2).err


def words_and_tags(line):
    """An adjective begins a span that its noun ends, so a noun's tag needs its neighbour."""
    words, tags = line.lower().rstrip(".").split(), ["O"]
    for word in words:
        noun = "I-THING" if tags[-1] == "B-THING" else "B-BEAST"
        tags.append("B-THING" if word in helpers.ADJECTIVES else noun if word in helpers.NOUNS else "O")
    return words, tags[1:]


@pytest.mark.full
def test_a_tagger_gives_one_tag_a_word(cli, task, tmp_path):
    for split in ("train", "test"):
        sentences = (zip(*words_and_tags(line), strict=True) for line in helpers.read_lines(task / f"{split}.en"))
        helpers.write_lines(
            tmp_path / split, ("".join(f"{word} {tag}\n" for word, tag in sentence) for sentence in sentences)
        )
    run, data = tmp_path / "run", ["--config.data.task=tagging", f"--train={tmp_path / 'train'}"]
    cli("train", *data, *SIZES, "--config.vocab.size=300", "--config.train.steps=150", f"--workdir={run}")
    (result,) = evaluate(cli, run, f"--test={tmp_path / 'test'}")
    assert min(result["accuracy"], result["f1"]) > 95
    lines = ["the old wolf sees the cat", "", "☃ " + "x" * 3000 + " .", "the dog " * 700]
    tags = translate(cli, run, lines)
    assert tags[0] == "O B-THING I-THING O O B-BEAST"
    assert [len(line.split()) for line in tags] == [6, 0, 3, 1400]
    assert set(" ".join(tags).split()) <= {"O", "B-THING", "I-THING", "B-BEAST"}


@pytest.mark.full
@pytest.mark.parametrize("layers", [0, 1])
def test_a_decoder_that_reads_its_input_translates(cli, task, tmp_path, layers):
    flags = {"model.prepend_input": True, "model.encoder_layers": layers, "model.decoder_layers": 2, "train.steps": 700}
    cli("train", *helpers.task_flags(task), *helpers.flags_of(flags), f"--workdir={tmp_path / 'run'}")
    assert evaluate(cli, tmp_path / "run", f"--test={helpers.corpus(task, 'test')}")[0]["bleu"] > 80
    lines = helpers.read_lines(task / "test.en")[:5]
    export = [f"--model={tmp_path / 'run'}", f"--output={tmp_path / 'out'}"]
    assert "model.prepend_input=True" in cli("export", *export, "--format=ctranslate2", status=2).err
    cli("export", *export)
    assert run_exported_script(tmp_path / "out", lines) == translate(cli, tmp_path / "run", lines, "--as_is")


@pytest.mark.full
def test_a_model_of_one_pair_gains_a_direction_and_exports(cli, task, trained, tmp_path):
    run, lines = tmp_path / "run", helpers.read_lines(task / "test.es")[:5]
    back = {split: f"{task / split}.es,{task / split}.en" for split in ("train", "test")}
    data = [f"--train={helpers.corpus(task, 'train')}", f"--train={back['train']}"]
    flags = helpers.flags_of({"train.steps": 800, "optimizer.learning_rate": 0.03, "data.batch_tokens": 384})
    cli("train", f"--init={trained}", *data, *flags, f"--workdir={run}")
    rows = evaluate(cli, run, f"--test={helpers.corpus(task, 'test')}", f"--test={back['test']}")
    assert [(row["direction"], row["bleu"] > 60) for row in rows] == [("en-es", True), ("es-en", True)]
    expected = translate(cli, run, lines, "--target_lang=en", "--as_is")
    cli("export", f"--model={run}", f"--output={tmp_path / 'ct2'}", "--format=ctranslate2")
    assert translate(cli, tmp_path / "ct2", lines, "--target_lang=en") == expected
    cli("export", f"--model={run}", f"--output={tmp_path / 'jax'}", "--target_lang=en")
    assert run_exported_script(tmp_path / "jax", lines) == expected


@pytest.mark.full
@pytest.mark.parametrize("kind", ["multilingual", "prepended", "language_model", "classification", "tagging"])
def test_a_split_and_resumed_run_has_the_losses_of_a_plain_one(cli, task, tmp_path, kind):
    lines = helpers.read_lines(task / "train.en")
    labels = {
        "classification": [line.split()[1] for line in lines],
        "tagging": [" ".join(words_and_tags(line)[1]) for line in lines],
    }
    settings = {
        **helpers.TINY,
        "train.log_every": 1,
        "optimizer.learning_rate": 0.003,
        "optimizer.schedule": "inverse_sqrt",
    }
    settings |= {"optimizer.warmup_steps": 3, "data.task": kind, "data.train": task / "train.en"}
    both_ways = [f"--train={helpers.corpus(task, 'train')}", f"--train={task / 'train.es'},{task / 'train.en'}"]
    if kind in labels:
        settings["data.train"] = f"{task / 'train.en'},{helpers.write_lines(tmp_path / 'labels', labels[kind])}"
    elif kind == "language_model":
        settings |= {"model.encoder_layers": 0, "data.join_lines": True}
    else:
        settings |= {"data.task": "translation", "model.prepend_input": kind == "prepended"}
    flags = helpers.flags_of(settings) + {"multilingual": both_ways, "prepended": both_ways[:1]}.get(kind, [])
    for name, steps, axis in (("plain", 12, "data"), ("split", 6, "tensor"), ("split", 12, "fsdp")):
        mesh = helpers.flags_of({"mesh.data": 1, "mesh.fsdp": 1, "mesh.tensor": 1, f"mesh.{axis}": 2})
        cli("train", *flags, *mesh, f"--config.train.steps={steps}", f"--workdir={tmp_path / name}")
    plain, split = ([row["train/loss"] for row in helpers.metrics(tmp_path / name)] for name in ("plain", "split"))
    assert len(plain) == 12
    np.testing.assert_allclose(split, plain, atol=1e-4)

"""The real commands learn with each kind of vocabulary, and with word vectors."""

import json

import numpy as np
import pytest
from etils import epath

from nmt_jax.checkpoints import model_folder
from nmt_jax.exporters import jax_functions, standalone
from tests import helpers


def train(cli, task, workdir, settings, *flags, status=0):
    flags = [*helpers.task_flags(task), *helpers.flags_of(settings), *flags]
    return cli("train", *flags, f"--workdir={workdir}", status=status)


def bleu(cli, task, model):
    return json.loads(cli("evaluate", f"--model={model}", f"--test={helpers.corpus(task, 'test')}", "--json").out)[
        "bleu"
    ]


def stored(folder):
    return model_folder.load(epath.Path(folder))


@pytest.mark.full
def test_words_on_each_side_are_learnt_when_sharded_and_exported(cli, task, tmp_path, monkeypatch):
    run, settings = tmp_path / "run", {"vocab.kind": "word", "vocab.shared": False, "mesh.fsdp": 2, "train.steps": 300}
    train(cli, task, run, settings)
    assert bleu(cli, task, run) > 90
    weights = stored(run / "model").weights
    for name, language in {"source_embedding.matrix": "en", "embedding.matrix": "es"}.items():
        assert len(weights[name]) == 3 + len(set((task / f"train.{language}").read_text("utf-8").split()))

    lines = [*helpers.read_lines(task / "test.en")[:9], "The yak\tyak sees the cat."]
    flags = [f"--input={helpers.write_lines(tmp_path / 'source', lines)}", "--as_is"]
    expected = cli("translate", f"--model={run}", *flags)
    assert "Line 10: it has words or characters that the model does not know" in expected.err
    monkeypatch.setattr(jax_functions, "_FUNCTIONS", {16: "search_16.jaxexport"})
    monkeypatch.setattr(jax_functions, "_PLATFORMS", ("cpu",))
    for form in ("ctranslate2", "jax"):
        cli("export", f"--model={run}", f"--output={tmp_path / form}", f"--format={form}")
    assert cli("translate", f"--model={tmp_path / 'ctranslate2'}", *flags).out == expected.out
    assert standalone.ExportedModel(tmp_path / "jax").translate(lines) == expected.out.splitlines()

    dev = f"--dev={helpers.corpus(task, 'dev')}"
    child = [f"--init={run}", f"--train={helpers.corpus(task, 'train')}", dev, "--config.train.steps=2"]
    cli("train", *child, f"--workdir={tmp_path / 'child'}")
    assert stored(tmp_path / "child/model").vocab.to_bytes() == stored(run / "model").vocab.to_bytes()


@pytest.mark.full
def test_characters_are_learnt(cli, task, tmp_path):
    settings = {"vocab.kind": "character", "train.steps": 600, "data.batch_tokens": 768, "model.dropout": 0}
    train(cli, task, tmp_path, {**settings, "model.width": 64, "optimizer.learning_rate": 0.01})
    assert bleu(cli, task, tmp_path) > 60


def test_prepared_data_follows_the_vocabulary_that_is_asked_for(cli, task, tmp_path):
    def prepare(**keys):
        flags = helpers.flags_of({f"vocab.{key}": value for key, value in keys.items()})
        log = cli("prepare", *helpers.task_flags(task), *flags, f"--output={tmp_path / 'data'}").err
        return json.loads((tmp_path / "data/data.json").read_text()), log

    text = (task / "train.es").read_text("utf-8")
    assert prepare(kind="byte")[0]["tokens"]["target"] == len(text.encode())
    assert prepare(kind="character")[0]["tokens"]["target"] == len(text)
    assert prepare(kind="unigram", target_size=295)[0]["vocab_size"] == 295
    for words in (["el"], ["el", "El"]):
        (tmp_path / "es.json").write_text(json.dumps({word: index for index, word in enumerate(words)}))
        record, log = prepare(target_file=tmp_path / "es.json")
        unknown = sum(word not in words for word in (text + (task / "dev.es").read_text("utf-8")).split())
        assert record["vocab_size"] == 3 + len(words)
        assert f"Unknown tokens in the target: {unknown}," in log
    refusal = cli("config", f"--train={tmp_path / 'data'}", "--config.vocab.kind=word", status=2).err
    assert "vocab.kind was 'bpe' and is now 'word'" in refusal


@pytest.fixture
def glove(task, tmp_path):
    words = sorted(set((task / "train.en").read_text().lower().split()))
    rows = dict(zip(words, np.random.default_rng(0).normal(0, 0.4, (len(words), 30)).round(4), strict=True))
    return helpers.write_lines(tmp_path / "glove.txt", [" ".join([word, *map(str, rows[word])]) for word in rows]), rows


def cosine(model, word, vector):
    row = model.weights["source_embedding.matrix"][model.vocab.encode([word])[0][0], : len(vector)]
    return row @ vector / np.linalg.norm(row) / np.linalg.norm(vector)


@pytest.mark.full
def test_fixed_vectors_stay_and_a_resume_needs_their_file_no_more(cli, task, tmp_path, glove):
    run, (file, rows) = tmp_path / "run", glove
    settings = {"vocab.kind": "word", "vocab.shared": False, "init.vectors": file, "init.fixed_vectors": True}
    train(cli, task, run, {**settings, "train.steps": 20})
    file.unlink()
    assert "Resuming at step 20" in train(cli, task, run, {**settings, "train.steps": 300}).err
    assert bleu(cli, task, run) > 90
    for word in ("cat", "sees", "The"):
        assert cosine(stored(run / "model"), word, rows[word.lower()]) == pytest.approx(1, abs=1e-5)


@pytest.mark.full
def test_trained_vectors_start_as_given(cli, task, tmp_path, glove):
    settings = {"vocab.kind": "word", "vocab.shared": False, "init.vectors": glove[0], "train.steps": 3}
    train(cli, task, tmp_path / "run", {**settings, "optimizer.learning_rate": 0.005})
    assert 0.9 < cosine(stored(tmp_path / "run/model"), "cat", glove[1]["cat"]) < 0.9999


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"vocab.min_count": 2}, "vocab.min_count does not apply to vocab.kind=bpe"),
        ({"vocab.kind": "word", "vocab.min_count": 10**6}, "No word occurs"),
        ({"init.fixed_vectors": True}, "no vectors to fix"),
        ({"init.vectors": "GLOVE", "model.width": 16}, "vectors of size 30"),
        ({"init.vectors": "GLOVE", "init.model": "a"}, "either --init or word vectors"),
        ({"init.vectors": "GLOVE", "vocab.kind": "byte"}, "a vector for no token"),
        ({"init.target_vectors": "GLOVE", "vocab.shared": True}, "Set vocab.shared=false"),
    ],
)
def test_what_cannot_work_is_refused_by_name(cli, task, tmp_path, glove, settings, cause):
    settings = {key: glove[0] if value == "GLOVE" else value for key, value in settings.items()}
    assert cause in train(cli, task, tmp_path / "run", settings, status=2).err
    assert not (tmp_path / "run/prepared").exists()

"""Ensembles, averages, shortlists and constraints, through the commands."""

import json
import shutil

import numpy as np
import pytest

from nmt_jax import Translator, UserError
from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.load import open_model
from nmt_jax.io.paths import path
from nmt_jax.vocab.words import WordVocabulary
from tests import helpers

CAT = "The cat sees the red dog.", "El gato ve el perro rojo."


@pytest.fixture
def translate(cli, trained, tmp_path):
    def run(lines, *flags, **options):
        file = helpers.write_lines(tmp_path / "input", lines)
        return cli("translate", f"--model={trained}", f"--input={file}", *flags, **options)

    return run


def test_a_moses_list_has_numbers_from_zero_and_both_scores(translate, trained):
    rows = [
        line.split(" ||| ") for line in translate([CAT[0], "", CAT[0]], "--n_best=2", "--format=moses").out.splitlines()
    ]
    assert [row[0] for row in rows] == ["0", "0", "1", "2", "2"]
    assert rows[0][1] == CAT[1]
    tokens = len(open_model(trained).vocab.encode([CAT[1]])[0])
    assert float(rows[0][2].removeprefix("F0= ")) == pytest.approx(tokens * float(rows[0][3]), abs=1e-4)
    assert translate(["|||"], "--format=moses").out.count("|||") == 3


def test_an_alignment_covers_each_sentence_of_a_line(translate):
    single, double, copied = map(
        json.loads, translate([CAT[0], f"{CAT[0]}  {CAT[0]}", "* *"], "--format=jsonl").out.splitlines()
    )
    links = [tuple(map(int, link.split("-"))) for link in single["alignment"].split()]
    assert sorted(target for _, target in links) == list(range(6))
    assert double["alignment"] == " ".join(f"{i + start}-{j + start}" for start in (0, 6) for i, j in links)
    assert copied["alignment"] == "0-0 1-1"


def test_a_shortlist_and_a_prefix_steer_a_translation(cli, translate, trained, tmp_path):
    cli("shortlist", f"--model={trained}", f"--output={tmp_path / 'lex'}")
    prefixes = ["", "El lobo ", "El gato ve el pá", "字 "]
    lines = [json.dumps({"source": CAT[0], "target_prefix": prefix}) for prefix in prefixes]
    flags = "--input_format=jsonl", f"--shortlist={tmp_path / 'lex'}", "--shortlist_size=1"
    translations = translate(lines, *flags).out.splitlines()
    assert translations[0] == CAT[1]
    assert all(map(str.startswith, translations, prefixes))


def test_checkpoints_are_averaged(cli, trained, tmp_path):
    checkpoints = [open_model(trained, step).weights for step in (100, 200, 300)]
    for flags, chosen in {
        ("--average=2",): checkpoints[1:],
        ("--step=100,200,300",): checkpoints,
        ("--average=2", "--step=200"): checkpoints[:2],
    }.items():
        cli("export", f"--model={trained}", "--format=model", f"--output={tmp_path}", *flags)
        for name, weight in model_folder.load(path(tmp_path)).weights.items():
            np.testing.assert_allclose(weight, np.mean([weights[name] for weights in chosen], axis=0), atol=1e-6)
    assert "too few" in cli("export", f"--model={trained}", f"--output={tmp_path}", "--average=4", status=2).err


def test_unknown_words_are_allowed_or_forbidden(trained, tmp_path):
    model = open_model(trained)
    vocab = WordVocabulary(map(str, range(model.vocab.size - 3)))
    weights = {**model.weights, "embedding.bias": 99 * (np.arange(vocab.size) == 2).astype("f4")}
    model_folder.save(
        path(tmp_path), model_folder.StoredModel(model.config.updated({"model.output_bias": True}), vocab, weights, 1)
    )
    translator = Translator(tmp_path, devices=[1])
    assert set(translator.translate(["1 2"], beam=1, as_is=True)[0].split()) == {"<unk>"}
    words = translator.translate(["1 2"], beam=1, as_is=True, unknown="forbid", no_repeat_ngram=1)[0].split()
    assert "<unk>" not in words
    assert len(set(words)) == len(words)
    with pytest.raises(UserError, match="differ in their vocabulary"):
        Translator([trained, tmp_path])


@pytest.mark.full
def test_an_ensemble_of_a_transformer_and_an_rnn_follows_its_weights(cli, task, trained, tmp_path):
    flags = "--config.model.name=rnn", "--config.train.steps=300", "--devices=1", f"--workdir={tmp_path / 'rnn'}"
    assert "Devices: 1 x" in cli("train", *helpers.task_flags(task), *flags).err
    both, test = [f"--model={trained}", f"--model={tmp_path / 'rnn'}"], f"--test={helpers.corpus(task, 'test')}"
    for models in (both[1:], both, [*both, "--ensemble=log_linear", "--dtype=int8"]):
        assert json.loads(cli("evaluate", *models, test, "--json").out)["bleu"] > 90
    pair = [CAT[0]], ["El lobo."]
    for weights, alone in (([1e9, 1], trained), ([1, 1e9], tmp_path / "rnn")):
        mixed = Translator([trained, tmp_path / "rnn"], weights=weights).score(*pair)
        assert mixed == pytest.approx(Translator(alone).score(*pair), abs=1e-2)
    cli("export", f"--model={tmp_path / 'rnn'}", f"--output={tmp_path / 'jax'}")
    script = [helpers.COMMAND[0], str(tmp_path / "jax" / "translate.py")]
    assert helpers.process(text=CAT[0], command=script).out.strip() == CAT[1]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--weights=1,2"], "there are 1 model(s)"),
        (["--devices=9"], "no device 9"),
        (["--format=factors"], "target_factor"),
        (["--shortlist_size=3"], "no shortlist"),
        (["--input_format=jsonl"], "line 1: this is no JSON object"),
        (["--no_repeat_ngram=-1"], "from 0 to 32"),
    ],
)
def test_what_cannot_work_is_refused(translate, flags, cause):
    assert cause in translate([CAT[0]], *flags, status=2).err


def test_an_input_file_is_never_the_output(cli, trained, task, tmp_path):
    prefixes = shutil.copy(task / "test.es", tmp_path)
    flags = f"--input={task / 'test.en'},target_prefix={prefixes}", f"--output={prefixes}"
    assert "is the input" in cli("translate", f"--model={trained}", *flags, status=2).err
    flags = f"--input={task / 'test.en'}", f"--shortlist={prefixes}", f"--output={prefixes}"
    assert "is the input" in cli("translate", f"--model={trained}", *flags, status=2).err
    flags = f"--train=en:es:{task / 'test.en'},{prefixes}", f"--output={prefixes}"
    assert "is the input" in cli("shortlist", f"--model={trained}", *flags, status=2).err


def test_each_object_gives_one_line(translate):
    objects = [{"source": f"{CAT[0]}\r\n{CAT[0]}"}, {"source": "*\n*"}, {}, {"text": CAT[0], "id": 4}]
    lines = [json.dumps(fields) if fields else "" for fields in objects]
    assert translate(lines, "--input_format=jsonl").out.splitlines() == [f"{CAT[1]} {CAT[1]}", "* *", "", CAT[1]]
    output = translate(lines, "--input_format=jsonl", "--target_prefix=El\ngato")
    assert [line[:7] for line in output.out.splitlines()] == ["El gato", "El gato", "", "El gato"]
    assert "Line 1: it is not split" in output.err

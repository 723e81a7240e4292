"""Inputs that would give a wrong score with no sign of it."""

import json
import math
import unicodedata

import jax
import numpy as np
import pytest
import sacrebleu

from nmt_jax import tasks
from nmt_jax.inference.backends.base import encoded_requests
from nmt_jax.inference.backends.jax_backend import JaxBackend
from nmt_jax.metrics import COMMAND, METRICS, EvalSet, Metric, MetricSet
from nmt_jax.models.network import Network
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import Example
from nmt_jax.training.validation import Validator
from tests import helpers
from tests.data.helpers import set_up_run

REFERENCES = ["Zwei Männer müssen über die Straße gehen.", "Tôi đã đọc cuốn sách này rồi.", "한국어 문장 을 읽고 있다"]
HYPOTHESES = ["Zwei Männer müssen über den Platz gehen.", "Tôi đã đọc cuốn sách đó.", "한국어 문장 을 쓰고 있다"]


def in_form(form, lines):
    return [unicodedata.normalize(form, line) for line in lines]


def evaluate(cli, folder, references, *systems, status=0):
    test = helpers.write_lines(folder / "test", references)
    files = [helpers.write_lines(folder / f"system{number}", lines) for number, lines in enumerate(systems)]
    out, err = cli(
        "evaluate", f"--test={test},{test}", *(f"--hypotheses={file}" for file in files), "--json", status=status
    )
    return [json.loads(line) for line in out.splitlines()], err


@pytest.mark.parametrize(
    "references", [REFERENCES, in_form("NFD", REFERENCES), in_form("NFD", REFERENCES[:1]) + REFERENCES[1:]]
)
@pytest.mark.parametrize("form", ["NFC", "NFD"])
@pytest.mark.parametrize("task", ["translation", "tagging"])
def test_the_references_in_any_unicode_form_are_perfect_by_every_metric(references, form, task):
    names = [name for name in METRICS if isinstance(METRICS[name], Metric) and name != COMMAND]
    metric_set = tasks.get(task).metric_set([Example({"target": line}, "test", 1) for line in references])
    scores = metric_set.scores(in_form(form, REFERENCES), names)
    assert scores == pytest.approx({**dict.fromkeys(names, 100), "ter": 0})


def test_systems_that_differ_only_in_form_compare_as_equal_with_a_note(cli, tmp_path):
    (first, second), err = evaluate(cli, tmp_path, REFERENCES, HYPOTHESES, in_form("NFD", HYPOTHESES))
    assert {**second, "system": "", "bleu_p": None, "chrf_p": None} == {**first, "system": ""}
    assert second["bleu_p"] == second["chrf_p"] == 1
    assert "system1: the Unicode forms differ" in err and "3 of the hypotheses" in err and "system0" not in err


@pytest.mark.parametrize("form", ["NFC", "NFD"])
def test_text_in_one_form_scores_as_sacrebleu_scores_it(cli, tmp_path, form):
    hypotheses, references = in_form(form, HYPOTHESES), in_form(form, REFERENCES)
    (row,), err = evaluate(cli, tmp_path, references, hypotheses)
    assert row["bleu"] == sacrebleu.corpus_bleu(hypotheses, [references]).score
    assert row["chrf"] == sacrebleu.corpus_chrf(hypotheses, [references]).score
    assert "Unicode" not in err


def test_a_sentence_with_fewer_references_scores_as_sacrebleu_scores_it():
    metric_set = MetricSet(EvalSet([["a b c d", "a b", "a b c d e f"], ["a b c d e f g h", "a b"]]))
    streams = [["a b c d", "a b c d e f g h"], ["a b", "a b"], ["a b c d e f", None]]
    assert (
        metric_set.scores(["a b c", "a b x"], ["ter"])["ter"] == sacrebleu.corpus_ter(["a b c", "a b x"], streams).score
    )
    assert "nrefs:var" in metric_set.eval_set.sacrebleu.signatures()["bleu"]


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ('{{"line": 1, "translation": "{}"}}', "JSON Lines"),
        ("0 ||| {} ||| F0= -1 ||| -1", "n-best"),
        ("Hi\t{}", "table"),
    ],
)
def test_hypotheses_in_a_structured_format_are_refused(cli, tmp_path, template, cause):
    lines = list(map(template.format, HYPOTHESES))
    assert cause in evaluate(cli, tmp_path, REFERENCES, lines, status=2)[1]
    helpers.write_lines(tmp_path / "same", lines)
    flags = [f"--test={tmp_path / 'test'},{tmp_path / 'same'}", f"--hypotheses={tmp_path / 'same'}", "--json"]
    assert json.loads(cli("evaluate", *flags).out)["chrf"] == 100  # There, it is what the references look like.


@pytest.mark.parametrize(("old", "new", "cause"), [(".", " .", "tokenised"), (" ", " ▁", "split into subwords")])
def test_tokenised_hypotheses_get_a_warning(cli, tmp_path, old, new, cause):
    assert cause in evaluate(cli, tmp_path, REFERENCES, [line.replace(old, new) for line in HYPOTHESES])[1]


def test_the_translations_of_a_verse_range_are_joined_as_its_references_are(cli, tmp_path):
    source = helpers.write_lines(tmp_path / "source", ["First verse.", "Second verse.", "Third verse."])
    reference = helpers.write_lines(tmp_path / "reference", ["Erster Vers. Zweiter Vers.", "<range>", "Dritter Vers."])
    output = helpers.write_lines(tmp_path / "output", ["Erster Vers.", "Zweiter Vers.", "Dritter Vers."])
    scores = json.loads(cli("evaluate", f"--test={source},{reference}", f"--hypotheses={output}", "--json").out)
    assert scores["chrf"] == 100


def test_validation_with_a_prepended_input_measures_the_target_alone(task):
    """`score` is the reference: it gives the probability of each target after its source."""
    corpus, metrics = helpers.corpus(task, "dev"), ("perplexity", "word_perplexity", "cross_entropy", "token_accuracy")
    settings = {**helpers.TINY, "model.prepend_input": True, "model.encoder_layers": 0, "train.metrics": metrics}
    setup = set_up_run({**settings, "data.train": (corpus,), "data.dev": (corpus,)})
    config, dataset, vocab = setup.config, setup.dataset, setup.dataset.vocab
    network = Network(config.model, vocab.size, vocab.special, "float32")
    mesh, rng = meshes.make_mesh(), np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.3, shape).astype(np.float32) for name, shape in network.shapes.items()}
    weights = jax.device_put(weights, meshes.replicated(mesh))
    backend = JaxBackend(network, vocab.special, config, mesh)
    backend.weights = weights
    lines = [example.target for example in dataset.dev_examples]
    targets = vocab.encode(lines, "target")
    loss, tokens = -math.fsum(backend.score(encoded_requests(dataset.dev_sources), targets)), sum(map(len, targets))
    validator = Validator(config, network, dataset, mesh)
    validation = validator(weights)
    assert validation.loss == validation.scores["cross_entropy"] == pytest.approx(loss / tokens, rel=1e-4)
    assert math.log(validation.scores["perplexity"]) == pytest.approx(loss / tokens, rel=1e-4)
    words = sum(len(line.split()) + 1 for line in lines)
    assert math.log(validation.scores["word_perplexity"]) == pytest.approx(loss / words, rel=1e-4)
    diverged = jax.tree.map(lambda weight: weight * np.nan, weights)
    assert validator(diverged).scores["token_accuracy"] == 0

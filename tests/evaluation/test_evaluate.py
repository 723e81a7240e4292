"""`nmt_jax.evaluate` does from Python what the command does."""

import json

import pytest
import sacrebleu

import nmt_jax
from nmt_jax import UserError
from tests import helpers

PAIRS = list(helpers.pairs(12, seed=5))
REFERENCES = [target for _, target in PAIRS]
POOR = [line.replace("el", "la") for line in REFERENCES]


def test_a_model_scores_the_same_on_a_list_of_pairs_as_the_command_on_files(cli, trained, task):
    pairs = zip(helpers.read_lines(task / "test.en"), helpers.read_lines(task / "test.es"), strict=True)
    result = nmt_jax.evaluate(trained, pairs, metrics=["ter"], beam=1)
    flags = [f"--model={trained}", f"--test={helpers.corpus(task, 'test')}", "--config.train.metrics=ter", "--beam=1"]
    (system,) = result.systems
    assert json.loads(cli("evaluate", *flags, "--json").out) | {"test": system.test} == system.to_json()
    assert list(result.scores) == ["bleu", "chrf", "ter"]
    assert len(system.hypotheses) == system.sentences == 40


def test_each_checkpoint_is_reported_as_it_is_scored(trained):
    reported = []
    result = nmt_jax.evaluate(trained, PAIRS, step="all", beam=1, on_scores=reported.append)
    assert reported == [[system] for system in result.systems]
    assert [system.name for system in result.systems] == [f"{trained}@{system.step}" for system in result.systems]


def test_hypotheses_may_be_a_list_or_a_file(tmp_path):
    expected = sacrebleu.corpus_bleu(POOR, [REFERENCES]).score
    for hypotheses in (POOR, iter(POOR), str(helpers.write_lines(tmp_path / "poor", POOR)), [tmp_path / "poor"]):
        assert nmt_jax.evaluate(test=PAIRS, hypotheses=hypotheses).scores["bleu"] == expected


def test_named_systems_are_compared_and_reported(tmp_path):
    result = nmt_jax.evaluate(test=PAIRS, hypotheses={"poor": POOR, "good": REFERENCES}, report=tmp_path / "a.html")
    (comparison,) = result.comparisons
    assert comparison.table()[0] == ["", "poor", "good"]
    assert comparison.significance[1]["bleu_p"] < 0.05
    assert "good" in (tmp_path / "a.html").read_text("utf-8")
    with pytest.raises(UserError, match="2 sets of scores"):
        _ = result.scores


def test_a_report_never_replaces_an_input(tmp_path):
    file = helpers.write_lines(tmp_path / "poor.html", POOR)
    with pytest.raises(UserError, match=r"report='.*' is the input"):
        nmt_jax.evaluate(test=PAIRS, hypotheses=file, report=file)
    assert helpers.read_lines(file) == POOR


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({}, "Give either model"),
        ({"hypotheses": []}, "hypotheses is empty"),
        ({"hypotheses": [1, 2]}, "Give a file, or a list of strings"),
        ({"hypotheses": POOR[:3]}, "has 3 lines"),
        ({"hypotheses": POOR, "metrics": "perplexity"}, "is for validation"),
        ({"hypotheses": POOR, "overrides": {"seed": 1}}, "has no effect"),
        ({"hypotheses": POOR, "report": "a.txt"}, "report='a.txt' is a page"),
    ],
)
def test_a_mistake_is_named_as_python_spells_it(arguments, cause):
    with pytest.raises(UserError, match=cause):
        nmt_jax.evaluate(test=PAIRS, **arguments)


def test_a_misspelt_argument_is_not_ignored():
    with pytest.raises(TypeError, match="metric"):
        nmt_jax.evaluate(test=PAIRS, hypotheses=POOR, metric="ter")

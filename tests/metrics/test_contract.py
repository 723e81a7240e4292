"""What every metric in `metrics.METRICS` must do, and how a user's own metric joins them."""

import json
import math
import unicodedata

import pytest

import nmt_jax
from nmt_jax import Metric, UserError, metrics, tasks
from nmt_jax.metrics import COMMAND, METRICS, EvalSet, Likelihood, LikelihoodMetric, MetricSet, format_scores
from nmt_jax.records import Example
from tests import helpers

REFERENCES = ["Zwei Männer gehen über die Straße", "Ein Hund läuft im grünen Park", "Die Frau liest ein altes Buch"]
POOR = ["Zwei Männer gehen nach Hause", "Nichts", "Die Frau liest ein altes Buch"]
CONFIG = """
from nmt_jax import Metric, register

def length_gap(hypotheses, eval_set):
    assert len(eval_set.sources) == len(hypotheses)
    pairs = zip(hypotheses, eval_set.references)
    return sum(abs(len(hypothesis) - len(references[0])) for hypothesis, references in pairs) / len(hypotheses)

register(Metric("length_gap", length_gap, title="length gap", lower_is_better=True))

def get_config():
    return {}
"""
OF_OUTPUTS = [metric for metric in METRICS.values() if isinstance(metric, Metric) and metric.name != COMMAND]
OF_OUTPUTS += [metric for task in tasks.TASKS.values() for metric in task.metric_overrides]
OF_LIKELIHOOD = [metric for metric in METRICS.values() if isinstance(metric, LikelihoodMetric)]


def score(metric, hypotheses, references=REFERENCES):
    eval_set = EvalSet([[line] for line in references], "de", sources=references)
    return MetricSet(eval_set, [metric]).scores(hypotheses, [metric.name])[metric.name]


def is_better(metric, first, second):
    return first < second if metric.lower_is_better else first > second


@pytest.fixture(autouse=True)
def isolated_metrics(monkeypatch):
    monkeypatch.setattr(METRICS, "_entries", dict(METRICS._entries))


@pytest.mark.parametrize("metric", OF_OUTPUTS, ids=lambda metric: metric.name)
class TestMetricOfOutputs:
    def test_it_ranks_better_outputs_first(self, metric):
        assert is_better(metric, score(metric, REFERENCES), score(metric, POOR))

    def test_it_scores_empty_outputs(self, metric):
        assert not is_better(metric, score(metric, [""] * len(REFERENCES)), score(metric, POOR))

    def test_it_ignores_the_order_of_sentences_and_the_unicode_form(self, metric):
        decomposed = [unicodedata.normalize("NFD", line) for line in POOR]
        assert score(metric, decomposed[::-1], REFERENCES[::-1]) == pytest.approx(score(metric, POOR))


@pytest.mark.parametrize("metric", OF_LIKELIHOOD, ids=lambda metric: metric.name)
def test_a_metric_of_likelihood_ranks_the_better_model_first_and_never_overflows(metric):
    good, poor = Likelihood(10.0, 20, REFERENCES, 15, 19), Likelihood(1e9, 20, REFERENCES, 1, 2)
    assert is_better(metric, metric.compute(good), metric.compute(poor))
    assert math.isfinite(metric.compute(poor))


@pytest.mark.parametrize("name", list(METRICS))
def test_a_metric_is_shown_under_its_title(name):
    assert format_scores({f"dev/{name}": 12.0}, "dev/").startswith(f"{METRICS[name].title} 12")


def test_a_users_metric_validates_picks_the_best_model_and_evaluates(cli, task, tmp_path):
    (config := tmp_path / "mine.py").write_text(CONFIG)
    run, test = tmp_path / "run", f"--test={helpers.corpus(task, 'dev')}"
    settings = {"train.metrics": "length_gap,bleu", "train.steps": 40, "train.eval_every": 10}
    cli("train", f"--config={config}", *helpers.task_flags(task), *helpers.flags_of(settings), f"--workdir={run}")
    gaps = {row["step"]: row["dev/length_gap"] for row in helpers.metrics(run) if "dev/length_gap" in row}
    row = json.loads(cli("evaluate", f"--config={config}", f"--model={run}", test, "--beam=1", "--json").out)
    assert gaps[row["step"]] == min(gaps.values()) and row["length_gap"] >= 0

    del METRICS._entries["length_gap"]
    without_config = cli("evaluate", f"--model={run}", test, "--beam=1")
    assert "BLEU" in without_config.out and "length_gap is left out" in without_config.err
    assert "the file that registers it" in cli("train", "--config.train.steps=50", f"--workdir={run}", status=2).err


def test_a_users_metric_suits_every_task_that_has_outputs():
    nmt_jax.register(Metric("count", lambda hypotheses, _: len(hypotheses)))
    for task in tasks.TASKS.values():
        if task.has_reference_outputs:
            task.check_metrics(["count"])
            assert task.metric_set([Example({"target": "a"}, "file", 1)]).scores(["b"], ["count"]) == {"count": 1}
        else:
            with pytest.raises(UserError, match="takes some of"):
                task.check_metrics(["count"])


@pytest.mark.parametrize(
    ("name", "compute", "cause"),
    [
        ("bleu", len, "is built in"),
        ("Mine", len, "lower case"),
        ("my-score", len, "letters, digits and underscores"),
        ("step", len, "for something else"),
        ("mine", 3, "needs a function"),
    ],
)
def test_a_faulty_metric_is_refused(name, compute, cause):
    with pytest.raises(UserError, match=cause):
        metrics.register(Metric(name, compute))


@pytest.mark.parametrize("value", [None, "12", math.nan, [1.0, 2.0]])
def test_a_score_that_is_no_number_is_named(value):
    with pytest.raises(UserError, match="The metric mine returned"):
        score(Metric("mine", lambda *_: value), POOR)

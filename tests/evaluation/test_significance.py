"""Metrics that score each sentence, and runs that differ only in their seed."""

import json
import shlex
import shutil
import statistics
import sys

import numpy as np
import pytest
from scipy import stats

import nmt_jax
from nmt_jax.evaluation.seeds import group_by_seed
from nmt_jax.metrics.bootstrap import paired_bootstrap
from nmt_jax.metrics.command import run_command
from tests import helpers

PAIRS = list(helpers.pairs(40, seed=5))
# It prints as COMET does: a line for each segment, and then the mean.
LENGTHS = """
import sys
scores = [len(line.split()) for line in open(sys.argv[1], encoding="utf-8")]
for number, score in enumerate(scores): print(f"hypotheses Segment {number} score: {score}")
print(f"hypotheses score: {sum(scores) / len(scores):.4f}")
"""


def python(code):
    return shlex.join([sys.executable, "-c", code])


def test_the_bootstrap_agrees_with_a_paired_t_test_on_normal_scores():
    rng = np.random.default_rng(0)
    baseline = rng.normal(size=400)
    other = baseline + rng.normal(0.05, 0.5, size=400)
    first, second, same = paired_bootstrap("m", [baseline, other, baseline])
    assert first == {"m_ci": pytest.approx(1.96 * stats.sem(baseline), rel=0.1), "m_p": None}
    assert second["m_p"] == pytest.approx(stats.ttest_rel(baseline, other).pvalue, abs=0.03)
    assert same["m_p"] == 1


@pytest.mark.parametrize(
    ("printed", "expected"),
    [("1\n2\n6", [1, 2, 6]), ("Loading\n1\n2\n6\nmean 3.0", [1, 2, 6]), ("1\n2\n6\n9", 9), ("Score:\n0.5", 0.5)],
)
def test_a_command_scores_each_sentence_or_the_file(printed, expected):
    assert run_command(python(f"print({printed!r})"), ["a", "b", "c"], {}) == expected


def test_a_command_gets_a_row_and_a_test_of_significance(cli, tmp_path):
    test = helpers.write_lines(tmp_path / "test.tsv", map("\t".join, PAIRS))
    systems = [[target for _, target in PAIRS], [f"{target} más" for _, target in PAIRS]]
    flags = [f"--hypotheses={helpers.write_lines(tmp_path / str(n), lines)}" for n, lines in enumerate(systems)]
    flags += [f"--test={test}", f"--command={python(LENGTHS)}"]
    first, second = map(json.loads, cli("evaluate", *flags, "--json").out.splitlines())
    assert first["command"] == pytest.approx(statistics.fmean(len(line.split()) for line in systems[0]))
    assert second["command"] == pytest.approx(first["command"] + 1)
    assert second["command_p"] < 0.01
    assert "own score" in cli("evaluate", *flags).out


def test_a_config_files_command_is_not_run(tmp_path):
    config = {"train.metrics": "command", "train.validation_command": python("raise SystemExit(1)")}
    assert list(nmt_jax.evaluate(test=PAIRS, hypotheses=[t for _, t in PAIRS], config=config).scores) == [
        "bleu",
        "chrf",
    ]


def test_runs_are_grouped_by_all_but_their_seed_and_what_the_clock_decided():
    def run(seed, width, steps):
        return {
            "seed": seed,
            "model.width": width,
            "train.minutes": 5.0,
            "train.steps": steps,
            "train.eval_every": steps,
        }

    settings = [run(1, 64, 900), run(1, 96, 700), run(2, 64, 950), run(2, 96, 710), run(3, 96, 690), {}]
    narrow, wide, export = group_by_seed(settings, [{"bleu": score} for score in (30, 33, 32, 34, 38, 20)])
    assert (narrow.members, wide.members, export.members) == ([0, 2], [1, 3, 4], [5])
    assert wide.mean_and_deviation("bleu") == pytest.approx((35, 7**0.5))
    assert wide.p_value("bleu", narrow) == pytest.approx(
        2 * stats.t.sf(4 / (1 + 7 / 3) ** 0.5, (10 / 3) ** 2 / (1 + 49 / 18))
    )
    assert export.p_value("bleu", narrow) is None
    assert group_by_seed([run(1, 64, 9), run(1, 64, 9)], [{"bleu": 1}] * 2) == []
    groups = group_by_seed([run(1, 64, 9), run(2, 64, 9), run(1, 64, 9)], [{"bleu": 1}] * 3)
    assert [group.members for group in groups] == [[0, 1], [2]]


def test_compare_shows_the_mean_over_seeds(cli, trained, task, tmp_path):
    other = shutil.copytree(trained, tmp_path / "other")
    config = json.loads((other / "config.json").read_bytes())
    (other / "config.json").write_text(json.dumps({**config, "seed": 5}))
    flags = [
        f"--model={trained}",
        f"--model={other}",
        "--compare",
        f"--test={helpers.corpus(task, 'test')}",
        "--beam=1",
    ]
    table = cli("evaluate", *flags, f"--report={tmp_path}/a.html").out.partition("Over seeds")[2].splitlines()
    assert table[1].split() == ["runs", "2"]
    assert table[2].split()[2:] == ["±", "0.0"]
    assert "Over seeds" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize("scores", [["0.5"] * 19, ["0.5", "nan", *["0.5"] * 18], ["0.5"] * 20 + ["7"]])
def test_a_list_that_does_not_fit_the_sentences_is_not_taken_for_one_score(scores):
    with pytest.raises(nmt_jax.UserError, match="for 20 sentences"):
        run_command(python(f"print(*{scores}, sep=chr(10))"), ["a"] * 20, {})

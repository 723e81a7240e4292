"""ROUGE, TER and the user's command."""

import itertools
import shlex
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax import UserError
from nmt_jax.metrics import EvalSet, MetricSet, rouge
from nmt_jax.metrics.command import run_command

WORDS = st.lists(st.sampled_from("abc"), min_size=1, max_size=6)


@given(WORDS, WORDS)
def test_the_common_subsequence_is_the_longest_of_all(hypothesis, reference):
    of_hypothesis, of_reference = (
        {part for size in range(7) for part in itertools.combinations(words, size)} for words in (hypothesis, reference)
    )
    assert rouge.subsequence_f1(hypothesis, reference) == 2 * max(map(len, of_hypothesis & of_reference)) / len(
        hypothesis + reference
    )


def test_scores_are_those_worked_out_by_hand():
    """The first sentence is the example of Lin (2004)."""
    metric_set = MetricSet(EvalSet([["police killed the gunman"], ["a b c d"], [""]]))
    scores = metric_set.scores(["police kill the gunman", "c d a b", ""], ["rouge2", "rougel", "ter"])
    assert scores == pytest.approx({"rouge2": (100 / 3 + 200 / 3) / 2, "rougel": (75 + 50) / 2, "ter": 100 * 2 / 8})


def test_a_script_with_no_spaces_is_counted_by_character():
    scores = MetricSet(EvalSet([["我明天去学校"]])).scores(["我今天去学校"], ["rouge2", "ter"])
    assert scores == pytest.approx({"rouge2": 60, "ter": 100 / 6})


def python(code):
    return shlex.join([sys.executable, "-c", f"import os, sys; {code}"])


def test_a_command_reads_the_files_and_prints_a_score():
    code = "print('score:', len(open(sys.argv[1], 'rb').read()) / len(open(os.environ['NMT_JAX_SOURCE']).read()))"
    assert run_command(python(code), ["$(é)"], {"source": ["abc"]}) == 6 / 4


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (python("sys.exit('broken')"), "status 1: broken"),
        (python("print('nan')"), "printed"),
        ("./none", "cannot be run"),
    ],
)
def test_a_command_that_gives_no_score_is_named(command, cause):
    with pytest.raises(UserError, match=cause):
        run_command(command, ["a"], {})

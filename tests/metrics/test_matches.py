"""Accuracy, F1 and perplexity."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax.metrics import Likelihood, format_scores, matches
from nmt_jax.metrics.likelihood import perplexities

TAGS = {"B-x": "A", "I-x": "a", "B-y": "B", "I-y": "b", "O": "."}


@given(st.lists(st.lists(st.tuples(*[st.sampled_from(list(TAGS))] * 2), min_size=1), min_size=1))
def test_span_f1_counts_what_a_regular_expression_finds(sentences):
    sentences.append([("B-x", "B-x")])
    sides = [[[pair[side] for pair in sentence] for sentence in sentences] for side in (0, 1)]
    predicted, gold = (
        {
            (number, span.span(), span[0].lower()[0])
            for number, tags in enumerate(side)
            for span in re.finditer("[Aa]a*|[Bb]b*", "".join(map(TAGS.get, tags)))
        }
        for side in sides
    )
    precision, recall = len(predicted & gold) / len(predicted), len(predicted & gold) / len(gold)
    lines = ([" ".join(tags) for tags in side] for side in sides)
    assert matches.tag_f1(*lines) == pytest.approx(200 * precision * recall / (precision + recall))


def test_other_schemes_of_tags():
    assert matches.tag_f1(["S-x S-x B-y E-y"], ["B-x E-x B-y E-y"]) == pytest.approx(200 * 1 / 5)
    assert matches.tag_f1(["N V V"], ["N N V"]) == pytest.approx(100 * (2 / 3 + 2 / 3) / 2)
    assert matches.tag_accuracy(["N V", "N"], ["N N", "N V"]) == 50


def test_macro_f1_is_the_mean_over_labels():
    assert matches.macro_f1(list("aabc"), list("aaab")) == pytest.approx(100 * (2 * 1 * (2 / 3) / (1 + 2 / 3)) / 3)


def test_perplexity_per_token_and_per_word():
    scores = perplexities(Likelihood(12.0, 6, ["a b", "c"]))
    assert scores == pytest.approx({"perplexity": 7.389056, "word_perplexity": 11.023176})


def test_each_direction_is_described():
    assert (
        format_scores({"dev/bleu": 2, "dev/en-de/bleu": 1, "dev/en-fr/bleu": 3}, "dev/")
        == "BLEU 2.0 (en-de 1.0, en-fr 3.0)"
    )

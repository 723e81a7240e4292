"""Loops are found and collapsed in any script, and a language's own repetition is left alone."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nmt_jax.text import repetition


@pytest.mark.parametrize(
    ("source", "translation", "collapsed"),
    [
        ("red", "El rojo rojo rojo rojo.", "El rojo."),
        ("red", "Rojo, rojo.", "Rojo."),
        ("red", "rojo y rojo", "rojo"),
        ("red", "红色红色红色。", "红色。"),
        ("red", "สีแดงสีแดงสีแดง", "สีแดง"),
        ("hour", "la hora de la hora", "la hora"),
        ("dog", "Hundundundund.", "Hund."),
        ("It is Juan's dog.", "Es de la casa de la casa de la casa de Juan.", "Es de la casa de Juan."),
        ("I do not know it.", "No lo sé bien, no lo sé bien.", "No lo sé bien."),
        ("No, no.", "No, no, no, no, no, no.", "No."),
    ],
)
def test_a_loop_is_collapsed_to_one_copy(source: str, translation: str, collapsed: str) -> None:
    assert repetition.loops(source, translation)
    assert repetition.collapse(source, translation) == collapsed


@pytest.mark.parametrize(
    ("source", "translation"),
    [
        ("We rise.", "Nous nous levons."),
        ("They walk hand in hand.", "Ils marchent main dans la main dans la rue."),
        ("Women who wear the hats.", "Frauen, die die Hüte tragen."),
        ("children", "anak-anak"),
        ("Thanks", "谢谢"),
        ("If it is worth doing at all, it is worth doing well.", "Si vale la pena hacerlo, vale la pena hacerlo bien."),
        ("great-great-great grandmother", "tátara-tátara-tátara-abuela"),
        ("No, no, no, no, no.", "違う、違う、違う、違う、違う。"),
        ("NOOOOOOO", "ノーーーーーー"),
        ("Holy, holy, holy!", "¡Santo, santo, santo!"),
        ("a billion", "1,000,000,000,000"),
        ("a billion", "1 000 000 000"),
        ("Part one --------", "Teil eins ----------"),
        ("", ""),
    ],
)
def test_what_the_grammar_or_the_source_repeats_is_no_loop(source: str, translation: str) -> None:
    assert not repetition.loops(source, translation)
    assert repetition.collapse(source, translation) == translation


@given(st.lists(st.sampled_from(["uno", "dos", "tres", "红", "色", ","]), max_size=20))
@settings(derandomize=True, deadline=None)
def test_collapsing_changes_exactly_the_translations_that_loop(words: list[str]) -> None:
    source, translation = "This is the source.", " ".join(words)
    assert (repetition.collapse(source, translation) != translation) == repetition.loops(source, translation)


def test_a_very_long_loop_is_collapsed() -> None:
    assert repetition.collapse("red", "rojo " * 50_000) == "rojo "

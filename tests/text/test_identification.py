"""The identifier is sure only of enough text, between two languages that it knows."""

import pytest

from nmt_jax.text import identification

GERMAN = "Ein kleiner Hund läuft über die Wiese und sucht seinen Ball."


def test_a_language_is_known_under_any_spelling() -> None:
    assert all(map(identification.knows, ["de", "deu_Latn", "pt-BR", "cmn", "nb"]))
    assert not any(map(identification.knows, ["", "src", "qaa", "tpi"]))


@pytest.mark.parametrize(("text", "language"), [(GERMAN, "deu_Latn"), ("我昨天在公园里看见了一只小狗。", "zh-CN")])
def test_a_sentence_is_surely_in_its_language_and_not_in_the_other(text: str, language: str) -> None:
    assert identification.is_surely_in(text, language, rather_than="en")
    assert not identification.is_surely_in(text, "en", rather_than=language)


@pytest.mark.parametrize(("text", "other"), [("Hund", "en"), (GERMAN, "tpi"), (GERMAN, "de-AT"), (GERMAN, "")])
def test_it_is_unsure_of_a_word_or_against_an_unknown_or_the_same_language(text: str, other: str) -> None:
    assert not identification.is_surely_in(text, "de", rather_than=other)

import json

import pytest

from nmt_jax.text import profile
from nmt_jax.text.profile import CopyCounts, TextProfile

PAIRS = [
    *[("Where is Tom?", "¿Dónde está Tom?")] * 5,
    *[("The dog sleeps. Please wait.", "El perro duerme. Espera.")] * 3,
    ("I paid Wojciech 30 euros", "Pagué 30 euros a Wojciech"),
    ("Zebras know 45 tricks.", "Las cebras saben muchos trucos."),
]


def measure(pairs=PAIRS, is_all_text=True):
    return profile.measure([pair[0] for pair in pairs], [pair[1] for pair in pairs], is_all_text=is_all_text)


def test_words_are_counted_apart_from_those_that_start_a_sentence():
    source = measure().source
    assert source.words == {"is": 5, "Tom": 5, "dog": 3, "sleeps": 3, "wait": 3}
    assert source.first_words == {"Where": 5, "The": 3, "Please": 3}
    assert (source.count("TOM"), source.count("where"), source.count("cat")) == (5, 5, 0)
    assert source.end_marks == {"?": 5, ".": 4, "": 1}
    assert source.question_openers == ["where"]
    assert (source.lines, source.characters["W"], source.has_all_words) == (10, 6, True)


def test_a_name_after_a_title_starts_no_sentence():
    assert measure([("Ask Mr. Smith.", "")] * 3).source.words == {"Mr": 3, "Smith": 3}


def test_a_rare_word_can_be_asked_about_but_is_not_stored():
    record = json.dumps(measure().to_record(), ensure_ascii=False)
    assert "wojciech" not in record.lower() and "zebras" not in record.lower()
    source = TextProfile.from_record(json.loads(record)).source
    assert source == measure().source
    assert (source.count("WOJCIECH"), source.count("zebras")) == (1, 1)
    assert [source.count_within(word) for word in ("Wojciech", "wojciech", "Zebras", "euros")] == [1, 0, 0, 1]


def test_copies_are_counted():
    measured = measure()
    assert (measured.names, measured.numbers) == (CopyCounts(1, 1), CopyCounts(1, 2))
    assert measured.copied_names == ["Tom"]
    assert (measured.numbers.rate, CopyCounts(9, 12).rate) == (None, 0.75)


@pytest.mark.parametrize(("seen", "asked"), [("ışık", "IŞIK"), ("İzmir", "izmir"), ("Straße", "STRASSE")])
def test_a_word_is_counted_in_any_case_of_its_language(seen, asked):
    assert measure([(f"a {seen}", "")] * 4).source.count(asked) == 4


@pytest.mark.parametrize(
    ("line", "mark"), [('He said "no!" ', "!"), ("他来了。", "。"), ("3.5", ""), ("أين؟", "؟"), ("", ""), ("a…", "…")]
)
def test_end_mark(line, mark):
    assert profile.end_mark(line) == mark


def test_scripts_with_no_spaces_have_characters_and_no_words():
    source = measure([("他来了。", ""), ("เขามาแล้ว", "")] * 3).source
    assert not source.words and not source.first_words and source.characters["他"] == 3


def test_no_pairs_and_a_sample():
    assert measure([]).source.count("a") == 0
    assert not measure(is_all_text=False).source.has_all_words


def test_fine_tuning_adds_to_the_parent():
    new = measure([("The cat likes Olga.", "")] + [("Here is Tom.", "")] * 3)
    source = profile.after_fine_tuning(measure(), new).source
    assert (source.lines, source.words["Tom"], source.has_all_words) == (14, 8, True)
    assert source.count_within("Wojciech") == source.count_within("Olga") == 1
    assert not profile.after_fine_tuning(None, new).source.has_all_words

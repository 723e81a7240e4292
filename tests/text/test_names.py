import dataclasses

import pytest

from nmt_jax.text import profile as profiles
from nmt_jax.text.names import NameFinder, guess_names, may_copy_names

RARE_NAMES = [f"Na{letter}o" for letter in "bcdfghjklmnp"]
PAIRS = [
    *[("I saw Tom and Uncle Tom in Germany on Monday.", "Vi a Tom y al tío Tom en Alemania el lunes.")] * 30,
    *[("The baker and the bakers like a horse, horses, a river and rivers.", "Les gustan.")] * 30,
    *[("A soldier went to Lithuania.", "Un soldado fue a Lituania.")] * 4,
    *((f"I saw {name}.", f"Vi a {name}.") for name in RARE_NAMES),
]
PROFILE = profiles.measure(*zip(*PAIRS, strict=True), is_all_text=True)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("Horseriver Inc. Norda saw Tom.", ["Horseriver Inc. Norda"]),
        ("I saw Giuseppe and Nabo.", ["Giuseppe", "Nabo"]),
        ("Giuseppe's horse saw O'Brien.", ["Giuseppe", "O'Brien"]),
        ("I saw Uncle Giuseppe Baker and Tom J. van Dorn.", ["Giuseppe Baker", "Tom J. van Dorn"]),
        ("River-Luc Picard saw İzmir'de.", ["River-Luc Picard", "İzmir"]),
        ("Tom went to Germany and Lithuania on Monday.", []),
        ("Soldiers went. Riverhorse went. Didn't I?", []),
        ("I SAW GIUSEPPE.", []),
    ],
)
def test_only_names_that_the_model_cannot_spell_are_found(text, names):
    assert [span.text for span in NameFinder(PROFILE, "en", "es").find(text)] == names


@pytest.mark.parametrize(
    ("profile", "source_lang"),
    [
        (None, "en"),
        (PROFILE, "de"),
        (dataclasses.replace(PROFILE, names=profiles.CopyCounts(1, 100)), "en"),
        (profiles.after_fine_tuning(None, PROFILE), "en"),
    ],
)
def test_none_is_found_where_a_new_capitalised_word_may_need_translating(profile, source_lang):
    assert NameFinder(profile, source_lang, "es").find("I saw Giuseppe.") == []


@pytest.mark.parametrize(
    ("target_lang", "translation", "is_kept"),
    [
        ("es", "Vi a Giuseppe.", True),
        ("es", "Vi a Giuseppes.", False),
        ("es", "Vi a Giuseppo.", False),
        ("de", "Giuseppes Hund", True),
        ("cs", "Viděl jsem Giuseppa.", True),
        ("tr", "Giuseppe'yi gördüm.", True),
        ("zh", "我看到Giuseppe了", True),
    ],
)
def test_a_name_may_inflect_as_the_target_does(target_lang, translation, is_kept):
    assert NameFinder(PROFILE, "en", target_lang).is_kept("Giuseppe", translation) == is_kept


def test_with_no_profile_names_are_guessed_within_a_sentence_and_between_like_languages():
    spans = guess_names("Soldiers saw Giuseppe. Amara Okonkwo saw Tom.", lambda word: len(word) > 4)
    assert [span.text for span in spans] == ["Giuseppe", "Amara Okonkwo"]
    assert may_copy_names("en", "pt")
    assert not any(may_copy_names(*pair) for pair in [("de", "en"), ("en", "ru"), ("en", "zh"), ("en", "lv"), ("", "")])

"""Each check reports its kind of bad translation, and is silent about a good one."""

import logging

import pytest

from nmt_jax import Issue, Request
from nmt_jax.inference import notices
from nmt_jax.inference.stages.check import Checker
from nmt_jax.text import profile

NAMES = ["Abel", "Bruno", "Carla", "Dario", "Emil", "Fabio", "Gesa", "Hanno", "Ivo", "Jonte", "Kilian", "Lasse"]
TRAINING = [
    *[("On Monday I saw Tom in the old house.", "Am Montag sah ich Tom in dem alten Haus.")] * 30,
    *[("We have saved the changes.", "Wir haben die Änderungen gespeichert.")] * 30,
    *((f"I saw {name}.", f"Ich sah {name}.") for name in NAMES),
]
PROFILE = profile.measure(*zip(*TRAINING, strict=True), is_all_text=True)
SOURCE = "On Monday I saw Tom in the old house."
NEWS = "The government said that it would not raise taxes before the next election."


def kinds(source, translation, text_profile=PROFILE, languages=("en", "de"), earlier=(), **fields):
    # This vocabulary has common words whole, and spells one name from its letters.
    checker = Checker(text_profile, *languages, lambda word: len(word) if word == "Giuseppe" else 1)
    return [issue.kind for issue in checker.check(Request(1, source, **fields), translation, earlier)]


@pytest.mark.parametrize(
    ("kind", "source", "good", "bad"),
    [
        ("number", "I saw 2 houses.", "Ich sah zwei Häuser.", "Ich sah drei Häuser."),
        ("currency", "We saved £30.", "Wir sparten 30 Pfund.", "Wir sparten 30 Jahre."),
        ("name", "I saw Giuseppe.", "Ich sah Giuseppe.", "Ich sah Gott."),
        ("name", "On Monday I saw Tom.", "Am Montag sah ich Toms Hut.", "Am Montag sah ich Abel."),
        ("repetition", "old", "alt", "alt alt alt"),
        ("gap", "the house", "das Haus", "das H\ufffdus"),
        ("untranslated", SOURCE, "Am Montag sah ich Tom im alten Haus.", "Am Montag sah ich Tom in the old house."),
        ("untranslated", "the house", "das Haus", "the house"),
        ("length", NEWS, "Die Regierung will die Steuern vor der Wahl nicht erhöhen.", "Die Regierung sagte das."),
        ("length", "I saw it.", "Ich sah es.", "Ich sah es, als wir am Montag in dem alten Haus waren."),
        ("length", "Old.", "Alt.", ""),
        ("length", "on 7", "am 7", "7"),
        ("placeholder", "I saw %s.", "Ich sah %s.", "Ich sah es."),
    ],
)
def test_a_fault_is_reported_as_its_kind_alone(kind, source, good, bad):
    assert kinds(source, good) == []
    assert kinds(source, bad) == [kind]


def test_with_no_profile_the_vocabulary_and_the_identifier_decide():
    assert kinds("On Monday I saw Giuseppe.", "Am Montag sah ich Giuseppe.", None) == []
    assert kinds("On Monday I saw Giuseppe.", "Am Montag sah ich Gott.", None) == ["name"]
    assert kinds(NEWS, NEWS, None) == ["untranslated"]
    assert kinds(NEWS, NEWS, None, ("en", "en")) == []


def test_another_script_is_shorter_and_transliterates_names():
    assert (
        kinds(f"{NEWS} I saw Giuseppe.", "政府表示，在下次选举之前不会加税。我看见了朱塞佩。", None, ("en", "zh")) == []
    )
    assert kinds(NEWS, "政府。", None, ("en", "zh")) == ["length"]
    assert kinds(NEWS, NEWS, None, ("en", "zh")) == ["untranslated"]
    assert kinds("政府表示不会加税。", "The government said 不会加税.", None, ("zh", "en")) == ["untranslated"]


def test_a_fine_tuned_import_that_skips_an_added_letter_leaves_a_gap():
    seen_once = profile.measure(["Changes", "We open it."], ["Änderungen", "Wir öffnen es."], is_all_text=True)
    checker = Checker(profile.after_fine_tuning(None, seen_once), "en", "de", len, is_imported=True)
    for good, bad in (("die Änderungen", "die nderungen"), ("zum Öffnen", "zum ffnen")):
        assert checker.check(Request(1, "the source"), good) == []
        assert [issue.kind for issue in checker.check(Request(1, "the source"), bad)] == ["gap"]


def test_code_and_titles_may_be_copied():
    assert kinds("I saw `in the old house`.", "Ich sah `in the old house`.") == []
    assert kinds("I saw Bank Of The West.", "Ich sah Bank Of The West.", None) == []


def test_a_glossary_may_translate_a_name():
    assert kinds("I saw Giuseppe.", "Ich sah Josef.", terms=(("Giuseppe", "Josef"),)) == []
    assert kinds("I saw Giuseppe.", "Ich sah Gott.", terms=(("Giuseppe", "Josef"),)) == ["term"]


def test_what_an_earlier_stage_has_said_is_not_said_again():
    assert kinds("old", "alt alt alt", earlier=[Issue("repetition", "")]) == []
    assert kinds(NEWS, "Die Regierung", earlier=[Issue("length_limit", "")]) == []


def test_a_model_of_symbols_may_compute_repeat_and_copy():
    checker = Checker(None, "", "", len, is_language=False)
    assert checker.check(Request(1, "2 + 5"), "a a a a a a a " * 9) == []


def test_a_very_long_line_is_checked():
    assert kinds(f"{SOURCE} " * 5_000, "Am Montag sah ich Tom in dem alten Haus. " * 5_000) == []


def test_messages_that_quote_a_word_share_one_summary(caplog):
    log = notices.Notices()
    with caplog.at_level(logging.WARNING):
        with notices.silenced():
            log.add(99, "unheard.")
        for line, name in enumerate(NAMES, 1):
            log.add_issues(line, [Issue("name", f"the name {name!r} is changed.")])
        log.close()
    assert caplog.messages[:5] == [f"Line {n}: the name {name!r} is changed." for n, name in enumerate(NAMES[:5], 1)]
    (summary,) = caplog.messages[5:]
    assert summary.startswith("12 lines in all: a name is changed")

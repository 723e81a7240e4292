"""The normalise stage, with models that have only a profile and a vocabulary. The tests supply the translations."""

import dataclasses
import functools
import types

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from nmt_jax.inference.request import Request, Term, Translation
from nmt_jax.inference.stages.normalise import Normaliser
from nmt_jax.text import profile, verbatim
from nmt_jax.vocab.subwords import train_subwords

TEXTS = {
    "en": [
        "I saw Tom in the house.",
        "The dog is very big, and it is not in New York.",
        "Where is the new station?",
        "We open a file for the FBI with us.",
        "Open the door, and don't walk!",
        "It is Tom's red café and the dog.",
        "They talk, jump, look, work, play, call, help, want and clean.",
        "He talks, jumps, looks, works, plays, calls, helps and wants.",
    ],
    "de": ["Ein Hund ist rot.", "Da ist ein Junge.", "Die junge Frau geht auf die Straße.", "Der Hund sieht die Frau."],
    "es": ["Vi a Tom en la casa.", "¿Dónde está?", "No sé dónde vi el perro."],
    "tr": ["Bu ışık İzmir için.", "Işık iyi."],
    "el": ["Ο καφές είναι ζεστός."],
    "zh": ["他在 NASA 工作。", "他来了。"],
    "ka": ["ის მოვიდა."],
}


@functools.cache
def vocabulary():
    return train_subwords([line for lines in TEXTS.values() for line in lines] * 20, 900)


@functools.cache
def normaliser(source="en", target="es", has_profile=True, **fields):
    sources, targets = ((TEXTS[language] * 3200)[:3200] for language in (source, target))
    measured = dataclasses.replace(profile.measure(sources, targets, is_all_text=True), **fields)
    config = types.SimpleNamespace(data=types.SimpleNamespace(source_lang=source, target_lang=target))
    return Normaliser(
        types.SimpleNamespace(profile=measured if has_profile else None, vocab=vocabulary(), config=config)
    )


def read(text, *arguments, **fields):
    """Returns what the model reads for `text`."""
    return normaliser(*arguments, **fields).normalise(Request(1, text)).request.text


def restore(text, written, *arguments, **fields):
    """Returns the translation of `text`, if the model has `written` this."""
    stage = normaliser(*arguments, **fields)
    return stage.restore(stage.normalise(Request(1, text)), Translation(written, 0.0)).text


@pytest.mark.parametrize("language", TEXTS)
@pytest.mark.parametrize("has_profile", [True, False])
def test_an_ordinary_sentence_and_its_translation_are_untouched(language, has_profile):
    stage, translation = normaliser(language, "es", has_profile), Translation("tal CUAL", 0.0)
    for text in TEXTS[language]:
        normalised = stage.normalise(request := Request(1, text))
        assert normalised.request is request
        assert stage.restore(normalised, translation) is translation


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I SAW TOM'S DOG IN NEW YORK.", "I saw Tom's dog in New York."),
        ("THE FBI SAW AN MP3 IN THE U.S.", "The FBI saw AN MP3 in the U.S."),
        ("Open the New File for the FBI", "Open the new file for the FBI."),
        ("Don'T Open Tom'S Door", "Don't open Tom's door."),
        ("i saw tom", "I saw Tom."),
        ("where is the dog", "Where is the dog?"),
        ("It is VERY big, NOT US.", "It is very big, not us."),
        ("The US and the WHO saw NATO.", None),
        ("I saw the Red House.", None),
        ("FBI.", None),
        ("The caf&eacute; is\xa0big&nbsp;now.", "The café is big&nbsp;now."),
        ("OPEN `Foo  Bar` IN %S WITH https://A.org/X", "Open `Foo  Bar` in %S with https://A.org/X."),
    ],
)
def test_the_model_reads_a_sentence_as_its_training_text_has_it(text, expected):
    assert read(text) == (expected or text)


@pytest.mark.parametrize(
    ("language", "text", "expected"),
    [
        ("de", "DIE JUNGE FRAU GEHT AUF DIE STRASSE.", "Die junge Frau geht auf die Straße."),
        ("de", "da ist ein hund", "Da ist ein Hund."),
        ("tr", "BU IŞIK İZMİR İÇİN.", "Bu ışık İzmir için."),
        ("el", "Ο ΚΑΦΕΣ ΕΙΝΑΙ ΖΕΣΤΟΣ.", "Ο καφές είναι ζεστός."),
        ("zh", "他在 OPEN 工作", "他在 OPEN 工作。"),
        ("ka", "ის მოვიდა", "ის მოვიდა."),
    ],
)
def test_other_source_languages(language, text, expected):
    assert read(text, language) == expected


def test_without_a_profile_the_vocabulary_truecases():
    assert read("I SAW TOM IN THE HOUSE", "en", "es", False) == "I saw Tom in the house."
    assert read("The Dog Is Very Big.", "en", "es", False) == "The dog is very big."
    assert read("Open Door.", "en", "es", False) == "Open Door."  # One capital may be a name's.


@pytest.mark.parametrize(
    ("text", "written", "languages", "expected"),
    [
        ("I SAW %s IN <b>THE HOUSE</b>", "Vi %s en <b>la casa</b>.", ("en", "es"), "VI %s EN <b>LA CASA</b>"),
        ("IT IS BIG.", "Işık iyi.", ("en", "tr"), "IŞIK İYİ."),
        ("Open The New File", "Neue Datei öffnen.", ("en", "de"), "Neue Datei öffnen"),
        ("Der Hund Ist Rot", "The dog is red.", ("de", "en"), "The Dog Is Red"),
        ("where is it", "¿Dónde está?", ("en", "es"), "dónde está"),
        ("i saw the dog", "Vi el perro.", ("en", "es"), "vi el perro"),
        ("it is tom", "Tom está.", ("en", "es"), "Tom está"),
        ("the dog is red", "Ein Hund ist rot.", ("en", "de"), "ein Hund ist rot"),
        ("dog", "Hund.", ("en", "de"), "Hund"),
        ("it is big", "Işık.", ("en", "tr"), "ışık"),
        ("da ist ein hund", "I saw a dog.", ("de", "en"), "I saw a dog"),
        ("ის მოვიდა.", "He talks.", ("ka", "en"), "He talks."),
        ("I saw TOM in it.", "Vi a Tom.", ("en", "es"), "Vi a TOM."),
        ("Dog", "el perro.", ("en", "es"), "El perro"),
    ],
)
def test_a_translation_is_written_as_its_source_is(text, written, languages, expected):
    assert restore(text, written, *languages) == expected


def test_a_label_keeps_the_subwords_that_the_model_knows():
    assert [read(text) for text in ("Dog", "red dog", "open file")] == ["dog.", "red dog.", "Open file."]
    labels = {"Red Dog": "red dog", "Open...": "open", "Tom": "Tom", "Open!": "Open!", "they talk": "They talk."}
    assert {text: read(text, knows_phrases=True) for text in labels} == labels
    assert restore("Open...", "abrir", knows_phrases=True) == "Abrir..."


@pytest.mark.parametrize("typo", ["hosue", "houuse", "huse", "housr"])
def test_a_typo_is_corrected_and_reported(typo):
    normalised = normaliser().normalise(Request(1, f"I saw the {typo}."))
    assert normalised.request.text == "I saw the house."
    (issue,) = normaliser().restore(normalised, Translation("Vi la casa.", 0.0)).issues
    assert issue.kind == "spelling" and typo in issue.message and "'house'" in issue.message


@pytest.mark.parametrize(
    "text",
    [
        "I saw the Hosue.",
        "Housr is very big.",
        "I saw the dug.",
        "I saw the horse and the mouse.",
        "It is he and the dog cleans.",
        "I saw the `hosue` in my_hosue.",
        "La hosue est grande.",
    ],
)
def test_names_short_words_inflections_code_and_foreign_text_are_not_corrected(text):
    assert read(text) == text


@pytest.mark.parametrize(("apostrophe", "quote"), [("&apos;", "&quot;"), ("\\'", '\\"')])
def test_escaped_quotes_are_read_plain_and_written_escaped(apostrophe, quote):
    text = f"It is Tom{apostrophe}s {quote}dog{quote}."
    assert read(text) == 'It is Tom\'s "dog".'
    assert restore(text, 'C\'est le "chien".') == f"C{apostrophe}est le {quote}chien{quote}."


def test_a_clause_that_opens_like_a_question_is_lent_a_stop():
    assert [read(text)[-1] for text in ("Where is the new dog", "Where the new dog is")] == ["?", "."]


def test_a_sentence_for_which_the_model_writes_only_a_stop_is_copied():
    assert restore("Very big", ".") == "Very big"


def test_a_term_keeps_its_capital_and_its_own_end_mark():
    stage = normaliser("en", "de", False)
    normalised = stage.normalise(Request(1, "dog...", terms=(Term("dog", "Köter"),)))
    assert stage.restore(normalised, Translation("Köter.", 0.0)).text == "Köter..."
    assert stage.normalise(Request(1, "Open...", terms=(Term("Open...", "Öffnen..."),))).request.text == "Open..."


def test_the_words_of_a_term_keep_their_spelling_and_capitals():
    request = Request(1, "THE hosue is OPEN.", terms=(Term("hosue", "x"), ("OPEN", "y")))
    assert normaliser().normalise(request).request.text == "The hosue is OPEN."


def test_no_placeholder_is_made():
    assert "<b>" not in read("It is ＜ｂ＞ big.")


def test_a_request_with_a_prefix_is_left_alone():
    request = Request(1, "THE DOG", prefix="El")
    assert normaliser().normalise(request).request is request


def test_an_alignment_is_kept_only_while_the_words_are():
    def alignment(text, written):
        translation = Translation(written, 0.0, alignment=((0, 0),))
        return normaliser().restore(normaliser().normalise(Request(1, text)), translation).alignment

    assert alignment("THE DOG", "El perro.") == ((0, 0),)
    assert alignment("The dog", "El perro .") is None
    assert alignment("The \u200e dog.", "El perro.") is None


PIECES = ["THE", "dog", "Is", "hosue", "ß", "İ", "猫", "%s", "{0}", "<b>", "&nbsp;", "&eacute;", "`a  B`", "a_b", "😀"]
PIECES += [" ", " ", " ", "\xa0", "\xad", "\u0301", "’", ".", "…", "?", "¿", ":", ";", '"', "\ufffc", "1", "％", "\n"]


@given(text=st.lists(st.sampled_from(PIECES), max_size=8).map("".join), has_profile=st.booleans())
@settings(deadline=None, derandomize=True, max_examples=300)
def test_verbatim_spans_survive_both_ways(text, has_profile):
    stage = normaliser("en", "es", has_profile)
    normalised = stage.normalise(Request(1, text))
    restored = stage.restore(normalised, Translation(normalised.request.text, 0.0))
    for span in verbatim.find(text):
        if "&eacute;" not in span.text:
            assert span.text in normalised.request.text and span.text in restored.text

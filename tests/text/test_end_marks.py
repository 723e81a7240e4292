import pytest

from nmt_jax.text import profile
from nmt_jax.text.end_marks import EndMarkAdapter, with_end_marks

SENTENCES = ["It is red."] * 8 + ["Where is it?", "Go!"]


def trained_on(lines, language="en"):
    return EndMarkAdapter(profile.measure(lines * 5, lines * 5, is_all_text=True).source, language)


@pytest.mark.parametrize(
    ("text", "read", "carried"),
    [
        ("It is.", "It is.", None),
        ('He said "go!"', 'He said "go!"', None),
        ("It is", "It is.", ""),
        ("Where is it", "Where is it?", ""),
        ("It is...", "It is.", "..."),
        ("It is…", "It is.", "…"),
        ("Name :", "Name.", ":"),
        ("Go!!!", "Go!", "!!!"),
        ("It is?!", "It is?", "?!"),
        ("Error: \ufffc", "Error: \ufffc.", ""),
        ("It is α", "It is α.", ""),
        ("Where is 北京", "Where is 北京?", ""),
        ("It is —", "It is —", ""),
    ],
)
def test_a_model_of_sentences_reads_one_end_mark(text, read, carried):
    assert trained_on(SENTENCES).adapt(text) == (read, carried)


def test_the_training_text_decides():
    assert trained_on(["It is red."]).adapt("Is it?") == ("Is it.", "?")
    assert trained_on(["他来了。"], "zh").adapt("他走了") == ("他走了。", "")
    assert trained_on(["वह आया।"], "hi").adapt("वह गया") == ("वह गया।", "")
    assert trained_on(["เขามาแล้ว"], "th").adapt("เขาไป") == ("เขาไป", None)
    labels = trained_on(["Open file", "Name:", "It is saved."])
    assert [labels.adapt(text) for text in ("Save", "Size:")] == [("Save", None), ("Size:", None)]


def test_a_model_of_verses_reads_a_final_comma():
    verses = trained_on(["It is red."] * 36 + ["He went,"] * 4)
    assert [verses.adapt(text) for text in ("It is,", "It is:")] == [("It is,", None), ("It is.", ":")]


def test_no_stop_is_added_by_a_model_that_has_seen_many_lines_without_one():
    assert trained_on(["It is red."] * 3 + ["He went,"]).adapt("It is") == ("It is", "")


def test_without_a_profile_only_a_known_script_gets_a_stop():
    texts = {"en": "It is", "ru": "Он тут", "zh": "他走了", "th": "เขาไป", "hi": "वह गया"}
    marks = [EndMarkAdapter(None, language).adapt(text).text.removeprefix(text) for language, text in texts.items()]
    assert marks == [".", ".", "。", "", ""]
    assert EndMarkAdapter(None, "en", reads_fragments=True).adapt("It is") == ("It is", "")


@pytest.mark.parametrize(
    ("translation", "marks", "language", "expected"),
    [
        ("¿Dónde está?", "", "es", "Dónde está"),
        ("Tom, ¿vienes?", "?!", "es", "Tom, ¡¿vienes?!"),
        ("Viene.", "?", "es", "¿Viene?"),
        ('"Ven."', "!!", "es", '"¡¡Ven!!"'),
        ("¿Qué? Nada.", "", "es", "¿Qué? Nada"),
        ("Vive en EE. UU.", "", "es", "Vive en EE. UU."),
        ("Où est-il\u202f?", "", "fr", "Où est-il"),
        ("Nom.", ":", "fr", "Nom\xa0:"),
        ("Va.", "!!", "fr-CA", "Va!!"),
        ("他走了。", "", "zh", "他走了"),
        ("他走了。", "...", "zh", "他走了……"),
        ("这是 iPhone。", "?!", "zh", "这是 iPhone？！"),
        ("He left.", "…", "en", "He left…"),
        ("أين هو.", "?", "ar", "أين هو؟"),
        ("Πού είναι.", "?", "el", "Πού είναι;"),
        ("เขาไป", "", "th", "เขาไป"),
        ("Hola. \ufffc", "", "es", "Hola \ufffc"),
        ("Hola, \ufffc", "", "es", "Hola, \ufffc"),
        ("...", "", "es", "..."),
    ],
)
def test_a_translation_gets_the_marks_of_its_source(translation, marks, language, expected):
    assert with_end_marks(translation, marks, language) == expected

"""Placeholders and terms survive translation, with stand-ins for a model and with a real one."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax import Translator
from nmt_jax.inference.backends.base import Feature
from nmt_jax.inference.request import Request, Translation
from nmt_jax.inference.stages.protect import Method, Plan, protect
from nmt_jax.inference.stages.restore import unprotect
from nmt_jax.inference.stand_ins import StandIns
from nmt_jax.inference.terminology import Glossary
from nmt_jax.text import placeholders, verbatim
from nmt_jax.text.terms import has_form
from tests import helpers

SPANS = ["%s", "%d", "%(name)s", "{0}", "{1}", "<b>", "</b>", "<br/>", "https://a.org/b_c?d=e", "me@a.org"]
MODELS = {
    "copies": str.upper,
    "reverses": lambda text: " ".join(text.split()[::-1]),
    "repeats": lambda text: f"{text} {text}",
    "drops": lambda text: re.sub(r"\S*[^\w\s,.:]\S*", "", text).upper(),
    "invents": lambda text: "Uno {0} %s dos 2",
    "says nothing": lambda text: "",
    "writes Chinese": lambda text: "你好，世界。",
}


def protect_and_restore(text, model):
    """Tries each method of protection in turn, with a function from text to `Translation` for a model."""
    plans = [Plan(method, method) for method in (Method.MARKERS, Method.INLINE)]
    for plan in (*plans, Plan(Method.STAND_INS, Method.REMOVED), Plan(Method.REMOVED, Method.REMOVED)):
        protected = protect(Request(1, text), verbatim.find(text), [plan], StandIns(None, "en", "es"), can_read=bool)
        if restored := unprotect(protected, [model(protected.request.text)]):
            return restored[0].text
    raise AssertionError("The last method cannot fail.")


def translate_with(model, text):
    return protect_and_restore(text, lambda source: Translation(MODELS[model](source), 0))


@given(st.lists(st.sampled_from([*SPANS, "one", "two", "3"]), max_size=8), st.sampled_from([" ", ", ", ""]))
@pytest.mark.parametrize("model", MODELS)
def test_every_placeholder_comes_out_once_whatever_the_model(model, words, gap):
    text = gap.join(["Word", *words])
    assert placeholders.are_kept(text, translate_with(model, text))


@pytest.mark.parametrize(
    "text", ["Open <b>this file</b> now.", "Delete “%(name)s” now.", "%d/%d files", "See https://a.org/b.", "Name: %s"]
)
def test_a_placeholder_that_the_model_drops_goes_back_to_its_place(text):
    expected = re.sub(r"(?<![%(</\w.])[A-Za-z]+(?!\w*://)", lambda word: word[0].upper(), text)
    assert translate_with("drops", text) == expected.replace(")S", ")s")


def test_tags_that_held_a_word_follow_it_where_the_order_changes():
    text, links = "Er hat den Ball geworfen und gelacht.", ((0, 0), (0, 1), (2, 2), (3, 3), (1, 4), (4, 5), (5, 6))
    translation = protect_and_restore(
        "He <b>threw</b> the ball and laughed.", lambda _: Translation(text, 0, alignment=links)
    )
    assert translation == "Er hat den Ball <b>geworfen</b> und gelacht."


def test_terms_match_whole_words_and_the_longest_wins():
    glossary = Glossary([("dog", "a"), ("hot dog", "b"), ("IT", "c"), ("猫", "d"), ("C++", "e")])
    spans = glossary.find("Dog dogma, it is a HOT DOG in IT: 我的猫们 <dog> C++")
    assert [span.text for span in spans] == ["a", "b", "c", "d", "e"]


@pytest.mark.parametrize(
    "rows",
    [
        ["Deutsch;Englisch", "Sitz;driver's seat", "Hund;dog"],
        ["ID,Term,Translation,Notes", "T1,driver's seat,Sitz,x", "T2,dog,Hund,"],
        ["driver's seat\tSitz", "dog\tHund\ta note", "cat\tKatze"],
    ],
)
def test_a_glossary_is_read_as_people_keep_it(tmp_path, rows):
    file = helpers.write_lines(tmp_path / ("a.tsv" if "\t" in rows[0] else "a.csv"), rows)
    spans = Glossary.read(str(file), "en", "de").find("The driver’s seat has a dog.")
    assert [span.text for span in spans] == ["Sitz", "Hund"]


def test_a_reversed_glossary_is_pointed_out(cli, trained, tmp_path):
    text = helpers.write_lines(tmp_path / "a.en", ["The cat sees the dog."])
    for row, warns in {"gato\tcat": True, "cat\tgato": False, "fox\tzorro": False}.items():
        flags = f"--glossary={helpers.write_lines(tmp_path / 'a.tsv', [row])}", f"--input={text}", "--beam=2"
        assert ("other way round" in cli("translate", f"--model={trained}", *flags).err) == warns


def test_a_real_model_keeps_placeholders_and_copies_what_has_no_words(model, caplog):
    lines = ["The cat sees <b>the dog</b>. The wolf hears %(name)s the bird.", " 12:30 {0} ", "The cat sees 7 the dog."]
    translations = Translator(model).translate(lines, beam=2)
    assert placeholders.are_kept(lines[0], translations[0])
    assert (
        re.sub(r"</?b>|%\(name\)s ?", "", translations[0]).replace(" .", ".")
        == "El gato ve el perro. El lobo oye el pájaro."
    )
    assert translations[1] == lines[1]
    assert translations[2] in ("El gato ve 7 el perro.", "El gato ve el 7 perro.")
    assert "a number is changed" not in caplog.text


@pytest.mark.full
def test_a_real_model_writes_the_terms_of_a_glossary(model, backend_class, tmp_path):
    glossary = helpers.write_lines(tmp_path / "terms.tsv", ["cat\tlobo", "old dog\tcan ñu", "bird\tpájaro"])
    lines = [
        "The cat sees the horse.",
        "The child hears the old dog.",
        "The bird finds the wolf.",
        "The <i>cat</i> sees.",
    ]
    *translations, label = Translator(model, glossary=glossary).translate([*lines, "Old dog: %s"], beam=2)
    assert label == "Can ñu: %s"
    assert all(map(has_form, translations, ["lobo", "can ñu", "pájaro", "lobo"]))
    assert translations[2] == "El pájaro halla el lobo."
    assert placeholders.are_kept(lines[3], translations[3])
    if Feature.TERMS in backend_class.features:
        assert translations[0] == "El lobo ve el caballo."

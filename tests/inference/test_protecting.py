"""Placeholders, numbers and terms, with stand-ins for a model and with a real one."""

import re

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nmt_jax.inference.glossary import Glossary, has_term
from nmt_jax.inference.protecting import Marked, Protector

import nmt_jax
from nmt_jax.inference.results import Found, Translation
from nmt_jax.text import numbers, placeholders, segmentation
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


def protected(text, model):
    def search(texts, _):
        return [Found([Translation(MODELS[model](source), 0)], []) for source in texts.values()]

    return Protector(search, bool)({0: Marked(text, placeholders.find(text))})[0].translations[0].text


@given(st.lists(st.sampled_from([*SPANS, "one", "two", "3"]), max_size=8), st.sampled_from([" ", ", ", ""]))
@pytest.mark.parametrize("model", MODELS)
def test_every_placeholder_comes_out_once_whatever_the_model(model, words, gap):
    text = gap.join(["Word", *words])
    assert placeholders.are_kept(text, protected(text, model))


@pytest.mark.parametrize(
    "text", ["Open <b>this file</b> now.", "Delete “%(name)s” now.", "%d/%d files", "See https://a.org/b.", "Name: %s"]
)
def test_a_placeholder_that_the_model_drops_goes_back_to_its_place(text):
    expected = re.sub(r"(?<![%(</\w.])[A-Za-z]+(?!\w*://)", lambda word: word[0].upper(), text)
    assert protected(text, "drops") == expected.replace(")S", ")s")


def test_tags_that_held_a_word_follow_it_where_the_order_changes():
    text, links = "Er hat den Ball geworfen und gelacht.", ((0, 0), (0, 1), (2, 2), (3, 3), (1, 4), (4, 5), (5, 6))
    protector = Protector(lambda texts, _: [Found([Translation(text, 0, alignment=links)], []) for _ in texts], bool)
    source = "He <b>threw</b> the ball and laughed."
    found = protector({0: Marked(source, placeholders.find(source))})[0].translations[0].text
    assert found == "Er hat den Ball <b>geworfen</b> und gelacht."


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ('<a title="A. B">Go.</a> Now www.a.b. End', ['<a title="A. B">Go.</a> ', "Now www.a.b. ", "End"]),
        ("下雨了。我们在家！好吗？", ["下雨了。", "我们在家！", "好吗？"]),
        ("雨です。「家にいる。」そうです。", ["雨です。", "「家にいる。」", "そうです。"]),
        ("هل تمطر؟ نعم. حسنا", ["هل تمطر؟ ", "نعم. ", "حسنا"]),
        ("ฝนตกหนักมาก เราอยู่ที่บ้าน", ["ฝนตกหนักมาก ", "เราอยู่ที่บ้าน"]),
    ],
)
def test_splitting_in_any_script_cuts_no_placeholder(line, parts):
    assert segmentation.split(line, lambda text: len(text) < 16).texts == parts


@pytest.mark.parametrize(
    "sentences",
    [
        ["Take vitamin C. ", "The nurse is J. A. Smith."],
        ["「こんにちは。」と彼は言った。", "ペンです．", "本です．"],
        ["你好!", "价格是3.5元?", "是的"],
        ["เขาเป็น ดร. สมชาย ที่ กทม. ครับ"],
    ],
)
def test_a_mark_ends_a_sentence_only_where_a_reader_would_say_so(sentences):
    assert segmentation.split("".join(sentences), lambda _: True).texts == sentences


@pytest.mark.parametrize(
    ("source", "translation", "changed"),
    [
        ("1,234.5 m", "1.234,5 m", False),
        ("10000 and 7", "٧ و 10 000", False),
        ("on 2020-01-05", "am 5.1.2020", False),
        ("three", "3", False),
        ("12 men", "21 Männer", True),
        ("1 of 15", "1 von", True),
        ("at 10.30, for 2.50", "um 10:30, für 2,5", False),
        ("12,34,567 and -3", "1 234 567 und −3", False),
        ("pages 3-5 of v1.2.10", "Seiten 3 bis 5 von v1.2.10", False),
        *((*pair, True) for pair in [("1.5", "15"), ("0.5", "5"), ("5", "0,5"), ("0.05", "0,5"), ("10.00", "1000")]),
        *((*pair, True) for pair in [("1.5", "5.1"), ("-3 °C", "3 °C"), ("2 and 2", "2 und 3"), ("5", "5,000")]),
    ],
)
def test_a_changed_number_is_told_from_another_spelling(source, translation, changed):
    assert numbers.numbers_differ(source, translation) == changed


def test_terms_match_whole_words_and_the_longest_wins():
    glossary = Glossary([("dog", "a"), ("hot dog", "b"), ("IT", "c"), ("猫", "d"), ("C++", "e")])
    found = glossary.find("Dog dogs, it is a HOT DOG in IT: 我的猫们 <dog> C++")
    assert [span.text for span in found] == ["a", "b", "c", "d", "e"]
    assert [has_term(text, "can") for text in ("Can x", "x Can", "a can.", "canto")] == [True, False, True, False]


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
    found = Glossary.read(str(file), "en", "de").find("The driver’s seat has a dog.")
    assert [span.text for span in found] == ["Sitz", "Hund"]


def test_a_reversed_glossary_is_pointed_out(cli, trained, tmp_path):
    text = helpers.write_lines(tmp_path / "a.en", ["The cat sees the dog."])
    for row, warns in {"gato\tcat": True, "cat\tgato": False, "fox\tzorro": False}.items():
        flags = f"--glossary={helpers.write_lines(tmp_path / 'a.tsv', [row])}", f"--input={text}", "--beam=2"
        assert ("other way round" in cli("translate", f"--model={trained}", *flags).err) == warns


@pytest.fixture(scope="module", params=["jax", "ctranslate2"])
def model(request, trained, tmp_path_factory):
    if request.param == "jax":
        return trained
    from nmt_jax.main import main

    folder = tmp_path_factory.mktemp("export")
    assert main(["export", f"--model={trained}", f"--output={folder}", "--format=ctranslate2"]) == 0
    return folder


def test_a_real_model_keeps_placeholders_and_copies_what_has_no_words(model, caplog):
    lines = ["The cat sees <b>the dog</b>. The wolf hears %(name)s the bird.", " 12:30 {0} ", "The cat sees 7 the dog."]
    found = nmt_jax.Translator(model).translate(lines, beam=2)
    assert placeholders.are_kept(lines[0], found[0])
    assert (
        re.sub(r"</?b>|%\(name\)s ?", "", found[0]).replace(" .", ".") == "El gato ve el perro. El lobo oye el pájaro."
    )
    assert found[1] == lines[1]
    assert "Line 3: a number is changed" in caplog.text


def test_a_real_model_writes_the_terms_of_a_glossary(model, tmp_path):
    glossary = helpers.write_lines(tmp_path / "terms.tsv", ["cat\tlobo", "old dog\tcan ñu", "bird\tpájaro"])
    lines = [
        "The cat sees the horse.",
        "The child hears the old dog.",
        "The bird finds the wolf.",
        "The <i>cat</i> sees.",
    ]
    *found, label = nmt_jax.Translator(model, glossary=glossary).translate([*lines, "Old dog: %s"], beam=2)
    assert label == "can ñu: %s"
    assert all(map(has_term, found, ["lobo", "can ñu", "pájaro", "lobo"]))
    assert found[2] == "El pájaro halla el lobo."
    assert placeholders.are_kept(lines[3], found[3])
    if "export" not in model.name:
        assert found[0] == "El lobo ve el caballo."

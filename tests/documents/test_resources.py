"""JSON, Android and Apple resources, against independent readers."""

import json
import re
from xml.etree import ElementTree

import openstep_plist
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax.errors import UserError
from nmt_jax.inference.choices import LiftedMessage
from nmt_jax.inference.request import Translation
from tests.documents.fakes import capitalise, filled, parse, texts

ANY_TEXT = st.text(st.sampled_from("ab '\"\\\n\t@?<>&]é😀%"), min_size=1).map("x{}x".format)
RUSSIAN_FILES = {"1": "файл", "21": "файл", "23": "файла", "25": "файлов", "1.5": "файла"}


def into(language):
    """Stands for a model that inflects `file` for the number before it, in the pipeline's handling of plurals."""

    def inflect(text):
        number = next((word for word in re.split("[<> ]", text) if word in RUSSIAN_FILES), "25")
        return text.replace("files", "file").replace("file", RUSSIAN_FILES[number]).replace("One", "Один")

    def translate(text):
        if "plural" not in text:
            return capitalise(text)
        message = LiftedMessage(text, "en", language)
        return message.assemble([Translation(inflect(each), 0.0) for each in message.texts], align=False).text

    return translate


def android(*lines):
    return "\n".join(['<resources xmlns:xliff="urn:x">', *(f"  {line}" for line in lines), "</resources>"])


def test_json_has_the_path_of_each_string_as_its_context():
    text = '{"a": {"b": "One", "c": ["Two", 3, null]}, "id": "main", "type": "Type", "url": "https://a.org"}'
    segments = parse("json", text).segments
    assert [(segment.context, segment.text) for segment in segments] == [
        ("a.b", "One"),
        ("a.c.0", "Two"),
        ("type", "Type"),
    ]


def test_an_icu_message_is_translated_even_if_all_its_words_are_in_its_branches():
    translated = filled("arb", '{"n": "{n, plural, one {# file} other {# files}}"}', into("ru"), "ru")
    assert json.loads(translated) == {"n": "{n, plural, one {# файл} few {# файла} many {# файлов} other {# файла}}"}


def test_notes_for_translators_stay():
    arb = '{"@@locale": "en", "hi": "Hi {name}", "@hi": {"description": "A greeting"}}'
    assert filled("arb", arb, language="pt-BR") == arb.replace('"en"', '"pt_BR"').replace("Hi ", "HI ")
    assert parse("arb", arb).segments[0].note == "A greeting"
    extension = '{"hi": {"message": "Hello", "description": "A greeting"}}'
    assert filled("json", extension) == extension.replace("Hello", "HELLO")


def test_comments_and_a_last_comma_are_kept():
    text = '{\n // A "note"\n "a": "One // two", /* b */\n}'
    assert filled("json", text) == text.replace("One // two", "ONE // TWO")


@given(ANY_TEXT)
def test_any_translation_is_read_back_as_it_was_given(text):
    assert json.loads(filled("json", '{"a": "Text"}', [text])) == {"a": text}
    assert openstep_plist.loads(filled("strings", '"a" = "Text";', [text])) == {"a": text}
    for content in ("Text", "<![CDATA[Text]]>"):
        translated = filled("android", android(f'<string name="a">{content}</string>'), [text])
        assert len(ElementTree.fromstring(translated)[0]) == 0
        assert texts("android", translated) == [text]


def test_android_escapes_as_aapt_needs():
    translated = filled("android", android('<string name="a">Text</string>'), ['@me  l\'a "dit"\n<'])
    assert r">\@me \u0020l\'a \"dit\"\n&lt;<" in translated


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (0, 2, 1), (1, 0, 2)])
def test_i18next_plurals_become_those_of_the_target_language(order):
    members = [("n_one", "{{count}} file of {{name}}"), ("n_other", "{{count}} files of {{name}}"), ("next", "Next")]
    text = json.dumps(dict(members[index] for index in order), indent=2)
    forms = {"one": "файл", "few": "файла", "many": "файлов", "other": "файла"}
    expected = {f"n_{category}": f"{{{{count}}}} {word} of {{{{name}}}}" for category, word in forms.items()}
    translated = filled("json", text, into("ru"), "ru")
    assert json.loads(translated) == {**expected, "next": "NEXT"}
    assert translated == json.dumps(json.loads(translated), indent=2, ensure_ascii=False)
    assert set(json.loads(filled("json", text, into("ja"), "ja"))) == {"n_other", "next"}
    assert set(json.loads(filled("json", text, into("fr"), "fr"))) == {"n_one", "n_many", "n_other", "next"}


@pytest.mark.parametrize(
    ("language", "expected"),
    [
        ("de", {"n": "файл", "n_plural": "файлов"}),
        ("ru", {"n": "файл", "n_0": "файл", "n_1": "файла", "n_2": "файлов"}),
        ("ja", {"n": "файлов", "n_0": "файлов"}),
    ],
)
def test_old_i18next_plurals_get_the_keys_that_it_looks_up(language, expected):
    text = json.dumps({"n": "{{count}} file", "n_plural": "{{count}} files"}, indent=2)
    expected = {key: f"{{{{count}}}} {word}" for key, word in expected.items()}
    assert filled("json", text, into(language), language) == json.dumps(expected, indent=2, ensure_ascii=False)


def test_the_keys_of_an_arb_file_never_change():
    assert texts("arb", '{"pet_one": "A dog", "pet_other": "Another"}') == ["A dog", "Another"]


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("json", '{"error": {"message": "FAILED", "description": "TRY AGAIN"}, "save": "SAVE"}'),
        ("json", '{"n_interval": "(1)[ONE FILE];(2-inf)[SOME FILES];"}'),
        ("strings", 'a = "ADD ^[%lld FILE](inflect: true) NOW";'),
        ("android", android('<array name="a"><item>RED</item><item>#f00</item><item>4dp</item></array>')),
    ],
)
def test_all_texts_for_readers_change_and_the_syntax_around_them_stays(key, expected):
    assert filled(key, expected.lower()) == expected


@pytest.mark.parametrize(
    ("value", "is_text"),
    [
        *((value, False) for value in ("true", "com.shop.Cart$Row", "sans-serif-medium", "M12,4.5C7,4 2,7 1,12z")),
        *((value, False) for value in ("EEE, MMM d", "yyyy-MM-dd", "h:mm a")),
        *((value, True) for value in ("True", "p.m.", "Add", "mm", "A dad", "Wait...what")),
    ],
)
def test_a_value_for_the_program_is_no_segment(value, is_text):
    files = {"json": '{"a": "%s"}', "strings": 'a = "%s";', "android": android('<string name="a">%s</string>')}
    for key, text in files.items():
        assert texts(key, text % value) == ([value] if is_text else [])


def test_keys_that_only_look_like_plurals_are_plain_strings():
    assert texts("json", '{"step_one": "A", "step_two": "B", "step_other": "C", "x_other": "D"}') == list("ABCD")


def test_android_plurals_become_those_of_the_target_language():
    one, other = '<item quantity="one">One file</item>', '<item quantity="other"><xliff:g>%d</xliff:g> files</item>'
    text = android('<plurals name="n">', one, other, "</plurals>")

    items = ElementTree.fromstring(filled("android", text, into("ru"), "ru"))[0]
    assert [(item.get("quantity"), item[0].text, item[0].tail) for item in items] == [
        ("one", "%d", " файл"),
        ("few", "%d", " файла"),
        ("many", "%d", " файлов"),
        ("other", "%d", " файла"),
    ]


@pytest.mark.parametrize(
    ("one", "other", "few"),
    [
        ("One file", "%s files", "%s файла"),
        ("%1$d of %2$d file", "%1$d of %2$d files", "%1$d of %2$d файла"),
        ("%1$s has %2$s file", "%1$s has %2$s files", "%1$s has %2$s файла"),
        ("%s has a new file", "%s has some new files", "%s has some new файлов"),
    ],
)
def test_the_count_among_several_placeholders_is_the_one_before_the_noun(one, other, few):
    items = f'<item quantity="one">{one}</item>', f'<item quantity="other">{other}</item>'
    translated = filled("android", android('<plurals name="n">', *items, "</plurals>"), into("ru"), "ru")
    assert ElementTree.fromstring(translated).findtext(".//item[@quantity='few']") == few


def test_a_plural_whose_arguments_have_changed_places_stays_and_is_reported():
    document = parse("android", android('<plurals name="n"><item quantity="other">%s has %d</item></plurals>'))
    result = document.fill([Translation("{count, plural, other {# hat %s}}", 0.0)], "de")
    assert (b"%s has %d" in result.content, result.issues[0].kind, result.skipped) == (True, "markup", {0})


def test_apple_strings_keep_their_keys_and_utf_16():
    text = '/* Note */\n"Save" = "Save";\n"Cancel";\nok = Fine;\n'
    translated = filled("strings", text.encode("utf-16")).decode("utf-16")
    assert openstep_plist.loads(translated) == {"Save": "SAVE", "Cancel": "CANCEL", "ok": "FINE"}


@pytest.mark.parametrize(
    ("key", "text"),
    [
        ("json", '{\n"a": "b" "c": "d"}'),
        ("json", '{"a": 1}\n{"a": 2}'),
        ("json", '{\n"a": "\\ud800"}'),
        ("json", "[\n" + "[" * 300 + "]" * 301),
        ("strings", '"a" = "b";\n"c" = "d"\n"e" = "f";'),
        ("strings", '"a" = "b";\n/* never closed'),
        ("android", android('<string name="a">A & B</string>')),
        ("android", android('<plurals name="a"><item quantity="one">A</item></plurals>')),
    ],
)
def test_broken_files_are_refused_with_their_line(key, text):
    with pytest.raises(UserError, match=rf"a\.{key}, line 2: "):
        parse(key, text)

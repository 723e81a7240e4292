"""HTML, against html5lib's reading of it."""

import html5lib
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax.errors import UserError
from nmt_jax.inference.request import Translation
from tests.documents.fakes import filled, parse, texts


def structure(page):
    return [(element.tag, sorted(element.attrib), len(element)) for element in html5lib.parse(page).iter()]


@pytest.mark.parametrize(
    ("page", "expected"),
    [
        ("<p>Click <b>Save</b> to\n  go on.</p>", ["Click <tag-0>Save</tag-0> to go on."]),
        ("<li><a href=x>\n <i class=icon></i> Home </a></li>", ["Home"]),
        ("<a href=a>One</a> | <a href=b>Two</a>", ["One", "Two"]),
        ("<b>Very</b> <i>good</i>", ["<tag-0>Very</tag-0> <tag-1>good</tag-1>"]),
        ("<p>Run <code>a <b>b</b></code> now", ["Run {tag-0} now"]),
        ('<p>Use <span translate="NO">Acme <b>Drive</b></span> daily.', ["Use {tag-0} daily."]),
        ('<p translate="no">Acme<p>Hello', ["Hello"]),
        ('<ul><li class="x notranslate">Acme<li>Hello</ul>', ["Hello"]),
        ('<div translate="no"><img alt="Acme">Acme <b translate="yes">Hello</b> Acme</div>', ["Hello"]),
        ("<script>a = '<p>Hi</p>'</script><style>b{}</style><pre>Hi</pre><!-- Hi --><textarea><p>Hi</textarea>", []),
        ('<meta name=description content="A page"><meta name=author content=Ann>', ["A page"]),
        ("<input type=submit value=Go><input type=submit name=a value=Go><input placeholder=Name>", ["Go", "Name"]),
        ("One line<br>\nAnother", ["One line\n Another"]),
        ("{% if a > b %}Hello {{ user }}!{% else %}Bye<?php $a->b(); ?>{% endif %}", ["Hello {tag-0}!", "Bye"]),
        ("Write &lt;tag-0&gt; here", ["Write {tag-0} here"]),
        ("a < b & c", ["a < b & c"]),
    ],
)
def test_only_text_for_readers_is_a_segment(page, expected):
    assert texts("html", page) == expected
    assert structure(filled("html", page)) == structure(page)


def test_markup_moves_with_its_words_and_takes_its_translated_attributes_along():
    page = '<p>The <a href="x" title=Colour>red</a> <b>bird</b>.</p>'
    translations = ["El <tag-1>pájaro</tag-1> <tag-0>rojo</tag-0>.", 'El "color"']
    assert filled("html", page, translations) == (
        '<p>El <b>pájaro</b> <a href="x" title="El &quot;color&quot;">rojo</a>.</p>'
    )


@given(st.lists(st.sampled_from(["<tag-0>", "</tag-0>", "{tag-1}", "<p>", "&amp;", "'\"", "word ", "\n", "-->"])))
def test_no_translation_changes_the_structure(pieces):
    page = "<p>A <a href=x title='Title'>link</a> and <code>code</code> here.</p><p>42</p>"
    text = "".join(pieces)
    assert sorted(structure(filled("html", page, [text, text]))) == sorted(structure(page))


def test_the_page_states_its_new_language_and_direction():
    page = '<html lang="en"><p>Hello</p></html>'
    assert filled("html", page, language="de") == '<html lang="de"><p>HELLO</p></html>'
    assert filled("html", page, language="arb_Arab").startswith('<html dir="rtl" lang="ar')
    assert parse("html", page).direction.source_lang == "en"


def test_a_declared_charset_is_read_and_kept():
    page = '<meta charset="iso-8859-1"><p>Café</p>'.encode("latin-1")
    assert texts("html", page) == ["Café"]
    assert filled("html", page, ["Café Ж"]) == page.replace(b"\xe9", b"\xe9 &#1046;")


@pytest.mark.parametrize(
    "rest", ["<!-- never closed", "<script>a = 1", '<a href="x>Go</a>', "<div>" * 3000, "<![what[ x ]]>"]
)
def test_broken_pages_are_refused_with_their_line(rest):
    with pytest.raises(UserError, match=r"a\.html, line 3: "):
        parse("html", f"<p>One\n<p>Two\n{rest}")


@pytest.mark.parametrize(
    "expected",
    [
        '<i class="big material-icons" title="GO">home</i> A DOG <mat-icon>search</mat-icon> RUNS',
        "A <ruby>WORD<rp>(</rp><rt>reading</rt><rp>)</rp></ruby> HERE",
        '<track label="CAPTIONS"><th abbr="AGE">ITS AGE</th>',
        '<html lang="en"><p lang="de">SAY <i lang="fr">oui</i> <b lang="en-gb">NOW</b></p><a lang="it">italiano</a>',
    ],
)
def test_icons_readings_and_foreign_phrases_stay(expected):
    assert filled("html", expected.lower(), language="") == expected


@pytest.mark.parametrize(
    ("translation", "kinds"), [("Sieh <tag-0>hier</tag-0> nach.", []), ("Sieh nach.<tag-0></tag-0>", ["empty_tags"])]
)
def test_a_link_that_loses_its_words_is_reported(translation, kinds):
    filled = parse("html", "<p>Look <a href=x>here</a> now.</p>").fill([Translation(translation, 0.0)], "de")
    assert [issue.kind for issue in filled.issues.values()] == kinds

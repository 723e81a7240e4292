import unicodedata

import pytest

from nmt_jax.text import profile
from nmt_jax.text.characters import CharacterNormaliser

ENGLISH = 'It\'s a "well-known" café, they say: fine, no?'
PERSIAN, SINHALA, FAMILY = "می\u200cخواهم", "ශ්\u200dරී", "👨\u200d👩\u200d👧"


def trained_on(line):
    return CharacterNormaliser.from_profile(profile.measure([line] * 200, [""] * 200, is_all_text=True).source)


def nfd(text):
    return unicodedata.normalize("NFD", text)


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        (nfd("a café"), "a café"),
        ("\ufeffca\xadf\u200bé\u200e \u202bno\u202c", "café no"),
        ("a\xa0café \u202f no", "a café no"),
        ("a  café", "a café"),
        ("It’s “well‑known” – „no“", 'It\'s "well-known" - "no"'),
        ("fine—no", "fine, no"),
        ("ﬁne， ｎｏ？", "fine, no?"),
        ("fi\u200cne", "fine"),
    ],
)
def test_variants_become_what_the_model_saw(text, clean):
    assert trained_on(ENGLISH).normalise(text) == clean


@pytest.mark.parametrize(
    "line",
    [
        nfd("Příliš žluťoučký kůň"),
        "Ch’aska, 'quoted'",
        "Ma\u02bcya",
        "« Où\xa0? »",
        "他说：“你好，世界！”……",
        "ខ្ញុំ\u200bស្រលាញ់",
        "\u0958लम",  # NFC would decompose this.
        "م\u0651\u064e",  # NFC would swap these marks.
    ],
)
def test_the_training_text_itself_is_not_changed(line):
    assert trained_on(line).normalise(line) == line


def test_text_goes_towards_an_unusual_training_text():
    assert trained_on(nfd("kůň")).normalise("kůň") == nfd("kůň")
    assert trained_on(nfd("がき")).normalise("が") == nfd("が")
    assert trained_on("it’s").normalise("it's") == "it’s"


@pytest.mark.parametrize("text", [PERSIAN, SINHALA, FAMILY, f"a {FAMILY} b"])
def test_a_joiner_that_means_something_is_kept(text):
    assert trained_on(ENGLISH).normalise(text) == text


def test_a_vocabulary_shows_the_spelling_only_if_it_was_learnt_from_raw_text():
    subwords, text = ["'", "'s", "é", "café", '"'], nfd("“café’s”\xad")
    assert CharacterNormaliser.from_subwords(subwords, shows_spelling=True).normalise(text) == '"café\'s"'
    assert CharacterNormaliser.from_subwords(subwords, shows_spelling=False).normalise(text) == nfd('"café’s"')


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("caf&eacute; &Eacute;t&#233;", "café Été"),
        ("it&#39;s soft&shy;ware", "it's soft\xadware"),
        ("a&nbsp;b &amp; R&amp;D &agrave; &lt;b&gt;", None),
        ('<a title="caf&eacute;"> `caf&eacute;` x&nosuch;', None),
    ],
)
def test_only_entities_that_spell_a_word_are_decoded(text, expected):
    assert trained_on(ENGLISH).unescape_words(text) == (expected or text)


def test_a_model_of_escaped_text_reads_its_apostrophes():
    assert trained_on("it &apos;s").unescape_words("it&apos;s") == "it&apos;s"

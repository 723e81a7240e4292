import unicodedata

import pytest

from nmt_jax.text import casing


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("ılık bir içecek", "tr", "ILIK BİR İÇECEK"),
        ("bir", "tur_Latn", "BİR"),
        ("bir", "", "BIR"),
        ("Maße", "de", "MAẞE"),
        ("τσάι ή καφές", "el", "ΤΣΑΪ Ή ΚΑΦΕΣ"),
        ("προϊόν", "el", "ΠΡΟΪΟΝ"),
        ("გამარჯობა ok", "ka", "გამარჯობა OK"),
        ("příliš 5 µm 猫", "cs", "PŘÍLIŠ 5 µM 猫"),
        (unicodedata.normalize("NFD", "café"), "fr", unicodedata.normalize("NFD", "CAFÉ")),
    ],
)
def test_upper(text, language, expected):
    assert casing.upper(text, language) == expected


def test_lower():
    assert casing.lower("ILIK BİR", "tr") == "ılık bir"
    assert casing.lower("IN İZMİR", "en") == "in izmir"
    assert casing.lower("ΚΑΦΕΣ", "el") == "καφες"


@pytest.mark.parametrize(
    ("text", "language", "expected"),
    [
        ("¿qué?", "es", "¿Qué?"),
        ("iyi", "tr", "İyi"),
        ("ijs", "nl", "IJs"),
        ("eBay is", "en", "eBay is"),
        ("3 dogs", "en", "3 dogs"),
        ("გამარჯობა", "ka", "გამარჯობა"),
    ],
)
def test_capital_start(text, language, expected):
    assert casing.with_capital_start(text, language) == expected


def test_only_english_gets_title_case():
    assert casing.title_case("the 3rd map of eBay's well-known town to", "en") == (
        "The 3rd Map of eBay's Well-Known Town To"
    )
    assert casing.title_case("Neue Datei öffnen", "de") == "Neue Datei öffnen"

import pytest

from nmt_jax.text import terms


@pytest.mark.parametrize(
    ("text", "term", "form"),
    [
        ("Zwei Hunde rennen.", "Hund", "Hunde"),
        ("mit den Bällen", "Ball", "Bällen"),
        ("Ein Tennisspieler lacht.", "Spieler", "Tennisspieler"),
        ("die Hundeleine", "Hund", "Hundeleine"),
        ("mit Strohhüten", "Hut", "Strohhüten"),
        ("wurde gespeichert", "speichern", "gespeichert"),
        ("casas rojas", "rojo", "rojas"),
        ("Él habla.", "hablar", "habla"),
        ("bez ženy", "žena", "ženy"),
        ("с книгой", "книга", "книгой"),
        ("auf der externen Festplatte", "externe Festplatte", "externen Festplatte"),
        ("das Benutzerkonto", "Benutzer Konto", "Benutzerkonto"),
        ("Can x", "can", "Can"),
        ("ZWEI HUNDE", "Hund", "HUNDE"),
        ("zwei iPhones", "iPhone", "iPhone"),
        ("MEIN IPHONE", "iPhone", "IPHONE"),
        ("我的硬盘坏了", "硬盘", "硬盘"),
        ("in C++.", "C++", "C++"),
    ],
)
def test_a_term_is_found_inflected_and_in_compounds(text, term, form):
    assert terms.find_form(text, term) == form


@pytest.mark.parametrize(
    ("text", "term"),
    [
        ("die Daten", "Datei"),
        ("der Benutzer", "Nutzer"),
        ("die Kontrolle", "Konto"),
        ("eine Hütte", "Hut"),
        ("eine Karte", "Art"),
        ("er arbeitet", "Arbeit"),
        ("un canto", "can"),
        ("auf github", "GitHub"),
        ("MP34", "MP3"),
        ("in C#", "C++"),
        ("我的盘子很硬", "硬盘"),
    ],
)
def test_another_word_is_not_taken_for_a_term(text, term):
    assert not terms.has_form(text, term)


def test_hints_keep_the_form_that_models_are_trained_on():
    assert "dog" + terms.hint("Hund") == "dog[= Hund]"
    assert terms.HINT.findall("a dog[= Hund] [x]") == ["Hund"]


@pytest.mark.parametrize(
    ("singular", "plural"),
    [("customer", "customers"), ("box", "boxes"), ("entry", "entries"), ("ID", "IDs"), ("servidor", "servidores")],
)
def test_a_plural_in_s_has_its_singular(singular, plural):
    assert singular in terms.possible_singulars(plural)


@pytest.mark.parametrize(("other", "word"), [("new", "news"), ("it", "its"), ("plan", "planes"), ("pas", "pass")])
def test_a_word_that_only_looks_like_a_plural_has_none(other, word):
    assert other not in terms.possible_singulars(word)

import pytest

from nmt_jax.text import numbers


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


@pytest.mark.parametrize(
    ("source", "language", "right", "wrong"),
    [
        ("2 dogs run.", "de", "Zwei Hunde laufen.", "Drei Hunde laufen."),
        ("with 2 dogs", "cs", "se dvěma psy", "se psy"),
        ("3 cats and 3 dogs", "spa_Latn", "tres gatos y tres perros", "tres gatos y perros"),
        ("25 dogs", "zh", "二十五只狗", "五十二只狗"),
        ("2 dogs", "fi", "kaksi koiraa", "3 koiraa"),
        ("the 3rd day", "ru", "третий день", "пятый день"),
        ("at 3 pm", "de", "um 15 Uhr", "um 16 Uhr"),
        ("at 3:30 p.m.", "fr", "à 15h30", "à 15h45"),
        ("um 15:00 Uhr", "en", "at 3 pm", "at 5 pm"),
        ("3 million people", "zh", "300万人", "400万人"),
        ("1.5 billion", "es", "1.500 millones", "1.600 millones"),
        ("in the 1990s", "es", "en los años 90", "en los años 80"),
        ("on 2020-01-05", "de", "am 5. Januar 2020", "am 5.2.2020"),
        ("on 5/3/2004", "es", "el 3/5/2004", "en/5 3/2004"),
        ("$1,234.50", "de", "1.234,50 $", "$1,234,50"),
        ("1.85m tall", "es", "1,85 m de alto", "185 de alto"),
        ("1.85m people", "es", "1.850.000 personas", "185 personas"),
        ("page 7", "es", "página 7", "página 7 7"),
        ("100,100 men", "fr", "100 100 hommes", "100 hommes"),
        ("38.96 m", "de", "38,96 m", "38 96 m"),
        ("am 5.1.2020", "en", "on January 5, 2020", "on January 6, 2020"),
    ],
)
def test_a_number_may_take_the_form_of_the_target_language(source, language, right, wrong):
    assert not numbers.numbers_differ(source, right, language)
    assert numbers.numbers_differ(source, wrong, language)


@pytest.mark.parametrize("language", ["ar", "cs", "de", "en", "es", "fr", "it", "nl", "pl", "pt", "ru", "tr"])
def test_a_dropped_small_number_is_noticed_where_its_words_are_known(language):
    assert all(numbers.numbers_differ(f"{number} x", "x", language) for number in range(101))

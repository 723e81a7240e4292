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

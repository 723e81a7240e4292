"""Two scripts of one language are never taken for each other, however their tags are spelled."""

import itertools

import pytest

from nmt_jax.text import languages

# The codes of a row name one language in one script, and no two rows do.
WRITINGS = [
    ["sr", "sr_RS", "sr-Cyrl", "srp_Cyrl", "sr@ijekavian", "sr-Cyrl-SP", "sr_RS.UTF-8"],
    ["sr@latin", "sr_RS@latin", "sr_RS.UTF-8@latin", "sr@Latn", "sr-Latn", "srp_Latn", "sr@ijekavianlatin", "sr-ME"],
    ["zh", "zh-CN", "zh_SG", "zh-Hans", "zho_Hans", "zh-Hans-TW", "zh-CHS"],
    ["zh-TW", "zh_HK", "zh-Hant", "zho_Hant", "zh_Hant_CN", "zh-CHT", "zh_TW.Big5"],
    ["uz", "uz_UZ", "uz-Latn", "uz@latin"],
    ["uz@cyrillic", "uz_UZ@cyrillic", "uz-Cyrl"],
    ["pa", "pa-IN", "pan_Guru"],
    ["pa-PK", "pa-Arab"],
    ["tt@iqtelif", "tt-Latn"],
    ["tt", "tt_RU"],
    ["ko", "ko-KR", "kor_Hang"],
    ["de", "de-AT", "deu_Latn", "de_DE@euro"],
    ["ca", "ca@valencia"],
]


def test_codes_are_the_same_exactly_if_language_and_script_are():
    rows = {code: row[0] for row in WRITINGS for code in row}
    for first, second in itertools.product(rows, repeat=2):
        is_same = rows[first] == rows[second]
        assert (languages.same(first, second), languages.differ(first, second)) == (is_same, not is_same), (
            first,
            second,
        )


def test_a_language_whose_usual_script_is_unknown_fits_any():
    assert languages.same("aaa", "aaa-Deva")
    assert not languages.same("aaa-Latn", "aaa-Deva")


def test_a_locale_has_a_standard_tag_with_its_script():
    locales = ["sr@latin", "sr_RS.UTF-8@latin", "uz@cyrillic", "de_DE@euro", "ca@valencia"]
    assert list(map(languages.standardize, locales)) == ["sr-Latn", "sr-Latn-RS", "uz-Cyrl", "de-DE", "ca-valencia"]


@pytest.mark.parametrize("text", ["it@example.org", "en.txt", "de_DE.po", "@latin"])
def test_an_address_or_a_file_name_is_no_locale(text):
    assert not languages.primary(text)


def test_a_model_is_asked_for_the_script_of_a_locale():
    assert languages.offered_for("sr@latin", ["srp_Cyrl", "hrv_Latn"]) is None
    assert languages.offered_for("sr_RS@latin", ["srp_Cyrl", "srp_Latn"]) == "srp_Latn"


def test_a_column_is_picked_by_its_script():
    assert languages.pick("zh-Hant", ["en", "zh-CN", "zh-TW"]) == "zh-TW"
    assert languages.pick("zh", ["en", "zh-CN", "zh-TW"]) == "zh-CN"
    assert languages.pick("zh", ["en", "zh-TW"]) == "zh-TW"
    assert languages.pick("zh-TW", ["en", "zh-CN"]) is None

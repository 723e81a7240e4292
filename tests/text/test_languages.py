"""A language's tag finds the code that a model has for it."""

from pathlib import Path

import pytest

from nmt_jax.text import languages

FLORES = [
    "aka_Latn",
    "arb_Arab",
    "arb_Latn",
    "arz_Arab",
    "kor_Hang",
    "nno_Latn",
    "nob_Latn",
    "pbt_Arab",
    "pes_Arab",
    "prs_Arab",
    "spa_Latn",
]
FLORES += ["srp_Cyrl", "swh_Latn", "tgl_Latn", "twi_Latn", "yue_Hant", "zho_Hans", "zho_Hant", "zsm_Latn"]


@pytest.mark.parametrize(
    "case",
    [
        "es=spa_Latn",
        "ES-419=spa_Latn",
        "spa-latn=spa_Latn",
        "ar=arb_Arab",
        "ar-Latn=arb_Latn",
        "arz=arz_Arab",
        "zh=zho_Hans",
        "zh-TW=zho_Hant",
        "cmn=zho_Hans",
        "yue=yue_Hant",
        "ko=kor_Hang",
        "no=nob_Latn",
        "nb=nob_Latn",
        "nn=nno_Latn",
        "ps=pbt_Arab",
        "fa=pes_Arab",
        "fa-AF=prs_Arab",
        "prs=prs_Arab",
        "ak=aka_Latn",
        "tw=twi_Latn",
        "fil=tgl_Latn",
        "ms=zsm_Latn",
        "sw=swh_Latn",
        "sr=srp_Cyrl",
        "sr-Latn=",
        "apd=",
        "de=",
        "Spanish=",
        "qaa=",
    ],
)
def test_a_tag_finds_its_flores_code(case):
    tag, code = case.split("=")
    assert languages.offered_for(tag, FLORES) == (code or None)


@pytest.mark.parametrize("case", ["arb_Arab=ar", "nso_Latn=ns", "nob_Latn=no", "zho_Hant=zh", "tgl_Latn=tl"])
def test_a_flores_code_finds_a_short_one(case):
    tag, code = case.split("=")
    assert languages.offered_for(tag, ["ar", "no", "ns", "tl", "zh"]) == code


def test_each_flores_code_finds_itself_when_written_as_a_tag():
    file = Path(__file__).parents[3] / "shared/data/serval/flores200languages.csv"
    if not file.exists():
        pytest.skip(f"{file} is not there.")
    codes = [line.rpartition(",")[2].strip() for line in file.read_text("utf-8").splitlines()[1:]]
    assert [languages.offered_for(code.replace("_", "-") + "-x-a", codes) for code in codes] == codes


def test_a_new_language_gets_a_code_of_the_same_form_and_its_relatives():
    tags = ["sr-Latn", "apd", "qaa", "Klingon"]
    assert [languages.code_like(tag, FLORES) for tag in tags] == ["srp_Latn", "apd_Arab", "qaa_Latn", ""]
    assert [languages.relatives(tag, FLORES) for tag in tags] == [["srp_Cyrl"], ["arb_Arab", "arz_Arab"], [], []]


def test_a_group_is_not_one_language():
    assert [code for code in ("en", "roa", "mul", "gmq", "ROMANCE", "") if languages.is_one_language(code)] == ["en"]


@pytest.mark.parametrize(("tag", "code"), [("pt-BR", "pob"), ("pt", "por"), ("pt-PT", "por"), ("pob", "pob")])
def test_opus_has_a_code_of_its_own_for_brazil(tag, code):
    assert languages.offered_for(tag, ["pob", "por"]) == code

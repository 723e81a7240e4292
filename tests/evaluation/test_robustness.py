"""The robustness table, for made-up systems whose results are known, and through `evaluate`."""

import json
import unicodedata

import pytest
import regex

import nmt_jax
from nmt_jax import UserError
from nmt_jax.evaluation.perturbations import Materials, Pair
from nmt_jax.evaluation.robustness import RobustnessTest
from tests import helpers

WORDS = {"the": "der", "small": "kleine", "horse": "pferd", "sees": "sieht", "follows": "folgt", "near": "nahe"}
SOURCES = [
    f"The small horse {verb} {thing} near the horse."
    for verb in ("sees", "follows")
    for thing in ("Tom", "Anna", "12", "the horse", "Tom's horse")
]


def word_for_word(line):
    """Translates the words that it knows in their case, and copies all else."""

    def translate(match):
        word = WORDS.get(match[0].lower(), match[0])
        return word.upper() if match[0].isupper() else word.title() if match[0].istitle() else word

    return regex.sub(r"\p{L}+", translate, line)


def forgetful(line):
    """Drops all but the words that it knows in their usual case, and always writes a sentence."""
    known = [word for word in line.rstrip(".").split() if word in (*WORDS, "The", "Tom", "Tom's", "Anna", "12")]
    return word_for_word(" ".join(known * (3 if len(line.split()) == 1 else 1))) + "."


PAIRS = [Pair(source, [word_for_word(source)]) for source in SOURCES]


def rows(system, pairs=PAIRS, languages=("en", "de")):
    test = RobustnessTest(pairs, *languages)
    return {row.name: row for row in test.rows(test.outcomes(lambda lines: list(map(system, lines))))}


def test_a_system_that_copies_what_it_does_not_know_keeps_everything():
    values = {name: row.value for name, row in rows(word_for_word).items() if not name.startswith("accelerators")}
    for name, value in values.items():
        if name.endswith(("kept", "translated", "no_stop_added", "in_capitals", "copied")):
            assert value == 100, name
        elif name.endswith("bleu_change"):
            assert value == 0, name
    for name in ("clean.bleu", *(f"{kind}.bleu_share" for kind in ("capitals", "title_case", "no_stop", "lower_case"))):
        assert values[name] == pytest.approx(100), name
    assert values["single_words.repeated"] == values["soft_hyphens.same"] == values["unicode_form.same"] == 0
    assert values["typo.bleu_share"] < 90


def test_a_system_that_drops_what_it_does_not_know_keeps_nothing():
    values = {name: row.value for name, row in rows(forgetful).items()}
    for name, value in values.items():
        if name.endswith(("kept", "translated", "no_stop_added", "copied")):
            assert value == 0, name
    assert values["clean.bleu"] == pytest.approx(100)
    assert values["capitals.bleu_share"] < 5
    assert values["no_stop.bleu_share"] == pytest.approx(100)  # An added stop counts in its own row alone.
    assert values["single_words.repeated"] == 100


def test_a_system_that_copies_its_input_translates_nothing():
    table = rows(str)
    assert [table[f"{name}.translated"].value for name in ("angle_brackets", "braces", "icu")] == [0, 0, 0]


def test_a_system_that_normalises_gives_the_clean_translation():
    table = rows(lambda line: word_for_word(regex.sub(r"\p{Cf}", "", unicodedata.normalize("NFKC", line))))
    for name in ("unicode_form", "soft_hyphens", "no_break_spaces", "direction_marks", "quotes"):
        assert table[f"{name}.same"].value == 100, name


def test_a_shared_name_is_swapped_and_other_lines_get_one():
    cases = RobustnessTest(PAIRS, "en", "de").cases["names"]
    swapped = [case for case in cases if case.references]
    assert (len(cases), len(swapped)) == (10, 4)
    assert all(case.undo(case.text) == case.clean != case.text for case in swapped)
    assert all(set(regex.findall(r"\w+", case.text)) & set(Materials().names.split()) for case in cases)


def test_rows_that_do_not_apply_say_why():
    pairs = [
        ("我昨天看见了一只小狗。", "I saw a small dog yesterday."),
        ("今天 Tom says 天气真的很好。", "The weather is good today."),
    ]
    from_chinese = rows(lambda _: pairs[0][1], [Pair(zh, [en]) for zh, en in pairs], ("zh", "en"))
    for name in ("capitals.bleu_share", "names.kept", "typo.bleu_share", "single_words.repeated"):
        assert (from_chinese[name].value, from_chinese[name].lines) == (None, 0)
        assert from_chinese[name].note
    assert from_chinese["emoji.kept"].lines == from_chinese["no_stop.bleu_share"].lines == 2
    into_chinese = rows(lambda _: pairs[0][0], [Pair(en, [zh]) for zh, en in pairs], ("en", "zh"))
    assert into_chinese["capitals.in_capitals"].note == "the target has no case"


def test_turkish_capitals_keep_their_dots():
    cases = RobustnessTest([Pair("Işık iyi.", ["The light is good."])], "tr", "en").cases
    assert [cases[name][0].text for name in ("capitals", "title_case", "lower_case")] == [
        "IŞIK İYİ.",
        "Işık İyi.",
        "ışık iyi",
    ]


def test_a_large_test_set_is_sampled_alike_each_time():
    pairs = [Pair(source, [target]) for source, target in helpers.pairs(60, seed=1)]
    first, second = (RobustnessTest(pairs, "en", "es", max_lines=20).cases for _ in range(2))
    assert len(first["clean"]) == 20
    assert all([case.text for case in first[name]] == [case.text for case in second[name]] for name in first)


def test_the_command_prints_the_table_and_its_json(cli, trained, tmp_path):
    test = helpers.write_lines(tmp_path / "test.tsv", map("\t".join, helpers.pairs(3, seed=5)))
    flags = f"--model={trained}", f"--test={test}", "--robustness", "--beam=1", "--as_is"
    record = json.loads(cli("evaluate", *flags, "--json").out)["robustness"]
    assert record["emoji.kept"] == {"value": 0, "lines": 3}
    assert record["no_question_mark.bleu_share"] == {"value": None, "lines": 0, "note": "no line has one"}
    result = cli("evaluate", *flags)
    assert regex.search(r"\nEmoji +kept +3 +0\.0%\n", result.out)
    assert "Line " not in result.err


def test_hypotheses_are_refused():
    with pytest.raises(UserError, match=r"robustness.* rewrites the test set for a model"):
        nmt_jax.evaluate(test=[("a", "b")], hypotheses=["b"], robustness=True)

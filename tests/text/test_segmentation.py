"""A line is split into sentences in any script, and nothing is lost."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax.text import profile, segmentation


@given(st.text('ab A.!?,。 \t"1', min_size=1).filter(str.strip), st.integers(1, 20))
def test_splitting_loses_no_character(line, max_length):
    parts = segmentation.split(line, lambda text: len(text) <= max_length).texts
    assert "".join(parts) == line
    assert all(len(part.strip()) <= max_length for part in parts)


@pytest.mark.parametrize(
    ("line", "count"),
    [
        ("It rained. We stayed in. Tea was hot.", 3),
        ("Dr. Lee paid 3.50, e.g. for J. Smith.", 1),
        ('"Stop!" she said. Why?', 2),
        ("Hi. I like Tom. I am 20. So am I. He is in the USA. 20 people came.", 6),
        ("it rained. we saw dr. lee. tea was hot.", 3),
        ("1. See No. 5 and Fig. 2, etc. and go.", 1),
        ("下雨了。我们在家。", 2),
    ],
)
def test_sentences_are_found(line, count):
    assert len(segmentation.split(line, lambda _: True).texts) == count


def test_an_ordinal_ends_no_sentence_where_it_has_a_dot():
    assert len(segmentation.split("Er kam am 20. Mai. Gut.", lambda _: True, "de").texts) == 2


@pytest.mark.parametrize(
    ("line", "parts"),
    [
        ('<a title="A. B">Go.</a> Now www.a.b. End', ['<a title="A. B">Go.</a> ', "Now www.a.b. ", "End"]),
        ("下雨了。我们在家！好吗？", ["下雨了。", "我们在家！", "好吗？"]),
        ("雨です。「家にいる。」そうです。", ["雨です。", "「家にいる。」", "そうです。"]),
        ("هل تمطر؟ نعم. حسنا", ["هل تمطر؟ ", "نعم. ", "حسنا"]),
        ("ฝนตกหนักมาก เราอยู่ที่บ้าน", ["ฝนตกหนักมาก ", "เราอยู่ที่บ้าน"]),
    ],
)
def test_splitting_in_any_script_cuts_no_placeholder(line, parts):
    assert segmentation.split(line, lambda text: len(text) < 16).texts == parts


@pytest.mark.parametrize(
    "sentences",
    [
        ["Take vitamin C. ", "The nurse is J. A. Smith."],
        ["「こんにちは。」と彼は言った。", "ペンです．", "本です．"],
        ["你好!", "价格是3.5元?", "是的"],
        ["เขาเป็น ดร. สมชาย ที่ กทม. ครับ"],
    ],
)
def test_a_mark_ends_a_sentence_only_where_a_reader_would_say_so(sentences):
    assert segmentation.split("".join(sentences), lambda _: True).texts == sentences


def test_a_run_of_flags_is_split_between_flags():
    parts = segmentation.split("🇩🇪🇫🇷🇪🇸" * 37, lambda text: len(text) < 20).texts
    assert all(len(part) % 2 == 0 for part in parts)


@pytest.mark.parametrize(
    ("language", "text"),
    [
        ("en", "He works at Acme Inc. Europe in Rome.|It is big."),
        ("en", "He works at Acme Inc.|She does not."),
        ("en", "Ask Smith & Co. Ltd. London or the U.S. Army, e.g. The Rangers, at 9 a.m. Monday."),
        ("en", "I live in the U.S.|We met at 9 p.m.|It was on Main St.|They were in St. Louis."),
        ("en", "IT IS LATE.|MR. LEE OF ACME INC. EUROPE IS HERE.|HE IS AT ACME INC.|SHE IS NOT."),
        ("en", "we met at 9 a.m. in the u.s.|it was cold.|so am i.|see acme inc. europe."),
        ("en", "i saw Tom.|he was fine."),
        ("en", "So good 😀|We loved it :)|It was I ❤️ The Beatles day"),
        ("en", "Great!😀|See you."),
        ("en", "It is **late. Go** now.|See [this. That](http://a.b).|Run `a. B` now.|*Yes.*|No."),
        ("de", "Die Müller GmbH & Co. KG hat z.B. Äpfel für 3 Mio. Euro usw.|Das ist gut."),
        ("es", "La Sra. Ruiz vive en EE. UU. desde mayo.|J. De la Cruz trabaja en Acme S.A. Madrid."),
        ("cs", "Přijel např. Ing. Novák.|Je tu."),
        ("ru", "Он живёт на ул. Мира, т.е. В центре.|Это хорошо."),
    ],
)
def test_abbreviations_case_emoji_and_markdown(language, text):
    parts = segmentation.split(text.replace("|", " "), lambda _: True, language).texts
    assert [part.strip() for part in parts] == text.split("|")


def test_the_profile_tells_the_first_word_of_a_sentence_from_a_name():
    lines = ["People like Europe.", "Europe has people.", "See the Army.", "I see an army."] * 3
    side = profile.measure(lines, lines, is_all_text=True).source
    ends = ("Inc. People like it.", "Inc. Europe now.", "Inc. Army now.", "😀 See you soon")
    counts = [len(segmentation.split(f"It is Acme {end}", lambda _: True, "en", side).texts) for end in ends]
    assert counts == [2, 1, 1, 2]


def test_a_long_sentence_is_halved_outside_a_pair_of_marks():
    parts = segmentation.split("we like **big, red dogs** a lot", lambda text: len(text) < 25).texts
    assert any("**big, red dogs**" in part for part in parts)

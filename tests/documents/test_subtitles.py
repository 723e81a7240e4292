"""Subtitles, against pysubs2's reading of them."""

import pysubs2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax.errors import UserError
from tests.documents.fakes import filled, parse, texts


def srt(*cues, pause=0):
    starts = [number * (2 + pause) for number in range(len(cues))]
    timings = [f"00:00:{start:02},000 --> 00:00:{start + 2:02},000" for start in starts]
    return "".join(
        f"{number}\n{timing}\n{cue}\n\n" for number, (timing, cue) in enumerate(zip(timings, cues, strict=True), 1)
    )


def timings(text):
    return [(event.start, event.end) for event in pysubs2.SSAFile.from_string(text, "srt")]


@pytest.mark.parametrize(
    ("cues", "expected"),
    [
        (
            ["<i>Open the\nmenu</i>", "and go <b>there</b>.", "Done."],
            ["Open the menu and go <tag-0>there</tag-0>.", "Done."],
        ),
        (["- Is it\nready?\n- Yes"], ["Is it ready?", "Yes"]),
        (["I was...", "...going home.", "Well...", "No."], ["I was going home.", "Well...", "No."]),
        (["[door opens]", "ANNA: Hello", "BEN: Hi"], ["[door opens]", "ANNA: Hello", "BEN: Hi"]),
        (["we go", "we go", "we go\nhome now", "home now"], ["we go"] * 3 + ["home now"] * 2),
        (["我们明天", "去北京。"], ["我们明天去北京。"]),
        (["It was in", "1984", "or so."], ["It was in 1984 or so."]),
        (["♪ La la ♪", "♪ And more ♪"], ["La la", "And more"]),
    ],
)
def test_a_sentence_is_one_segment(cues, expected):
    assert texts("srt", srt(*cues)) == expected


def test_a_long_pause_ends_a_sentence():
    assert texts("srt", srt("Chapter one", "the start", pause=5)) == ["Chapter one", "the start"]


def test_a_translation_is_cut_at_its_punctuation_and_tags_stay_in_their_cue():
    text = srt("<i>When the sun is up,</i>", "the bird flies <b>far</b> away.")
    translation = "Cuando sale <tag-0>el sol, el pájaro</tag-0> vuela muy lejos."
    assert filled("srt", text, [translation]) == srt(
        "<i>Cuando sale <b>el sol,</b></i>", "<b>el pájaro</b> vuela muy lejos."
    )


@given(st.lists(st.sampled_from(["word", "日本語", "a,", "-->", "\n\n", "7"]), max_size=8))
def test_no_translation_loses_a_cue_or_a_word(words):
    text = srt("<i>One two\nthree</i>", "four five", "six\nseven.")
    translated = filled("srt", text, [" ".join(["x", *words])])
    assert timings(translated) == timings(text)
    assert all(event.plaintext.strip() for event in pysubs2.SSAFile.from_string(translated, "srt"))
    assert translated.count("\n\n") == 3
    assert translated.count("word") >= words.count("word")
    assert translated.count("<i>") == translated.count("</i>") == 1


def test_files_as_players_take_them():
    text = "00:00:01.5 --> 00:00:02.0\nOne.\n2\n0:00:03,000 --> 0:00:04,000 X1:1\n\nTwo.\n\n\n"
    text += "3\n00:00:05,000 --> 00:00:06,000\n"
    assert filled("srt", text) == text.replace("One", "ONE").replace("Two", "TWO")


def test_webvtt_keeps_its_other_blocks_and_escapes_its_text():
    text = "WEBVTT\nKind: captions\n\nNOTE a note\n\nintro\n00:01.000 --> 00:02.000 line:0\n<v Ann Lee>You &amp; me\n"
    assert texts("vtt", text) == ["You & me"]
    assert filled("vtt", text, ["Du & <ich>"]) == text.replace("You &amp; me", "Du &amp; &lt;ich&gt;")


@pytest.mark.parametrize(
    ("key", "text", "line"),
    [
        ("srt", "Hello\n" + srt("Hi"), 1),
        ("srt", srt("Hi") + "2\n00:00:0x,000 --> 00:00:04,000\nHo\n", 6),
        ("vtt", srt("Hi"), 1),
        ("vtt", "WEBVTT\n\nintro\nHello\n", 3),
    ],
)
def test_broken_files_are_refused_with_their_line(key, text, line):
    with pytest.raises(UserError, match=rf"a\.{key}, line {line}: "):
        parse(key, text)

"""A sentence that is wrapped over several lines is translated whole."""

import pytest

from nmt_jax.documents.line_wrapping import split_paragraphs


@pytest.mark.parametrize(
    ("text", "unwrapped"),
    [
        ("A man in a shirt is\r\n  on %s ladders.\n\nDone", ["A man in a shirt is on %s ladders.", "", "Done"]),
        ('See <a\nhref="b">it</a>\n{n, plural,\n other {x}}', ['See <a\nhref="b">it</a>', "{n, plural,\n other {x}}"]),
        ("Usage: a b\n  -a  show all files\n  -b  be brief", ["Usage: a b", "-a  show all files", "-b  be brief"]),
        ("Name: %s\nsize: %d\n", ["Name: %s", "size: %d", ""]),
    ],
)
def test_only_a_break_within_a_sentence_is_taken_out_and_each_comes_back(text, unwrapped):
    paragraphs = split_paragraphs(text)
    assert [paragraph.text for paragraph in paragraphs] == unwrapped
    assert "".join(paragraph.wrap(paragraph.text) for paragraph in paragraphs) == text
    assert "".join(paragraph.wrap(f"So {paragraph.text}") for paragraph in paragraphs).count("\n") == text.count("\n")


def test_an_item_of_a_list_does_not_continue_the_line_before():
    text = "a) open the door\nb) close the\nwindow now"
    assert [paragraph.text for paragraph in split_paragraphs(text)] == ["a) open the door", "b) close the window now"]

"""A marker that is left open never costs a verse."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from machine.corpora import UsfmStylesheet

from nmt_jax.corpora.verses.usfm import read_book
from tests.scripture.projects import job, pairs_in, project, structure
from tests.scripture.test_books import drafted

STYLESHEET = UsfmStylesheet("usfm.sty")
LATER = "\n\\v 2 Two men play.\n\\v 3 A woman sits.\n\\q1 She waits.\n\\p\n\\v 4 Children swim.\n"
LATER_VERSES = ["Two men play.", "A woman sits. She waits.", "Children swim."]
UNCLOSED = {  # The first verse as it is written, and its text.
    "fm": ("A dog runs\\fm \\f + \\fr 1:1 \\ft Or walks.\\f* on the beach.", "A dog runs on the beach."),
    "f": ("A dog runs.\\f + \\fr 1:1 \\ft Or walks.", "A dog runs."),
    "x": ("A dog runs.\\x - \\xo 1:1 \\xt Gen 2:3", "A dog runs."),
    "fig": ('A dog runs. \\fig A dog|src="dog.png" size="col"', "A dog runs."),
    "rq": ("A dog runs. \\rq Gen 2:3", "A dog runs."),
    "va": ("\\va 3 A dog runs.", "A dog runs."),
    "vp": ("\\vp 1b A dog runs.", "A dog runs."),
    "w": ('A \\w dog|strong="H3611" runs.', "A dog runs."),
    "wj": ("A dog \\wj runs.", "A dog runs."),
    "+nd": ("\\wj A \\+nd dog\\wj* runs.", "A dog runs."),
    "qt-s": ('A dog \\qt-s |who="Ruth" runs.', "A dog runs."),
    "esb": ("A dog runs. \\esb \\ms Dogs \\p They bark. \\p", "A dog runs."),
}


def verses(usfm):
    book = read_book(usfm, "a.SFM", 40, STYLESHEET)
    assert "".join(piece.raw for piece in book.pieces) == usfm
    return [passage.text for passage in book.passages if not passage.places[0].heading]


@pytest.mark.parametrize("marker", UNCLOSED)
def test_it_ends_by_the_next_verse_and_is_named_with_its_line(marker, caplog):
    written, text = UNCLOSED[marker]
    assert verses(f"\\id MAT\n\\c 1\n\\p\n\\v 1 {written}{LATER}") == [text, *LATER_VERSES]
    assert len(caplog.messages) == 1
    assert caplog.messages[0].startswith(f"a.SFM, line 4: \\{marker} is not closed.")


@pytest.mark.parametrize("marker", UNCLOSED)
def test_a_draft_keeps_every_verse(tmp_path, marker, caplog):
    source = project(tmp_path / "source", MAT=f"\\c 1\n\\p\n\\v 1 {UNCLOSED[marker][0]}{LATER}")
    draft = drafted(source, project(tmp_path / "target"), "MAT", styles=True)
    assert len(caplog.messages) == 1
    assert verses(draft) == [text.upper() for text in (UNCLOSED[marker][1], *LATER_VERSES)]
    assert [mark for mark in structure(draft) if mark.startswith("\\v ")] == ["\\v 1", "\\v 2", "\\v 3", "\\v 4"]
    assert len(caplog.messages) == 1  # The draft has no unclosed marker.


def test_read_and_build_pair_every_verse_and_blame_the_source(cli, tmp_path):
    source = project(tmp_path / "source", MAT=f"\\c 1\n\\p\n\\v 1 {UNCLOSED['fm'][0]}{LATER}")
    target = project(tmp_path / "target", MAT="\\c 1\n\\p\n\\v 1 eins\n\\v 2 zwei\n\\v 3 drei\n\\v 4 vier")
    output = cli("read", f"{source},{target}")
    assert output.out.splitlines()[1] == '{"source": "Two men play.", "target": "zwei"}'
    assert f"{source}/41MATP.SFM, line 4: \\fm is not closed" in output.err
    assert "kept 4, dropped 0" in output.err
    file = job(tmp_path, [source], [target], trainOnAll=True)
    output = cli("build", file, f"--workdir={tmp_path / 'run'}", "--prepare_only")
    assert output.err.count("41MATP.SFM, line 4: \\fm is not closed") == 1
    assert [text for text, _ in pairs_in(tmp_path / "run")] == ["A dog runs on the beach.", *LATER_VERSES]


@pytest.mark.parametrize(
    "usfm",
    [
        "\\v 1 \\wj Go\n\\v 2 now.\\wj*",
        "\\v 1 \\wj Go\\f + \\ft Or run \\fq go\\f*\\wj*\n\\v 2 \\add \\+nd now\\+nd*\\add*.",
        "\\v 1 \\va 3\\va* Go\\fm *\\fm*\n\\v 2 \\wj \\nd now\\nd*.",
        '\\tr \\tc1 \\v 1 \\w Go|strong="H1"\\w*\n\\tr \\tcr2 \\v 2 \\qt-s |who="A"\\*now.\\qt-e\\*',
    ],
)
def test_sound_markup_has_no_warning(usfm, caplog):
    assert verses(f"\\id MAT\n\\c 1\n\\p\n{usfm}\n") == ["Go", "now."]
    assert not caplog.messages


_STARTS = [f"\\{marker} " for marker in ("fm", "f +", "x -", "ft", "xt", "fig", "va", "w", "wj", "+nd", "+fm", "rq")]
_ENDS = [f"\\{marker}*" for marker in ("fm", "f", "x", "fig", "w", "wj", "+nd", "nd")]
_MARKUP = st.sampled_from([*_STARTS, *_ENDS, "word ", "3 ", "a|b ", "\\q1 ", "\\s ", "\\zown ", "\\esb ", "\\qt-s "])


@given(st.lists(st.lists(_MARKUP, max_size=6), min_size=1, max_size=3))
@settings(deadline=None, derandomize=True, max_examples=200)
def test_no_markup_reaches_into_the_next_verse(tails):
    body = "".join(f"\\v {number} verse{number} {''.join(tail)}\n" for number, tail in enumerate([*tails, []], 1))
    texts = verses(f"\\id MAT\n\\c 1\n\\p\n{body}")
    assert [text.split()[0] for text in texts] == [f"verse{number}" for number in range(1, len(tails) + 2)]

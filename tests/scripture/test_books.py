"""Drafted books. A "translation" here is its source in capitals, so the right place for each marker is known."""

import re
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st
from machine.scripture import book_id_to_number

from nmt_jax.corpora.verses.aligning import align_books
from nmt_jax.corpora.verses.ebible import Extract
from nmt_jax.corpora.verses.paratext import Paratext
from nmt_jax.inference.tag_projection import TagProjector
from nmt_jax.scripture.books import assemble_book
from nmt_jax.scripture.drafting import Draft, detect_normal_form
from nmt_jax.scripture.ranges import completions
from nmt_jax.scripture.usfm_writer import UsfmWriter, escape_text
from tests.helpers import shared, write_lines
from tests.scripture.projects import ENGLISH, ORIGINAL, VULGATE, empty_lines, project, structure


def capitals(text):
    return Draft(text.upper(), 1.0, [(word, word) for word in range(len(text.split()))])


def drafted(source, target, book, translate=capitals, notes={}, styles=False, chapters=None):  # noqa: B006
    source, target, number = Paratext(str(source)), Paratext(str(target)), book_id_to_number(book)
    rows = [part for row in align_books(source, target, [number]) for part in row.by_segment()]
    wanted = [row for row in rows if not chapters or row.places[0].chapter in chapters]
    drafts = {passage: translate(passage.text) for row in wanted for passage in row.sources if passage.text}
    return assemble_book(number, source, target, rows, UsfmWriter(drafts, notes, styles), completions(rows, drafts))


@pytest.fixture
def draft(tmp_path):
    def run(source, target=None, book="MAT", numberings=(ENGLISH, ENGLISH), **options):
        sides = {book: source}, {} if target is None else {book: target}
        folders = (
            project(tmp_path / name, kind, **books) for name, kind, books in zip("st", numberings, sides, strict=True)
        )
        return drafted(*folders, book, **options).removeprefix(f"\\id {book}\n").removesuffix("\n")

    return run


def upper(usfm):
    return re.sub(r"(\\\+?\w+)|\w+", lambda match: match[1] or match[0].upper(), usfm)


@pytest.mark.parametrize(
    "usfm",
    [
        "\\c 1\n\\tr \\tc1\n\\v 3 Goats \\tc2 ten\n\\tr \\tc1\n\\v 4 Sheep \\tc2 six",
        "\\h Name\n\\ip Intro\n\\c 1\n\\s Head\n\\q1\n\\v 1 one two,\n\\q2 three\n\\b\n\\q1 four five.\n\\v 2-3 six",
        "\\c 1\n\\p\n\\v 1 one\n\\s Head\n\\p two three\n\\v 3 four\n\\v 2 five\n\\v 2 six\n\\v 4\n\\c 2\n\\v 1 x",
        "\\c 1\n\\p\n\\v 1 one\n\\esb\n\\ms Side\n\\p Bar\n\\esbe\n\\v 2 two \\ts-s\\*three",
        "\\c 1\n\\q1\n\\v 1 太初有道，\n\\q2 道与神同在，\n\\q2 道就是神。",
    ],
)
def test_only_the_text_changes(draft, usfm):
    assert draft(usfm) == upper(usfm).replace("\\ts-S", "\\ts-s")


def test_remarks_stay_and_the_encoding_is_true(draft):
    assert draft("\\ide CP-1252\n\\rem check this\n\\h name") == "\\ide UTF-8\n\\rem check this\n\\h NAME"


NOTED = (
    "\\c 1\n\\q1\n\\v 1 so \\wj go, \\+nd lord\\+nd*\\wj*\\f + \\fr 1:1 \\ft or run\\f* \\w he|H1\\w* said\n\\q2 now"
)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "SO GO, LORD\\f + \\fr 1:1 \\ft or run\\f* HE SAID"),
        ({"notes": None}, "SO GO, LORD HE SAID"),
        ({"notes": {"or run": capitals("or run")}}, "SO GO, LORD\\f + \\fr 1:1 \\ft OR RUN\\f* HE SAID"),
        ({"notes": None, "styles": True}, "SO \\wj GO, \\+nd LORD\\+nd*\\wj* HE SAID"),
    ],
)
def test_notes_and_styles(draft, options, expected):
    assert draft(NOTED, **options) == f"\\c 1\n\\q1\n\\v 1 {expected}\n\\q2 NOW"


def test_all_that_the_target_has_is_kept(draft):
    source = "\\h a\n\\ip b\n\\c 1\n\\s1 c\n\\p\n\\v 1 d\n\\v 2-3 e\n\\s1 f\n\\q1\n\\v 4 g\n\\q2 h\n\\v 5 i\n\\v 6 j"
    target = (
        "\\h own\n\\c 1\n\\s own\n\\m\n\\v 1 own \\nd one\\nd*\\f + \\ft note\\f*\n\\q1 more~so\n\\v 2 two\n\\v 3\n"
        "\\s1\n\\p\n\\v 4 \\f + \\ft check\\f*\n\\s2 only here\n\\p\n\\v 5\n\\v 7 seven"
    )
    assert draft(source, target) == (
        "\\h own\n\\ip B\n\\c 1\n\\s own\n\\m\n\\v 1 own \\nd one\\nd*\\f + \\ft note\\f*\n\\q1 more~so\n\\v 2 two\n"
        "\\v 3 E\n\\s1 F\n\\q1\n\\v 4 G\n\\q2 H\\f + \\ft check\\f*\n\\s2 only here\n"
        "\\q2\n\\v 5 I\n\\v 6 J\n\\p\n\\v 7 seven"
    )


def test_a_book_of_markers_alone_is_filled_as_if_it_were_not_there(draft):
    source = (
        "\\h a\n\\c 1\n\\q1\n\\v 1 b\n\\q2 c\n\\s d\n\\q1 e\n\\q2 f\n\\b\n\\q1\n\\v 2 \\f + \\ft 0\\f*\n\\v 3 g\n\\q2 h"
    )
    assert draft(source, re.sub(r"(?m) (\\f .*|[a-h])$", "", source)) == upper(source)


def test_a_verse_with_no_text_keeps_what_else_it_has(draft):
    target = "\\c 1\n\\p\n\\v 1 \\vp 1b\\vp*\n\\s1 own\n\\p \\f + \\ft note\\f*\n\\v 2 two"
    assert draft("\\c 1\n\\p\n\\v 1 a\n\\v 2 b", target) == target.replace("\\vp*", "\\vp* A")


def test_a_project_that_is_its_own_source_loses_nothing(tmp_path):
    both = project(tmp_path / "s", MAT="\\c 1\n\\p\n\\v 1 a")
    assert drafted(both, both, "MAT") == (both / "41MATP.SFM").read_text()


def test_a_chapter_that_is_not_selected_is_the_targets_or_empty(draft):
    source = "".join(f"\\c {chapter}\n\\s head\n\\p\n\\v 1 text\\f + \\ft note\\f*\n" for chapter in (1, 2, 3))
    assert draft(source, "\\c 1\n\\m\n\\v 1 done", chapters=[2], notes=None) == (
        "\\c 1\n\\m\n\\v 1 done\n\\c 2\n\\s HEAD\n\\p\n\\v 1 TEXT\n\\c 3\n\\s\n\\p\n\\v 1"
    )


@pytest.mark.parametrize(
    ("book", "numberings", "source", "expected"),
    [
        (
            "MAL",
            (ORIGINAL, ENGLISH),
            "\\c 3\n\\p\n\\v 18 a\n\\s b\n\\q1\n\\v 19 c\n\\v 20-21 d",
            "\\c 3\n\\p\n\\v 18 A\n\\c 4\n\\s B\n\\q1\n\\v 1 C\n\\v 2-3 D",
        ),
        ("MAL", (ORIGINAL, ENGLISH), "\\c 3\n\\p\n\\v 18-19 a", "\\c 3\n\\p\n\\v 18 A\n\\c 4\n\\p\n\\v 1"),
        (
            "MAL",
            (ENGLISH, ORIGINAL),
            "\\c 3\n\\p\n\\v 18 a\n\\c 4\n\\s b\n\\p\n\\v 1 c",
            "\\c 3\n\\p\n\\v 18 A\n\\s B\n\\p\n\\v 19 C",
        ),
        (
            "PSA",
            (ORIGINAL, ENGLISH),
            "\\c 51\n\\s a\n\\q1\n\\v 1 b\n\\v 2 c\n\\v 3 d",
            "\\c 51\n\\s A\n\\d B\n\\d C\n\\q1\n\\v 1 D",
        ),
        (
            "PSA",
            (ENGLISH, ORIGINAL),
            "\\c 51\n\\s a\n\\d b\n\\q1\n\\v 1 c",
            "\\c 51\n\\s A\n\\d\n\\v 1-2 B\n\\q1\n\\v 3 C",
        ),
        ("PSA", (ENGLISH, VULGATE), "\\c 23\n\\s a\n\\q1\n\\v 2 b", "\\c 22\n\\s A\n\\q1\n\\v 2 B"),
    ],
)
def test_the_draft_is_numbered_as_the_target_is(draft, book, numberings, source, expected):
    assert draft(source, book=book, numberings=numberings) == expected


@pytest.mark.parametrize(("target", "second"), [(["", "", ""], "B"), (["", "own", "<range>"], "own")])
def test_extracts_make_a_book_too(tmp_path, target, second):
    source, target = (
        Extract(str(write_lines(tmp_path / name, lines)), ["JHN 1:1", "JHN 1:2", "JHN 1:3"])
        for name, lines in (("s", ["a", "b", "<range>"]), ("t", target))
    )
    rows = align_books(source, target)
    writer = UsfmWriter({passage: capitals(passage.text) for row in rows for passage in row.sources}, None, False)
    assert assemble_book(43, source, target, rows, writer, {}) == f"\\id JHN\n\\c 1\n\\p\n\\v 1 A\n\\v 2-3 {second}\n"


def test_verses_move_to_the_book_that_the_target_has_them_in(tmp_path):
    source = project(tmp_path / "s", VULGATE, DAN="\\c 12\n\\p\n\\v 1 a\n\\c 13\n\\p\n\\v 1 b")
    assert drafted(source, project(tmp_path / "t", ORIGINAL), "SUS") == "\\id SUS\n\\c 1\n\\p\n\\v 1 B\n"


def test_lamentations_has_every_marker_and_no_empty_line(tmp_path):
    source, target = shared("paratext/eng-web-c"), project(tmp_path / "t", ORIGINAL)
    usfm = (source / "25LAMeng.SFM").read_text("utf-8")
    exact = drafted(source, target, "LAM", notes=None)
    plain = re.sub(r"\\f .*?\\f\*|\|strong=\S+?\"|\\\+?w\*|\\\+?w ", "", usfm)
    assert [line.split() for line in exact.splitlines()[2:]] == [upper(line).split() for line in plain.splitlines()[2:]]
    confused = drafted(
        source, target, "LAM", lambda text: capitals(text)._replace(alignment=[(0, n) for n in range(99)])
    )
    assert (structure(confused), empty_lines(confused)) == (structure(usfm), 0)


def test_the_awkward_project_keeps_its_structure(tmp_path):
    source = shared("paratext/Tes")
    usfm = drafted(source, project(tmp_path / "t"), "MAT")
    assert structure(usfm) == structure((source / "41MATTes.SFM").read_text("utf-8"))
    assert "BAD VERSE.\\x - \\xo abc\\xt 123\\x* AND MORE CONTENT." in usfm


def test_a_break_follows_the_alignment_and_not_the_length():
    source, target = "one two three four five six", "a b c d e f g h"
    links = [(0, 0), (0, 1), (0, 2), (1, 3), (1, 4), (1, 5), (2, 6), (5, 7)]
    assert target[TagProjector(source, target, links, [8])(8) :] == "g h"


@given(st.integers(2, 9), st.lists(st.integers(0, 8), min_size=9, max_size=20))
def test_every_line_gets_a_whole_word(lines, origins):
    source, target = "ab " * lines + "c", " ".join(["xy"] * len(origins)) + " z"
    breaks = list(range(3, 3 * lines + 1, 3))
    cuts = list(
        map(TagProjector(source, target, [(origin, index) for index, origin in enumerate(origins)], breaks), breaks)
    )
    assert cuts == sorted(set(cuts))
    assert all(0 < cut < len(target) and target[cut - 1] == " " for cut in cuts)


def test_a_translation_makes_no_marker():
    assert escape_text("a \\v 9 b~c // d\ne https://f") == "a ＼v 9 b∼c ∕∕ d e https://f"


def test_the_targets_text_shows_its_normalisation():
    composed, decomposed = (unicodedata.normalize(form, "pájaro") for form in ("NFC", "NFD"))
    assert detect_normal_form(["plain", decomposed], "NFC") == "NFD"
    assert detect_normal_form(["plain"], "NFD") == "NFD"
    assert detect_normal_form([composed, decomposed], "NFC") is None


def test_lines_of_references_are_copied_into_drafted_chapters_alone(draft):
    source = (
        "\\c 1\n\\ms a\n\\mr (Ps 1–41)\n\\s b\n\\r (Mark 1:1)\n\\p\n\\v 1 c\n\\c 2\n\\s d\n\\r (Luke 2)\n\\p\n\\v 1 e"
    )
    assert draft(source, chapters=[1]) == (
        "\\c 1\n\\ms A\n\\mr (Ps 1–41)\n\\s B\n\\r (Mark 1:1)\n\\p\n\\v 1 C\n\\c 2\n\\s\n\\r\n\\p\n\\v 1"
    )


@pytest.mark.parametrize("rest", ["\n\\v 7b", ""])
def test_the_part_of_a_verse_that_the_team_lacks_is_drafted(draft, rest):
    source, target = "\\c 1\n\\p\n\\v 7a one\n\\v 7b two\n\\v 8 three", f"\\c 1\n\\p\n\\v 7a own{rest}"
    assert draft(source, target).replace("\n\\p", "") == "\\c 1\n\\v 7a own\n\\v 7b TWO\n\\v 8 THREE"


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ("\\v 1 Then he came home,\n\\v 2", "\\v 1 Then he came home,\n\\v 2 AND THEY ALL ATE BREAD."),
        ("\\v 1 Then he came home,", "\\v 1 Then he came home,\n\\v 2 AND THEY ALL ATE BREAD."),
        ("\\v 1\n\\v 2 and all ate bread.", "\\v 1 SO HE CAME HOME,\n\\v 2 and all ate bread."),
    ],
)
def test_the_rest_of_a_partly_translated_range_is_drafted(draft, target, expected):
    source = "\\c 1\n\\p\n\\v 1-2 So he came home, and they all ate bread."
    assert draft(source, f"\\c 1\n\\p\n{target}") == f"\\c 1\n\\p\n{expected}"


def test_a_range_is_drafted_on_both_sides_of_a_translated_verse(draft):
    source, target = (
        "\\c 1\n\\p\n\\v 1-3 He rose, he came home, and ate.",
        "\\c 1\n\\p\n\\v 1\n\\v 2 he came home,\n\\v 3",
    )
    assert draft(source, target) == "\\c 1\n\\p\n\\v 1 HE ROSE,\n\\v 2 he came home,\n\\v 3 AND ATE."


def test_a_verse_of_three_dots_is_empty(draft):
    assert draft("\\c 1\n\\p\n\\v 1 a\n\\v 2 b", "\\c 1\n\\p\n\\v 1 ...\n\\v 2 own") == "\\c 1\n\\p\n\\v 1 A\n\\v 2 own"

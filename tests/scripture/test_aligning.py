"""No verse is lost, shifted or repeated, whatever the ranges and gaps."""

import json
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st
from machine.corpora import ParatextTextCorpus
from machine.scripture import Versification, book_id_to_number

from nmt_jax.corpora.verses.aligning import align, align_books
from nmt_jax.corpora.verses.ebible import Extract
from nmt_jax.corpora.verses.numbering import Renumbering
from nmt_jax.corpora.verses.paratext import Paratext
from nmt_jax.corpora.verses.passages import Passage, Place
from nmt_jax.scripture.selection import mix_sources
from tests import helpers
from tests.helpers import shared
from tests.scripture.projects import ENGLISH, ORIGINAL, SEPTUAGINT, VULGATE, project

MAL = book_id_to_number("MAL")
# The same 24 verses. English starts a fourth chapter after 3:18.
VERSES = {ORIGINAL: [Place(MAL, 3, n) for n in range(1, 25)]}
VERSES[ENGLISH] = VERSES[ORIGINAL][:18] + [Place(MAL, 4, n) for n in range(1, 7)]
STATES = st.lists(st.sampled_from(["text", "text", "range", "empty", "missing"]), min_size=24, max_size=24)
NUMBERINGS = st.sampled_from([ORIGINAL, ENGLISH])


def renumbering(source, target):
    return Renumbering(Versification.get_builtin(source), Versification.get_builtin(target))


def book(states, numbering, name):
    """Returns passages whose texts list their verses, as in "s3 s4", and the sets of verses that are joined."""
    groups = []
    for index, state in enumerate(states):
        if state == "range" and groups and groups[-1][1][-1] == index - 1:
            groups[-1][1].append(index)
        elif state != "missing":
            groups.append((state != "empty", [index]))
    passages = []
    for number, (has_text, verses) in enumerate(groups):
        text = " ".join(f"{name}{index}" for index in verses) if has_text else ""
        passages.append(Passage(tuple(VERSES[numbering][index] for index in verses), text, name, 1, number))
    return passages, [set(verses) for _, verses in groups]


def numbers(text):
    return [int(word[1:]) for word in text.split()]


def rows_of(source, numbering, target, target_numbering):
    renumber = renumbering(numbering, target_numbering)
    return align(((renumber(passage.places), passage) for passage in source), target)


@given(STATES, NUMBERINGS, STATES, NUMBERINGS)
def test_rows_are_the_smallest_sets_that_no_range_crosses(
    source_states, source_numbering, target_states, target_numbering
):
    (source, source_groups), (target, target_groups) = (
        book(source_states, source_numbering, "s"),
        book(target_states, target_numbering, "t"),
    )
    expected = []
    for group in source_groups + target_groups:
        expected = [earlier for earlier in expected if not earlier & group] + [
            group.union(*filter(group.__and__, expected))
        ]
    rows = rows_of(source, source_numbering, target, target_numbering)
    assert [[VERSES[target_numbering].index(place) for place in row.places] for row in rows] == sorted(
        map(sorted, expected)
    )
    for side, passages in (("source", source), ("target", target)):
        verses = [(index, row) for row in rows for index in numbers(getattr(row, side))]
        assert [index for index, _ in verses] == [index for passage in passages for index in numbers(passage.text)]
        assert all(VERSES[target_numbering][index] in row.places for index, row in verses)


@given(st.lists(st.tuples(STATES, NUMBERINGS), min_size=2, max_size=3), STATES, st.integers(0, 9))
def test_mixed_sources_use_each_verse_once(sources, states, seed):
    target = book(states, ENGLISH, "t")[0]
    rows_by_source = [
        rows_of(book(*source, name)[0], source[1], target, ENGLISH)
        for source, name in zip(sources, "abc", strict=False)
    ]
    rows = list(mix_sources(rows_by_source, random.Random(seed)))
    assert [index for row in rows for index in numbers(row.target)] == [
        index for passage in target for index in numbers(passage.text)
    ]
    used = [index for row in rows for index in numbers(row.source)]
    assert used == sorted(set(used))
    for row in rows:
        assert len({word[0] for word in row.source.split()}) <= 1
        assert {VERSES[ENGLISH][index] for index in numbers(f"{row.source} {row.target}")} <= set(row.places)
        assert row.source or not any(
            other.source and other.places == row.places for rows in rows_by_source for other in rows
        )


@pytest.mark.parametrize(
    ("source", "target", "reference", "expected"),
    [
        (ORIGINAL, ENGLISH, "MAL 3 19", ["MAL 4:1"]),
        (ORIGINAL, ENGLISH, "PSA 3 1", ["PSA 3:0"]),
        (ENGLISH, SEPTUAGINT, "PSA 23 1", ["PSA 22:1"]),
        (ENGLISH, ORIGINAL, "PSA 51 0", ["PSA 51:1", "PSA 51:2"]),
        (ENGLISH, ORIGINAL, "JON 1 17", ["JON 2:1"]),
        (ENGLISH, VULGATE, "DAN 3 24", ["DAN 3:91"]),
        (ENGLISH, VULGATE, "PSA 147 1", ["PSA 146:1"]),
        (ENGLISH, SEPTUAGINT, "DAN 1 1", ["DAG 1:1"]),
        (VULGATE, ORIGINAL, "DAN 13 1", ["SUS 1:1"]),
    ],
)
def test_a_verse_is_found_in_another_versification(source, target, reference, expected):
    name, chapter, verse = reference.split()
    place = Place(book_id_to_number(name), int(chapter), int(verse))
    assert list(map(str, renumbering(source, target)([place]))) == expected


@pytest.mark.parametrize("name", ["eng-web-c", "fra_fob", "WEB-PT", "VBL-PT"])
def test_passages_are_those_of_the_library(name):
    ours, folder = Paratext(str(shared(f"paratext/{name}"))), shared(f"paratext/{name}")
    texts = {
        f"{passage.places[0]}{passage.path}": passage.text
        for book in ours.books
        for passage in ours.passages(book)
        if passage.text
    }
    rows = ParatextTextCorpus(folder, include_all_text=True).get_rows()
    theirs = {str(row.ref): row.text for row in rows if row.text and not str(row.ref).endswith((":ide", ":rem"))}
    assert {ref: text.split() for ref, text in texts.items()} == {ref: text.split() for ref, text in theirs.items()}


def test_an_extract_needs_no_list_of_ebibles_own_verses():
    name, vref = str(shared("ebible/portft.txt.gz")), str(shared("ebible/vref.txt"))
    listed, unlisted = Extract(name, vref), Extract(name)
    assert all(listed.passages(book) == unlisted.passages(book) for book in range(1, 124))
    rows = align_books(listed, Extract(str(shared("ebible/engbsb.txt.gz"))))
    assert sum(len(row.places) - 1 for row in rows) == 57
    assert not any("<range>" in row.source for row in rows)


def pairs_read(output):
    return [tuple(json.loads(line).values()) for line in output.out.splitlines()]


def test_two_projects_are_a_corpus(cli, tmp_path):
    source = project(tmp_path / "s", ORIGINAL, MAL="\\c 3\n\\s Head\n\\p\n\\v 17 a\n\\v 18-19 b\n\\v 20 c")
    target = project(tmp_path / "t", MAL="\\c 3\n\\s Kopf\n\\p\n\\v 17 A\n\\v 18 B\n\\c 4\n\\p\n\\v 1 B2\n\\v 2")
    output = cli("read", f"{source},{target}")
    assert pairs_read(output) == [("a", "A"), ("b", "B B2")]
    assert "dropped 1 with an empty side; the first is at " + str(source / "39MALP.SFM:7") in output.err
    assert "Give two" in cli("read", source, status=2).err


def test_the_ranges_of_two_extracts_are_joined(cli, tmp_path):
    helpers.write_lines(tmp_path / "a.txt", ["a", "b", "<range>", "d", "", "f", "<range>"])
    helpers.write_lines(tmp_path / "b.txt", ["A", "B", "C", "<range>", "E", "F", "<range>"])
    output = cli("read", f"{tmp_path / 'a.txt'},{tmp_path / 'b.txt'}")
    assert pairs_read(output) == [("a", "A"), ("b d", "B C"), ("f", "F")]
    assert "dropped 3 with <range>" in output.err


def test_a_wrong_versification_is_noticed(cli, tmp_path):
    source = project(tmp_path / "s", ORIGINAL, MAL="\\c 4\n\\p\n\\v 2 a")
    target = project(tmp_path / "t", MAL="\\c 4\n\\p\n\\v 2 A")
    assert "versification (Original) lacks, first MAL 4:2" in cli("read", f"{source},{target}").err

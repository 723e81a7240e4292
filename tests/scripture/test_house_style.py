"""The target's quotation marks and key terms in a draft, and the lines that say what a draft is."""

import pytest

from nmt_jax.corpora.verses.paratext import Paratext
from nmt_jax.corpora.verses.passages import Passage, Place
from nmt_jax.scripture.drafting import Draft
from nmt_jax.scripture.imprint import Imprint, with_earlier_chapters
from nmt_jax.scripture.key_terms import ExpectedTerm, TermIndex
from nmt_jax.scripture.names import NameSpeller
from nmt_jax.scripture.quotation_marks import QuoteStyle, Quoting
from tests.helpers import shared
from tests.scripture.projects import project

ENGLISH = ["He said, “Go to the king.", "Tell him, ‘Don’t fear.", "Stay.’ Then come.” So Moses’ men went."]


def passages(texts):
    return [Passage((Place(1, 1, verse),), text, "", verse) for verse, text in enumerate(texts, 1)]


def styled(drafts, outer, inner):
    """Returns the drafts of `ENGLISH` in the style of a target that has these marks."""
    sample = f"Il dit: {outer[0]}Va, et dis: {inner[0]}Viens ici.{inner[1]} Puis reviens.{outer[1]} Il partit."
    style, sources = QuoteStyle.of([sample] * 20), passages(ENGLISH)
    quoting = QuoteStyle.of([" ".join(ENGLISH)] * 5).quoting_of(sources)
    return [
        Draft(text, 1.0).edited(style.edits(text, quoting[source])).text
        for text, source in zip(drafts, sources, strict=True)
    ]


@pytest.mark.parametrize(
    ("outer", "inner"),
    [("«»", "“”"), ("„“", "‚‘"), ("»«", "›‹"), ("‘’", "“”"), ("「」", "『』"), (("«\xa0", "\xa0»"), "“”")],
)
@pytest.mark.parametrize(
    "drafts", [['A: "b.', "C: \"d'e.", 'F." G." H\' i.'], ["A: « b.", "C: “d'e.", "F.’ G.» H' i."]]
)
def test_a_quotation_that_spans_verses_gets_the_targets_marks_for_its_depth(outer, inner, drafts):
    expected = [f"A: {outer[0]}b.", f"C: {inner[0]}d'e.", f"F.{inner[1]} G.{outer[1]} H' i."]
    assert styled(drafts, outer, inner) == expected


def test_marks_that_the_source_lacks_are_counted_from_its_depth():
    assert styled(["A.", 'C "d" e "f".', "G."], "«»", "“”") == ["A.", "C “d” e “f”.", "G."]


def test_an_apostrophe_that_is_a_letter_stays():
    style = QuoteStyle.of(["Na 'oku pe: «Ko 'ena, “mo'ui” ma' ia.»"] * 20)
    draft = "Pea 'oku ma' ia: \"'alu.\""
    assert Draft(draft, 1.0).edited(style.edits(draft, Quoting())).text == "Pea 'oku ma' ia: «'alu.»"
    assert QuoteStyle.of(["Na 'oku pe ma' ia, mo'ui."] * 3) is None


def test_an_edit_keeps_each_words_link():
    style = QuoteStyle.of(["Il dit: « Va là. » Oui."] * 20)
    draft = Draft('Il: "va" vite', 1.0, [(0, 0), (2, 1), (1, 2)], line_starts=[9])
    edited = draft.edited(style.edits(draft.text, Quoting()))
    assert (edited.text, edited.line_starts) == ("Il: « va » vite", [11])
    assert edited.alignment == [(0, 0), (1, 4), (2, 1), (2, 2), (2, 3)]


@pytest.mark.parametrize(
    ("rendering", "text", "found"),
    [
        ("Jona", "sprach JONA.", ["JONA"]),
        ("Jona", "Jonas Zorn", []),
        ("Jon*", "Jonas Zorn", ["Jonas"]),
        ("*Yesu", "kwaYesu", ["kwaYesu"]),
        ("Sohn ** Menschen", "Sohn des einen Menschen", ["Sohn des einen Menschen"]),
        ("José", "a Jose\u0301,", ["Jose\u0301"]),
        ("约拿", "耶和华对约拿说", ["约拿"]),
    ],
)
def test_renderings_match_as_in_paratext(rendering, text, found):
    assert [text[start:end] for start, end in ExpectedTerm("", (rendering,), True).find(text)] == found


@pytest.mark.full
def test_a_source_with_no_renderings_has_its_names_found_by_paratexts_list(tmp_path):
    source, target = Paratext(str(shared("paratext/eng-web-c"))), project(tmp_path / "t", terms={"יוֹנָה-2": "Yunus*"})
    index, verses = (
        TermIndex(source, Paratext(str(target))),
        [p for p in source.passages(32) if not p.places[0].heading],
    )
    with_name = [verse for verse in verses if index.expected(verse) == [ExpectedTerm("Jonah", ("Yunus*",), True)]]
    assert with_name == [verse for verse in verses if "Jonah" in verse.text]


def test_a_draft_says_what_it_is_once():
    imprint = Imprint("A\\v Bible", "a model", {1: "red", 3: "green"})
    usfm = "\\id JON Published\n\\c 1\n\\cp A\n\\p\n\\v 1 a\n\\c 2\n\\p\n\\v 1 own\n\\c 3\n\\v 1 c\n"
    remark = (
        "\\rem Machine draft of JON {} from A＼v Bible, by a model. Its predicted quality is {}. Check every verse, "
        "and then delete this line."
    )
    expected = (
        f"\\id JON - Machine draft by nmt-jax, not checked\n\\c 1\n\\cp A\n{remark.format(1, 'red')}\n\\p\n\\v 1 a\n"
        f"\\c 2\n\\p\n\\v 1 own\n\\c 3\n{remark.format(3, 'green')}\n\\p\n\\v 1 c\n"
    )
    assert imprint.apply(usfm, "JON", "\\c 1") == expected
    assert imprint.apply(expected, "JON", expected) == expected
    assert imprint.apply(usfm, "JON", "\\id JON Ours\r\n").startswith("\\id JON Ours - Machine draft")


def test_a_book_whose_verses_are_all_the_teams_is_not_called_a_draft():
    usfm = "\\id RUT Ours\n\\usfm 3.0\n\\toc1 Drafted\n\\c 1\n\\p\n\\v 1 own\n"
    remark = "\\rem Some headings are machine drafts from WEB, by a model. Check them.\n"
    assert Imprint("WEB", "a model", {}, True).apply(usfm, "RUT", usfm) == usfm.replace("\\toc1", f"{remark}\\toc1")


def test_drafting_further_chapters_keeps_the_earlier_ones_that_the_team_has_not_begun():
    def book(title, *chapters):
        return f"\\id JON\n\\h{title}\n" + "".join(f"\\c {number}\n{text}\n" for number, text in enumerate(chapters, 1))

    first, second, third = (f"\\rem Machine draft of JON {number}\n\\p\n\\v 1 drafted" for number in (1, 2, 3))
    earlier, new = book(" Jona", first, second, "\\p\n\\v 1"), book("", "\\p\n\\v 1", "\\p\n\\v 1 own", third)
    assert with_earlier_chapters(new, earlier, begun={2}) == book(" Jona", first, "\\p\n\\v 1 own", third)


@pytest.mark.parametrize(("letter", "glottal"), [("w", "‘"), ("w", "'"), ("k", "‘"), ("e", "’"), ("t", "'"), ("", "")])
def test_the_teams_own_verses_keep_their_glottal_stops_and_their_marks(letter, glottal):
    source = Paratext(str(shared("paratext/eng-web-c"))).passages(41)
    own = [passage.text.replace(letter, glottal) for passage in source]
    style, quoting = QuoteStyle.of(own), QuoteStyle.of([passage.text for passage in source]).quoting_of(source)
    assert style.levels[0] == ("“", "”")
    assert [text for text, passage in zip(own, source, strict=True) if style.edits(text, quoting[passage])] == []


def test_a_team_that_nests_the_same_marks_gets_no_others():
    assert styled(['A: "b.', 'C: "d.', 'F." G."'], "«»", "«»") == ["A: «b.", "C: «d.", "F.» G.»"]


@pytest.mark.parametrize(
    ("name", "rendering", "draft", "expected"),
    [
        ("Jonah", "Yunus", "Die Männer fragten Jona.", "Die Männer fragten Yunus."),
        ("Jonah", "Yunus*", "Die Männer fragten Jona.", "Die Männer fragten Yunusu."),
        ("Bethlehem", "Bet Lehem", "Die Männer fragten Bet Lehemden.", "Die Männer fragten Bet Lehem."),
        ("Bethlehem", "Bet Lehem", "Die Männer fragten Bethleem.", "Die Männer fragten Bet Lehem."),
        ("Jonah", "Yunus", "Die Männer fragten ihn.", "Die Männer fragten ihn."),
        ("Jonah", "Yunus", "Yunus fragte die Männer.", "Yunus fragte die Männer."),
    ],
)
def test_the_models_spelling_of_a_name_gives_way_to_the_teams(name, rendering, draft, expected):
    speller, links = NameSpeller(["Die Männer fragten ihn: Yunusu?"], None), [(word, word) for word in range(4)]
    terms = [ExpectedTerm(name, (rendering,), True)]
    assert speller.respelt(f"The men asked {name}.", Draft(draft, 1.0, links), terms).text == expected

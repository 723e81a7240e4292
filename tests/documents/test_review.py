"""What a reviewer is told, in a filled entry and on the page of a document's segments."""

import html5lib
import polib
import pytest
from lxml import etree

from nmt_jax import Issue, MemoryMatch, Translation
from nmt_jax.documents import Segment, review
from tests import helpers
from tests.documents.fakes import parse
from tests.xliff_samples import unit, version1, version2

NUMBER = Issue("number", "a number is changed.")
DRAFT = Translation(
    "Zwei", -0.1, issues=(NUMBER,), confidence=0.9, match=MemoryMatch("A\n<b>", "B", 0.8, "x/old.po", 7)
)
NOTES = [
    "Machine translation, with a confidence of 90%.",
    'A match of 80% in old.po:7: "A <b>" is "B"',
    "Check: a number is changed.",
]
APPROVED = Translation("Zwei", 0.0, match=MemoryMatch("Two", "Zwei", 1.0, "x/old.po", 3))


def fill(key, text, translation):
    document = parse(key, text)
    return document.fill([translation] * len(document.segments), "de").content.decode()


def test_a_po_entry_has_our_notes_after_a_persons_and_only_those_of_its_last_fill():
    filled = fill("po", '# Ask me.\n#: a.c:1\nmsgid "Two"\nmsgstr ""\n', DRAFT)
    (entry,) = polib.pofile(filled)
    assert (entry.tcomment.split("\n"), entry.fuzzy) == (["Ask me.", *(f"nmt-jax: {note}" for note in NOTES)], True)
    (entry,) = polib.pofile(fill("po", filled.replace("Zwei", ""), APPROVED))
    assert entry.tcomment == "Ask me.\nnmt-jax: From the memory, old.po:3."


@pytest.mark.parametrize(
    ("text", "path"),
    [
        (version1(unit("Two", None)), "{*}note"),
        (version2("<unit><segment><source>Two</source></segment></unit>"), "{*}notes/{*}note"),
    ],
)
def test_an_xliff_unit_has_one_note_where_its_version_puts_them(text, path):
    def notes(content):
        element = next(etree.fromstring(content.encode()).iter("{*}trans-unit", "{*}unit"))
        assert [etree.QName(child).localname for child in element] in (
            ["source", "target", "note"],
            ["notes", "segment"],
        )
        return [note.text for note in element.iterfind(path)]

    filled = fill("xliff", text, DRAFT)
    assert notes(filled) == [" ".join(NOTES)]
    emptied = filled.replace("Zwei", "").replace('state="translated"', 'state="initial"')
    assert parse("xliff", emptied).segments[0].note == ""
    assert notes(fill("xliff", emptied, APPROVED)) == ["From the memory, old.po:3."]


def test_the_page_puts_a_confident_error_before_an_unsure_sentence_and_keeps_text_as_text():
    results = [
        (Segment("approved", 1), APPROVED),
        (Segment("sure", 2), Translation("", 0.0, confidence=0.95)),
        (Segment("<script>unsure</script>", 3), Translation("", 0.0, confidence=0.3)),
        (Segment("broken", 4), Translation("", 0.0, issues=(NUMBER,), confidence=0.99)),
    ]
    page = html5lib.parse(review.report_page("a.po", results), namespaceHTMLElements=False)
    assert [row[1].text for row in page.iter("tr")][1:] == ["broken", "<script>unsure</script>", "sure", "approved"]


def test_the_command_fills_from_a_folder_of_catalogues_and_writes_the_page(cli, trained, tmp_path):
    (tmp_path / "old").mkdir()
    (tmp_path / "old" / "es.po").write_text('msgid "Two\\nlines here"\nmsgstr "Una sola"\n')
    source = helpers.write_lines(
        tmp_path / "a.pot", ['msgid "Two\\nlines here"', 'msgstr ""', "", 'msgid "The cat sees the dog."', 'msgstr ""']
    )
    output, report = tmp_path / "es.po", tmp_path / "review.html"
    command = (
        "translate",
        f"--model={trained}",
        f"--input={source}",
        f"--memory={tmp_path / 'old'}",
        f"--output={output}",
    )
    assert "The memory had 1 segment" in cli(*command, f"--report={report}").err
    approved, draft = polib.pofile(str(output))
    assert (approved.msgstr, approved.tcomment) == ("Una sola", "nmt-jax: From the memory, es.po:1.")
    assert (draft.msgstr, draft.tcomment[:28]) == ("El gato ve el perro.", "nmt-jax: Machine translation")
    assert report.read_text().index("El gato") < report.read_text().index("Una sola")
    for file in (source, output):
        assert "Give another file" in cli(*command, f"--report={file}", status=2).err

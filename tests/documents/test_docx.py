"""Word documents, written and read again by python-docx."""

import io
import zipfile

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from nmt_jax.errors import UserError
from tests.documents.fakes import filled, parse, texts


def saved(document):
    document.save(content := io.BytesIO())
    return content.getvalue()


def with_paragraph(markup):
    document = docx.Document()
    document.element.body.insert(0, parse_xml(f"<w:p {nsdecls('w')}>{markup}</w:p>"))
    return saved(document)


def run(text, properties=""):
    return f'<w:r><w:rPr>{properties}</w:rPr><w:t xml:space="preserve">{text}</w:t></w:r>'


def field(instruction, text):
    begin, separate, end = (f'<w:r><w:fldChar w:fldCharType="{kind}"/></w:r>' for kind in ("begin", "separate", "end"))
    return f"{begin}<w:r><w:instrText>{instruction}</w:instrText></w:r>{separate}{run(text)}{end}"


def first_paragraph(content):
    return docx.Document(io.BytesIO(content)).paragraphs[0]


def test_a_sentence_is_whole_across_runs_and_its_format_follows_its_words():
    content = with_paragraph(
        run("Th") + '<w:proofErr w:type="spellStart"/>' + run("e ", '<w:lang w:val="en-GB"/>')
        + run("re", "<w:b/>") + run("d", "<w:b/><w:noProof/>") + run(" bird sings.")
    )  # fmt: skip
    assert texts("docx", content) == ["The <tag-0>red</tag-0> bird sings."]
    paragraph = first_paragraph(filled("docx", content, ["El pájaro <tag-0>rojo</tag-0> & <canta>."]))
    assert [(run.text, run.bold) for run in paragraph.runs] == [
        ("El pájaro ", None),
        ("rojo", True),
        (" & <canta>.", None),
    ]


@pytest.mark.parametrize(
    ("markup", "expected"),
    [
        (run("All ", "<w:i/>") + run("italic", "<w:i/>"), ["All italic"]),
        (
            run("See ") + f'<w:hyperlink w:anchor="a">{run("this", "<w:u/>")}</w:hyperlink>',
            ["See <tag-0><tag-1>this</tag-1></tag-0>"],
        ),
        (run("Page ") + field("PAGE", "one") + run(" of it"), ["Page {tag-0} of it"]),
        (run("See ") + field(' HYPERLINK "x" ', "this") + run(" too"), ["See <tag-0>this</tag-0> too"]),
        (run("A cat") + '<w:r><w:footnoteReference w:id="1"/></w:r>' + run(" sat"), ["A cat<tag-0/> sat"]),
        (run("A ") + '<w:del w:id="1"><w:r><w:delText>dog</w:delText></w:r></w:del>' + run("cat"), ["A <tag-0/>cat"]),
        ("<w:r><w:t>Name</w:t><w:tab/><w:t>Age</w:t><w:br/><w:t>Next</w:t></w:r>", ["Name\tAge\nNext"]),
        (
            run("Outside") + f"<w:r><w:pict><w:txbxContent><w:p>{run('Inside')}</w:p></w:txbxContent></w:pict></w:r>",
            ["Outside", "Inside"],
        ),
    ],
)
def test_links_fields_notes_and_text_boxes_survive(markup, expected):
    content = with_paragraph(markup)
    assert texts("docx", content) == expected
    translated = filled("docx", content)
    assert [text.lower() for text in texts("docx", translated)] == [text.lower() for text in expected]
    assert first_paragraph(translated).text.lower() == first_paragraph(content).text.lower()
    assert not set(texts("docx", translated)) & set(expected)


def test_the_description_of_a_picture_is_translated():
    picture = f'<w:drawing><wp:docPr {nsdecls("wp")} id="1" name="Café" descr="A dog" title=\'Dog\'/></w:drawing>'
    content = with_paragraph(run("See ") + f"<w:r>{picture}</w:r>" + run(" here"))
    assert texts("docx", content) == ["See {tag-0} here", "A dog", "Dog"]
    paragraph = first_paragraph(filled("docx", content, ["Hier {tag-0} da", 'Ein "Hund" & <', "Hund"]))
    assert paragraph.text == "Hier  da"
    assert paragraph._p.xpath(".//wp:docPr/@*") == ["1", "Café", 'Ein "Hund" & <', "Hund"]


def test_paragraphs_and_runs_get_the_direction_of_their_translation():
    def names(element):
        return [child.tag.rpartition("}")[2] for child in element]

    properties = '<w:pPr><w:keepNext/><w:jc w:val="center"/></w:pPr>'
    content = with_paragraph(properties + run("Open Acme Drive.", '<w:b/><w:lang w:val="en-US" w:bidi="ar-SA"/>'))
    hebrew = filled("docx", content, ["פתח Acme Drive."], "he")
    paragraph = first_paragraph(hebrew)
    assert names(paragraph._p.pPr) == ["keepNext", "bidi", "jc"]
    assert [(run.text, run.font.rtl) for run in paragraph.runs] == [("פתח ", True), ("Acme Drive", None), (".", True)]
    assert names(paragraph.runs[0]._r.rPr) == ["b", "bCs", "rtl", "lang"]
    assert paragraph.runs[0]._r.xpath(".//w:lang/@*") == ["en-US", "he-IL"]

    paragraph = first_paragraph(filled("docx", hebrew, ["Open <tag-0>Acme Drive</tag-0>."], "en"))
    assert paragraph._p.xpath("w:pPr/w:bidi/@w:val") == ["0"]
    assert not any(run.font.rtl for run in paragraph.runs)


def test_tables_and_headers_are_translated_and_other_parts_stay():
    document = docx.Document()
    document.add_heading("A title")
    document.add_table(1, 1).cell(0, 0).text = "A cell"
    document.sections[0].header.paragraphs[0].text = "A header"
    content = filled("docx", saved(document))
    translated = docx.Document(io.BytesIO(content))
    assert (translated.paragraphs[0].text, translated.paragraphs[0].style.name) == ("A TITLE", "Heading 1")
    assert translated.tables[0].cell(0, 0).text == "A CELL"
    assert translated.sections[0].header.paragraphs[0].text == "A HEADER"
    before, after = (zipfile.ZipFile(io.BytesIO(each)) for each in (saved(document), content))
    changed = [name for name in before.namelist() if before.read(name) != after.read(name)]
    assert sorted(changed) == ["word/document.xml", "word/header1.xml", "word/styles.xml"]
    assert after.read("word/styles.xml") == before.read("word/styles.xml").replace(b'w:val="en-US"', b'w:val="de-DE"')


@pytest.mark.parametrize(
    "content", [b"\xd0\xcf\x11\xe0", b"Hello", saved(docx.Document())[:-100]], ids=["old", "text", "cut"]
)
def test_what_is_no_docx_is_refused(content):
    with pytest.raises(UserError, match=r"a\.docx cannot be read as a Word document"):
        parse("docx", content)

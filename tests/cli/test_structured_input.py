"""`translate` translates documents in place, refuses other structured files, and takes all prose."""

import gzip
import io
import os
import subprocess
import sys
import threading
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nmt_jax.documents import formats
from tests import helpers

CAT = "The cat sees the red dog.", "El gato ve el perro rojo."
PO = f'# A comment.\nmsgid ""\nmsgstr ""\n"Content-Type: text/plain; charset=UTF-8\\n"\n\nmsgid "{CAT[0]}"\nmsgstr ""\n'
XLIFF = f"""<?xml version="1.0" encoding="UTF-8"?>
<xliff version="1.2" xmlns="urn:oasis:names:tc:xliff:document:1.2">
<file original="a" datatype="plaintext" source-language="en" target-language="es"><body>
<trans-unit id="1"><source>{CAT[0]}</source></trans-unit>
</body></file></xliff>
"""
SRT = "1\n00:00:01,000 --> 00:00:02,500\nHello.\n"
STRUCTURED = [
    ("gettext", PO),
    ("gettext", '#: a.c:1\nmsgctxt "menu"\nmsgid "Open"\nmsgid_plural ""\n"Opens"\nmsgstr[0] ""\n'),
    ("XLIFF", XLIFF),
    ("XLIFF", '<!-- a <b> -->\n<xliff version="2.0"><file id="f"/></xliff>'),
    ("HTML", "<!DOCTYPE html>\n<title>Hi</title>\n"),
    ("HTML", '<HTML lang="en"><body><p>Hi</p></body></HTML>'),
    ("HTML", '<div class="a">\n  <p>Hi</p>\n</div>\n'),
    ("Android", '<resources>\n  <string name="a">Save</string>\n</resources>\n'),
    ("Qt", '<?xml version="1.0"?>\n<!DOCTYPE TS>\n<TS version="2.1">\n<context/></TS>\n'),
    ("TMX", '<?xml version="1.0"?>\n<!DOCTYPE tmx SYSTEM "tmx14.dtd">\n<tmx version="1.4"><body/></tmx>'),
    ("SGML", '<srcset setid="a" srclang="en">\n<doc docid="b">\n<seg id="1">Hi</seg>\n'),
    ("XML", '<?xml version="1.0"?><note>Hi</note>'),
    ("XML", "<catalog>\n  <book>Hi</book>\n</catalog>\n"),
    ("XML", '<svg xmlns="http://www.w3.org/2000/svg"><text>Hi</text></svg>'),
    ("JSON Lines", '{"source": "Hello."}\n{"source": "Bye."}\n'),
    ("JSON Lines", '{"id":1,"tags":["a"],"text":"A \\"b\\"","ok":true}\n'),
    ("JSON", '{\n  // A comment.\n  "save": "Save"\n}\n'),
    ("JSON", '[\n  {"en": "Hi"}\n]\n'),
    ("JSON", '["Hello", "Bye"]\n'),
    ("JSON", "{" + '"key": "Some value", ' * 5000 + '"a": 1}'),
    ("YAML", "# Texts\nen:\n  save: Save\n"),
    ("YAML", "---\ntitle: Hello\n"),
    ("YAML", "save_button: Save\nopen_button: Open\nmenu.quit: Quit\n"),
    (".properties", "# Texts\nmenu.save = Save\nmenu.open = Open\n"),
    (".properties", "save=Save\nopen=Open\n"),
    ("INI", "[menu]\nsave = Save\n"),
    (".strings", '/* A button */\n"save" = "Save";\n'),
    ("Markdown", "---\ntitle: Hello\n---\n\nSome text.\n"),
    ("Markdown", "Run this:\n\n```sh\nmake\n```\n"),
    ("Markdown", "Options\n\n| A | B |\n|---|---|\n| a | b |\n"),
    ("Markdown", "# Title\n\nSome text.\n\n## Section\n\nMore.\n"),
    ("SRT", SRT),
    ("WebVTT", "WEBVTT - A film\n\n00:01.000 --> 00:02.000\nHello.\n"),
    ("SubStation", "[Script Info]\nTitle: A film\n"),
    ("USFM", "\\id RUT\n\\c 1\n\\v 1 In the days\n"),
    ("LaTeX", "\\documentclass[a4paper]{article}\n\\begin{document}\n"),
    ("tab-separated", "Go.\tVe.\nRun!\t¡Corre!\nWho?\t¿Quién?\n"),
    ("tab-separated", "en\tde\nHello.\tHallo.\n"),
    ("CSV", 'id,text\n1,"Hello, you."\n'),
    ("CSV", "review,stars\nGood.,5\nBad.,1\nSo so.,3\n"),
    ("tab-separated", "0.9\tHello.\tHallo.\n0.8\tBye.\tTschüss.\n"),
    ("CSV", "Source text;Target text\nHello.;Hallo.\n"),
    ("CSV", '"Hello.","Hallo."\n"Bye.","Tschüss."\n'),
]
PROSE = [
    *("", "1", "2024", "1. Open it.", "3 men left.", "12:30 is late.", "00:00:01 is a time.", "---", "* * *"),
    *(
        "<b>Hello</b> there.",
        "<p>Hello.</p>",
        "<br>",
        "<range>",
        "<div>Hello</div>",
        "<3 you",
        '<a href="x">Go</a>',
        "<unk> is",
    ),
    *("<html> is the root of a page.", "<!DOCTYPE html> comes first.", '<?xml version="1.0"?> begins a file.'),
    *("{0} files", "{name}", "{", "{}", '{"a": 1} is an object.', "{{user}} left.", "%s saved", "%PDF-1.4 begins one."),
    *("[Applause]", "[1]", "[1] See above.", '["Ode to Joy"]', '["Stop", she said] twice', "[", '"Hello," he said.'),
    *("# 1 fan", "#hashtag", "# Chapter one", "- Is it?", "> Quoted", "See [this](a.md).", "Use `make` and **go**."),
    *("Note: it rains.", "note: it rains", "Ingredients:", "  Flour: 2 cups", "x = 5", "E=mc2", "speed = way / time"),
    *("Yes,no", "Hello, world", "text, and more", "1.\tFirst", "•\tAn item", "Anna:\tHello.", "\tIndented."),
    *("msgid is a keyword.", "WEBVTT is a format.", "PK is a signature.", "\\n ends a line.", "你好。", '"Hi"'),
]


def format_name(text, name="-", encoding="utf-8"):
    file_format = formats.recognise(name, text if isinstance(text, bytes) else text.encode(encoding))
    return file_format.name if file_format else ""


def zipped(**members):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return content.getvalue()


@pytest.mark.parametrize(("name", "text"), STRUCTURED, ids=[name for name, _ in STRUCTURED])
def test_a_format_is_told_by_its_content_however_it_is_saved(name, text):
    assert name in format_name(text)
    assert name in format_name(text.replace("\n", "\r\n"), "notes.txt", "utf-8-sig")
    assert name in format_name(text, "train.en", "utf-16")


def test_a_binary_format_is_named():
    contents = {
        "DOCX": zipped(**{"[Content_Types].xml": "", "word/document.xml": ""}),
        "ODT": zipped(mimetype="application/vnd.oasis.opendocument.text"),
        "ZIP": zipped(a="", b=""),
        "PDF": b"%PDF-1.7\n1 0 obj\n",
        "RTF": b"{\\rtf1\\ansi Hello}",
        "MO": (0x950412DE).to_bytes(4, "little") + bytes(24),
        "compressed": gzip.compress(b"Hello.\n"),
    }
    assert [name for name, content in contents.items() if name not in format_name(content)] == []


def test_no_two_lines_of_prose_are_taken_for_a_format():
    texts = (f"{first}\n{second}\n{second}\n" for first in PROSE for second in PROSE if first != "---")
    assert {text: name for text in texts if (name := format_name(text))} == {}


@given(st.lists(st.sampled_from([line for line in PROSE if line not in ("", "---")]), max_size=30))
def test_no_longer_prose_is_either(lines):
    assert not format_name("\n".join(lines))


@pytest.mark.parametrize("suffix", ["en", "md", "ts", "pl", "ml", "ps", "sh", "arb", "mo", "doc", "tex", "rst", "tsv"])
def test_a_suffix_that_may_be_a_language_is_not_enough(suffix):
    assert not format_name("Good morning.\n- Is it?\n1. Yes, it is.\n", f"news.{suffix}")


@pytest.mark.parametrize(
    ("file", "text", "name"),
    [
        ("a.md", "# Title\nText.\n", "Markdown"),
        ("a.md", "See the [guide](guide.html).\n", "Markdown"),
        ("A.HTML.gz", "<p>Hello.</p>\n", "HTML"),
        ("a.yml", "save: Save\n", "YAML"),
        ("a.csv", "Hello.,Hallo.\n", "CSV"),
        ("a.tsv", "Hello.\tHallo.\n", "tab-separated"),
        ("a.properties", "a = b\n", ".properties"),
        ("strings.xml", "<resources>\n</resources>\n", "Android"),
    ],
)
def test_a_name_settles_what_the_content_leaves_open(file, text, name):
    assert name in format_name(text, file)


@pytest.fixture
def translate(cli, trained, tmp_path, monkeypatch):
    """Gives `text` as the file `name`, as standard input (`<`), or through a pipe (`|`) or a named pipe (`fifo`)."""

    def run(text, name, *flags, status=0):
        command, file = ["translate", f"--model={trained}", *flags], tmp_path / name.replace("<", "stdin")
        if name == "|":
            descriptor, writing_end = os.pipe()
            os.write(writing_end, text.encode())
            os.close(writing_end)
        elif name == "fifo":
            os.mkfifo(file)
            threading.Thread(target=file.write_bytes, args=[text.encode()], daemon=True).start()
        else:
            file.write_bytes(text.encode())
        if name not in ("<", "|"):
            return cli(*command, f"--input={file}", status=status)
        with open(descriptor if name == "|" else file) as stream:  # noqa: PTH123
            monkeypatch.setattr(sys, "stdin", stream)
            return cli(*command, status=status)

    return run


@pytest.mark.parametrize("name", ["<", "|", "fifo", "a.txt"])
def test_documents_are_translated_and_other_formats_refused_wherever_they_come_from(translate, tmp_path, name):
    for text, suffix in (PO, "po"), (XLIFF, "xlf"), (SRT.replace("Hello.", CAT[0]), "srt"):
        filled = translate(text, name).out
        assert CAT[1] in filled
        assert filled == translate(text, f"a.{suffix}").out
        (tmp_path / "fifo").unlink(missing_ok=True)
    output = helpers.write_lines(tmp_path / "old", ["Old."])
    assert "is YAML" in translate("en:\n  save: Save\n", name, f"--output={output}", status=2).err
    assert helpers.read_lines(output) == ["Old."]


def test_the_remedies_work(translate):
    objects = f'{{"source": "{CAT[0]}"}}\n'
    assert "add --input_format=jsonl" in translate(objects, "a.jsonl", status=2).err
    assert translate(objects, "a.jsonl", "--input_format=jsonl").out == f"{CAT[1]}\n"
    assert "add --input_format=text" in translate(f"{CAT[0]}\n", "a.csv", status=2).err
    for name in ("a.csv", "a.po", "a.sgm"):
        assert translate(f"{CAT[0]}\n", name, "--input_format=text").out == f"{CAT[1]}\n"
    assert translate(f"<p>{CAT[0]}</p>", "<", "--input_format=html").out == f"<p>{CAT[1]}</p>"
    test_set = f'<srcset setid="a">\n<doc docid="b">\n<seg id="1">{CAT[0]}</seg>\n</doc>\n</srcset>\n'
    assert "--input=FILE.sgm" in translate(test_set, "|", status=2).err
    assert translate(test_set, "a.sgm").out == f"{CAT[1]}\n"


def test_a_source_beside_further_streams_is_checked_too(cli, trained, tmp_path):
    source, prefixes = (helpers.write_lines(tmp_path / name, SRT.splitlines()) for name in ("a.en", "a.es"))
    flags = f"--model={trained}", f"--input={source},target_prefix={prefixes}"
    assert "is SRT" in cli("translate", *flags, status=2).err


def test_an_open_pipe_is_answered_at_once_and_refused_when_its_format_shows(trained):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen([*helpers.COMMAND, "translate", f"--model={trained}"], bufsize=0, **pipes) as child:
        child.stdin.write(b"1\n")
        assert child.stdout.readline() == b"1\n"
        child.stdin.write(SRT.removeprefix("1\n").encode())
        assert child.wait() == 2
        assert b"standard input is SRT" in child.stderr.read()


def test_a_failure_leaves_the_old_output_and_a_pipe_may_come_from_it(cli, trained, tmp_path, monkeypatch):
    lines = [str(number) for number in range(30_000)]  # Several windows, and more than a pipe holds.
    file = helpers.write_lines(tmp_path / "a.en", lines)
    (bad := tmp_path / "bad.en").write_bytes(b"7\n" * 5000 + b"\xff\n")
    assert "line 5001" in cli("translate", f"--model={trained}", f"--input={bad}", f"--output={file}", status=2).err
    assert helpers.read_lines(file) == lines
    copy = "import shutil, sys; shutil.copyfileobj(open(sys.argv[1], 'rb', 0), sys.stdout.buffer, 4096)"
    with subprocess.Popen([sys.executable, "-c", copy, file], stdout=subprocess.PIPE) as cat:
        monkeypatch.setattr(sys, "stdin", cat.stdout)
        cli("translate", f"--model={trained}", f"--output={file}")
    assert helpers.read_lines(file) == lines


@pytest.mark.parametrize(
    "text",
    [
        "1.1\tScope\n1.2\tIt applies.\n1.3\tIt ends.\n",
        "Article 1\tScope\nArticle 2\tIt applies.\nArticle 13\tIt ends.\n",
        "Dr. Smith:\tHello.\nSpeaker 2:\tHi.\nDr. Smith:\tBye.\n",
        "Hello.\t\t\nHi.\t \nBye.\t\t\n",
        " \tHello.\n \tHi.\n \tBye.\n",
        "The start\t1\nThe cat\t5\nThe dog\t9\n\n" + "It rained.\n" * 9,
        "It rained.\n\n~~~\nIt snowed.\n~~~\nIt ended.\n",
        "e-mail: a@example.org\nfollow-up: tomorrow\ncheck-in: at noon\n",
    ],
)
def test_prose_that_is_laid_out_with_tabs_and_rules_is_prose(text):
    assert not format_name(text, "notes.txt")


def test_a_suffix_of_a_program_may_be_a_language():
    assert format_name("int main() {\n}\n", "a.c") == format_name("class A {}\n", "A.java") == "a program"
    assert not format_name("Pes (a kočka) běží.\n", "news.cs")

"""Translating a document from file to file. Filling again never erases what a reviewer has done in the output."""

import gzip
import os
import shutil
import sys
import threading

import polib
import pytest

from nmt_jax import Translator
from nmt_jax.documents import Document, DocumentFormat, DocumentJob, Segment, translate_document
from nmt_jax.documents.base import Filled
from nmt_jax.errors import UserError
from nmt_jax.text import placeholders
from tests import gettext_tools
from tests.documents.fakes import FakeTranslator
from tests.xliff_samples import unit, version1

HEADER = r"""msgid ""
msgstr ""
"Language: de\n"
"Content-Type: text/plain; charset=UTF-8\n"
"Plural-Forms: nplurals=2; plural=n != 1;\n"
"""


def catalogue(*entries, header=HEADER):
    return "\n".join([header, *(f"{entry}\n" for entry in entries)])


def message(msgid, msgstr="", comments=""):
    return f'{comments}msgid "{msgid}"\nmsgstr "{msgstr}"'


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setenv("NMT_JAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "de.po", tmp_path / "out.po"


def fill(source, output, translator, target_lang=""):
    DocumentJob(str(source), str(output), target_lang=target_lang).run(translator, None)
    return translator.seen


def edit(file, old, new):
    assert old in file.read_text()
    file.write_text(file.read_text().replace(old, new))


def translations(file):
    return {entry.msgid: (entry.msgstr, entry.fuzzy) for entry in polib.pofile(str(file)) if not entry.obsolete}


def test_an_output_that_nobody_has_edited_is_translated_afresh(files):
    source, output = files
    source.write_text(catalogue(message("a"), message("gone")))
    fill(*files, FakeTranslator("old"))
    source.write_text(catalogue(message("a")))
    fill(*files, FakeTranslator("new"))
    assert output.read_text() == catalogue(message("a", "new a", "#, fuzzy\n"))


def test_corrections_and_comments_stay_however_often_the_file_is_filled(files):
    source, output = files
    source.write_text(catalogue(*map(message, ["reviewed", "edited", "emptied"]), message("human", "Mensch")))
    fill(*files, FakeTranslator("old"))
    edit(output, '#, fuzzy\nmsgid "reviewed"\nmsgstr "old reviewed"', '# Ask Jo\nmsgid "reviewed"\nmsgstr ""\n"Gut"')
    edit(output, "old edited", "Fast gut")
    edit(output, message("emptied", "old emptied"), message("emptied"))
    edit(output, "#, fuzzy\n" + message("emptied"), "# Too long\n" + message("emptied"))
    edit(output, "Mensch", "Person")
    edit(output, '"Language: de\\n"', '"Language: de\\n"\n"Last-Translator: Jo\\n"')
    edit(source, 'msgid "reviewed"', message("added") + '\n\n#: moved.c:2\nmsgid "reviewed"')

    assert fill(*files, FakeTranslator("new")) == ["added", "emptied"]
    assert translations(output) == {
        "added": ("new added", True),
        "reviewed": ("Gut", False),
        "edited": ("Fast gut", True),
        "emptied": ("new emptied", True),
        "human": ("Person", False),
    }
    merged = output.read_text()
    assert '# Ask Jo\n#: moved.c:2\nmsgid "reviewed"\nmsgstr ""\n"Gut"' in merged
    assert "# Too long" in merged
    assert "Last-Translator: Jo" in merged
    for _ in range(2):
        assert not fill(*files, FakeTranslator("newer"))
        assert output.read_text() == merged
    gettext_tools.assert_compiles(output.read_bytes())


def test_a_reviewed_entry_whose_source_has_gone_is_obsolete_until_it_returns(files, caplog):
    source, output = files
    output.write_text(catalogue(message("a", "A"), message("b", "B", '# Note\n#: x.c:1\nmsgctxt "verb"\n')))
    source.write_text(catalogue(message("a"), message("b")))
    fill(*files, FakeTranslator("new"))
    assert output.read_text().endswith('msgstr "new b"\n\n# Note\n#~ msgctxt "verb"\n#~ msgid "b"\n#~ msgstr "B"\n')
    assert "1 entries of" in caplog.text
    gettext_tools.assert_compiles(output.read_bytes())
    source.write_text(catalogue(message("b", comments='msgctxt "verb"\n')))
    assert not fill(*files, FakeTranslator("new"))
    assert translations(output) == {"b": ("B", False)}


PLURAL = 'msgid "a"\nmsgid_plural "{}"\nmsgstr[0] "{}"\nmsgstr[1] "{}"'.format


@pytest.mark.parametrize(
    ("current", "earlier", "expected"),
    [
        (message("a", "X"), message("a", "Y", "#, fuzzy\n"), message("a", "X", '# Earlier translation: "Y"\n')),
        (message("a", "X"), message("a", "X", "#, fuzzy\n"), message("a", "X", "#, fuzzy\n")),
        (
            message("a", "X", '#, fuzzy, c-format\n#| msgid "b"\n'),
            message("a", "X"),
            message("a", "X", "#, c-format\n"),
        ),
        (message("a", "X"), message("a"), message("a", "X")),
        ('#~ msgid "a"\n#~ msgstr "X"', message("a", "Y"), '#~ msgid "a"\n#~ msgstr "Y"'),
        (PLURAL("as", "", ""), PLURAL("as", "Y", ""), "#, fuzzy\n" + PLURAL("as", "Y", "new as")),
        (PLURAL("all", "", ""), PLURAL("as", "Y", "Z"), "#, fuzzy\n" + PLURAL("all", "Y", "Z")),
        (
            PLURAL("as", "", ""),
            message("a", "Y"),
            '# Earlier translation: "Y"\n#, fuzzy\n' + PLURAL("as", "new a", "new as"),
        ),
    ],
    ids=["draft", "doubted", "accepted", "empty", "obsolete", "half", "changed plural", "now plural"],
)
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_how_two_versions_of_an_entry_are_merged(files, current, earlier, expected, line_end):
    source, output = files
    source.write_text(catalogue(current), newline=line_end)
    output.write_text(catalogue(earlier))
    fill(*files, FakeTranslator("new"))
    assert output.read_bytes().decode() == catalogue(expected).replace("\n", line_end)


def test_an_output_in_another_charset_is_merged_as_text(files):
    source, output = files
    source.write_text(catalogue(message("a"), message("b"), header=HEADER.replace("UTF-8", "CHARSET")))
    earlier = catalogue(message("a", "ö"), message("b", "\\344"), header=HEADER.replace("UTF-8", "ISO-8859-1"))
    output.write_text(earlier, "latin-1")
    fill(*files, FakeTranslator("new"))
    assert output.read_text("utf-8") == catalogue(message("a", "ö"), message("b", "ä"))


@pytest.mark.parametrize(
    ("earlier", "cause"),
    [
        (catalogue(message("a", "Gut")) + "<<<<<<< HEAD\n", "out.po, line 9"),
        ("A letter to my aunt.\n", "out.po, line 1"),
        (catalogue(message("a", "Bon"), header=HEADER.replace("de", "fr")), "It is for fr"),
        (catalogue(header=HEADER.replace("n != 1", "n == 1")), "other Plural-Forms"),
    ],
)
def test_an_output_that_cannot_be_merged_is_refused_and_stays(files, earlier, cause):
    source, output = files
    source.write_text(catalogue(PLURAL("as", "X", "Y"), message("b")))
    output.write_text(earlier)
    with pytest.raises(UserError, match=f"cannot be merged.*{cause}"):
        fill(*files, FakeTranslator("new"))
    assert output.read_text() == earlier


def test_an_output_that_is_saved_during_the_translation_stays(files):
    source, output = files
    source.write_text(catalogue(message("a")))
    with pytest.raises(UserError, match="was changed during"):
        fill(*files, FakeTranslator("new", meanwhile=lambda: output.write_text("Saved")))
    assert output.read_text() == "Saved"


def test_a_compressed_output_is_merged_too(files):
    source, output = files[0], files[1].with_suffix(".po.gz")
    source.write_text(catalogue(message("a")))
    output.write_bytes(gzip.compress(catalogue(message("a", "Gut")).encode()))
    fill(source, output, FakeTranslator("new"))
    assert gzip.decompress(output.read_bytes()).decode() == catalogue(message("a", "Gut"))


@pytest.mark.parametrize(("source", "output"), [("a.mqxlz", "b.mqxliff"), ("a.mqxliff", "b.mqxlz")])
def test_an_output_is_not_named_for_a_zip_unless_it_is_one(tmp_path, source, output):
    with pytest.raises(UserError, match="Give an output that ends in ." + source[2:]):
        fill(tmp_path / source, tmp_path / output, FakeTranslator("new"))


def test_a_file_is_filled_in_place(files):
    source, _ = files
    source.write_text(catalogue(message("a"), message("b", "Gut")))
    fill(source, source, FakeTranslator("old"))
    assert not fill(source, source, FakeTranslator("new"))
    assert translations(source) == {"a": ("old a", True), "b": ("Gut", False)}


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no named pipes in its file system.")
def test_pipes_are_opened_once_and_only_in_their_direction(files):
    for pipe in files:
        os.mkfifo(pipe)
    threading.Thread(target=fill, args=(*files, FakeTranslator("new")), daemon=True).start()
    files[0].write_text(catalogue(message("a")))
    assert files[1].read_text() == catalogue(message("a", "new a", "#, fuzzy\n"))


@pytest.mark.parametrize(("locale", "model"), [("sr@latin", "sr"), ("sr", "sr-Latn"), ("zh_TW", "zh-CN")])
def test_a_model_for_another_script_is_refused(files, locale, model):
    files[0].write_text(catalogue(message("a"), header=HEADER.replace(": de", f": {locale}")))
    for target_lang in ("", model):
        with pytest.raises(UserError, match=f"the model writes {model}"):
            fill(*files, FakeTranslator("new", model), target_lang)


@pytest.mark.parametrize(
    ("locale", "text", "is_wrong"),
    [
        ("sr@latin", "Отвори", True),
        ("sr@latin", "Otvori", False),
        ("sr", "Otvori", True),
        ("ja", "開く", False),
        ("", "Отвори", False),
    ],
)
def test_a_model_that_states_no_language_is_judged_by_its_letters(files, caplog, locale, text, is_wrong):
    files[0].write_text(catalogue(message("a"), header=HEADER.replace(": de", f": {locale}")))
    fill(*files, FakeTranslator(text, ""))
    assert ("in another script" in caplog.text) == is_wrong


def test_translate_fills_a_catalogue(cli, trained, tmp_path):
    source = "The cat sees the dog.\nThe wolf hears %(name)s the bird."
    po_file = polib.POFile()
    po_file.extend([polib.POEntry(msgid=source), polib.POEntry(msgid="Done", msgstr="Hecho")])
    po_file.save(tmp_path / "a.po")
    flags = f"--model={trained}", f"--input={tmp_path / 'a.po'}", f"--output={tmp_path / 'b.po'}"
    assert "Filled 1 entries" in cli("translate", *flags, "--beam=2").err
    filled, kept = polib.pofile(str(tmp_path / "b.po"))
    assert (filled.fuzzy, kept.fuzzy, kept.msgstr) == (True, False, "Hecho")
    assert filled.msgstr.startswith("El gato ve el perro.\nEl lobo")
    assert placeholders.are_kept(source, filled.msgstr)
    assert "--as_is is for lines" in cli("translate", *flags, "--as_is", status=2).err
    po_file.metadata = {"Language": "fr"}
    po_file.save(tmp_path / "a.po")
    assert (
        "It is for es"
        in cli("translate", *flags, f"--output={shutil.copy(tmp_path / 'b.po', tmp_path / 'c.po')}", status=2).err
    )
    assert "is for fr, and the model writes es" in cli("translate", *flags, status=2).err


def test_the_python_function_writes_what_the_command_does(cli, trained, tmp_path):
    source = tmp_path / "messages.txt"  # It is recognised by its content.
    entry = message("The cat sees the dog.", comments='#. A caption\nmsgctxt "zoo"\n')
    source.write_text(catalogue(entry, header=HEADER.replace(": de", ": es")))
    cli("translate", f"--model={trained}", f"--input={source}", f"--output={tmp_path / 'a.po'}", "--beam=2")
    result = translate_document(Translator(trained), source, tmp_path / "b.po", beam=2)
    assert (tmp_path / "b.po").read_bytes() == (tmp_path / "a.po").read_bytes()
    ((segment, translation),) = result.translations
    assert segment == Segment("The cat sees the dog.", 9, context="zoo", note="A caption")
    assert (translation.text, result.filled, result.kept) == ("El gato ve el perro.", 1, 0)


def test_the_python_function_refuses_other_files_and_names_its_own_arguments(files, tmp_path):
    source, output = files
    (tmp_path / "a.yml").write_text("save: Save\n")
    with pytest.raises(UserError, match="is YAML, and the formats of documents are po, xliff"):
        translate_document(FakeTranslator(), tmp_path / "a.yml", output)
    with pytest.raises(UserError, match="output is None"):
        translate_document(FakeTranslator(), source, None)
    source.write_text(catalogue(message("a")))
    output.write_text("A letter to my aunt.\n")
    with pytest.raises(UserError, match=r"^output='.*cannot be merged"):
        translate_document(FakeTranslator(), source, output)


def test_an_entry_that_stays_empty_has_an_issue_and_is_logged(files, caplog):
    source, output = files
    source.write_text(catalogue(*(message(f"%d {n}", comments="#, sh-format\n") for n in range(6)), message("b")))
    result = translate_document(FakeTranslator("$stray"), source, output)
    kinds = [[issue.kind for issue in translation.issues] for _, translation in result.translations]
    assert (kinds, result.filled) == ([["format_directives"]] * 6 + [[]], 1)
    assert "6 lines in all: left empty" in caplog.text


def test_units_on_one_line_are_counted_apart(tmp_path):
    units = (unit(text, None, f'id="{text}"') for text in "abc")
    (tmp_path / "a.xlf").write_text(version1(*units).replace("\n", " "))
    assert translate_document(FakeTranslator(), tmp_path / "a.xlf", tmp_path / "b.xlf").filled == 3


class PlainDocument(Document):
    """A format that is not bilingual: its translation takes the place of its source."""

    def __init__(self, name, content, encoding="utf-8"):
        self.segments = [Segment(content.decode(encoding), 1)]

    def fill(self, translations, target_lang):
        return Filled(translations[0].text.encode())


def test_a_document_that_is_not_bilingual_replaces_its_output_but_never_its_input(files):
    source, output = map(str, files)
    plain = DocumentFormat("plain", key="plain", class_path=f"{__name__}:PlainDocument")
    for file in files:
        file.write_text("a")
    DocumentJob(source, output, plain).run(FakeTranslator("new"), None)
    assert files[1].read_text() == "new a"
    with pytest.raises(UserError, match="would replace"):
        DocumentJob(source, source, plain)


def test_a_filled_menu_keeps_its_accelerators_and_logs_its_issues(trained, files, caplog):
    source, output = files
    labels = ["&The cat sees the dog", "the d&og", "Cat && do&g...", "&Cat\\tCtrl+O", "The cat(&C)"]
    entries = [*map(message, labels), message("{n, plural, one {# cat}}")]
    source.write_text(catalogue(*entries, header=HEADER.replace("Language: de", "Language: es")))
    result = translate_document(Translator(trained), source, output)
    *filled, invalid = (entry.msgstr for entry in polib.pofile(str(output)))
    assert [text.replace("&&", "").count("&") for text in filled] == [1] * len(labels)
    assert invalid == "{n, plural, one {# cat}}"
    assert f"Line {result.translations[-1][0].line}: an ICU message is copied" in caplog.text


def test_a_label_from_a_memory_gets_one_accelerator(trained, files, tmp_path):
    source, output = files
    approved = {"Open": "A&brir", "Close": "Ce_rrar", "Save": "Guardar", "Play rock&roll": "Poner rock&roll"}
    (memory := tmp_path / "memory.tsv").write_text("".join(f"{en}\t{es}\n" for en, es in approved.items()))
    entries = map(message, ["&Open", "&Close", "&Save", "&Play rock&&roll"])
    source.write_text(catalogue(*entries, header=HEADER.replace("Language: de", "Language: es")))
    translate_document(Translator(trained, memory=str(memory)), source, output)
    labels = [entry.msgstr for entry in polib.pofile(str(output))]
    assert labels == ["A&brir", "Ce&rrar", "&Guardar", "&Poner rock&&roll"]


@pytest.mark.parametrize(("text", "expected"), [("Just a sentence.\n", "new Just a sentence.\n"), ("", "")])
def test_a_markdown_file_needs_no_markup(tmp_path, text, expected):
    (tmp_path / "a.md").write_text(text)
    translate_document(FakeTranslator("new"), tmp_path / "a.md", tmp_path / "b.md")
    assert (tmp_path / "b.md").read_text() == expected

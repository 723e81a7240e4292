"""A filled PO or XLIFF file differs only in what was missing. Its "translations" here are in capitals."""

# ruff: noqa: E501

import re
import shutil

import polib
import pytest

from nmt_jax import documents
from nmt_jax.documents.line_wrapping import paragraphs
from nmt_jax.text import placeholders

# Each line is kept, or is only before (-) or after (+).
PO = r"""
 # A title
 msgid ""
 msgstr "Language: cs\n"
 "Content-Type: text/plain; charset=UTF-8\n"
 "Plural-Forms: nplurals=3; plural=n==1 ? 0 : n<5 ? 1 : 2;\n"

 #: a.py:1
+#, fuzzy
 msgctxt "verb"
 msgid   "say \"á\"\n"
-msgstr ""
-""
+msgstr "SAY \"Á\"\n"

 msgid "done"
 msgstr "hotovo"
-#, c-format
+#, fuzzy, c-format
 msgid "day"
 msgid_plural "days"
 msgstr[0] "den"
-msgstr[1] ""
+msgstr[1] "DAYS"
+msgstr[2] "DAYS"

 #~ msgid "old"
 #~ msgstr ""
"""
FIRST = """
 <?xml version='1.0'?><!-- <target/> -->
 <x:xliff xmlns:x="urn:oasis:names:tc:xliff:document:1.2"><x:file source-language="en" target-language="cs"><x:body>
 <x:trans-unit id='a>b'>
   <x:source>á &amp; <x:g id="1">b<x:x id='2' /></x:g><x:ph id="3">&lt;br&gt;</x:ph></x:source>
+  <x:target state="needs-review-translation">Á &amp; <x:g id="1">B<x:x id='2' /></x:g><x:ph id="3">&lt;br&gt;</x:ph></x:target>
 </x:trans-unit><x:trans-unit id="c"><x:source><![CDATA[c<]]></x:source>
-<x:target xml:lang="cs" state='new' />
+<x:target xml:lang="cs" state="needs-review-translation">C&lt;</x:target>
 </x:trans-unit><x:trans-unit id="d"><x:source>d</x:source><x:target>&#269;</x:target></x:trans-unit>
 <x:trans-unit id="e" translate="no"><x:source>e</x:source></x:trans-unit></x:body></x:file></x:xliff>
"""
SECOND = """
-<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en"><file><unit>
+<xliff xmlns="urn:oasis:names:tc:xliff:document:2.0" srcLang="en" trgLang="cs"><file><unit>
-<segment state="initial"><source><pc id="1">a</pc></source></segment>
+<segment state="translated" subState="nmt-jax:needs-review"><source><pc id="1">a</pc></source><target><pc id="1">A</pc></target></segment>
 </unit></file></xliff>
"""
SEGMENTED = """
 <xliff xmlns:s="urn:sdl"><file source-language="en" target-language="cs"><trans-unit id="1"><source>a b c</source>
 <seg-source><mrk mtype="seg" mid="1">a</mrk> <g id="1"><mrk mtype="seg" mid="2">b</mrk></g> <mrk mtype="seg" mid="3">c</mrk></seg-source>
-<target><mrk mtype="seg" mid="1">x</mrk> <g id="1"><mrk mtype="seg" mid="2"/></g></target>
+<target state="needs-review-translation"><mrk mtype="seg" mid="1">x</mrk> <g id="1"><mrk mtype="seg" mid="2">B</mrk></g> <mrk mtype="seg" mid="3">C</mrk></target>
-<s:seg-defs><s:seg id="1" conf="Translated"/><s:seg id="2"/></s:seg-defs></trans-unit>
+<s:seg-defs><s:seg id="1" conf="Translated"/><s:seg id="2" conf="Draft" origin="mt"/></s:seg-defs></trans-unit>
-<trans-unit approved="yes"><source>d e</source>
+<trans-unit approved="no"><source>d e</source>
-<seg-source><mrk mtype="seg" mid="4">d</mrk> <mrk mtype="seg" mid="5">e</mrk></seg-source><target/></trans-unit>
+<seg-source><mrk mtype="seg" mid="4">d</mrk> <mrk mtype="seg" mid="5">e</mrk></seg-source><target state="needs-review-translation"><mrk mtype="seg" mid="4">D</mrk> <mrk mtype="seg" mid="5">E</mrk></target></trans-unit>
 </file></xliff>
"""


@pytest.mark.parametrize(
    ("name", "changes"),
    [("a.po", PO), ("a.xlf", FIRST), ("a.xliff", SECOND), ("a.sdlxliff", SEGMENTED)],
    ids=["po", "1", "2", "segmented"],
)
@pytest.mark.parametrize(("encoding", "end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\n")])
def test_nothing_else_changes(tmp_path, name, changes, encoding, end):
    before, after = (
        "".join(line[1:] + end for line in changes.strip("\n").split("\n") if line[:1] != other).encode(encoding)
        for other in "+-"
    )
    (file := tmp_path / name).write_bytes(before)
    catalogue = documents.document_class_for(name)(str(file), "utf-8")
    texts = [re.sub(r"(</?xliff.*?>)|.", lambda own: own[1] or own[0].upper(), text) for _, text in catalogue.sources]
    assert catalogue.filled(texts, "cs") == after
    file.write_bytes(after)
    assert not documents.document_class_for(name)(str(file), "utf-8").sources


@pytest.mark.parametrize(
    ("text", "whole"),
    [
        ("A man in a shirt is\r\n  on %s ladders.\n\nDone", ["A man in a shirt is on %s ladders.", "", "Done"]),
        ('See <a\nhref="b">it</a>\n{n, plural,\n other {x}}', ['See <a\nhref="b">it</a>', "{n, plural,\n other {x}}"]),
        ("Usage: a b\n  -a  show all files\n  -b  be brief", ["Usage: a b", "-a  show all files", "-b  be brief"]),
        ("Name: %s\nsize: %d\n", ["Name: %s", "size: %d", ""]),
    ],
)
def test_only_a_break_within_a_sentence_is_taken_out_and_each_comes_back(text, whole):
    found = paragraphs(text)
    assert [part.text for part in found] == whole
    assert "".join(part.wrapped(part.text) for part in found) == text
    assert "".join(part.wrapped(f"So {part.text}") for part in found).count("\n") == text.count("\n")


def test_translate_fills_a_catalogue(cli, trained, tmp_path):
    source = "The cat sees the dog.\nThe wolf hears %(name)s the bird."
    catalogue = polib.POFile()
    catalogue.extend([polib.POEntry(msgid=source), polib.POEntry(msgid="Done", msgstr="Hecho")])
    catalogue.save(tmp_path / "a.po")
    flags = f"--model={trained}", f"--input={tmp_path / 'a.po'}", f"--output={tmp_path / 'b.po'}"
    assert "Filled 1 entries" in cli("translate", *flags, "--beam=2").err
    filled, kept = polib.pofile(str(tmp_path / "b.po"))
    assert (filled.fuzzy, kept.fuzzy, kept.msgstr) == (True, False, "Hecho")
    assert filled.msgstr.startswith("El gato ve el perro.\nEl lobo")
    assert placeholders.are_kept(source, filled.msgstr)
    assert "--as_is is for lines" in cli("translate", *flags, "--as_is", status=2).err
    catalogue.metadata = {"Language": "fr"}
    catalogue.save(tmp_path / "a.po")
    assert (
        "It is for es"
        in cli("translate", *flags, f"--output={shutil.copy(tmp_path / 'b.po', tmp_path / 'c.po')}", status=2).err
    )
    assert "is for fr, and the model writes es" in cli("translate", *flags, status=2).err

"""What every format that is translated in place promises. A format joins by its files in `samples/`.

Filled with its own source, a sample comes out byte for byte. A bilingual one gains targets and marks for review, so
it comes out as the file beside it that ends in `.filled`.
"""

import subprocess
import sys
from pathlib import Path

import pytest

from nmt_jax.documents import BilingualDocument, DocumentFormat, formats, translate_document
from nmt_jax.inference.request import Translation
from tests.documents.fakes import FakeTranslator, capitalise

DOCUMENT_FORMATS = [row for row in formats.FORMATS if isinstance(row, DocumentFormat)]
SAMPLE_FILES = sorted((Path(__file__).parent / "samples").iterdir())
SAMPLES = [
    pytest.param(row, file, id=file.name)
    for row in DOCUMENT_FORMATS
    for file in SAMPLE_FILES
    if file.suffix in row.suffixes
]


def expected_output(row, file):
    return Path(f"{file}.filled") if issubclass(row.document_class, BilingualDocument) else file


def fill(document, translate=str):
    return document.fill([Translation(translate(segment.text), 0.0) for segment in document.segments], "cs")


@pytest.mark.parametrize("row", DOCUMENT_FORMATS, ids=lambda row: row.name)
def test_each_format_has_a_sample(row):
    assert any(file.suffix in row.suffixes for file in SAMPLE_FILES)


@pytest.mark.parametrize(("row", "file"), SAMPLES)
@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\n")])
def test_filled_with_its_own_source_nothing_else_changes(row, file, encoding, line_end):
    def saved(path):
        return path.read_bytes() if row.is_binary else path.read_text("utf-8").replace("\n", line_end).encode(encoding)

    document = row.document_class(file.name, saved(file))
    assert document.segments
    for _ in range(2):  # Filling does not change the document.
        filled = fill(document)
        assert (filled.content, filled.issues) == (saved(expected_output(row, file)), {})
    assert fill(row.document_class(file.name, filled.content)).content == filled.content


@pytest.mark.parametrize(("row", "file"), SAMPLES)
def test_each_translation_lands_in_the_file(row, file):
    document = row.document_class(file.name, file.read_bytes())
    content = fill(document, capitalise).content
    translated = row.document_class(file.name, content)
    if isinstance(document, BilingualDocument):
        assert not translated.segments
        assert content != fill(document).content
        assert content.decode().lower() == fill(document).content.decode().lower()
    else:
        assert [segment.text for segment in translated.segments] == [
            capitalise(segment.text) for segment in document.segments
        ]


@pytest.mark.parametrize(("row", "file"), SAMPLES)
def test_a_file_is_recognised_and_translated(tmp_path, row, file):
    output = tmp_path / file.name
    result = translate_document(FakeTranslator(language="cs"), file, output)
    assert output.read_bytes() == fill(row.document_class(file.name, file.read_bytes())).content
    assert result.filled
    assert all(segment.line > 0 for segment, _ in result.translations)


def test_a_parser_is_imported_only_for_its_format():
    code = "import sys, nmt_jax.documents; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert not {row.class_path.partition(":")[0] for row in DOCUMENT_FORMATS}.intersection(modules)

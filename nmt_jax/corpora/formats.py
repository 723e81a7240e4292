"""The table of corpus formats, and how a file's format is told.

To add a format, write a module that defines a `Format`, and list it in `FORMATS`.
"""

import re

from nmt_jax.corpora import delimited, excel, jsonl, mo, parquet, plain_text, po, python_rows, tbx, tmx, wmt, xliff, xml
from nmt_jax.corpora.base import Format
from nmt_jax.errors import UserError
from nmt_jax.io import paths, pipes, reading

FORMATS: tuple[Format, ...] = (
    delimited.TSV,
    plain_text.FORMAT,
    delimited.CSV,
    excel.FORMAT,
    parquet.FORMAT,
    jsonl.FORMAT,
    tmx.FORMAT,
    xliff.FORMAT,
    po.FORMAT,
    mo.FORMAT,
    tbx.FORMAT,
    wmt.FORMAT,
    python_rows.SAVED_LIST,
)

_SNIFFED_BYTES = 2**14
_BINARY_SIGNATURES = {
    b"PK\x03\x04": "a zip or a workbook",
    b"PAR1\x15": "Parquet",
    b"\x1f\x8b": "gzip data",
    b"\xfd7zXZ": "xz data",
    b"\x28\xb5\x2f\xfd": "zstd data",
}
_TEXT_SIGNATURES = {
    ".json": re.compile(r'\s*(?:\[\s*)?\{\s*"'),
    ".xml": re.compile(r"\s*<(?:\?xml|!--|!DOCTYPE|tmx\b|xliff\b|dataset\b)"),
    ".po": re.compile(r'(?:\s*+#[^\n]*+)*+\s*+msg(?:id|ctxt)\s*"'),
}


def for_suffix(suffix: str) -> Format | None:
    return next((file_format for file_format in FORMATS if suffix in file_format.suffixes), None)


def detect(name: str) -> Format | None:
    """Returns the format of a file, by its suffix or, for `.xml`, by its root element."""
    suffix = suffix_of(name)
    if suffix != ".xml":
        return for_suffix(suffix)
    root = xml.root_of(name)
    return next((file_format for file_format in FORMATS if file_format.xml_root == root), None)


def suffix_of(name: str) -> str:
    """Returns the suffix that names a file's format. That of a pipe with none is guessed from its first bytes."""
    if not pipes.is_anonymous(name):
        return paths.plain_name(name).suffix
    with pipes.previewing(), reading.open_bytes(name) as stream:
        start = stream.read(_SNIFFED_BYTES)
    for signature, kind in _BINARY_SIGNATURES.items():
        if start.startswith(signature):
            raise UserError(f"{name} is a pipe that holds {kind}. Give the file itself, or pipe its text.")
    # The signatures are ASCII, so dropping all else reads them in UTF-16 and after a byte-order mark too.
    text = start.replace(b"\0", b"").decode("ascii", errors="ignore")
    return next((suffix for suffix, pattern in _TEXT_SIGNATURES.items() if pattern.match(text)), ".txt")

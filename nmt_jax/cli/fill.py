"""`nmt-jax translate` for a document, such as a PO or an XLIFF file."""

import argparse
import sys
from typing import BinaryIO

from nmt_jax.documents import DocumentFormat, DocumentJob
from nmt_jax.errors import UserError

_LINE_FLAG_DEFAULTS = {"as_is": False, "n_best": 1, "format": "text", "target_prefix": None}


def open_job(flags: argparse.Namespace, document_format: DocumentFormat, stdin: BinaryIO | None) -> DocumentJob:
    """Returns the job that translates `--input` into `--output`. `stdin` is needed only if it is the input."""
    name = "standard input" if flags.input == "-" else flags.input
    for flag, default in _LINE_FLAG_DEFAULTS.items():
        if getattr(flags, flag) != default:
            raise UserError(f"--{flag} is for lines of text, and {name} is filled in its own format. Leave it out.")
    return DocumentJob(
        stdin if stdin and flags.input == "-" else flags.input,
        sys.stdout.buffer if flags.output == "-" else flags.output,
        document_format,
        name=name,
        encoding=flags.encoding or "utf-8",
        target_lang=flags.target_lang or "",
        report=flags.report or "",
    )

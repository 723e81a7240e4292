"""Keeps a command's output from replacing what it reads."""

import contextlib
import os
import sys
from pathlib import Path

from nmt_jax import streams
from nmt_jax.corpora import is_several_files, split_direction
from nmt_jax.errors import UserError
from nmt_jax.io import paths


def refuse_overwriting(output: str, *inputs: str) -> None:
    """Each of `inputs` is a file, a CORPUS, or `-` for standard input."""
    for name in (name for given in inputs for name in _files_of(given)):
        with contextlib.suppress(OSError):
            read = os.fstat(sys.stdin.fileno()) if name == "-" else Path(name).expanduser().stat()
            written = Path(output).expanduser()
            if output != "-" and written.is_file() and os.path.samestat(read, written.stat()):
                raise UserError(f"--output={output} is the input, which would be lost. Give another file.")


def _files_of(corpus: str) -> list[str]:
    names = [corpus := split_direction(corpus)[1]]
    if is_several_files(corpus):
        plain, others = streams.split_roles(corpus)
        names = [*map(str.strip, plain.split(",")), *others.values()]
    return [paths.split_member(name)[0] for name in names]

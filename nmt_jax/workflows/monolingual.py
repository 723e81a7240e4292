"""Text in one language, which a stage copies into the workdir to be translated."""

import itertools
import json
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from etils import epath

from nmt_jax.corpora import file_sets
from nmt_jax.data.near_copies import is_among, near_copy_keys
from nmt_jax.documents import formats
from nmt_jax.errors import UserError, argument
from nmt_jax.inference.windows import in_windows
from nmt_jax.io import pipes, reading, writing
from nmt_jax.text import identification, languages, segmentation

_LONGEST_LINE = 400  # In characters. A longer one is a paragraph, which would be too long to train on.
_IDENTIFIED_LINES = 30


class Copied(NamedTuple):
    """What has become of the lines of some files."""

    lines: int
    empty: int
    known: int  # Left out for being in another corpus.


def files_of(name: str) -> list[str]:
    """Returns the files of a folder or a glob, or else the one that `name` is."""
    return file_sets.files_of(name) if file_sets.is_file_set(name) else [name]


def read_lines(names: Sequence[str], encoding: str, language: str, other_language: str) -> Iterator[str]:
    """Yields the lines of files, folders or globs, with paragraphs split into sentences.

    It refuses a structured file, and text that is in `other_language` where `language` is expected.
    """
    for name in names:
        if not (files := files_of(name)):
            raise UserError(f"{argument('mono', name)} has no file. Check the name.")
        for file in files:
            _refuse_structured(file, encoding)
            lines = (line.strip() for line in reading.read_lines(file, encoding))
            head = list(itertools.islice(lines, _IDENTIFIED_LINES))
            _refuse_other_language(file, " ".join(head), language, other_language)
            for line in itertools.chain(head, lines):
                if len(line) > _LONGEST_LINE:
                    yield from map(str.strip, segmentation.split(line, lambda _: True, language).texts)
                else:
                    yield line


def copy(lines: Iterable[str], file: epath.Path, left_out: np.ndarray) -> Copied:
    """Writes each line as a JSON string, but for those that are empty or have a near-copy key of `left_out`."""
    written = empty = known = 0
    with writing.open_for_lines(str(file)) as stream:
        for window in in_windows(lines):
            texts = [line for line in window if line.strip()]
            empty += len(window) - len(texts)
            if len(left_out) and texts:
                is_known = is_among(near_copy_keys(texts), left_out)
                known += int(is_known.sum())
                texts = list(itertools.compress(texts, ~is_known))
            stream.writelines(json.dumps(text, ensure_ascii=False) + "\n" for text in texts)
            written += len(texts)
    return Copied(written, empty, known)


def read_copy(file: epath.Path) -> Iterator[str]:
    with file.open("rb") as stream:
        yield from map(json.loads, stream)


def _refuse_other_language(name: str, sample: str, language: str, other_language: str) -> None:
    if language and other_language and identification.is_surely_in(sample, other_language, rather_than=language):
        found, wanted = map(languages.english_name, (other_language, language))
        raise UserError(f"{name} is in {found}, and here {argument('mono')} takes text in {wanted}. Give that.")


def _refuse_structured(name: str, encoding: str) -> None:
    member = reading.with_only_member(name)
    with pipes.previewing(), reading.open_bytes(member) as stream:
        file_format = formats.recognise(member, stream.read(formats.HEAD_BYTES), encoding)
    if file_format:
        raise UserError(
            f"{name} is {file_format.name}, and {argument('mono')} takes plain text, a sentence a line. Give that."
        )

"""Line-aligned files, in which line n of each file belongs to the same example."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence

from nmt_jax import streams
from nmt_jax.corpora import wmt
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.errors import UserError
from nmt_jax.records import SOURCE, TARGET, Example

RANGE = "<range>"  # In an eBible extract, this line says that its verse is part of the one before.


def read_aligned(files: Sequence[str], options: ReadOptions, stream_files: Mapping[str, str]) -> Iterator[Example]:
    """Yields an example for each line of a source file, a target file, further references and further streams."""
    further_references = [f"{TARGET}{number}" for number in range(2, len(files))]
    sides = [SOURCE, TARGET, *further_references][: len(files)]
    stream_names, names = [*sides, *stream_files], [*files, *stream_files.values()]
    rows = itertools.zip_longest(*(wmt.lines(name, options.text_encoding) for name in names))
    for number, row in enumerate(rows, 1):
        if None in row:
            _check_tail(names, itertools.chain([row], rows), shared_lines=number - 1)
            return
        texts = dict(zip(stream_names, row, strict=True))
        for stream, file in stream_files.items():
            if cause := streams.mismatch_message(texts, stream):
                raise UserError(f"{file}, line {number}: {cause}")
        yield Example(texts, names[0], number)


def _check_tail(names: Sequence[str], rows: Iterator[tuple[str | None, ...]], shared_lines: int) -> None:
    """Refuses any text after the end of the shortest file. Blank lines may follow, since editors add them."""
    counts, has_text = [shared_lines] * len(names), False
    for row in rows:
        counts = [count + (line is not None) for count, line in zip(counts, row, strict=True)]
        has_text = has_text or any(line and line.strip() for line in row)
    if has_text:
        sizes = " but ".join(f"{name} has {count} lines" for name, count in zip(names, counts, strict=True))
        raise UserError(f"{sizes}. Aligned files need the same number of lines: find the missing or split line.")


def join_verse_ranges(examples: Iterable[Example]) -> Iterator[Example]:
    """Joins each line that is `<range>` on any side to the line before, on all sides.

    A line that has been joined is still yielded, empty and with a fault, so that it is counted.
    """
    group: list[Example] = []
    for example in examples:
        if group and RANGE not in example.streams.values():
            yield from _join(group)
            group = []
        group.append(example)
    yield from _join(group)


def _join(group: list[Example]) -> list[Example]:
    if len(group) < 2:
        return group
    texts = {}
    for stream in group[0].streams:
        verses = (example.streams[stream].strip() for example in group)
        texts[stream] = " ".join(verse for verse in verses if verse not in ("", RANGE))
    emptied = [
        dataclasses.replace(example, streams=dict.fromkeys(texts, ""), fault="in_range") for example in group[1:]
    ]
    return [dataclasses.replace(group[0], streams=texts), *emptied]

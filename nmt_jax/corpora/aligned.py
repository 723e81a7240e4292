"""Line-aligned files: line n of each is the same sentence."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence

from nmt_jax import streams
from nmt_jax.corpora import wmt
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.errors import UserError
from nmt_jax.records import SOURCE, TARGET, Example


@dataclasses.dataclass(frozen=True)
class Aligned:
    """A source file, a target file and any further references. `others` has the file of each further stream."""

    names: list[str]
    options: ReadOptions
    others: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def __iter__(self) -> Iterator[Example]:
        sides = [SOURCE, TARGET, *(f"{TARGET}{number}" for number in range(2, len(self.names)))][: len(self.names)]
        keys, names = [*sides, *self.others], [*self.names, *self.others.values()]
        rows = itertools.zip_longest(*(wmt.lines(name, self.options.text_encoding) for name in names))
        for number, row in enumerate(rows, 1):
            if None in row:
                _check_tail(names, itertools.chain([row], rows), number - 1)
                return
            texts = dict(zip(keys, row, strict=True))
            for key in self.others:
                if cause := streams.mismatch_message(texts, key):
                    raise UserError(f"{self.others[key]}, line {number}: {cause}")
            yield Example(texts, names[0], number)


def _check_tail(names: list[str], rows: Iterator[tuple[str | None, ...]], shared: int) -> None:
    """One file has ended. The others may go on with blank lines alone, which editors add."""
    counts, has_text = [shared] * len(names), False
    for row in rows:
        counts = [count + (line is not None) for count, line in zip(counts, row, strict=True)]
        has_text = has_text or any(line and line.strip() for line in row)
    if has_text:
        sizes = " but ".join(f"{name} has {count} lines" for name, count in zip(names, counts, strict=True))
        raise UserError(f"{sizes}. Aligned files need the same number of lines: find the missing or split line.")


def read_aligned(names: Sequence[str], options: ReadOptions, stream_files: Mapping[str, str]) -> Iterator[Example]:
    return iter(Aligned(list(names), options, stream_files))


RANGE = "<range>"

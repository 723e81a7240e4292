"""Line-aligned files: line n of each is the same sentence."""

import dataclasses
import itertools
from collections.abc import Iterator

from nmt_jax import files
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.errors import UserError
from nmt_jax.records import SOURCE, TARGET, Example


@dataclasses.dataclass(frozen=True)
class Aligned:
    """A source file, a target file and any further references."""

    names: list[str]
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        streams = [SOURCE, TARGET, *(f"{TARGET}{number}" for number in range(2, len(self.names)))]
        rows = itertools.zip_longest(*(files.read_lines(name, self.options.encoding) for name in self.names))
        for number, row in enumerate(rows, 1):
            if None in row:
                self._check_tail(itertools.chain([row], rows), number - 1)
                return
            yield Example(dict(zip(streams, row, strict=True)), self.names[0], number)

    def _check_tail(self, rows: Iterator[tuple[str | None, ...]], shared: int) -> None:
        """One file has ended. The others may go on with blank lines alone, which editors add."""
        counts, has_text = [shared] * len(self.names), False
        for row in rows:
            counts = [count + (line is not None) for count, line in zip(counts, row, strict=True)]
            has_text = has_text or any(line and line.strip() for line in row)
        if has_text:
            sizes = " but ".join(f"{name} has {count} lines" for name, count in zip(self.names, counts, strict=True))
            raise UserError(f"{sizes}. Aligned files need the same number of lines: find the missing or split line.")

"""A corpus that has been read once into a temporary file, so that it may be a pipe, and larger than memory."""

import contextlib
import hashlib
import itertools
import logging
import marshal
import math
import tempfile
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from nmt_jax import streams
from nmt_jax.data.noise.detector import Keys, recurring
from nmt_jax.errors import UserError
from nmt_jax.records import SIDES, Example

log = logging.getLogger(__name__)

_CHUNK_PAIRS = 4000
_CHUNK_CELLS, _SAMPLE_CELLS = 1_500_000, 10_000_000  # A pair has about as many as the product of its numbers of words.
_SAMPLE_PAIRS = 200_000
_RUN = 50  # Neighbours that are sampled together.
_CHARACTERS_A_WORD, _MAX_WORDS = 4.5, 120
_REPORT_EVERY = 1_000_000


class Row(NamedTuple):
    source: str
    target: str
    place: str
    fault: str  # Why the row is no pair, as a key of `tally.REASONS`, or "".


class Chunk(NamedTuple):
    """Consecutive rows. The other fields have an entry for each of those that are pairs."""

    rows: list[Row]
    sources: list[str]
    targets: list[str]
    keys: Keys


class PairSpool(contextlib.AbstractContextManager["PairSpool"]):
    """It keeps 9 bytes in memory for each distinct pair, to count repeats."""

    def __init__(self, examples: Iterable[Example]) -> None:
        self._file, digest = tempfile.TemporaryFile(), hashlib.sha256()  # noqa: SIM115
        self.rows, self.chunk_count, self._cells, pair_keys = 0, 0, 0.0, [np.empty(0, np.uint64)]
        for rows, cells in _in_chunks(examples):
            keys = Keys.of(*_sides_of(rows))
            content = marshal.dumps((list(map(tuple, rows)), *(side.tobytes() for side in keys)), 2)
            marshal.dump(content, self._file)
            digest.update(content)
            pair_keys.append(keys.pairs)
            if (self.rows + len(rows)) // _REPORT_EVERY > self.rows // _REPORT_EVERY:
                log.info("Read %s pairs.", f"{self.rows + len(rows):,}")
            self.rows, self.chunk_count, self._cells = self.rows + len(rows), self.chunk_count + 1, self._cells + cells
        self.fingerprint = digest.hexdigest()
        self._distinct_keys, counts = np.unique(np.concatenate(pair_keys), return_counts=True)
        self.pairs, self._recurs = int(counts.sum()), recurring(counts)

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def chunks(self) -> Iterator[Chunk]:
        self._file.seek(0)
        for _ in range(self.chunk_count):
            fields, *keys = marshal.loads(marshal.load(self._file))
            rows = list(itertools.starmap(Row, fields))
            yield Chunk(rows, *_sides_of(rows), Keys(*(np.frombuffer(side, np.uint64) for side in keys)))

    def recurs(self, keys: Keys) -> np.ndarray:
        """Marks those of the corpus's pairs that it has unusually often, with their near-copies."""
        return self._recurs[np.searchsorted(self._distinct_keys, keys.pairs)]

    def sample(self) -> tuple[list[str], list[str], Keys]:
        """Returns the sources, targets and keys of as many pairs as are worth learning from, in runs of neighbours."""
        share = min(1, _SAMPLE_CELLS / max(1, self._cells), _SAMPLE_PAIRS / max(1, self.pairs))
        sources, targets, all_keys, start = list[str](), list[str](), [], 0
        for chunk in self.chunks():
            runs = (start + np.arange(len(chunk.sources))) // _RUN
            is_chosen = np.ceil((runs + 1) * share) > np.ceil(runs * share)
            sources += itertools.compress(chunk.sources, is_chosen)
            targets += itertools.compress(chunk.targets, is_chosen)
            all_keys.append(np.stack(chunk.keys)[:, is_chosen])
            start += len(runs)
        return sources, targets, Keys(*np.concatenate(all_keys, axis=1))


def _in_chunks(examples: Iterable[Example]) -> Iterator[tuple[list[Row], float]]:
    """Yields lists of rows that take a bounded memory to judge, each with about how many cells it has."""
    rows, cells = list[Row](), 0.0
    for example in examples:
        if len(example.streams) > len(SIDES):
            extra = min(streams.extra_streams_of(example.streams) or example.streams.keys() - set(SIDES))
            raise UserError(f"{example.place} has {extra}, and cleaning writes only two sides. Give those alone.")
        rows.append(row := Row(example.source, example.target, example.place, example.drop_reason))
        words = [len(text) / _CHARACTERS_A_WORD + 1 for text in row[:2]]
        cells += math.prod(min(count, _MAX_WORDS) for count in words) + sum(words)
        if len(rows) == _CHUNK_PAIRS or cells > _CHUNK_CELLS:
            yield rows, cells
            rows, cells = [], 0.0
    if rows:
        yield rows, cells


def _sides_of(rows: list[Row]) -> tuple[list[str], list[str]]:
    return [row.source for row in rows if not row.fault], [row.target for row in rows if not row.fault]

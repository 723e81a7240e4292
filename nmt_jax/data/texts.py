"""The training text: read once, and kept on disk until it is encoded."""

import array
import contextlib
import hashlib
import itertools
import logging
import logging.handlers
import marshal
import sys
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nmt_jax import streams
from nmt_jax.config.schema import DataConfig
from nmt_jax.corpora import Corpus
from nmt_jax.corpora.checks import CorpusChecks
from nmt_jax.corpora.tally import DropCounts
from nmt_jax.data import near_copies, splits
from nmt_jax.data.tokens import sides_of
from nmt_jax.errors import UserError
from nmt_jax.records import SIDES, SOURCE, Direction, Example

log = logging.getLogger(__name__)

_CHUNK_PAIRS, _CHUNK_BYTES = 20_000, 2**23
_VOCAB_PAIRS = 500_000  # More pairs than this hardly change the pieces.
_VOCAB_BYTES = 40_000_000  # Of the target side. The trainer needs many times its text in memory.
_REPORT_EVERY = 1_000_000
Row = tuple[str, str, str, int, str, dict[str, str]]  # Source, target, file, line, direction and other streams.
_NO_OTHERS: dict[str, str] = {}


def text_key(text: str) -> int:
    """64 bits that stand for a text, whatever space is around it."""
    return int.from_bytes(hashlib.blake2b(text.strip().encode(), digest_size=8).digest())


def texts_of(row: Row, sides: Sequence[str] = SIDES) -> dict[str, str]:
    return {side: row[:2][SIDES.index(side)] for side in sides} | row[5]


def _leads(rows: Sequence[Row]) -> list[str]:
    """The text of each row that must not be in two splits: its source, or a language model's only text."""
    return [row[0] or row[1] for row in rows]


class Chunk(NamedTuple):
    rows: list[Row]
    source_keys: np.ndarray
    near_keys: np.ndarray
    held_out: np.ndarray


class Texts(contextlib.AbstractContextManager["Texts"]):
    """Reads each corpus a single time, so that it may be a pipe."""

    def __init__(self, corpora: Iterable[tuple[str, Corpus]], config: DataConfig) -> None:
        self.config, self.sides, self.tally = config, sides_of(config.task), DropCounts()
        self.target_bytes = 0  # How much there is to learn from. Where targets are labels, it counts the sources.
        self.corpora: list[tuple[str, int]] = []  # Each one's name and pairs.
        self.others: list[str] = []  # The streams beside the sides. Only an alignment may be in some corpora alone.
        self._spool, self._digest, self._keys = tempfile.TemporaryFile(), hashlib.sha256(), array.array("Q")  # noqa: SIM115
        self._near_keys = array.array("Q")
        with _warnings_of_readers() as warnings:
            for name, corpus in corpora:
                before = len(self._keys)
                self._read(corpus, CorpusChecks(name, Direction(config.source_lang, config.target_lang)))
                self.corpora.append((name, len(self._keys) - before))
        self.warnings = [record.getMessage() for record in warnings]
        self.pairs, self.fingerprint = len(self._keys), self._digest.hexdigest()
        self._held_out = np.zeros(self.pairs, bool)
        self.sources = [name for name in self.others if streams.role_of(name) == SOURCE]
        self.factors = [name for name in self.others if name not in (*self.sources, streams.ALIGNMENT)]

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def require(self, pairs: int) -> None:
        if self.pairs < pairs:
            self.tally.report("Training data")
            raise UserError(
                f"{', '.join(name for name, _ in self.corpora)}: {self.pairs} of {self.tally.read} lines are pairs "
                f"with two non-empty sides, which is too few to train on{' without --dev' * (self.pairs > 0)}. "
                "`nmt-jax read` shows how a corpus is read."
            )

    def chunks(self) -> Iterator[Chunk]:
        self._spool.seek(0)
        keys, near_keys, start = np.asarray(self._keys), np.asarray(self._near_keys), 0
        while start < self.pairs:
            rows = marshal.loads(marshal.load(self._spool))
            span = slice(start, start + len(rows))
            yield Chunk(rows, keys[span], near_keys[span], self._held_out[span])
            start += len(rows)

    def lines(self, sides: Sequence[str], most: int | None = None) -> Iterator[str]:
        """Those streams of up to `most` pairs, spread evenly, and none of them held out."""
        most, places = most or self.pairs, [SIDES.index(side) if side in SIDES else side for side in sides]
        rows = itertools.chain.from_iterable(itertools.compress(chunk.rows, ~chunk.held_out) for chunk in self.chunks())
        chosen = (number * most % self.pairs < most for number in itertools.count())
        kept = itertools.compress(rows, chosen)
        return (row[5][place] if isinstance(place, str) else row[:2][place] for row in kept for place in places)

    def stream(self, name: str) -> Iterator[str]:
        """Those that are held out too."""
        return (row[5][name] for chunk in self.chunks() for row in chunk.rows)

    def targets(self) -> Iterator[str]:
        """Those that are held out too."""
        return (row[1] for chunk in self.chunks() for row in chunk.rows)

    def sample(self, sides: Sequence[str]) -> list[str]:
        most = max(1, min(_VOCAB_PAIRS, self.pairs * _VOCAB_BYTES // self.target_bytes))
        log.info("Learning a vocabulary from %s pairs.", f"{min(most, self.pairs - self._held_out.sum()):,}")
        return list(self.lines(sides, most))

    def hold_out(self, most: int, splits_near_copies: bool) -> list[Example]:
        """Marks up to `most` pairs, and at most 5%, with all their copies, and returns them as the validation set.

        Without `splits_near_copies`, it repeats the split of release 0.1.0.
        """
        self.require(2)
        keys, count = np.asarray(self._keys), max(1, min(most, self.pairs // 20))
        if splits_near_copies:
            self._held_out = splits.held_out(keys, np.asarray(self._near_keys), count)
        else:
            self._held_out = splits.held_out_by_first_release(keys, self._memory_keys(), count)
        rows = (row for chunk in self.chunks() for row in itertools.compress(chunk.rows, chunk.held_out))
        # A single source may have a million copies, which validation does not need.
        rows_to_validate = itertools.islice(rows, most if splits_near_copies else None)
        return [Example(texts_of(row, self.sides), row[2], row[3], direction=row[4]) for row in rows_to_validate]

    def _memory_keys(self) -> np.ndarray | None:
        """The keys by which release 0.1.0 grouped the near-copies of a translation memory."""
        if not self.config.memory:
            return None
        letters = (text for chunk in self.chunks() for text in near_copies.letters(_leads(chunk.rows)))
        return np.fromiter(map(text_key, letters), np.uint64)

    def _read(self, corpus: Corpus, checks: CorpusChecks) -> None:
        chunk: list[Row] = []
        size, has_labels = 0, self.config.has_labels
        for pair in self.tally.usable(corpus):
            source, target = pair.source, pair.target
            both = b"%b\xff%b\xff%b" % (first := source.encode(), second := target.encode(), pair.direction.encode())
            others = streams.extra_streams_of(pair.streams) if len(pair.streams) > 2 else _NO_OTHERS
            if others:
                both += repr(others).encode()
            if not chunk:
                self._note_streams(pair, others)
            self._digest.update(both)
            self._keys.append(text_key(source or target))
            self.target_bytes += len(first if has_labels else second)
            chunk.append((source, target, pair.file, pair.line, pair.direction, others))
            size += len(both)
            if len(chunk) == _CHUNK_PAIRS or size > _CHUNK_BYTES:
                self._keep(chunk, checks)
                chunk, size = [], 0
            if len(self._keys) % _REPORT_EVERY == 0:
                log.info("Read %s pairs.", f"{len(self._keys):,}")
        if chunk:
            self._keep(chunk, checks)

    def _keep(self, chunk: list[Row], checks: CorpusChecks) -> None:
        marshal.dump(marshal.dumps(chunk), self._spool)
        self._near_keys.frombytes(near_copies.near_copy_keys(_leads(chunk)).tobytes())
        if self.config.task == "translation":
            checks.look_at(chunk)

    def _note_streams(self, pair: Example, others: dict[str, str]) -> None:
        if streams.TARGET_PREFIX in others:
            raise UserError(f"{pair.file}: {streams.TARGET_PREFIX} is for translating. Leave it out of --train.")
        if self._keys:
            needed = [name for name in self.others if name != streams.ALIGNMENT]
            streams.require_streams(others, needed, pair.file, "an earlier training corpus", [streams.ALIGNMENT])
        self.others = sorted({*self.others, *others})


@contextlib.contextmanager
def _warnings_of_readers() -> Iterator[list[logging.LogRecord]]:
    """They say how a file was understood, so a run that takes the text from the cache repeats them."""
    logger, handler = logging.getLogger("nmt_jax.corpora"), logging.handlers.BufferingHandler(sys.maxsize)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)

"""The training text, read once and spooled to a temporary file until it is encoded."""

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
from nmt_jax.data.near_copies import text_key
from nmt_jax.data.noise.check import NoiseCheck
from nmt_jax.data.task_protocol import DataTask
from nmt_jax.errors import UserError, argument
from nmt_jax.records import SOURCE, TARGET, Direction, Example

log = logging.getLogger(__name__)

_CHUNK_PAIRS, _CHUNK_BYTES = 20_000, 2**23
_VOCAB_PAIRS = 500_000  # More pairs than this hardly change the subwords.
_VOCAB_BYTES = 40_000_000  # Of the target side. SentencePiece's trainer needs many times its text in memory.
_REPORT_EVERY = 1_000_000
_NO_EXTRA_STREAMS: dict[str, str] = {}

# Source, target, file, line, direction and extra streams. It is a plain tuple because `marshal` takes no other.
Row = tuple[str, str, str, int, str, dict[str, str]]


def row_text(row: Row, stream: str) -> str:
    """Returns the text of one of a row's streams."""
    if stream == SOURCE:
        return row[0]
    return row[1] if stream == TARGET else row[5][stream]


def row_streams(row: Row, sides: Sequence[str]) -> dict[str, str]:
    """Returns the texts of `sides` and of all extra streams, by name."""
    return {side: row_text(row, side) for side in sides} | row[5]


def _split_texts(rows: Sequence[Row]) -> list[str]:
    """Returns the `Example.split_text` of each row."""
    return [row[0] or row[1] for row in rows]


class Chunk(NamedTuple):
    """Consecutive rows. Each array has an entry for every row."""

    rows: list[Row]
    source_keys: np.ndarray
    near_keys: np.ndarray
    held_out: np.ndarray


class TextSpool(contextlib.AbstractContextManager["TextSpool"]):
    """The usable examples of the training corpora. It reads each corpus only once, so that a corpus may be a pipe.

    It implements `vocab.learning.TrainingText`.
    """

    def __init__(self, corpora: Iterable[tuple[str, Corpus]], config: DataConfig, task: DataTask) -> None:
        self.config, self.task = config, task
        self.drop_counts = DropCounts()
        self.target_bytes = 0  # The size of the task's `sizing_side`, which is how much there is to learn from.
        self.corpora: list[tuple[str, int]] = []  # The name of each, and its number of pairs.
        self.extra_streams: list[str] = []  # Only an alignment may be missing from some of the corpora.
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._digest = hashlib.sha256()
        self._source_keys, self._near_keys = array.array("Q"), array.array("Q")
        with _recording_reader_warnings() as warnings:
            for name, corpus in corpora:
                pairs_before = len(self._source_keys)
                direction = Direction(config.source_lang, config.target_lang)
                self._noise_check = NoiseCheck(name, direction)
                self._read(corpus, CorpusChecks(name, direction))
                if len(self.corpora) < len(config.train):  # A synthetic corpus is known to be noisy.
                    self._noise_check.warn()
                self.corpora.append((name, len(self._source_keys) - pairs_before))
        self.warnings = [record.getMessage() for record in warnings]
        self.pairs = len(self._source_keys)
        self.fingerprint = self._digest.hexdigest()
        self.sources = [name for name in self.extra_streams if streams.role_of(name) == SOURCE]
        self.factors = [name for name in self.extra_streams if name not in (*self.sources, streams.ALIGNMENT)]
        self._held_out = np.zeros(self.pairs, bool)

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def require_pairs(self, minimum: int) -> None:
        if self.pairs >= minimum:
            return
        self.drop_counts.report("Training data")
        names = ", ".join(name for name, _ in self.corpora)
        condition = f" without {argument('dev')}" if self.pairs else ""
        raise UserError(
            f"{names}: {self.pairs} of {self.drop_counts.read} lines are pairs with two non-empty sides, which is "
            f"too few to train on{condition}. `nmt-jax read` shows how a corpus is read."
        )

    def chunks(self) -> Iterator[Chunk]:
        self._file.seek(0)
        source_keys, near_keys = np.asarray(self._source_keys), np.asarray(self._near_keys)
        start = 0
        while start < self.pairs:
            rows = marshal.loads(marshal.load(self._file))
            span = slice(start, start + len(rows))
            yield Chunk(rows, source_keys[span], near_keys[span], self._held_out[span])
            start += len(rows)

    def lines(self, sides: Sequence[str], max_pairs: int | None = None) -> Iterator[str]:
        """Yields those streams of up to `max_pairs` training pairs, which are spread evenly over the corpora."""
        max_pairs = max_pairs or self.pairs
        rows = itertools.chain.from_iterable(itertools.compress(chunk.rows, ~chunk.held_out) for chunk in self.chunks())
        is_sampled = (index * max_pairs % self.pairs < max_pairs for index in itertools.count())
        return (row_text(row, side) for row in itertools.compress(rows, is_sampled) for side in sides)

    def stream(self, name: str) -> Iterator[str]:
        """Yields one stream of all pairs, including those that are held out."""
        return (row_text(row, name) for chunk in self.chunks() for row in chunk.rows)

    def targets(self) -> Iterator[str]:
        """Yields all targets, including those that are held out."""
        return self.stream(TARGET)

    def sample(self, sides: Sequence[str]) -> list[str]:
        """Returns as many of `lines(sides)` as learning subwords needs."""
        max_pairs = max(1, min(_VOCAB_PAIRS, self.pairs * _VOCAB_BYTES // self.target_bytes))
        log.info("Learning a vocabulary from %s pairs.", f"{min(max_pairs, self.pairs - self._held_out.sum()):,}")
        return list(self.lines(sides, max_pairs))

    def hold_out(self, max_pairs: int, splits_near_copies: bool) -> list[Example]:
        """Holds out up to `max_pairs` pairs, and at most 5%, with all their copies. Returns the validation set.

        Without `splits_near_copies`, it repeats the split of release 0.1.0.
        """
        self.require_pairs(2)
        real = sum(pairs for _, pairs in self.corpora[: len(self.corpora) - len(self.config.synthetic)])
        if real < 2:
            raise UserError(f"Validation needs real pairs, and there are {real}. Give a {argument('dev')}.")
        source_keys, count = np.asarray(self._source_keys), max(1, min(max_pairs, real // 20))
        if splits_near_copies:
            self._held_out[:real] = splits.held_out(source_keys[:real], np.asarray(self._near_keys)[:real], count)
        else:
            self._held_out = splits.held_out_by_first_release(source_keys, self._first_release_near_keys(), count)
        rows = (row for chunk in self.chunks() for row in itertools.compress(chunk.rows, chunk.held_out))
        # A single source may have a million copies, which validation does not need.
        dev_rows = itertools.islice(rows, max_pairs if splits_near_copies else None)
        return [Example(row_streams(row, self.task.sides), row[2], row[3], direction=row[4]) for row in dev_rows]

    def _first_release_near_keys(self) -> np.ndarray | None:
        """Returns the keys by which release 0.1.0 grouped near-copies, which it did only in a translation memory."""
        if not self.config.memory:
            return None
        letters = (text for chunk in self.chunks() for text in near_copies.letters(_split_texts(chunk.rows)))
        return np.fromiter(map(text_key, letters), np.uint64)

    def _read(self, corpus: Corpus, checks: CorpusChecks) -> None:
        rows: list[Row] = []
        chunk_bytes = 0
        is_sized_by_source = self.task.sizing_side == SOURCE
        for example in self.drop_counts.usable(corpus):
            source, target = example.source, example.target
            source_bytes, target_bytes = source.encode(), target.encode()
            content = b"%b\xff%b\xff%b" % (source_bytes, target_bytes, example.direction.encode())
            extra = streams.extra_streams_of(example.streams) if len(example.streams) > 2 else _NO_EXTRA_STREAMS
            if extra:
                content += repr(extra).encode()
            if not rows:
                self._check_extra_streams(example, extra)
            self._digest.update(content)
            self._source_keys.append(text_key(source or target))
            self.target_bytes += len(source_bytes if is_sized_by_source else target_bytes)
            rows.append((source, target, example.file, example.line, example.direction, extra))
            chunk_bytes += len(content)
            if len(rows) == _CHUNK_PAIRS or chunk_bytes > _CHUNK_BYTES:
                self._write_chunk(rows, checks)
                rows, chunk_bytes = [], 0
            if len(self._source_keys) % _REPORT_EVERY == 0:
                log.info("Read %s pairs.", f"{len(self._source_keys):,}")
        if rows:
            self._write_chunk(rows, checks)

    def _write_chunk(self, rows: list[Row], checks: CorpusChecks) -> None:
        marshal.dump(marshal.dumps(rows), self._file)
        self._near_keys.frombytes(near_copies.near_copy_keys(_split_texts(rows)).tobytes())
        if self.task.has_language_pair:
            checks.look_at(rows)
            self._noise_check.look_at(rows)

    def _check_extra_streams(self, example: Example, extra: dict[str, str]) -> None:
        """Refuses streams that differ from those of the earlier corpora, and adds them to `extra_streams`."""
        if streams.TARGET_PREFIX in extra:
            raise UserError(
                f"{example.file}: {streams.TARGET_PREFIX} is for translating. Leave it out of {argument('train')}."
            )
        if self._source_keys:
            required = [name for name in self.extra_streams if name != streams.ALIGNMENT]
            streams.require_streams(extra, required, example.file, "an earlier training corpus", [streams.ALIGNMENT])
        self.extra_streams = sorted({*self.extra_streams, *extra})


@contextlib.contextmanager
def _recording_reader_warnings() -> Iterator[list[logging.LogRecord]]:
    """Collects the readers' warnings on how a file was understood, so that a run on cached data can repeat them."""
    logger, handler = logging.getLogger("nmt_jax.corpora"), logging.handlers.BufferingHandler(sys.maxsize)
    handler.setLevel(logging.WARNING)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)

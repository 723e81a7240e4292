"""The text of a run: read once, split into training and validation pairs, and kept on disk until it is encoded."""

import array
import hashlib
import itertools
import logging
import marshal
import tempfile
from collections.abc import Iterator

import numpy as np

from nmt_jax import files
from nmt_jax.config.schema import DataConfig
from nmt_jax.corpora import ReadOptions, open_corpus
from nmt_jax.corpora.tally import Tally
from nmt_jax.errors import UserError
from nmt_jax.records import SIDES, Example

log = logging.getLogger(__name__)

_CHUNK = 20_000
Row = tuple[str, str, str, int]  # Source, target, file and line.


class Texts:
    """Reads each corpus a single time, so that it may be a pipe."""

    def __init__(self, config: DataConfig) -> None:
        if not config.train:
            raise UserError(
                "There is no training data. Give --train=SOURCE,TARGET, --train=FILE.tsv or --config=NAME. "
                "`nmt-jax --help` lists the commands."
            )
        for name in config.train:
            if name.count(",") > 1 and not files.is_url(name) and not files.path(name).exists():
                raise UserError(f"--train={name}: training takes one source and one target. For more, repeat --train.")
        options = ReadOptions(config.source_lang, config.target_lang, config.encoding)
        self.train_tally, self.dev_tally = Tally(), Tally()
        self.dev = list(self.dev_tally.usable(open_corpus(config.dev, options))) if config.dev else []
        if config.dev and not self.dev:
            raise UserError(f"{config.dev} has no pair with two non-empty sides. Give another --dev, or none.")
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._digest = hashlib.sha256(repr([list(example.streams.values()) for example in self.dev]).encode())
        self.target_bytes = 0
        keys = self._read(itertools.chain(*(open_corpus(name, options) for name in config.train)))
        if len(keys) < (1 if self.dev else 2):
            raise UserError(
                f"{', '.join(config.train)}: {len(keys)} of {self.train_tally.read} lines are pairs with two "
                "non-empty sides, which is too few to train on. `nmt-jax read` shows how a corpus is read."
            )
        self._held_out = np.zeros(len(keys), bool)
        if not self.dev:
            self._hold_out(keys, max(1, min(config.held_out, len(keys) // 20)))
        self.held_out = int(self._held_out.sum())
        self.pairs = len(keys) - self.held_out
        self.fingerprint = self._digest.hexdigest()

    def chunks(self) -> Iterator[list[Row]]:
        """The training pairs, in order."""
        for start, chunk in self._spooled():
            yield list(itertools.compress(chunk, ~self._held_out[start : start + len(chunk)]))

    def sample(self, most: int) -> list[str]:
        """Both sides of up to about `most` training pairs, spread evenly."""
        stride = -(-self.pairs // most)
        return [text for chunk in self.chunks() for row in chunk[::stride] for text in row[:2]]

    def close(self) -> None:
        self._spool.close()

    def _read(self, examples: Iterator[Example]) -> np.ndarray:
        """Spools the pairs, and returns a hash of each source."""
        keys = array.array("Q")
        rows = ((pair.source, pair.target, pair.file, pair.line) for pair in self.train_tally.usable(examples))
        while chunk := list(itertools.islice(rows, _CHUNK)):
            marshal.dump(marshal.dumps(chunk), self._spool)
            for row in chunk:
                source, target = row[0].encode(), row[1].encode()
                keys.append(int.from_bytes(hashlib.blake2b(source, digest_size=8).digest()))
                self._digest.update(b"%b\xff%b\xff" % (source, target))
                self.target_bytes += len(target)
        return np.asarray(keys)

    def _spooled(self) -> Iterator[tuple[int, list[Row]]]:
        self._spool.seek(0)
        for start in range(0, len(self._held_out), _CHUNK):
            yield start, marshal.loads(marshal.load(self._spool))

    def _hold_out(self, keys: np.ndarray, count: int) -> None:
        """Picks by the source's hash, so that a source which occurs twice is not on both sides of the split."""
        self._held_out = keys < np.partition(keys, count)[count]
        if not self._held_out.any():
            self._held_out[np.argsort(keys, kind="stable")[:count]] = True
        for start, chunk in self._spooled():
            for *texts, file, line in itertools.compress(chunk, self._held_out[start : start + len(chunk)]):
                self.dev.append(Example(dict(zip(SIDES, map(str, texts), strict=True)), file, line))
        self.dev_tally.read = len(self.dev)
        log.info("There is no --dev, so %d training pairs are held out for validation.", len(self.dev))

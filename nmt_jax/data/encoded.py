"""A run's pairs as token ids, less those that are too long."""

import dataclasses
from collections.abc import Iterable
from typing import Any

import numpy as np

from nmt_jax.config.schema import LONGEST_SOURCE
from nmt_jax.corpora.tally import Tally
from nmt_jax.data.texts import Row, Texts
from nmt_jax.data.tokens import Sequences, pair_lengths
from nmt_jax.errors import UserError
from nmt_jax.records import SIDES, Example
from nmt_jax.vocab import Vocabulary


@dataclasses.dataclass(frozen=True)
class Dataset:
    vocab: Vocabulary
    train: dict[str, Sequences]
    dev: dict[str, Sequences]
    dev_examples: list[Example]
    record: dict[str, Any]  # What data.json holds.


def encode(chunks: Iterable[list[Row]], vocab: Vocabulary) -> dict[str, Sequences]:
    parts = [[Sequences.of(vocab.encode([str(row[side]) for row in chunk])) for side in (0, 1)] for chunk in chunks]
    return {name: Sequences.join(side) for name, side in zip(SIDES, zip(*parts, strict=True), strict=True)}


def make_dataset(texts: Texts, vocab: Vocabulary, train: dict[str, Sequences], max_length: int) -> Dataset:
    """`train` holds the encoded pairs of `texts`. Validation keeps every pair that a model can take whole."""
    dev_rows = [(example.source, example.target, example.file, example.line) for example in texts.dev]
    dev = encode([dev_rows], vocab)
    train_fits = _fitting(train, max_length, texts.chunks(), texts.train_tally, "Training data")
    dev_fits = _fitting(dev, LONGEST_SOURCE, [dev_rows], texts.dev_tally, "Validation data")
    train = {side: sequences.select(train_fits) for side, sequences in train.items()}
    record = {
        "train": {**texts.train_tally.record(), "held_out": texts.held_out},
        "dev": texts.dev_tally.record(),
        "tokens": {side: int(sequences.lengths.sum()) for side, sequences in train.items()},
        "vocab_size": vocab.size,
        "fingerprint": texts.fingerprint,
    }
    dev = {side: sequences.select(dev_fits) for side, sequences in dev.items()}
    return Dataset(vocab, train, dev, [texts.dev[index] for index in np.flatnonzero(dev_fits)], record)


def _fitting(
    pairs: dict[str, Sequences], most: int, chunks: Iterable[list[Row]], tally: Tally, title: str
) -> np.ndarray:
    lengths = pair_lengths(pairs).max(axis=1)
    fits = lengths <= most
    if not fits.any():
        raise UserError(
            f"{title}: every pair is longer than {most} tokens; the shortest has {lengths.min()}. "
            f"Put one sentence on each line, or raise data.max_length (up to {LONGEST_SOURCE})."
        )
    if not fits.all():
        first = int(fits.argmin())
        for chunk in chunks:
            if first < len(chunk):
                tally.drop("too_long", f"{chunk[first][2]}:{chunk[first][3]}", int((~fits).sum()))
                break
            first -= len(chunk)
    tally.report(title)
    return fits

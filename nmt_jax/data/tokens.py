"""Encoded examples, stored compactly, and their arrangement in rows."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nmt_jax import streams
from nmt_jax.config.schema import Config
from nmt_jax.records import SIDES, SOURCE, TARGET, Stream


@dataclasses.dataclass(frozen=True)
class Sequences:
    """Sequence i is `lengths[i]` ids, from place `starts[i]` of the shards laid end to end."""

    shards: Sequence[np.ndarray]
    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> "Sequences":
        ids = np.fromiter(itertools.chain.from_iterable(sequences), np.int32)
        lengths = np.fromiter(map(len, sequences), np.int32, len(sequences))
        return cls.end_to_end([ids.astype(np.min_scalar_type(ids.max(initial=0)))], lengths)

    @classmethod
    def end_to_end(cls, shards: Sequence[np.ndarray], lengths: np.ndarray) -> "Sequences":
        return cls(shards, np.cumsum(lengths, dtype=np.int64) - lengths, lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self.take(slice(None)))

    def select(self, which: np.ndarray | slice) -> "Sequences":
        return Sequences(self.shards, self.starts[which], self.lengths[which])

    def cut(self, most: int, end: int) -> "Sequences":
        """A longer text loses its end token too, so that a model does not learn to stop there.

        A pair of texts keeps what is nearest to the `end` between them, and the longer loses first.
        """
        starts, long = self.starts.copy(), np.flatnonzero(self.lengths > most)
        for at, ids in zip(long, self.take(long), strict=True):
            first = int((ids == end).argmax()) + 1
            starts[at] += max(0, first - max(most // 2, most - (len(ids) - first))) * (first < len(ids))
        return Sequences(self.shards, starts, np.minimum(self.lengths, most))

    def shortened(self, most: int) -> "Sequences":
        return Sequences(self.shards, self.starts, np.minimum(self.lengths, most))

    def joined(self) -> "Sequences":
        """Those that lie side by side in a shard become one."""
        follows = self.starts[1:] == (self.starts + self.lengths)[:-1]
        follows &= ~np.isin(self.starts[1:], np.cumsum(list(map(len, self.shards))))
        first = np.flatnonzero(np.concatenate([[True], ~follows]))
        return Sequences(self.shards, self.starts[first], np.add.reduceat(self.lengths, first))

    def in_chunks(self, most: int) -> "Sequences":
        """A longer sequence is split into equal parts, so that each token has as much before it as it can."""
        counts = -(-self.lengths // most)
        number = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        starts, lengths, parts = (np.repeat(values, counts) for values in (self.starts, self.lengths, counts))
        first, last = ((number + step) * lengths // parts for step in (0, 1))
        return Sequences(self.shards, starts + first, (last - first).astype(np.int32))

    def take(self, chosen: np.ndarray | slice) -> list[np.ndarray]:
        offsets, starts = np.cumsum([0, *map(len, self.shards)]), self.starts[chosen]
        shards = np.searchsorted(offsets[:-1], starts, side="right") - 1  # An empty one may start at the very end.
        starts = starts - offsets[shards]
        spans = zip(shards.tolist(), starts.tolist(), (starts + self.lengths[chosen]).tolist(), strict=True)
        return [self.shards[shard][start:end] for shard, start, end in spans]

    def in_rows(self, chosen: np.ndarray, counts: np.ndarray, length: int) -> Stream:
        """Lays the sequences `chosen` end to end, `counts[r]` of them in row r."""
        stream = np.zeros((3, len(counts) * length), np.int32)
        if len(chosen):
            lengths = self.lengths[chosen]
            before, first = np.cumsum(lengths) - lengths, np.repeat(np.cumsum(counts) - counts, counts)
            positions = np.arange(lengths.sum()) - np.repeat(before, lengths)
            starts = np.repeat(np.arange(len(counts)) * length, counts) + before - before[first]
            places = np.repeat(starts, lengths) + positions
            stream[0, places] = np.concatenate(self.take(chosen))
            stream[1, places] = np.repeat(np.arange(len(chosen)) - first + 1, lengths)
            stream[2, places] = positions
        return Stream(*stream.reshape(3, len(counts), length))


@dataclasses.dataclass(frozen=True)
class Prepended(Sequences):
    """Each sequence is one of `first`, then one of `second`. It can be taken and put in rows, and no more."""

    first: Sequences
    second: Sequences

    @classmethod
    def to(cls, second: Sequences, first: Sequences) -> "Prepended":
        return cls((), first.starts, first.lengths + second.lengths, first, second)

    def take(self, chosen: np.ndarray | slice) -> list[np.ndarray]:
        return list(map(np.concatenate, zip(self.first.take(chosen), self.second.take(chosen), strict=True)))


def links_in_rows(links: Sequence[np.ndarray], source: Stream, target: Stream) -> Stream:
    """`links` has the alignment of each example of those rows. Those to a token that was cut are left out."""
    dense = np.zeros((*target.tokens.shape, source.tokens.shape[1]), np.int8)
    places = []
    for segments, positions in (map(np.asarray, stream[1:]) for stream in (source, target)):
        rows, starts = np.nonzero((positions == 0) & (segments > 0))
        places.append((starts, (segments[rows] == segments[rows, starts][:, None]).sum(axis=1)))
    if links:
        owners, both = np.repeat(np.arange(len(links)), [len(own) // 2 for own in links]), np.concatenate(links)
        inside = (both[::2] < places[0][1][owners]) & (both[1::2] < places[1][1][owners])
        columns, lines = ((starts[owners] + both[side::2])[inside] for side, (starts, _) in enumerate(places))
        dense[rows[owners][inside], lines, columns] = 1
    return target._replace(tokens=dense)


def sides_of(task: str) -> tuple[str, ...]:
    return (TARGET,) if task == "language_model" else SIDES


def pair_lengths(pairs: Mapping[str, Sequences]) -> np.ndarray:
    """[pairs, 2]: the tokens of each source and target. The longest source counts, or with none, the target."""
    sources = [own.lengths for name, own in pairs.items() if streams.role_of(name) == SOURCE]
    return np.stack([functools.reduce(np.maximum, sources or [pairs[TARGET].lengths]), pairs[TARGET].lengths], axis=1)


def model_streams(pairs: Mapping[str, Sequences], config: Config) -> dict[str, Sequences]:
    """The streams that a model reads of some examples."""
    read = dict(pairs)
    if not config.model.alignment_weight:
        read.pop(streams.ALIGNMENT, None)
    if config.data.task == "language_model":
        text = pairs[TARGET].joined() if config.data.join_lines else pairs[TARGET]
        read[TARGET] = text.in_chunks(config.data.max_length)
    if config.model.prepend_input:
        read[TARGET] = Prepended.to(pairs[TARGET], pairs[SOURCE])
    return read if config.model.encoder_layers else {TARGET: read[TARGET]}

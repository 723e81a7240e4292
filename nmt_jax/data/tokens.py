"""Encoded examples, stored compactly, and their arrangement in rows."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from nmt_jax.records import SIDES, Stream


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

    def select(self, which: np.ndarray | slice) -> "Sequences":
        return Sequences(self.shards, self.starts[which], self.lengths[which])

    def cut(self, most: int) -> "Sequences":
        """A longer sequence loses its end token too, so that a model does not learn to stop there."""
        return Sequences(self.shards, self.starts, np.minimum(self.lengths, most))

    def take(self, chosen: np.ndarray | slice) -> list[np.ndarray]:
        offsets, starts = np.cumsum([0, *map(len, self.shards)]), self.starts[chosen]
        shards = np.searchsorted(offsets, starts, side="right") - 1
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


def pair_lengths(pairs: Mapping[str, Sequences]) -> np.ndarray:
    """[pairs, 2]: the tokens of each source and target."""
    return np.stack([pairs[side].lengths for side in SIDES], axis=1)

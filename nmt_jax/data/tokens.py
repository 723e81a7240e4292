"""Encoded examples, stored compactly, and their arrangement in rows."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence

import numpy as np

from nmt_jax.records import SIDES, Stream


@dataclasses.dataclass(frozen=True)
class Sequences:
    """Sequence i is ids[starts[i] : starts[i] + lengths[i]]."""

    ids: np.ndarray
    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> "Sequences":
        ids = np.fromiter(itertools.chain.from_iterable(sequences), np.int32)
        lengths = np.fromiter(map(len, sequences), np.int32, len(sequences))
        return cls(ids.astype(np.min_scalar_type(ids.max(initial=0))), np.cumsum(lengths) - lengths, lengths)

    @classmethod
    def join(cls, parts: Sequence["Sequences"]) -> "Sequences":
        offsets = np.cumsum([0, *(len(part.ids) for part in parts)])
        return cls(
            np.concatenate([part.ids for part in parts]),
            np.concatenate([part.starts + offset for part, offset in zip(parts, offsets, strict=False)]),
            np.concatenate([part.lengths for part in parts]),
        )

    def __len__(self) -> int:
        return len(self.lengths)

    def select(self, which: np.ndarray) -> "Sequences":
        return Sequences(self.ids, self.starts[which], self.lengths[which])

    def in_rows(self, rows: Sequence[Sequence[int] | np.ndarray], shape: tuple[int, int]) -> Stream:
        """Lays the sequences `rows[r]` end to end in row r. Rows past the last are padding."""
        counts = np.array([len(row) for row in rows])
        chosen = np.concatenate(rows).astype(np.int64)
        lengths = self.lengths[chosen]
        before, first = np.cumsum(lengths) - lengths, np.repeat(np.cumsum(counts) - counts, counts)
        positions = np.arange(lengths.sum()) - np.repeat(before, lengths)
        row = np.repeat(np.repeat(np.arange(len(rows)), counts), lengths)
        column = np.repeat(before - before[first], lengths) + positions
        stream = np.zeros((3, *shape), np.int32)
        stream[0, row, column] = self.ids[np.repeat(self.starts[chosen], lengths) + positions]
        stream[1, row, column] = np.repeat(np.arange(len(chosen)) - first + 1, lengths)
        stream[2, row, column] = positions
        return Stream(*stream)


def pair_lengths(pairs: Mapping[str, Sequences]) -> np.ndarray:
    """[pairs, 2]: the tokens of each source and target."""
    return np.stack([pairs[side].lengths for side in SIDES], axis=1)

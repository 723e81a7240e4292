"""Sequences of token ids, stored compactly, and their layout in the packed rows of a batch."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nmt_jax import streams
from nmt_jax.records import SOURCE, TARGET, Stream


@dataclasses.dataclass(frozen=True)
class Sequences:
    """A ragged array of ids. Sequence i is the `lengths[i]` ids at offset `starts[i]` of the concatenated shards.

    The shards may be memory-mapped. Selecting, cutting and splitting only make new offsets, and copy no ids.
    """

    shards: Sequence[np.ndarray]
    starts: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, sequences: Sequence[Sequence[int]]) -> "Sequences":
        """Stores lists of ids as one shard, in the smallest integer type that holds them."""
        ids = np.fromiter(itertools.chain.from_iterable(sequences), np.int32)
        lengths = np.fromiter(map(len, sequences), np.int32, len(sequences))
        return cls.end_to_end([ids.astype(np.min_scalar_type(ids.max(initial=0)))], lengths)

    @classmethod
    def end_to_end(cls, shards: Sequence[np.ndarray], lengths: np.ndarray) -> "Sequences":
        """Returns the sequences of those `lengths` that follow each other in `shards` with no gaps."""
        return cls(shards, np.cumsum(lengths, dtype=np.int64) - lengths, lengths)

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[np.ndarray]:
        return iter(self.take(slice(None)))

    def take(self, indices: np.ndarray | slice) -> list[np.ndarray]:
        """Returns the ids of the sequences at `indices`."""
        shard_offsets, starts = np.cumsum([0, *map(len, self.shards)]), self.starts[indices]
        # The last offset is left out, since an empty sequence may start at the very end.
        shard_numbers = np.searchsorted(shard_offsets[:-1], starts, side="right") - 1
        starts = starts - shard_offsets[shard_numbers]
        spans = zip(shard_numbers.tolist(), starts.tolist(), (starts + self.lengths[indices]).tolist(), strict=True)
        return [self.shards[number][start:end] for number, start, end in spans]

    def select(self, which: np.ndarray | slice) -> "Sequences":
        """Returns the subset that a mask, indices or a slice picks."""
        return Sequences(self.shards, self.starts[which], self.lengths[which])

    def followed_by(self, other: "Sequences") -> "Sequences":
        """Returns these sequences, and then those of `other`."""
        starts = np.concatenate([self.starts, other.starts + sum(map(len, self.shards))])
        return Sequences([*self.shards, *other.shards], starts, np.concatenate([self.lengths, other.lengths]))

    def truncated(self, max_length: int) -> "Sequences":
        """Returns the first `max_length` ids of each sequence."""
        return Sequences(self.shards, self.starts, np.minimum(self.lengths, max_length))

    def without_first(self, count: int) -> "Sequences":
        """Returns each sequence without its first `count` ids."""
        return Sequences(self.shards, self.starts + count, self.lengths - count)

    def cut(self, max_length: int, eos: int) -> "Sequences":
        """Returns the sequences cut to `max_length`. One that is cut loses its EOS, so no model learns to stop there.

        A pair of texts keeps the tokens nearest to the EOS between them, and the longer text loses tokens first.
        """
        starts, too_long = self.starts.copy(), np.flatnonzero(self.lengths > max_length)
        for index, ids in zip(too_long, self.take(too_long), strict=True):
            first_length = int((ids == eos).argmax()) + 1
            if second_length := len(ids) - first_length:
                room_for_first = max(max_length // 2, max_length - second_length)
                starts[index] += max(0, first_length - room_for_first)
        return Sequences(self.shards, starts, np.minimum(self.lengths, max_length))

    def joined(self) -> "Sequences":
        """Returns one sequence for each run of sequences that are adjacent in a shard."""
        continues = self.starts[1:] == (self.starts + self.lengths)[:-1]
        continues &= ~np.isin(self.starts[1:], np.cumsum(list(map(len, self.shards))))
        run_starts = np.flatnonzero(np.concatenate([[True], ~continues]))
        return Sequences(self.shards, self.starts[run_starts], np.add.reduceat(self.lengths, run_starts))

    def in_chunks(self, max_length: int) -> "Sequences":
        """Splits each sequence above `max_length` into equal chunks, which gives its tokens the most context."""
        counts = -(-self.lengths // max_length)
        chunk_index = positions_within(counts)
        starts, lengths, chunk_counts = (np.repeat(values, counts) for values in (self.starts, self.lengths, counts))
        begin, end = chunk_index * lengths // chunk_counts, (chunk_index + 1) * lengths // chunk_counts
        return Sequences(self.shards, starts + begin, (end - begin).astype(np.int32))

    def in_rows(self, indices: np.ndarray, counts: np.ndarray, row_length: int) -> Stream:
        """Packs the sequences at `indices` end to end, with `counts[r]` of them in row r."""
        tokens, segments, positions = np.zeros((3, len(counts) * row_length), np.int32)
        if len(indices):
            # For each sequence: the tokens before it, the first sequence of its row, and its start in the flat rows.
            lengths = self.lengths[indices]
            tokens_before = _exclusive_cumsum(lengths)
            first_in_row = np.repeat(_exclusive_cumsum(counts), counts)
            row_starts = np.repeat(np.arange(len(counts)) * row_length, counts)
            starts = row_starts + tokens_before - tokens_before[first_in_row]

            token_positions = np.arange(lengths.sum()) - np.repeat(tokens_before, lengths)
            slots = np.repeat(starts, lengths) + token_positions
            tokens[slots] = np.concatenate(self.take(indices))
            segments[slots] = np.repeat(np.arange(len(indices)) - first_in_row + 1, lengths)
            positions[slots] = token_positions
        return Stream(*(values.reshape(len(counts), row_length) for values in (tokens, segments, positions)))


@dataclasses.dataclass(frozen=True)
class Concatenated(Sequences):
    """Sequence i is that of `first`, followed by that of `second`. Only `take` and `in_rows` work on it."""

    first: Sequences
    second: Sequences

    @classmethod
    def from_parts(cls, first: Sequences, second: Sequences) -> "Concatenated":
        return cls((), first.starts, first.lengths + second.lengths, first, second)

    def take(self, indices: np.ndarray | slice) -> list[np.ndarray]:
        return list(map(np.concatenate, zip(self.first.take(indices), self.second.take(indices), strict=True)))


@dataclasses.dataclass(frozen=True)
class Chained(Sequences):
    """The sequences of each of `parts` in turn, which may be of any kind. Only `take` and `in_rows` work on it."""

    parts: Sequence[Sequences]

    @classmethod
    def from_parts(cls, parts: Sequence[Sequences]) -> "Chained":
        return cls((), np.empty(0, np.int64), np.concatenate([part.lengths for part in parts]), parts)

    def take(self, indices: np.ndarray | slice) -> list[np.ndarray]:
        indices = np.arange(len(self))[indices] if isinstance(indices, slice) else indices
        offsets = np.cumsum([0, *map(len, self.parts)])
        numbers = np.searchsorted(offsets, indices, "right") - 1
        taken = [iter(part.take(indices[numbers == n] - offsets[n])) for n, part in enumerate(self.parts)]
        return [next(taken[number]) for number in numbers.tolist()]


def alignment_in_rows(alignments: Sequence[np.ndarray], source: Stream, target: Stream) -> Stream:
    """Returns the dense [rows, target, source] alignment of packed rows.

    `alignments` has, for each example in the rows, the source and the target position of each link in turn. A link to
    a token that was cut is left out.
    """
    dense = np.zeros((*target.tokens.shape, source.tokens.shape[1]), np.int8)
    if alignments:
        _, source_starts, source_lengths = _example_spans(source)
        rows, target_starts, target_lengths = _example_spans(target)
        examples = np.repeat(np.arange(len(alignments)), [len(links) // 2 for links in alignments])
        source_positions, target_positions = np.concatenate(alignments).reshape(-1, 2).T
        is_kept = (source_positions < source_lengths[examples]) & (target_positions < target_lengths[examples])
        source_slots = source_starts[examples] + source_positions
        target_slots = target_starts[examples] + target_positions
        dense[rows[examples][is_kept], target_slots[is_kept], source_slots[is_kept]] = 1
    return target._replace(tokens=dense)


def pair_lengths(pairs: Mapping[str, Sequences]) -> np.ndarray:
    """Returns the [pairs, 2] lengths of source and target. The longest source counts, or with none, the target."""
    target_lengths = pairs[TARGET].lengths
    source_lengths = [sequences.lengths for name, sequences in pairs.items() if streams.role_of(name) == SOURCE]
    return np.stack([functools.reduce(np.maximum, source_lengths or [target_lengths]), target_lengths], axis=1)


def _example_spans(stream: Stream) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the row, the start and the length of each example in a packed stream."""
    segments, positions = np.asarray(stream.segments), np.asarray(stream.positions)
    rows, starts = np.nonzero((positions == 0) & (segments > 0))
    return rows, starts, (segments[rows] == segments[rows, starts][:, None]).sum(axis=1)


def common_prefix_length(*sequences: Sequence[int]) -> int:
    """Returns the number of leading ids that all `sequences` share."""
    return sum(1 for _ in itertools.takewhile(lambda ids: len(set(ids)) == 1, zip(*sequences, strict=False)))


def positions_within(lengths: np.ndarray) -> np.ndarray:
    """Returns `range(length)` for each length, end to end."""
    return np.arange(lengths.sum()) - np.repeat(_exclusive_cumsum(lengths), lengths)


def _exclusive_cumsum(values: np.ndarray) -> np.ndarray:
    return np.cumsum(values) - values

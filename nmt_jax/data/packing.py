"""Plans which examples share a packed row, so that rows are full on both sides.

The planner sees only buckets: a bucket holds all the examples of one source length and one target length. A pattern is
the list of buckets in a row, and many rows repeat each pattern.
"""

from __future__ import annotations  # So that `np.random` is not imported until it is used.

import dataclasses
import functools
import hashlib
import math
from collections.abc import Callable

import numpy as np

# A plan has about this many patterns, and one more for each rare length, so planning hardly grows with the corpus.
_PATTERNS = 4_000
# Takes a key and a function that makes a plan's arrays, and returns the arrays, perhaps from an earlier call.
PlanCache = Callable[[str, Callable[[], list[np.ndarray]]], list[np.ndarray]]


@dataclasses.dataclass(frozen=True)
class Packing:
    """Rows of slots. A slot takes any example of its bucket, so each epoch can fill the slots anew."""

    row_starts: np.ndarray  # Row r holds the slots row_starts[r]:row_starts[r + 1].
    slot_buckets: np.ndarray
    example_buckets: np.ndarray

    def fill(self, rng: np.random.Generator) -> np.ndarray:
        """Returns the example for each slot: every example once, drawn at random from the slot's bucket."""
        shuffled = rng.permutation(len(self.example_buckets))
        examples_by_bucket = shuffled[np.argsort(self.example_buckets[shuffled], kind="stable")]
        examples = np.empty_like(shuffled)
        examples[np.argsort(self.slot_buckets, kind="stable")] = examples_by_bucket
        return examples


def plan_in_order(lengths: np.ndarray, row_lengths: tuple[int, int]) -> np.ndarray:
    """Returns the first example of each row, and then the end, where a row takes the next examples while they fit."""
    totals = np.concatenate([[[0, 0]], np.cumsum(lengths, axis=0)])
    source_ends, target_ends = (
        np.searchsorted(totals[:, side], totals[:, side] + row_lengths[side], "right") - 1 for side in (0, 1)
    )
    row_ends = np.minimum(source_ends, target_ends)  # For a row that starts at each example.
    starts = [0]
    while starts[-1] < len(lengths):
        starts.append(int(row_ends[starts[-1]]))
    return np.array(starts)


def plan_packing(lengths: np.ndarray, row_lengths: tuple[int, int], cache: PlanCache | None = None) -> Packing:
    """Packs examples whose [source, target] `lengths` are each at least 1 and at most `row_lengths`."""
    codes = lengths[:, 0].astype(np.int64) * (row_lengths[1] + 1) + lengths[:, 1]
    counts = np.bincount(codes)
    bucket_codes = np.flatnonzero(counts)
    search = functools.partial(_find_patterns, _Buckets(bucket_codes, counts[bucket_codes], row_lengths))
    key = hashlib.sha256(counts.tobytes() + repr(row_lengths).encode()).hexdigest()[:16]
    slots, pattern_sizes, repeats = cache(key, search) if cache else search()
    bucket_type = np.min_scalar_type(len(bucket_codes))  # NumPy sorts 16-bit keys in linear time.
    patterns = np.split(slots.astype(bucket_type), np.cumsum(pattern_sizes)[:-1])
    return Packing(
        row_starts=np.concatenate([[0], np.cumsum(np.repeat(pattern_sizes, repeats))]),
        slot_buckets=np.concatenate([np.tile(pattern, rows) for pattern, rows in zip(patterns, repeats, strict=True)]),
        example_buckets=(np.cumsum(counts > 0) - 1).astype(bucket_type)[codes],
    )


def _find_patterns(buckets: "_Buckets") -> list[np.ndarray]:
    """Returns the buckets of all patterns end to end, the size of each pattern, and how many rows repeat it."""
    remaining, rng = buckets.remaining, np.random.default_rng(0)
    source_length, target_length = buckets.row_lengths
    min_rows = max(remaining @ buckets.source / source_length, remaining @ buckets.target / target_length)
    max_repeats = math.ceil(min_rows / _PATTERNS)
    slots, sizes, repeats = [], [], []
    while remaining.any():
        pattern = buckets.take_row(rng)
        used, uses = np.unique(pattern, return_counts=True)
        further_rows = min(max_repeats - 1, (remaining[used] // uses).min())
        remaining[used] -= further_rows * uses
        slots += pattern
        sizes.append(len(pattern))
        repeats.append(further_rows + 1)
    return [np.array(values, np.int64) for values in (slots, sizes, repeats)]


class _Buckets:
    """The examples that are not yet in a row, counted by bucket.

    A bucket's code is source length * (target row length + 1) + target length, so codes add up as lengths do.
    """

    def __init__(self, codes: np.ndarray, counts: np.ndarray, row_lengths: tuple[int, int]) -> None:
        self.codes, self.remaining, self.row_lengths = codes, counts, row_lengths
        self.source, self.target = np.divmod(codes, row_lengths[1] + 1)
        self._size = self.source / row_lengths[0] + self.target / row_lengths[1]
        self._bucket_of_code = np.full((row_lengths[0] + 1) * (row_lengths[1] + 1), -1)
        self._bucket_of_code[codes] = np.arange(len(codes))

    def take_row(self, rng: np.random.Generator) -> list[int]:
        """Removes one row's examples: the largest left, then random ones until one or two complete it exactly."""
        row: list[int] = []
        source_room, target_room = self.row_lengths
        fitting = np.flatnonzero(self.remaining)
        while fitting.size:
            if row:
                bucket = self._choose(fitting, source_room, target_room, rng)
            else:
                bucket = fitting[self._size[fitting].argmax()]
            row.append(bucket)
            self.remaining[bucket] -= 1
            source_room -= self.source[bucket]
            target_room -= self.target[bucket]
            has_room = (self.source[fitting] <= source_room) & (self.target[fitting] <= target_room)
            fitting = fitting[has_room & (self.remaining[fitting] > 0)]
        return row

    def _choose(self, fitting: np.ndarray, source_room: int, target_room: int, rng: np.random.Generator) -> int:
        """Returns a bucket that fills the room, or else one of two that fill it together, or else a random one."""
        room_left = source_room * (self.row_lengths[1] + 1) + target_room - self.codes[fitting]  # As a code.
        if not room_left.all():
            return fitting[room_left.argmin()]
        partners = self._bucket_of_code[room_left]
        has_partner = (partners >= 0) & (self.remaining[partners] > (partners == fitting))
        if has_partner.any():
            supply = np.minimum(self.remaining[fitting], self.remaining[partners])
            return fitting[np.where(has_partner, supply, 0).argmax()]
        # Keep the room in proportion, so that it does not run out on one side alone.
        source_slack = (source_room - self.source[fitting]) / self.row_lengths[0]
        target_slack = (target_room - self.target[fitting]) / self.row_lengths[1]
        cumulative_weights = np.cumsum(self.remaining[fitting] / (0.01 + np.abs(source_slack - target_slack)))
        return fitting[np.searchsorted(cumulative_weights, rng.random() * cumulative_weights[-1])]

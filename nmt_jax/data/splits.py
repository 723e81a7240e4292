"""Chooses the training pairs to hold out, so that no source is on both sides of a split."""

import itertools
from collections.abc import Sequence

import numpy as np

from nmt_jax.data import near_copies
from nmt_jax.records import Example

_FEW_PAIRS = 10


def held_out(source_keys: np.ndarray, near_keys: np.ndarray, count: int) -> np.ndarray:
    """Marks about `count` pairs, each with every pair whose source is a near-copy of its own.

    In a corpus of a few templates, that would hold out far too few or too many, so only exact copies stay together.
    With a single source, even that is impossible. `filters.report_leaks` warns of both.
    """
    with_near_copies = whole_groups(near_keys, count)
    size = int(with_near_copies.sum())
    if count <= 2 * size <= 2 * count:
        return with_near_copies
    with_copies = whole_groups(source_keys, count)
    size_with_copies = int(with_copies.sum())
    if not size_with_copies:
        return np.arange(len(source_keys)) < count
    max_size = max(2 * size_with_copies, min(_FEW_PAIRS, len(source_keys) // 4))
    return with_near_copies if size_with_copies / 2 <= size <= max_size else with_copies


def held_out_by_first_release(source_keys: np.ndarray, memory_keys: np.ndarray | None, count: int) -> np.ndarray:
    """Repeats the split of release 0.1.0, for one of its runs that has lost its prepared data. Never change it."""
    if memory_keys is None:
        marked = source_keys < np.partition(source_keys, count)[count]
    else:
        marked = whole_groups(memory_keys, count)
    if not marked.any():
        marked[np.argsort(source_keys, kind="stable")[:count]] = True
    return marked


def whole_groups(keys: np.ndarray, max_pairs: int) -> np.ndarray:
    """Marks up to `max_pairs` pairs, in whole groups of equal keys, or one group if all are larger. It never marks all.

    No group fills more than a quarter of the selection, unless there is no smaller one.
    """
    group_keys, sizes = np.unique(keys, return_counts=True)
    is_small = sizes <= max(max_pairs // 4, sizes.min())
    count = max(1, int(np.searchsorted(np.cumsum(sizes[is_small]), max_pairs, "right")))
    return near_copies.is_among(keys, group_keys[is_small][: min(count, len(group_keys) - 1)])


def dev_and_test(examples: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    """Deals held-out examples to a validation set and a test set in turn. Near-copies stay together."""
    groups = near_copies.letters([example.split_text for example in examples])
    is_test = dict(zip(dict.fromkeys(groups), itertools.cycle((False, True))))
    dev = [example for example, group in zip(examples, groups, strict=True) if not is_test[group]]
    test = [example for example, group in zip(examples, groups, strict=True) if is_test[group]]
    return dev, test

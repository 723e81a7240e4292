"""Keeps apart the near-duplicates of a translation memory, which would flatter a score."""

import itertools
import unicodedata
from collections.abc import Sequence

import numpy as np
import regex

from nmt_jax import placeholders
from nmt_jax.records import Example

_WORD = regex.compile(r"[\p{L}\p{M}]+")


def likeness(source: str) -> str:
    """The same for sources that differ only in numbers, tags, placeholders, punctuation and letter case."""
    text = unicodedata.normalize("NFKC", placeholders.removed(source))
    return "".join(_WORD.findall(text.casefold()))


def whole_groups(keys: np.ndarray, most: int) -> np.ndarray:
    """Marks up to `most` pairs, and with each all that have its key. No group is more than a quarter of them."""
    groups, sizes = np.unique(keys, return_counts=True)
    small = sizes <= max(most // 4, sizes.min())
    count = max(1, int(np.searchsorted(np.cumsum(sizes[small]), most, "right")))
    return np.isin(keys, groups[small][: min(count, len(groups) - 1)])


def dev_and_test(held_out: Sequence[Example]) -> tuple[list[Example], list[Example]]:
    keys = [likeness(example.lead) for example in held_out]
    is_test = dict(zip(dict.fromkeys(keys), itertools.cycle((False, True))))
    dev, test = (
        [own for own, key in zip(held_out, keys, strict=True) if is_test[key] == side] for side in (False, True)
    )
    return dev, test

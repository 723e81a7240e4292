"""Finds which sentences a run was trained on, from the keys in its prepared data. It holds one shard at a time."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from nmt_jax.config.schema import DataConfig
from nmt_jax.data import near_copies
from nmt_jax.data.dataset import source_filters
from nmt_jax.data.sources import masked
from nmt_jax.data.store import Manifest, PreparedData, pair_records
from nmt_jax.data.texts import text_key
from nmt_jax.records import SOURCE, TARGET, Example

log = logging.getLogger(__name__)

_MOST_DECODED_PAIRS = 500_000
_DECODED_AT_ONCE = 10_000


class Matches(NamedTuple):
    """Each has a flag for every example."""

    exact: np.ndarray
    near: np.ndarray  # It includes the exact ones.


def find(examples: Sequence[Example], prepared: epath.Path, config: DataConfig, record: Mapping[str, Any]) -> Matches:
    """The `examples` whose source is that of a pair which the run kept for training. `record` is its data.json."""
    manifest, leads = Manifest.read(prepared), [as_trained(example, config).split_text for example in examples]
    exact_keys, near_keys = np.fromiter(map(text_key, leads), np.uint64), near_copies.near_copy_keys(leads)
    exact, near = np.zeros((2, len(leads)), bool)
    dropped = record["train"]["dropped"]
    filters = [
        source_filter
        for source_filter in source_filters(manifest, _dev_examples(manifest))
        if source_filter.reason in dropped
    ]
    corpus_ends = np.cumsum([size for _, size in manifest.corpora])
    is_corpus_used = np.array([corpus["share"] > 0 for corpus in record["corpora"]])
    first_row = 0
    for pairs, keys in _keyed_shards(prepared, manifest):
        rows = np.flatnonzero(near_copies.among(keys, near_keys) | near_copies.among(pairs["source_key"], exact_keys))
        candidates = pairs[rows]
        kept = is_corpus_used[np.searchsorted(corpus_ends, first_row + rows, "right")]
        if manifest.dev_tally is None:
            kept &= ~candidates["held_out"]
        for source_filter in filters:
            kept &= ~near_copies.among(candidates[source_filter.column], source_filter.keys)
        longer = np.maximum(candidates[SOURCE], candidates[TARGET])
        if "too_long" in dropped:
            kept &= longer <= config.max_length
        if "length_ratio" in dropped:
            kept &= longer <= config.max_ratio * np.minimum(candidates[SOURCE], candidates[TARGET])
        exact |= near_copies.among(exact_keys, candidates["source_key"][kept])
        near |= near_copies.among(near_keys, keys[rows][kept])
        first_row += len(pairs)
    return Matches(exact, exact | near)


def share_in_role(examples: Sequence[Example], role: str, prepared: epath.Path, config: DataConfig) -> float:
    """The share of `examples` whose source is in the run's `train`, `dev` or `test` corpora."""
    manifest = Manifest.read(prepared)
    keys = np.fromiter((text_key(as_trained(example, config).split_text) for example in examples), np.uint64)
    if role == "test":
        is_known = near_copies.among(keys, manifest.excluded)
    elif role == "dev":
        is_known = near_copies.among(keys, [text_key(example.split_text) for example in _dev_examples(manifest)])
    else:
        is_known = np.zeros(len(keys), bool)
        for pairs in pair_records(prepared, manifest):
            shard_keys = pairs["source_key"]
            is_known |= near_copies.among(keys, shard_keys[near_copies.among(shard_keys, keys)])
    return float(is_known.mean()) if len(keys) else 0.0


def as_trained(example: Example, config: DataConfig) -> Example:
    return masked(example) if config.placeholders and config.task == "translation" else example


def _dev_examples(manifest: Manifest) -> list[Example]:
    return [Example(**fields) for fields in manifest.dev]


def _keyed_shards(prepared: epath.Path, manifest: Manifest) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Records of pairs, each with their near-copy keys. Release 0.1.0 stored none, so its text is decoded for them."""
    shards = pair_records(prepared, manifest)
    first = next(shards)
    shards = itertools.chain([first], shards)
    if "near_key" in (first.dtype.names or ()):
        yield from ((pairs, pairs["near_key"]) for pairs in shards)
    elif sum(size for _, size in manifest.corpora) > _MOST_DECODED_PAIRS:
        log.info("%s is large and from an earlier release, so only exact copies of its pairs are found.", prepared)
        yield from ((pairs, pairs["source_key"]) for pairs in shards)
    else:
        leads = (example.split_text for example in PreparedData.open(prepared))
        for pairs in shards:
            for start in range(0, len(pairs), _DECODED_AT_ONCE):
                part = pairs[start : start + _DECODED_AT_ONCE]
                yield part, near_copies.near_copy_keys(list(itertools.islice(leads, len(part))))

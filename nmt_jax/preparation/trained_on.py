"""Finds which sentences a run was trained on, from the keys in its prepared data. It holds one shard at a time."""

import itertools
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from etils import epath

from nmt_jax import tasks
from nmt_jax.config.schema import DataConfig
from nmt_jax.data.filters import source_filters
from nmt_jax.data.near_copies import is_among, near_copy_keys, text_key
from nmt_jax.data.store import Manifest, PreparedData, pair_records
from nmt_jax.records import SOURCE, TARGET, Example

log = logging.getLogger(__name__)

_MAX_DECODED_PAIRS = 500_000
_DECODED_AT_ONCE = 10_000


class Matches(NamedTuple):
    """Masks of the examples that a run was trained on."""

    exact: np.ndarray
    near: np.ndarray  # It includes the exact ones.


def find(examples: Sequence[Example], prepared: epath.Path, config: DataConfig, record: Mapping[str, Any]) -> Matches:
    """Marks the `examples` whose source is that of a pair which the run trained on. `record` is its data.json."""
    manifest, texts = Manifest.read(prepared), _split_texts(examples, config)
    exact_keys, near_keys = np.fromiter(map(text_key, texts), np.uint64), near_copy_keys(texts)
    exact, near = np.zeros((2, len(texts)), bool)
    dropped = record["train"]["dropped"]
    filters = [
        source_filter
        for source_filter in source_filters(manifest, manifest.dev_examples())
        if source_filter.reason in dropped
    ]
    corpus_ends = np.cumsum([size for _, size in manifest.corpora])
    is_corpus_used = np.array(
        [corpus["share"] > 0 for corpus in record["corpora"]] + [True] * manifest.synthetic_corpora
    )
    first_row = 0
    for pairs, keys in _pairs_with_near_keys(prepared, manifest):
        rows = np.flatnonzero(is_among(keys, near_keys) | is_among(pairs["source_key"], exact_keys))
        candidates = pairs[rows]
        kept = is_corpus_used[np.searchsorted(corpus_ends, first_row + rows, "right")]
        if manifest.is_dev_held_out:
            kept &= ~candidates["held_out"]
        for source_filter in filters:
            kept &= ~is_among(candidates[source_filter.column], source_filter.keys)
        longer = np.maximum(candidates[SOURCE], candidates[TARGET])
        if "too_long" in dropped:
            kept &= longer <= config.max_length
        if "length_ratio" in dropped:
            kept &= longer <= config.max_ratio * np.minimum(candidates[SOURCE], candidates[TARGET])
        exact |= is_among(exact_keys, candidates["source_key"][kept])
        near |= is_among(near_keys, keys[rows][kept])
        first_row += len(pairs)
    return Matches(exact, exact | near)


def share_in_role(examples: Sequence[Example], role: str, prepared: epath.Path, config: DataConfig) -> float:
    """Returns the share of `examples` whose source is in the run's `train`, `dev` or `test` corpora."""
    manifest = Manifest.read(prepared)
    keys = np.fromiter(map(text_key, _split_texts(examples, config)), np.uint64)
    if role == "test":
        is_known = is_among(keys, manifest.excluded)
    elif role == "dev":
        is_known = is_among(keys, [text_key(example.split_text) for example in manifest.dev_examples()])
    else:
        is_known = np.zeros(len(keys), bool)
        for pairs in pair_records(prepared, manifest):
            shard_keys = pairs["source_key"]
            is_known |= is_among(keys, shard_keys[is_among(shard_keys, keys)])
    return float(is_known.mean()) if len(keys) else 0.0


def _split_texts(examples: Sequence[Example], config: DataConfig) -> list[str]:
    """Returns the `split_text` of each example, in the form in which a run with `config` would have stored it."""
    task = tasks.get(config.task)
    return [task.training_example(example, config).split_text for example in examples]


def _pairs_with_near_keys(prepared: epath.Path, manifest: Manifest) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields batches of `PAIR` records with their near-copy keys. Release 0.1.0 stored none, so its text is decoded."""
    shards = pair_records(prepared, manifest)
    first = next(shards)
    shards = itertools.chain([first], shards)
    if "near_key" in (first.dtype.names or ()):
        yield from ((pairs, pairs["near_key"]) for pairs in shards)
    elif sum(size for _, size in manifest.corpora) > _MAX_DECODED_PAIRS:
        log.info("%s is large and from an earlier release, so only exact copies of its pairs are found.", prepared)
        yield from ((pairs, pairs["source_key"]) for pairs in shards)
    else:
        texts = (example.split_text for example in PreparedData.open(prepared))
        for pairs in shards:
            for start in range(0, len(pairs), _DECODED_AT_ONCE):
                part = pairs[start : start + _DECODED_AT_ONCE]
                yield part, near_copy_keys(list(itertools.islice(texts, len(part))))

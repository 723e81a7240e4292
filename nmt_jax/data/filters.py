"""Chooses the prepared pairs to train on, and reports validation and test sources that leak into them."""

import logging
import zlib
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from nmt_jax.config.schema import MAX_SOURCE_TOKENS, DataConfig
from nmt_jax.corpora.tally import DropCounts
from nmt_jax.data.near_copies import is_among, near_copy_keys, text_key
from nmt_jax.data.store import Manifest, PreparedData
from nmt_jax.data.tokens import pair_lengths
from nmt_jax.errors import UserError, argument
from nmt_jax.records import Example

log = logging.getLogger(__name__)

# A corpus with a larger share of near-copies is made of templates, which the model must learn.
_MAX_NEAR_COPY_SHARE = 0.1


class SourceFilter(NamedTuple):
    """Keeps the sources of a validation or test set out of training."""

    reason: str  # The name under which data.json counts the pairs that it drops.
    column: str  # The field of `store.PAIR` that it compares.
    keys: Sequence[int] | np.ndarray


def source_filters(manifest: Manifest, dev: Sequence[Example]) -> list[SourceFilter]:
    """Returns the filters for `dev` and the test sets, with those of exact copies first."""
    # A held-out validation set needs no filter, for all its copies were held out with it.
    dev_texts = [] if manifest.is_dev_held_out else [example.split_text for example in dev]
    filters = [
        SourceFilter("dev_overlap", "source_key", list(map(text_key, dev_texts))),
        SourceFilter("test_overlap", "source_key", manifest.excluded),
    ]
    if manifest.splits_near_copies:
        filters.append(SourceFilter("dev_near_copy", "near_key", near_copy_keys(dev_texts)))
        filters.append(SourceFilter("test_near_copy", "near_key", manifest.excluded_near))
    return [source_filter for source_filter in filters if len(source_filter.keys)]


def filter_pairs(
    prepared: PreparedData, held_out: np.ndarray, dev: Sequence[Example], config: DataConfig, drops_long: bool
) -> tuple[np.ndarray, DropCounts]:
    """Returns a mask of the pairs to train on, and the counts of the others under the first filter that each fails."""
    drop_counts, kept = DropCounts.from_record(prepared.manifest.tally), ~held_out

    def drop(reason: str, fails: np.ndarray) -> None:
        if (dropped := fails & kept).any():
            drop_counts.drop(reason, prepared.place(int(dropped.argmax())), int(dropped.sum()))
            kept[dropped] = False

    drops_dev = config.drop_dev_overlap
    for reason, column, keys in source_filters(prepared.manifest, dev):
        if reason.startswith("dev_") and not drops_dev:
            continue
        fails = is_among(prepared.column(column), keys)
        if reason == "dev_overlap" and 2 * fails.sum() >= len(fails):
            drops_dev = False  # The user validates on the training data, which `report_leaks` warns of.
        elif column == "source_key" or (fails & kept).sum() <= _MAX_NEAR_COPY_SHARE * kept.sum():
            drop(reason, fails)
    if config.drop_duplicates:
        drop("duplicate", _duplicates(prepared))
    source_lengths, target_lengths = pair_lengths(prepared.sequences()).T
    longer, shorter = np.maximum(source_lengths, target_lengths), np.minimum(source_lengths, target_lengths)
    if drops_long:
        require_a_short_pair(longer[kept], config.max_length, "Training data")
        drop("too_long", longer > config.max_length)
    if config.max_ratio:
        drop("length_ratio", longer > config.max_ratio * shorter)
    drop_counts.report("Training data")
    if not kept.any():
        raise UserError("The filters leave no pair to train on. The lines above name the keys to change.")
    return kept, drop_counts


def require_a_short_pair(lengths: np.ndarray, max_length: int, title: str) -> None:
    """Raises UserError if all `lengths` are above `max_length`. `title` names the data in the message."""
    if len(lengths) and lengths.min() > max_length:
        raise UserError(
            f"{title}: every pair is longer than {max_length} tokens; the shortest has {lengths.min()}. "
            f"Put one sentence on each line, or raise data.max_length (up to {MAX_SOURCE_TOKENS})."
        )


def _duplicates(prepared: PreparedData) -> np.ndarray:
    """Marks each pair that repeats an earlier one in all its required streams."""
    keys = prepared.column("source_key") * np.uint64(3) + prepared.column("target_key")
    for name in prepared.manifest.required_extra_streams:
        checksums = (zlib.crc32(ids.astype("<u4").data) for ids in prepared.sequences()[name])
        keys = keys * np.uint64(5) + np.fromiter(checksums, np.uint64)
    is_duplicate = np.ones(len(keys), bool)
    is_duplicate[np.unique(keys, return_index=True)[1]] = False
    return is_duplicate


def report_leaks(
    prepared: PreparedData, kept: np.ndarray, dev: Sequence[Example], config: DataConfig
) -> tuple[int, list[str]]:
    """Warns of sources that stay on both sides of a split. Returns how many of `dev` do, and the warnings."""
    manifest, dev_texts, warnings = prepared.manifest, [example.split_text for example in dev], []

    def count_in_training(column: str, keys: Sequence[int] | np.ndarray) -> int:
        if not len(keys):
            return 0
        training_keys = prepared.column(column)
        matched = training_keys[kept & is_among(training_keys, keys)]
        return int(is_among(np.asarray(keys, np.uint64), matched).sum())

    exact = count_in_training("source_key", list(map(text_key, dev_texts)))
    near = count_in_training("near_key", near_copy_keys(dev_texts)) if manifest.splits_near_copies else exact
    remedy = f"Give a {argument('dev')} of other sentences."
    if exact and manifest.is_dev_held_out:
        warnings.append(
            "The validation pairs were held out from copies of one source, and the training pairs have it too. "
            f"So validation scores show only what the model has memorised. {remedy}"
        )
    elif exact and config.drop_dev_overlap:
        warnings.append(
            "Most training pairs are in the validation set too. They are kept, so validation scores will be too high. "
            + remedy
        )
    elif near and (config.drop_dev_overlap or manifest.is_dev_held_out):
        warnings.append(_near_copies_warning(near, len(dev), "validation"))
    elif near:
        log.info("%d of the %d validation sources are in the training data (data.drop_dev_overlap).", near, len(dev))
    if manifest.splits_near_copies and (in_test := count_in_training("near_key", manifest.excluded_near)):
        warnings.append(_near_copies_warning(in_test, len(manifest.excluded_near), "distinct test"))
    for warning in warnings:
        log.warning("%s", warning)
    return near, warnings


def _near_copies_warning(count: int, total: int, kind: str) -> str:
    return (
        f"{count:,} of the {total:,} {kind} sources have near-copies in the training data, which differ only in "
        "numbers, punctuation, case or tags. Too much of the corpus is like that to leave them out, so scores will be "
        "higher than on new text."
    )

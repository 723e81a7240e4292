"""What a run trains and validates on: the pairs of prepared data that pass its filters, and how they mix."""

import dataclasses
import logging
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nmt_jax import streams
from nmt_jax.config.schema import MAX_SOURCE_TOKENS, Config, DataConfig
from nmt_jax.corpora.tally import DropCounts
from nmt_jax.data import corpus_records, near_copies, splits
from nmt_jax.data.extra_streams import encode_others
from nmt_jax.data.rows import Part
from nmt_jax.data.store import PAIRS, Manifest, PreparedData
from nmt_jax.data.texts import text_key
from nmt_jax.data.tokens import Sequences, model_streams, pair_lengths
from nmt_jax.errors import UserError
from nmt_jax.records import SIDES, SOURCE, TARGET, UNKNOWN_FACTOR, Example
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.factored import factors_of
from nmt_jax.vocab.multilingual import DirectedVocabulary

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_TOKENS_SHOWN = 40
_MOST_NEAR_COPIES = 0.1  # Of the training pairs. A corpus with more is made of templates, which the model must learn.


@dataclasses.dataclass(frozen=True)
class Dataset:
    vocab: Vocabulary
    train: dict[str, Sequences]
    parts: list[Part]  # Empty if the corpora are simply shuffled together.
    dev: dict[str, Sequences]
    dev_sources: list[list[int]]  # What search starts from, for each of the examples.
    dev_others: dict[str, list[list[int]]]  # And the further sources and factors that it reads.
    dev_examples: list[Example]
    dev_target_tokens: int  # The tokens that count in the validation loss.
    record: dict[str, Any]  # What data.json holds.
    test: list[Example]  # Held out from a translation memory.


class SourceFilter(NamedTuple):
    """Keeps the sources of a validation or test set out of training."""

    reason: str  # As data.json counts the pairs that it drops.
    column: str  # Of `store.PAIR`.
    keys: Sequence[int] | np.ndarray


def source_filters(manifest: Manifest, dev: Sequence[Example]) -> list[SourceFilter]:
    """Those of exact copies come first. Pairs that were held out need none, for their copies were held out too."""
    leads = [example.split_text for example in dev] if manifest.dev_tally is not None else []
    filters = [
        SourceFilter("dev_overlap", "source_key", list(map(text_key, leads))),
        SourceFilter("test_overlap", "source_key", manifest.excluded),
    ]
    if manifest.splits_near_copies:
        filters.append(SourceFilter("dev_near_copy", "near_key", near_copies.near_copy_keys(leads)))
        filters.append(SourceFilter("test_near_copy", "near_key", manifest.excluded_near))
    return [source_filter for source_filter in filters if len(source_filter.keys)]


def make_dataset(store: PreparedData, whole: Config) -> Dataset:
    manifest, pairs, config = store.manifest, store.sequences(), whole.data
    examples = [Example(**fields) for fields in manifest.dev]
    held_out = store.column("held_out") & (manifest.dev_tally is None)
    if manifest.dev_tally is None:
        log.info("There is no --dev, so %d training pairs are held out for validation.", held_out.sum())
        if held_out.sum() > len(examples):
            log.info("They all have one source, and the first %d are used.", len(examples))
    test: list[Example] = []
    if config.memory and manifest.dev_tally is None and not config.exclude:
        examples, test = splits.dev_and_test(examples)
        log.info("Of those, %d are kept for a test, which `nmt-jax evaluate` takes by default.", len(test))
    tally, kept = DropCounts.from_record(manifest.tally), ~held_out
    for reason, fails in _filters(store, pair_lengths(pairs), examples, config, kept):
        if (fails := fails & kept).any():
            tally.drop(reason, store.place(int(fails.argmax())), int(fails.sum()))
            kept &= ~fails
    tally.report("Training data")
    if not kept.any():
        raise UserError("The filters leave no pair to train on. The lines above name the keys to change.")
    train = {side: sequences.select(kept) for side, sequences in pairs.items()}
    if cut := _report_cut(store, pairs, kept, config.max_length) if config.cut_long else 0:
        train |= {side: train[side].cut(config.max_length, store.vocab.special.eos) for side in store.sides}
        train |= {name: train[name].shortened(config.max_length) for name in _needed(store)}
    for name in manifest.others:
        if train[name].lengths.max() <= 1:  # A source has its end token, and a link has two places.
            log.warning("Training data: every line of %s is empty, so it teaches nothing. Check its file.", name)
    names, ends = [name for name, _ in manifest.corpora], np.cumsum([size for _, size in manifest.corpora])
    sizes = [int(part.sum()) for part in np.split(kept, ends[:-1])]
    parts = [Part(*part) for part in zip(sizes, _shares(names, sizes, config), strict=True)]
    dev, examples, dev_tally = _validation_pairs(store, examples, config)
    if config.has_labels:
        _check_labels(store, dev[TARGET], examples)
    _report_unknown_values(store, dev, examples)
    dev_in_training, leak_warnings = _leaks(store, kept, examples, config)
    record = {
        "format_version": FORMAT_VERSION,
        "train": {**tally.record(), "held_out": int(held_out.sum()), **({"cut": cut} if cut else {})},
        "dev": {**dev_tally.record(), **({"in_training": dev_in_training} if dev_in_training else {})},
        **({"test": {"held_out": len(test)}} if test else {}),
        "warnings": [*manifest.warnings, *leak_warnings],
        "corpora": [{"name": name, **part._asdict()} for name, part in zip(names, parts, strict=True)],
        "tokens": {side: int(train[side].lengths.sum()) for side in store.sides},
        "vocab_size": store.vocab.size,
        **({"source_vocab_size": store.vocab.source_size} if store.vocab.source_size else {}),
        **({"coverage": manifest.coverage} if manifest.coverage else {}),
        "splits_near_copies": manifest.splits_near_copies,
        corpus_records.KEY: [corpus.to_json() for corpus in corpus_records.of_new_run(config)],
        **manifest.fingerprints(),
    }
    if manifest.coverage:
        _report_coverage(**manifest.coverage)
    mixes = len(parts) > 1 and (config.weights or config.temperature != 1)
    for name, part in zip(names, parts, strict=True) if mixes else ():
        log.info("%s: %d pairs, which are %.1f%% of each epoch.", name, part.pairs, 100 * part.share)
    if mixes and config.task == "language_model":
        train, parts = _in_chunks(train[TARGET], parts, whole)
    else:
        train = model_streams(train, whole)
    read = {name: [ids.tolist() for ids in dev[name].take(slice(None))] for name in dev if name.startswith(SOURCE)}
    sources = read.pop(SOURCE, [])
    return Dataset(
        store.vocab,
        train,
        parts if mixes else [],
        model_streams(dev, whole),
        sources,
        read,
        examples,
        int(dev[TARGET].lengths.sum()),
        record,
        test,
    )


def _needed(store: PreparedData) -> list[str]:
    """The streams that every pair must have beside its sides."""
    return [name for name in store.manifest.others if name != streams.ALIGNMENT]


def _report_unknown_values(store: PreparedData, dev: dict[str, Sequences], examples: list[Example]) -> None:
    for name in (name for name, values in factors_of(store.vocab).items() if values):
        if count := sum(int((shard[name] == UNKNOWN_FACTOR).sum()) for shard in store.shards):
            log.warning("Training data: %d tokens have a value of %s that --init lacks.", count, name)
        each = zip(examples, dev[name].take(slice(None)), strict=True)
        if new := [example for example, ids in each if UNKNOWN_FACTOR in ids]:
            log.warning(
                "Validation data: %d pairs have a value of %s that the training data lacks; the first is at %s.",
                *(len(new), name, new[0].place),
            )


def _in_chunks(text: Sequences, parts: list[Part], config: Config) -> tuple[dict[str, Sequences], list[Part]]:
    """Each part of a language model's text is split by itself, so that it keeps its share."""
    places = np.split(np.arange(len(text)), np.cumsum([part.pairs for part in parts])[:-1])
    chunks = [
        model_streams({TARGET: text.select(own)}, config)[TARGET] if len(own) else text.select(own) for own in places
    ]
    starts, lengths = map(np.concatenate, zip(*((own.starts, own.lengths) for own in chunks), strict=True))
    counted = [part._replace(pairs=len(own)) for part, own in zip(parts, chunks, strict=True)]
    return {TARGET: Sequences(text.shards, starts, lengths)}, counted


def _check_labels(store: PreparedData, dev: Sequences, examples: list[Example]) -> None:
    unknown, before = store.vocab.special.unknown, 0
    for shard in store.shards:
        if (lacking := shard[TARGET] == unknown).any():
            place = store.place(
                before + int(np.searchsorted(np.cumsum(shard[PAIRS][TARGET]), lacking.argmax(), "right"))
            )
            raise UserError(f"{place} has a label that --init or the prepared folder lacks. Train a new model for it.")
        before += len(shard[PAIRS])
    if new := [example for example, ids in zip(examples, dev.take(slice(None)), strict=True) if unknown in ids]:
        log.warning(
            "Validation data: %d examples have a label that the training data lacks; the first is at %s.",
            *(len(new), new[0].place),
        )


def _report_cut(store: PreparedData, pairs: dict[str, Sequences], kept: np.ndarray, most: int) -> int:
    """Returns how many of the `kept` pairs are too long."""
    long = kept & (pair_lengths(pairs).max(axis=1) > most)
    if count := int(long.sum()):
        first = store.place(int(long.argmax()))
        log.warning("Training data: cut %d pairs to %d tokens; the first is at %s.", count, most, first)
    return count


def _report_coverage(before: dict[str, dict[str, int]], after: dict[str, dict[str, int]], added: list[str]) -> None:
    if added:
        shown = " ".join(token if token.isprintable() else ascii(token) for token in added[:_TOKENS_SHOWN])
        log.info("Tokens added to the vocabulary (%d): %s%s", len(added), shown, " …" * (len(added) > _TOKENS_SHOWN))
    for side in SIDES:
        rates = [f"{100 * count['unknown'] / max(1, count['tokens']):.3g}%" for count in (before[side], after[side])]
        if after[side]["unknown"] and not added:
            log.warning(
                "Unknown tokens in the %s: %d, or %s. Their text is lost.", side, after[side]["unknown"], rates[1]
            )
        elif before[side]["unknown"] or added:
            log.info("Unknown tokens in the %s: %s before, %s after.", side, *rates)
        if changed := after[side]["normalised_lines"]:
            log.warning(
                "The given tokenizer normalises %d of %d %s lines. It rewrites characters such as ½, … and ².",
                *(changed, after[side]["lines"], side),
            )


def _filters(
    store: PreparedData, lengths: np.ndarray, dev: list[Example], config: DataConfig, kept: np.ndarray
) -> Iterator[tuple[str, np.ndarray]]:
    """Each reason, and the pairs that fail by it. A pair counts under the first that it fails."""
    sources, longer, shorter = store.column("source_key"), np.maximum(*lengths.T), np.minimum(*lengths.T)
    drops_dev = config.drop_dev_overlap
    for reason, column, wanted in source_filters(store.manifest, dev):
        if reason.startswith("dev_") and not drops_dev:
            continue
        fails = near_copies.among(store.column(column), wanted)
        if reason == "dev_overlap" and 2 * fails.sum() >= len(fails):
            drops_dev = False
        elif column == "source_key" or (fails & kept).sum() <= _MOST_NEAR_COPIES * kept.sum():
            yield reason, fails
    if config.drop_duplicates:
        repeats, keys = np.ones(len(sources), bool), sources * np.uint64(3) + store.column("target_key")
        for name in _needed(store):
            each = store.sequences()[name].take(slice(None))
            keys = keys * np.uint64(5) + np.fromiter((zlib.crc32(ids.astype("<u4").data) for ids in each), np.uint64)
        repeats[np.unique(keys, return_index=True)[1]] = False
        yield "duplicate", repeats
    if not config.cut_long and config.task != "language_model":
        _require_one_within(longer[kept], config.max_length, "Training data")
        yield "too_long", longer > config.max_length
    if config.max_ratio:
        yield "length_ratio", longer > config.max_ratio * shorter


def _leaks(store: PreparedData, kept: np.ndarray, dev: list[Example], config: DataConfig) -> tuple[int, list[str]]:
    """Warns of sources that stay on both sides of a split. Returns how many of `dev` do, and the warnings."""
    manifest, leads, warnings = store.manifest, [example.split_text for example in dev], []

    def count_in_training(column: str, keys: Sequence[int] | np.ndarray) -> int:
        if not len(keys):
            return 0
        training_keys = store.column(column)
        matched = training_keys[kept & near_copies.among(training_keys, keys)]
        return int(near_copies.among(np.asarray(keys, np.uint64), matched).sum())

    exact = count_in_training("source_key", list(map(text_key, leads)))
    near = count_in_training("near_key", near_copies.near_copy_keys(leads)) if manifest.splits_near_copies else exact
    if exact and manifest.dev_tally is None:
        warnings.append(
            "The validation pairs were held out from copies of one source, and the training pairs have it too. "
            "So validation scores show only what the model has memorised. Give a --dev of other sentences."
        )
    elif exact and config.drop_dev_overlap:
        warnings.append(
            "Most training pairs are in the validation set too. They are kept, so validation scores will be too high. "
            "Give a --dev of other sentences."
        )
    elif near and (config.drop_dev_overlap or manifest.dev_tally is None):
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


def _shares(names: list[str], sizes: list[int], config: DataConfig) -> list[float]:
    if config.weights and config.temperature != 1:
        raise UserError("data.weights and data.temperature both say how the corpora mix. Set only one.")
    weights = config.weights or [(size / max(sizes)) ** (1 / config.temperature) for size in sizes]
    if len(weights) != len(names) or not any(weights):
        raise UserError(
            f"data.weights is {list(weights)}, and the corpora are {' and '.join(names)}. "
            "Give one weight for each, and at least one above 0."
        )
    for name, size, weight in zip(names, sizes, weights, strict=True):
        if weight and not size:
            raise UserError(f"{name} has no pair left to train on. Leave it out, or give it a weight of 0.")
    return [weight / sum(weights) for weight in weights]


def _validation_pairs(
    store: PreparedData, examples: list[Example], config: DataConfig
) -> tuple[dict[str, Sequences], list[Example], DropCounts]:
    """Validation keeps every pair that a model can take whole, and all that it splits or cuts when in use."""
    tally = DropCounts.from_record(store.manifest.dev_tally or {**DropCounts().record(), "read": len(examples)})
    vocabs, directions = DirectedVocabulary(store.vocab), [pair.direction for pair in examples]
    pairs = {
        side: Sequences.of(vocabs.encode([pair.streams[side] for pair in examples], directions, side))
        for side in store.sides
    }
    for pair in {pair.file: pair for pair in examples}.values():
        others = streams.extra_streams_of(pair.streams)
        streams.require_streams(others, _needed(store), f"--dev={pair.file}", "the training data", [streams.ALIGNMENT])
    pairs |= encode_others(vocabs, [pair.streams for pair in examples], directions, _needed(store))
    if config.task == "classification":
        pairs[SOURCE] = pairs[SOURCE].cut(config.max_length, store.vocab.special.eos)
    longer = pair_lengths(pairs).max(axis=1) * (config.task != "language_model")
    _require_one_within(longer, MAX_SOURCE_TOKENS, "Validation data")
    fits = longer <= MAX_SOURCE_TOKENS
    for index in np.flatnonzero(~fits):
        tally.drop("too_long", examples[index].place)
    tally.report("Validation data")
    kept = [examples[index] for index in np.flatnonzero(fits)]
    return {side: sequences.select(fits) for side, sequences in pairs.items()}, kept, tally


def _require_one_within(lengths: np.ndarray, most: int, title: str) -> None:
    if len(lengths) and lengths.min() > most:
        raise UserError(
            f"{title}: every pair is longer than {most} tokens; the shortest has {lengths.min()}. "
            f"Put one sentence on each line, or raise data.max_length (up to {MAX_SOURCE_TOKENS})."
        )

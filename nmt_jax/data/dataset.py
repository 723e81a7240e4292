"""What a run trains and validates on: the prepared pairs that pass its filters, and how its corpora mix."""

import dataclasses
import logging
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nmt_jax import streams
from nmt_jax.config.schema import MAX_SOURCE_TOKENS, Config, DataConfig
from nmt_jax.corpora.tally import DropCounts
from nmt_jax.data import filters, splits
from nmt_jax.data.augmentation.variants import Variants
from nmt_jax.data.extra_streams import encode_extra_streams
from nmt_jax.data.mixture import CorpusShare
from nmt_jax.data.store import PreparedData
from nmt_jax.data.synthetic import tagged
from nmt_jax.data.task_protocol import DataTask
from nmt_jax.data.text_sample import TextSample
from nmt_jax.data.tokens import Sequences, pair_lengths
from nmt_jax.errors import UserError, argument
from nmt_jax.records import SIDES, SOURCE, TARGET, UNKNOWN_FACTOR, Example
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.factored import factors_of
from nmt_jax.vocab.multilingual import DirectedVocabulary

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
_TOKENS_SHOWN = 40


@dataclasses.dataclass(frozen=True)
class Dataset:
    """The encoded data of a run. `train` and `dev` hold the streams that the model reads, by name."""

    vocab: Vocabulary
    train: dict[str, Sequences]
    shares: list[CorpusShare]  # Empty if the corpora are simply shuffled together.
    dev: dict[str, Sequences]
    dev_examples: list[Example]
    dev_sources: list[list[int]]  # What search starts from, for each of `dev_examples`.
    dev_streams: dict[str, list[list[int]]]  # The further sources and source factors that search reads.
    dev_target_tokens: int  # The tokens that count in the validation loss.
    test: list[Example]  # The test set that was held out from a translation memory.
    record: dict[str, Any]  # The content of data.json.
    text: TextSample | None = None  # The training pairs as text, if they are prose in two languages.
    variants: Variants | None = None  # With `data.augment`, once the run has made them.
    synthetic: dict[str, Sequences] | None = None  # The tagged pairs of the run's first phase, if it has one.


def build_dataset(prepared: PreparedData, config: Config, task: DataTask, provenance: Mapping[str, Any]) -> Dataset:
    """Filters and mixes prepared data as `config` says, and logs what it drops. `provenance` joins the record."""
    manifest, data, vocab = prepared.manifest, config.data, prepared.vocab
    held_out = prepared.column("held_out") & manifest.is_dev_held_out
    dev_examples, test = _dev_and_test(prepared, int(held_out.sum()), data)

    drops_long = not (data.cut_long or task.splits_long_text)
    kept, train_drops = filters.filter_pairs(prepared, held_out, dev_examples, data, drops_long)
    train, cut_count = _training_pairs(prepared, kept, data)
    real_count = sum(pairs for _, pairs in manifest.real_corpora)
    shares = _corpus_shares(manifest.real_corpora, kept[:real_count], data)
    train, synthetic = _real_and_synthetic(train, sum(share.pairs for share in shares))
    if manifest.others and synthetic:
        raise UserError(f"data.synthetic does not work with {manifest.others[0]}. Leave out one of them.")

    text = None
    if task.has_language_pair and (data.augment or not config.decode.as_is):
        files = prepared.column("file")[kept][: len(train[TARGET])] if manifest.directions else np.empty(0)
        text = TextSample(train, vocab, manifest.directions, files)

    dev, dev_examples, dev_drops = _validation_pairs(prepared, dev_examples, data, task)
    task.check_targets(prepared, dev[TARGET], dev_examples)
    _report_unknown_factors(prepared, dev, dev_examples)
    dev_in_training, leak_warnings = filters.report_leaks(prepared, kept, dev_examples, data)
    if manifest.coverage:
        _report_coverage(**manifest.coverage)

    names = [name for name, _ in manifest.real_corpora]
    record = {
        "format_version": FORMAT_VERSION,
        "train": {**train_drops.record(), "held_out": int(held_out.sum()), **_if_set("cut", cut_count)},
        "dev": {**dev_drops.record(), **_if_set("in_training", dev_in_training)},
        **_if_set("test", _if_set("held_out", len(test))),
        "warnings": [*manifest.warnings, *leak_warnings],
        "corpora": [{"name": name, **share._asdict()} for name, share in zip(names, shares, strict=True)],
        **_if_set("synthetic", synthetic and len(synthetic[TARGET])),
        "tokens": {side: int(train[side].lengths.sum()) for side in task.sides},
        "vocab_size": vocab.size,
        **_if_set("source_vocab_size", vocab.source_size),
        **_if_set("coverage", manifest.coverage),
        "splits_near_copies": manifest.splits_near_copies,
        **provenance,
        **manifest.fingerprints(),
    }

    if len(shares) > 1 and (data.weights or data.temperature != 1):
        for name, share in zip(names, shares, strict=True):
            log.info("%s: %d pairs, which are %.1f%% of each epoch.", name, share.pairs, 100 * share.share)
    else:
        shares = []
    if shares and task.splits_long_text:
        train, shares = _split_each_corpus(train[TARGET], shares, config, task)
    else:
        train = task.model_streams(train, config)
    search_inputs = {name: [ids.tolist() for ids in dev[name]] for name in dev if streams.side_of(name) == SOURCE}
    dev_sources = search_inputs.pop(SOURCE, [])
    if synthetic and not config.model.reads_prompt:  # A prompt has no place for a tag.
        synthetic = tagged(synthetic, vocab.special.eos)
    return Dataset(
        vocab=vocab,
        train=train,
        shares=shares,
        dev=task.model_streams(dev, config),
        dev_examples=dev_examples,
        dev_sources=dev_sources,
        dev_streams=search_inputs,
        dev_target_tokens=int(dev[TARGET].lengths.sum()),
        test=test,
        record=record,
        text=text,
        synthetic=synthetic,
    )


def _if_set(name: str, value: Any) -> dict[str, Any]:
    return {name: value} if value else {}


def _dev_and_test(prepared: PreparedData, held_out: int, config: DataConfig) -> tuple[list[Example], list[Example]]:
    """Returns the validation set, and the test set that a translation memory gives up if it has no other."""
    examples = prepared.manifest.dev_examples()
    if not prepared.manifest.is_dev_held_out:
        return examples, []
    log.info("There is no %s, so %d training pairs are held out for validation.", argument("dev"), held_out)
    if held_out > len(examples):
        log.info("They all have one source, and the first %d are used.", len(examples))
    if not config.memory or config.exclude:
        return examples, []
    dev, test = splits.dev_and_test(examples)
    log.info("Of those, %d are kept for a test, which `nmt-jax evaluate` takes by default.", len(test))
    return dev, test


def _training_pairs(prepared: PreparedData, kept: np.ndarray, config: DataConfig) -> tuple[dict[str, Sequences], int]:
    """Returns the streams of the `kept` pairs, and how many of them `data.cut_long` has cut."""
    all_pairs, max_length = prepared.sequences(), config.max_length
    pairs = {name: sequences.select(kept) for name, sequences in all_pairs.items()}
    cut_count = 0
    if config.cut_long and (is_long := kept & (pair_lengths(all_pairs).max(axis=1) > max_length)).any():
        cut_count, first = int(is_long.sum()), prepared.place(int(is_long.argmax()))
        log.warning("Training data: cut %d pairs to %d tokens; the first is at %s.", cut_count, max_length, first)
        pairs |= {side: pairs[side].cut(max_length, prepared.vocab.special.eos) for side in prepared.sides}
        pairs |= {name: pairs[name].truncated(max_length) for name in prepared.manifest.required_extra_streams}
    for name in prepared.manifest.others:
        if pairs[name].lengths.max() <= 1:  # An empty source still has its EOS, and a link takes two ids.
            log.warning("Training data: every line of %s is empty, so it teaches nothing. Check its file.", name)
    return pairs, cut_count


def _real_and_synthetic(
    pairs: dict[str, Sequences], real_count: int
) -> tuple[dict[str, Sequences], dict[str, Sequences] | None]:
    if real_count == len(pairs[TARGET]):
        return pairs, None
    real, synthetic = (
        {name: ids.select(part) for name, ids in pairs.items()} for part in np.s_[:real_count, real_count:]
    )
    log.info("Of the training pairs, %d are real and %d are synthetic.", real_count, len(synthetic[TARGET]))
    return real, synthetic


def _corpus_shares(corpora: Sequence[tuple[str, int]], kept: np.ndarray, config: DataConfig) -> list[CorpusShare]:
    """Returns each corpus's number of `kept` pairs, and its share of an epoch."""
    if config.weights and config.temperature != 1:
        raise UserError("data.weights and data.temperature both say how the corpora mix. Set only one.")
    names, corpus_ends = [name for name, _ in corpora], np.cumsum([size for _, size in corpora])
    sizes = [int(corpus_kept.sum()) for corpus_kept in np.split(kept, corpus_ends[:-1])]
    if not any(sizes):
        raise UserError("The filters leave no real pair to train on. The lines above name the keys to change.")
    weights = config.weights or [(size / max(sizes)) ** (1 / config.temperature) for size in sizes]
    if len(weights) != len(names) or not any(weights):
        raise UserError(
            f"data.weights is {list(weights)}, and the corpora are {' and '.join(names)}. "
            "Give one weight for each, and at least one above 0."
        )
    for name, size, weight in zip(names, sizes, weights, strict=True):
        if weight and not size:
            raise UserError(f"{name} has no pair left to train on. Leave it out, or give it a weight of 0.")
    return [CorpusShare(size, weight / sum(weights)) for size, weight in zip(sizes, weights, strict=True)]


def _split_each_corpus(
    text: Sequences, shares: list[CorpusShare], config: Config, task: DataTask
) -> tuple[dict[str, Sequences], list[CorpusShare]]:
    """Has the task split each corpus's text by itself, so that no chunk spans two, and counts the chunks of each."""
    corpora, start = [], 0
    for share in shares:
        corpus = text.select(slice(start, start + share.pairs))
        corpora.append(task.model_streams({TARGET: corpus}, config)[TARGET] if share.pairs else corpus)
        start += share.pairs
    starts = np.concatenate([corpus.starts for corpus in corpora])
    lengths = np.concatenate([corpus.lengths for corpus in corpora])
    chunk_shares = [share._replace(pairs=len(corpus)) for share, corpus in zip(shares, corpora, strict=True)]
    return {TARGET: Sequences(text.shards, starts, lengths)}, chunk_shares


def _validation_pairs(
    prepared: PreparedData, examples: list[Example], config: DataConfig, task: DataTask
) -> tuple[dict[str, Sequences], list[Example], DropCounts]:
    """Encodes the validation set, and drops only the pairs that are too long for a model in use, too."""
    manifest = prepared.manifest
    drop_counts = DropCounts.from_record(manifest.dev_tally or {**DropCounts().record(), "read": len(examples)})
    vocabs, directions = DirectedVocabulary(prepared.vocab), [example.direction for example in examples]
    pairs = {
        side: Sequences.of(vocabs.encode([example.streams[side] for example in examples], directions, side))
        for side in task.sides
    }
    required = manifest.required_extra_streams
    for file, example in {example.file: example for example in examples}.items():
        extra = streams.extra_streams_of(example.streams)
        streams.require_streams(extra, required, argument("dev", file), "the training data", [streams.ALIGNMENT])
    pairs |= encode_extra_streams(vocabs, [example.streams for example in examples], directions, required)
    pairs = task.cut_inputs(pairs, config.max_length, prepared.vocab.special.eos)

    fits = np.ones(len(examples), bool)
    if not task.splits_long_text:
        longer = pair_lengths(pairs).max(axis=1)
        filters.require_a_short_pair(longer, MAX_SOURCE_TOKENS, "Validation data")
        fits = longer <= MAX_SOURCE_TOKENS
    for index in np.flatnonzero(~fits):
        drop_counts.drop("too_long", examples[index].place)
    drop_counts.report("Validation data")
    kept_examples = [examples[index] for index in np.flatnonzero(fits)]
    return {name: sequences.select(fits) for name, sequences in pairs.items()}, kept_examples, drop_counts


def _report_unknown_factors(prepared: PreparedData, dev: dict[str, Sequences], examples: list[Example]) -> None:
    for name, values in factors_of(prepared.vocab).items():
        if not values:  # The factor is spelt with the words' vocabulary.
            continue
        if count := sum(int((shard[name] == UNKNOWN_FACTOR).sum()) for shard in prepared.shards):
            log.warning("Training data: %d tokens have a value of %s that %s lacks.", count, name, argument("init"))
        if unseen := [example for example, ids in zip(examples, dev[name], strict=True) if UNKNOWN_FACTOR in ids]:
            log.warning(
                "Validation data: %d pairs have a value of %s that the training data lacks; the first is at %s.",
                len(unseen),
                name,
                unseen[0].place,
            )


def _report_coverage(before: dict[str, dict[str, int]], after: dict[str, dict[str, int]], added: list[str]) -> None:
    """Logs how much text a lossy vocabulary could not spell, before and after the tokens `added` extended it."""
    if added:
        shown = " ".join(token if token.isprintable() else ascii(token) for token in added[:_TOKENS_SHOWN])
        ellipsis = " …" if len(added) > _TOKENS_SHOWN else ""
        log.info("Tokens added to the vocabulary (%d): %s%s", len(added), shown, ellipsis)
    for side in SIDES:
        rate_before, rate_after = (
            f"{100 * counts['unknown'] / max(1, counts['tokens']):.3g}%" for counts in (before[side], after[side])
        )
        if (unknown := after[side]["unknown"]) and not added:
            log.warning("Unknown tokens in the %s: %d, or %s. Their text is lost.", side, unknown, rate_after)
        elif before[side]["unknown"] or added:
            log.info("Unknown tokens in the %s: %s before, %s after.", side, rate_before, rate_after)
        if normalised := after[side]["normalised_lines"]:
            log.warning(
                "The given tokenizer normalises %d of %d %s lines. It rewrites characters such as ½, … and ².",
                normalised,
                after[side]["lines"],
                side,
            )

"""From the corpora that a config names to prepared data, by the shortest way: as given, cached, or made now."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from etils import epath

from nmt_jax import streams
from nmt_jax.config.schema import DataConfig, VocabConfig
from nmt_jax.corpora import Corpus, ReadOptions, split_files
from nmt_jax.corpora.tally import DropCounts
from nmt_jax.data import cache, cache_keys, near_copies
from nmt_jax.data.encoding import encode
from nmt_jax.data.store import Manifest, PreparedData, fingerprint, is_prepared_data, open_any
from nmt_jax.data.texts import Texts, text_key
from nmt_jax.errors import UserError
from nmt_jax.io import paths
from nmt_jax.records import SOURCE, Example
from nmt_jax.text import placeholders
from nmt_jax.vocab import Vocabulary

log = logging.getLogger(__name__)

VocabRule = Callable[[int], VocabConfig]  # What to learn from a number of bytes of target text.


def obtain(
    config: DataConfig, vocab: Vocabulary | VocabRule, also: Sequence[epath.Path] = (), splits_near_copies: bool = True
) -> PreparedData:
    """With no parent's `vocab`, prepared folders among the corpora bring theirs. `also` may hold the result already."""
    _check_names(config)
    given = {name: PreparedData.open(paths.path(name)) for name in config.train if is_prepared_data(name)}
    for name, found in given.items():
        as_it_is = len(config.train) == 1 and (callable(vocab) or _for_parent(config, given, vocab))
        if found.manifest.others and not as_it_is:
            raise UserError(
                f"{name} has {found.manifest.others[0]}, so it serves only alone. Give its corpora instead."
            )
    aside = _read_aside(config, [found.manifest for found in given.values()])
    dev = [Example(**fields) for fields in aside.get("dev", ())]
    if not callable(vocab):
        return (_for_parent(config, given, vocab) or _from_text(config, vocab, (), dev, splits_near_copies)).changed(
            **aside
        )
    if len({found.manifest.vocab_fingerprint for found in given.values()}) > 1:
        listing = " but ".join(f"{name} has {found.manifest.vocab_fingerprint}" for name, found in given.items())
        raise UserError(f"The vocabularies differ: {listing}. Give their corpora to one `nmt-jax prepare`.")
    first = next(iter(given.values()), None)
    if first and len(config.train) == 1:
        return first.changed(**aside)
    return _from_text(config, first.vocab if first else vocab, also, dev, splits_near_copies).changed(**aside)


def _for_parent(config: DataConfig, given: Mapping[str, PreparedData], vocab: Vocabulary) -> PreparedData | None:
    """The only corpus, if it was prepared for this parent. Other folders are read as text, if they have kept it all."""
    for name, found in given.items():
        fits = (found.manifest.parent_vocab or found.manifest.vocab_fingerprint) == fingerprint(vocab.to_bytes())
        if fits and len(config.train) == 1:
            return found
        if found.manifest.coverage and not fits:
            raise UserError(f"{name} was prepared for another --init, language or prefix. Give its corpora instead.")
    return None


def difference(config: DataConfig, before: DataConfig, manifest: Manifest, prepared_at: float) -> str:
    """How the corpora of `config` differ from those of `before`, or "".

    `manifest` was made from the latter, at the time `prepared_at`.
    """
    if cache_keys.is_outdated(manifest.stamp) and _is_untouched(config, before, prepared_at):
        return ""
    same = _train_stamp(config) == manifest.stamp != ""
    if same or not _is_lost(config.train, before.train):
        folders = [Manifest.read(paths.path(name)) for name in config.train if is_prepared_data(name)]
    else:
        same, folders = True, []
    if not same:
        if len(config.train) == len(folders) == 1:
            given = folders[0]
            alike = (given.fingerprint, given.parent_vocab) == (manifest.fingerprint, manifest.parent_vocab)
            if alike and given.vocab_fingerprint != manifest.vocab_fingerprint:
                return f"the vocabulary was {manifest.vocab_fingerprint} and is now {given.vocab_fingerprint}"
            now = _described(config.train, given.corpora, given.fingerprint)
        else:
            with _read(config) as texts:
                now = _described(config.train, texts.corpora, texts.fingerprint)
        if now[1] != (was := _described(before.train, manifest.corpora, manifest.fingerprint))[1]:
            return "the training text was {} ({}) and is now {} ({})".format(*was, *now)
    names = _aside_names(config)
    if (not folders and cache_keys.stamp(names, config) == manifest.aside_stamp != "") or _is_lost(
        names, _aside_names(before)
    ):
        return ""
    now_aside = dataclasses.replace(manifest, **_read_aside(config, folders))
    if [pair["streams"] for pair in now_aside.dev] != [pair["streams"] for pair in manifest.dev]:
        old, new = (f"{found.dev[0]['file']} ({len(found.dev)} pairs)" for found in (manifest, now_aside))
        return f"the validation text was {old} and is now other text, from {new}"
    if now_aside.excluded != manifest.excluded:
        return f"data.exclude had {len(manifest.excluded)} sources and now has {len(now_aside.excluded)} others"
    return ""


def _is_untouched(config: DataConfig, before: DataConfig, prepared_at: float) -> bool:
    """Whether the corpora are the same files, read with the same settings, and older than the prepared data.

    A run of an earlier release then goes on, even if this release's readers would find other pairs in them.
    """
    names = (*config.train, *_aside_names(config))
    is_same_reading = names == (*before.train, *_aside_names(before)) and ReadOptions.of(config) == ReadOptions.of(
        before
    )
    return is_same_reading and cache_keys.unchanged_since(names, prepared_at)


def _is_lost(names: Sequence[str], before: Sequence[str]) -> bool:
    lost = names == before and (cache_keys.any_lost(names) or cache_keys.any_unreachable(names))
    if lost:
        log.info("%s cannot be found, so the run goes on with its own copy.", " or ".join(names))
    return lost


def _described(names: Sequence[str], corpora: Sequence[tuple[str, int]], text: str) -> tuple[str, str]:
    return " and ".join(names), f"{sum(pairs for _, pairs in corpora)} pairs, fingerprint {text[:16]}"


def _from_text(
    config: DataConfig,
    vocab: Vocabulary | VocabRule,
    also: Sequence[epath.Path],
    dev: Sequence[Example],
    splits_near_copies: bool,
) -> PreparedData:
    for name in config.train:
        if cache_keys.is_published(name) and cache_keys.any_lost([name]):
            next(iter(open_any(name, ReadOptions.of(config))), None)  # Builds a TFDS set, which then has a stamp.
    held_out, stamp = 0 if config.dev else config.held_out, _train_stamp(config)

    def fits(manifest: Manifest) -> bool:
        has_dev = bool(config.dev) or manifest.dev_tally is None
        if (
            not has_dev
            or manifest.parent_vocab
            or manifest.splits_near_copies != splits_near_copies
            or not callable(vocab)
        ):
            return False
        asked = vocab(manifest.target_bytes)
        return asked.is_learnt and manifest.vocab_asked == dataclasses.asdict(asked)  # A file may have changed.

    with cache.slot(config.train, stamp if callable(vocab) else "") as slot:
        if found := slot.find(fits, also):
            for warning in found.manifest.warnings:
                log.warning("%s", warning)
            return found.changed(excluded=[], excluded_near=[], settings={})
        with _read(config) as texts:
            chosen = vocab(texts.target_bytes) if callable(vocab) else vocab
            folder = slot.new_folder(fingerprint(repr(chosen).encode()))
            return encode(texts, chosen, held_out, stamp, folder, dev, splits_near_copies)


def _train_stamp(config: DataConfig) -> str:
    stamp = cache_keys.stamp(config.train, config)
    return stamp and f"{stamp}-{0 if config.dev else config.held_out}"


def _read(config: DataConfig) -> Texts:
    return Texts(((name, _examples(name, config)) for name in config.train), config)


def _examples(name: str, config: DataConfig) -> Corpus:
    corpus = open_any(name, ReadOptions.of(config))
    return map(masked, corpus) if config.placeholders and config.task == "translation" else corpus


def masked(example: Example) -> Example:
    """Factors and alignments count the words as they are given."""
    if not (spans := placeholders.find(example.source)) or streams.extra_streams_of(example.streams):
        return example
    names = [SOURCE, *(name for name in example.streams if name != SOURCE)]
    texts = placeholders.mask(example.source, example.references)
    return dataclasses.replace(
        example, streams=dict(zip(names, texts, strict=True)), placeholders=[span.text for span in spans]
    )


def _aside_names(config: DataConfig) -> tuple[str, ...]:
    return (*config.dev, *config.exclude)


def _read_aside(config: DataConfig, folders: Sequence[Manifest]) -> dict[str, Any]:
    """The fields of a manifest that `data.dev` and `data.exclude` give, or else the prepared `folders`."""
    fields: dict[str, Any] = {}
    if folders:
        fields["excluded"] = sorted({key for folder in folders for key in folder.excluded})
        fields["excluded_near"] = sorted({key for folder in folders for key in folder.excluded_near})
    for folder in reversed(folders):
        if folder.dev_tally or len(config.train) == 1:
            fields |= {"dev": folder.dev, "dev_tally": folder.dev_tally}
    if config.dev:
        tally, fields["dev"] = DropCounts(), []
        for name in config.dev:
            if not (pairs := list(tally.usable(_examples(name, config)))):
                tally.report("Validation data")
                raise UserError(f"{name} has no pair with two non-empty sides. Give another --dev, or none.")
            fields["dev"] += map(dataclasses.asdict, pairs)
        fields["dev_tally"] = tally.record()
    if config.exclude:
        leads = [pair.split_text for name in config.exclude for pair in _examples(name, config)]
        fields["excluded"] = sorted(set(map(text_key, leads)))
        fields["excluded_near"] = sorted(set(near_copies.near_copy_keys(leads).tolist()))
    return {**fields, "aside_stamp": cache_keys.stamp(_aside_names(config), config)}


def _check_names(config: DataConfig) -> None:
    if not config.train:
        raise UserError(
            "There is no training data. Give --train=SOURCE,TARGET, --train=FILE.tsv or --config=NAME. "
            "`nmt-jax --help` lists the commands."
        )
    for name in config.train if config.task == "translation" else ():
        if not cache_keys.is_published(name) and len(split_files(name)[0]) > 2:
            raise UserError(
                f"--train={name}: training takes one source and one target. For more corpora, repeat --train. "
                "Name any other file by its role, as in a.en,a.de,source2=a.fr."
            )

"""Gets prepared data for a config by the shortest way: from a prepared folder, from the cache, or by encoding text."""

import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from etils import epath

from nmt_jax import tasks
from nmt_jax.config.schema import Config, DataConfig, VocabConfig
from nmt_jax.corpora import Corpus, CorpusSpec, ReadOptions
from nmt_jax.corpora.tally import DropCounts
from nmt_jax.data.dataset import Dataset, build_dataset
from nmt_jax.data.encoding import write_prepared_data
from nmt_jax.data.near_copies import near_copy_keys, text_key
from nmt_jax.data.spool import TextSpool
from nmt_jax.data.store import Manifest, PreparedData, fingerprint, is_prepared_data
from nmt_jax.errors import UserError, argument
from nmt_jax.io import paths
from nmt_jax.preparation import cache, cache_keys, corpus_records
from nmt_jax.preparation.corpora import open_corpus, parse_corpora
from nmt_jax.records import Example
from nmt_jax.vocab import Vocabulary

log = logging.getLogger(__name__)

VocabChooser = Callable[[int], VocabConfig]  # Returns the vocabulary to learn from so many bytes of target text.


class _Corpora:
    """The parsed corpora of a config."""

    def __init__(self, config: DataConfig) -> None:
        self.config, self.task = config, tasks.get(config.task)
        self.train = parse_corpora((*config.train, *config.synthetic), config)
        self.dev = parse_corpora(config.dev, config)
        self.test = parse_corpora(config.exclude, config)
        self.dev_and_test = [*self.dev, *self.test]
        self.held_out = 0 if self.dev else config.held_out

    def prepared_folders(self) -> dict[str, epath.Path]:
        """Returns the training corpora that are prepared folders, by name. One with a direction is read as text."""
        return {str(spec): paths.path(spec.location) for spec in self.train if _is_plain_prepared_data(spec)}

    def train_key(self) -> str:
        key = cache_keys.cache_key(self.train, self.config)
        synthetic = f"-{len(self.config.synthetic)}" if self.config.synthetic else ""
        return f"{key}-{self.held_out}{synthetic}" if key else ""

    def dev_and_test_key(self) -> str:
        return cache_keys.cache_key(self.dev_and_test, self.config)

    def examples(self, spec: CorpusSpec) -> Corpus:
        return (self.task.training_example(example, self.config) for example in open_corpus(spec))

    def read_training_text(self) -> TextSpool:
        return TextSpool(((str(spec), self.examples(spec)) for spec in self.train), self.config, self.task)


def _is_plain_prepared_data(spec: CorpusSpec) -> bool:
    return not spec.direction and is_prepared_data(spec)


def prepare_data(
    config: DataConfig,
    vocab: Vocabulary | VocabChooser,
    candidates: Sequence[epath.Path] = (),
    splits_near_copies: bool = True,
) -> PreparedData:
    """Returns the corpora of `config` as prepared data.

    `vocab` is a parent's vocabulary, or chooses the one to learn if no prepared folder among the corpora brings its
    own. `candidates` are folders outside the cache that may hold the result already.
    """
    corpora = _Corpora(config)
    _check_training_corpora(corpora)
    folders = {name: PreparedData.open(folder) for name, folder in corpora.prepared_folders().items()}
    is_single = len(corpora.train) == 1
    if callable(vocab):
        ready = next(iter(folders.values()), None) if is_single else None
    else:
        ready = _prepared_for_parent(folders, vocab, is_single)
    for name, folder in folders.items():
        if folder.manifest.synthetic_corpora and ready is None:
            raise UserError(f"{name} has synthetic pairs, so it serves only alone. Give its corpora instead.")
        if folder.manifest.others and ready is None:  # Decoding a folder gives back only its sides.
            stream = folder.manifest.others[0]
            raise UserError(f"{name} has {stream}, so it serves only alone. Give its corpora instead.")
    dev_and_test = _read_dev_and_test(corpora, [folder.manifest for folder in folders.values()])
    if ready is None:
        if folders and callable(vocab):
            vocab = _common_vocabulary(folders)
        dev = [Example.from_record(record) for record in dev_and_test.get("dev", ())]
        ready = _prepare_from_text(corpora, vocab, candidates, dev, splits_near_copies)
    return ready.with_manifest(**dev_and_test)


def load_dataset(prepared: PreparedData, config: Config) -> Dataset:
    """Returns what a run with `config` trains and validates on."""
    provenance = {corpus_records.KEY: [record.to_json() for record in corpus_records.for_new_run(config.data)]}
    return build_dataset(prepared, config, tasks.get(config.data.task), provenance)


def _check_training_corpora(corpora: _Corpora) -> None:
    train = argument("train")
    if not corpora.config.train:
        raise UserError(
            f"There is no training data. Give {argument('train', 'SOURCE,TARGET')}, {argument('train', 'FILE.tsv')} "
            f"or {argument('config', 'NAME')}. `nmt-jax --help` lists the commands."
        )
    for spec in corpora.train:
        # Where fields are declared, their reader says how many files it takes.
        if not corpora.task.reads_fields and not spec.is_published and len(spec.files) > 2:
            raise UserError(
                f"{argument('train', spec)}: training takes one source and one target. For more corpora, repeat "
                f"{train}. Name any other file by its role, as in a.en,a.de,source2=a.fr."
            )


def _prepared_for_parent(
    folders: Mapping[str, PreparedData], vocab: Vocabulary, is_single: bool
) -> PreparedData | None:
    """Returns the only corpus if it was prepared with the parent's `vocab`. Other folders must decode with no loss."""
    for name, folder in folders.items():
        manifest = folder.manifest
        fits = (manifest.parent_vocab or manifest.vocab_fingerprint) == fingerprint(vocab.to_bytes())
        if fits and is_single:
            return folder
        if manifest.coverage and not fits:
            raise UserError(
                f"{name} was prepared for another {argument('init')}, language or prefix. Give its corpora instead."
            )
    return None


def _common_vocabulary(folders: Mapping[str, PreparedData]) -> Vocabulary:
    if len({folder.manifest.vocab_fingerprint for folder in folders.values()}) > 1:
        listing = " but ".join(f"{name} has {folder.manifest.vocab_fingerprint}" for name, folder in folders.items())
        raise UserError(f"The vocabularies differ: {listing}. Give their corpora to one `nmt-jax prepare`.")
    return next(iter(folders.values())).vocab


def _prepare_from_text(
    corpora: _Corpora,
    vocab: Vocabulary | VocabChooser,
    candidates: Sequence[epath.Path],
    dev: Sequence[Example],
    splits_near_copies: bool,
) -> PreparedData:
    for spec in corpora.train:
        if spec.is_published and cache_keys.any_lost([spec]):
            next(iter(open_corpus(spec)), None)  # This builds a TFDS set, which then has a cache key.
    key = corpora.train_key()

    def is_reusable(manifest: Manifest) -> bool:
        if not callable(vocab) or manifest.parent_vocab or manifest.splits_near_copies != splits_near_copies:
            return False
        if not (corpora.dev or manifest.is_dev_held_out):
            return False
        wanted = vocab(manifest.target_bytes)
        # A vocabulary that comes from a file may have changed.
        return wanted.is_learnt and manifest.vocab_asked == dataclasses.asdict(wanted)

    with cache.entry_for(corpora.train, key if callable(vocab) else "") as entry:
        if cached := entry.find(is_reusable, candidates):
            for warning in cached.manifest.warnings:
                log.warning("%s", warning)
            return cached.with_manifest(excluded=[], excluded_near=[], settings={})
        with corpora.read_training_text() as text:
            chosen = vocab(text.target_bytes) if callable(vocab) else vocab
            folder = entry.new_folder(fingerprint(repr(chosen).encode()))
            return write_prepared_data(
                text,
                chosen,
                folder,
                held_out=corpora.held_out,
                cache_key=key,
                dev=dev,
                splits_near_copies=splits_near_copies,
            )


def _read_dev_and_test(corpora: _Corpora, folders: Sequence[Manifest]) -> dict[str, Any]:
    """Returns the fields of a manifest that `data.dev` and `data.exclude` give, or else the prepared `folders`."""
    fields: dict[str, Any] = {}
    if folders:
        fields["excluded"] = sorted({key for folder in folders for key in folder.excluded})
        fields["excluded_near"] = sorted({key for folder in folders for key in folder.excluded_near})
    for folder in reversed(folders):
        if folder.dev_tally or len(corpora.train) == 1:
            fields |= {"dev": folder.dev, "dev_tally": folder.dev_tally}
    if corpora.dev:
        drop_counts, fields["dev"] = DropCounts(), []
        for spec in corpora.dev:
            if not (examples := list(drop_counts.usable(corpora.examples(spec)))):
                drop_counts.report("Validation data")
                raise UserError(
                    f"{spec} has no pair with two non-empty sides. Give another {argument('dev')}, or none."
                )
            fields["dev"] += map(Example.to_record, examples)
        fields["dev_tally"] = drop_counts.record()
    if corpora.test:
        texts = [example.split_text for spec in corpora.test for example in corpora.examples(spec)]
        fields["excluded"] = sorted(set(map(text_key, texts)))
        fields["excluded_near"] = sorted(set(near_copy_keys(texts).tolist()))
    return {**fields, "aside_stamp": corpora.dev_and_test_key()}


def describe_changed_data(config: DataConfig, saved: DataConfig, manifest: Manifest, prepared_at: float) -> str:
    """Says how the corpora of `config` differ from those of a run that is to resume, or returns "" if they do not.

    The run had the config `saved`, and made its `manifest` at the timestamp `prepared_at`.
    """
    new, old = _Corpora(config), _Corpora(saved)
    if cache_keys.is_from_another_release(manifest.stamp) and _is_untouched(new, old, prepared_at):
        return ""
    has_same_key = new.train_key() == manifest.stamp != ""
    folders = []
    if has_same_key or not _is_lost(new.train, old.train):
        folders = [Manifest.read(folder) for folder in new.prepared_folders().values()]
        if not has_same_key and (change := _training_change(new, old, manifest, folders)):
            return change
    if not folders and new.dev_and_test_key() == manifest.aside_stamp != "":
        return ""
    if _is_lost(new.dev_and_test, old.dev_and_test):
        return ""
    current = dataclasses.replace(manifest, **_read_dev_and_test(new, folders))
    if [example["streams"] for example in current.dev] != [example["streams"] for example in manifest.dev]:
        was, now = (f"{version.dev[0]['file']} ({len(version.dev)} pairs)" for version in (manifest, current))
        return f"the validation text was {was} and is now other text, from {now}"
    if current.excluded != manifest.excluded:
        return f"data.exclude had {len(manifest.excluded)} sources and now has {len(current.excluded)} others"
    return ""


def _training_change(new: _Corpora, old: _Corpora, manifest: Manifest, folders: Sequence[Manifest]) -> str:
    if len(new.train) == len(folders) == 1:
        folder = folders[0]
        has_same_inputs = (folder.fingerprint, folder.parent_vocab) == (manifest.fingerprint, manifest.parent_vocab)
        if has_same_inputs and folder.vocab_fingerprint != manifest.vocab_fingerprint:
            return f"the vocabulary was {manifest.vocab_fingerprint} and is now {folder.vocab_fingerprint}"
        now = _summary(folder)
    else:
        with new.read_training_text() as text:
            now = _summary(text)
    if now == (was := _summary(manifest)):
        return ""
    old_names, new_names = (" and ".join(corpora.config.train) for corpora in (old, new))
    return f"the training text was {old_names} ({was}) and is now {new_names} ({now})"


def _summary(text: Manifest | TextSpool) -> str:
    return f"{sum(pairs for _, pairs in text.corpora)} pairs, fingerprint {text.fingerprint[:16]}"


def _is_untouched(new: _Corpora, old: _Corpora, prepared_at: float) -> bool:
    """Returns whether the corpora are the same files, read in the same way, and older than the prepared data.

    A run of an earlier release then resumes, even if this release's readers would find other pairs in them.
    """
    specs = [*new.train, *new.dev_and_test]
    is_read_alike = ReadOptions.of(new.config) == ReadOptions.of(old.config)
    return is_read_alike and specs == [*old.train, *old.dev_and_test] and cache_keys.unchanged_since(specs, prepared_at)


def _is_lost(specs: Sequence[CorpusSpec], saved: Sequence[CorpusSpec]) -> bool:
    """Returns whether the corpora still have the run's names, but can no longer be read."""
    names = list(map(str, specs))
    is_lost = names == list(map(str, saved)) and (cache_keys.any_lost(specs) or cache_keys.any_unreachable(specs))
    if is_lost:
        log.info("%s cannot be found, so the run goes on with its own copy.", " or ".join(names))
    return is_lost

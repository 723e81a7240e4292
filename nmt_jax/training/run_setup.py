"""From the user's settings to a complete config and encoded data, for a new run or one that goes on."""

import dataclasses
import logging
import math
import shlex
from collections.abc import Callable, Sequence
from typing import Any

from etils import epath

from nmt_jax import runtime
from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.load import log_origin
from nmt_jax.checkpoints.workdir import Workdir, run_that_owns
from nmt_jax.config.loading import from_record, override, to_record, validate_settings
from nmt_jax.config.redaction import without_secrets
from nmt_jax.config.schema import KEYS, LIMITS, Config, Settings, VocabConfig, nest
from nmt_jax.corpora import split_files
from nmt_jax.data import corpus_records, sources
from nmt_jax.data.batches import Batches
from nmt_jax.data.dataset import Dataset, make_dataset
from nmt_jax.data.extra_streams import model_settings
from nmt_jax.data.store import MANIFEST, Manifest, PreparedData, files_of, is_prepared_data
from nmt_jax.data.tokens import pair_lengths
from nmt_jax.errors import NewerFormat, UserError
from nmt_jax.io import folders, paths, reading, writing
from nmt_jax.records import SOURCE
from nmt_jax.text import placeholders
from nmt_jax.training import options, recipe, word_vectors
from nmt_jax.training.finetune import ParentModel
from nmt_jax.training.trainable import TrainableParams

log = logging.getLogger(__name__)

# Keys that do not change what is learnt. The corpora may move, for their content is compared.
_CORPORA = ("data.train", "data.dev", "data.exclude", "data.encoding", "data.columns")
_FREE = ("mesh.", "decode.", "train.patience", "train.log_", "train.eval_", "train.checkpoint_", "train.keep_")
_FREE_KEYS = (
    "train.accumulate",
    "train.validation_command",
    "model.remat",
    "model.attention",
    "problem.path",
    "train.deterministic",
)
_PLANNED = ("train.eval_every", "optimizer.warmup_steps")  # At 0, the plan fills these in.
_AFRESH = "Give another --workdir, or add --overwrite to start afresh."


@dataclasses.dataclass(frozen=True)
class RunSetup:
    config: Config
    store: PreparedData
    dataset: Dataset
    limits_asked: dict[str, Any]
    planned: bool  # Whether `train.steps` has been worked out from the limits.
    parent: ParentModel | None = None  # Only where the run was begun.

    def save_data(self, workdir: Workdir) -> None:
        writing.write_json(workdir.data, self.dataset.record)
        self.store.save(workdir.prepared)
        if self.dataset.test:
            rows = (
                {**pair.streams, **({"direction": pair.direction} if pair.direction else {})}
                for pair in self.dataset.test
            )
            writing.write_bytes(workdir.test, b"".join(writing.json_bytes(row, indent=None) for row in rows))

    def save_config(self, workdir: Workdir, config: Config) -> None:
        """`config` has the planned steps."""
        writing.write_json(workdir.config, to_record(config, self.limits_asked))

    def batches(self, remembered: Callable[..., Any], shards: int) -> Batches:
        """`remembered` keeps the plans of packing, as `Workdir.remembered` does."""
        data, seed = self.config.data, self.config.seed if self.config.data.shuffle else None
        pairs, parts, labels = self.dataset.train, self.dataset.parts, self.config.model.writes == "label"
        return Batches(pairs, data.batch_tokens, seed, shards, parts, remembered, labels, data.batch_sentences)

    def message(self) -> dict[str, Any]:
        """What another host needs, beside the workdir, to have the same."""
        return {"config": to_record(self.config, self.limits_asked), "planned": self.planned}

    @classmethod
    def from_message(cls, message: dict[str, Any], workdir: Workdir) -> "RunSetup":
        settings, asked = from_record(message["config"])
        config, store = Config().updated(settings), PreparedData.open(workdir.prepared)
        return cls(config, store, make_dataset(store, config), asked or {}, message["planned"])


def begin(given: Settings, earlier: Sequence[epath.Path] = ()) -> RunSetup:
    """`earlier` names prepared folders that may spare the work."""
    store, given, parent = _obtain(given, earlier, _vocab_size_for_run)
    prepared = _complete(store, recipe.choose_recipe(given, _circumstances(store.manifest.target_bytes, parent)))
    return dataclasses.replace(prepared, parent=parent)


def write_prepared(given: Settings, folder: epath.Path, overwrite: bool = False) -> Dataset:
    """A run on the folder takes the data keys of `given` as its defaults. Only `overwrite` replaces other corpora."""
    writing.check_writable(folder, "--output")
    if run_that_owns(folder):
        raise UserError(f"--output={folder} would replace a part of a run. Give another folder.")
    if not (files_of(folder) or folders.is_vacant(folder)):
        raise UserError(f"--output={folder} holds other files. Give a new or empty folder.")
    earlier = _whole_manifest(folder)
    store, given, _ = _obtain(given, [folder], recipe.vocab_size_for_corpus)
    if earlier and not overwrite and not _is_same_corpus(earlier, store.manifest, folder, given):
        names = " and ".join(name for name, _ in earlier.corpora)
        raise UserError(f"{folder} holds the prepared data of {names}. Give another --output, or add --overwrite.")
    dataset = _complete(store, _of(given, "data.", "vocab.", "model.encoder_layers", "model.prepend")).dataset
    of_data = _of(given, "data.", "init.model", "init.related_lang")
    kept = {name: value for name, value in of_data.items() if name not in (*_CORPORA, "data.batch_tokens")}
    store.changed(settings=kept).save(folder, dataset.record)
    return dataset


def _whole_manifest(folder: epath.Path) -> Manifest | None:
    try:
        return Manifest.read(folder)
    except NewerFormat:
        raise
    except UserError:  # Damaged data is of no use to anyone.
        return None


def _is_same_corpus(old: Manifest, new: Manifest, folder: epath.Path, given: Settings) -> bool:
    """Whether the data in `folder` has the new text, or came from the same files, which may have been edited."""
    data = Config().updated(_of(given, "data.")).data
    old_records = corpus_records.stored(folder / "data.json")
    return old.fingerprint == new.fingerprint or corpus_records.same_training_files(old_records, data)


def _vocab_size_for_run(settings: Settings, target_bytes: int) -> Any:
    return recipe.choose_recipe(settings, _circumstances(target_bytes))["vocab.size"]


def _obtain(
    given: Settings, earlier: Sequence[epath.Path], vocab_size: Callable[[Settings, int], int]
) -> tuple[PreparedData, dict[str, Any], ParentModel | None]:
    """The data, and `given` with what prepared data and a parent have already settled.

    If no setting states the size of the vocabulary, `vocab_size` chooses it from the bytes of target text.
    """
    corpora = given.get("data.train", ())
    manifests = {name: Manifest.read(paths.path(name)) for name in corpora if is_prepared_data(name)}
    defaults: dict[str, Any] = {}
    for name, manifest in manifests.items():
        settled = _of(manifest.settings, "data.source_", "data.target_", "data.directions", "data.tokenizer")
        settled = validate_settings(settled) | {"data.task": manifest.task}
        if not (given.get("init.model") or manifest.parent_vocab):
            settled |= {f"vocab.{key}": value for key, value in manifest.vocab_asked.items()}
        if len(corpora) == 1 and not (manifest.dev_tally or given.get("data.dev")):
            settled["data.held_out"] = manifest.settings.get("data.held_out", KEYS["data.held_out"].default)
        if changed := _changes(settled, given, ()):
            raise UserError(f"{name} was prepared with other settings: {changed}. Run `nmt-jax prepare` again.")
        mixing = () if len(corpora) == 1 else ("data.weights", "data.temperature")  # They are of its own corpora.
        defaults |= settled | {
            key: value for key, value in validate_settings(manifest.settings).items() if key not in mixing
        }
    given = {**defaults, **given}
    Config().updated(_of(given, "init."))  # Refuses what cannot be combined before any data is read.
    if parent := ParentModel.open(given):
        settings = options.settled(parent.inherited(given))
        store = sources.obtain(Config().updated(_of(settings, "data.")).data, parent.vocabulary(settings))
        ratio = recipe.choose_lengths(pair_lengths(store.sequences()))["decode.length_ratio"]
        if settings["data.task"] == "translation":
            settings["decode.length_ratio"] = max(ratio, settings["decode.length_ratio"])
        return store, {**settings, **given}, parent

    given = options.settled(word_vectors.with_vectors(given))

    def vocab(target_bytes: int) -> VocabConfig:
        chosen = given if "vocab.size" in given else {**given, "vocab.size": vocab_size(given, target_bytes)}
        return Config().updated(_of(chosen, "vocab.")).vocab

    return sources.obtain(Config().updated(_of(given, "data.")).data, vocab, earlier), given, None


def _complete(store: PreparedData, settings: Settings) -> RunSetup:
    lengths = recipe.choose_lengths(pair_lengths(store.sequences()), settings.get("vocab.kind", ""))
    of_data = {"model.source_vocab": store.vocab.source_size} | model_settings(
        store.vocab, store.manifest.others, settings
    )
    has_words = [placeholders.has_words(pair["streams"].get(SOURCE, "")) for pair in store.manifest.dev]
    is_symbolic = store.manifest.task == "translation" and 2 * sum(has_words) < len(has_words)
    config = Config().updated({**lengths, "decode.as_is": is_symbolic, **settings, **of_data})
    options.check_streams(config)
    return RunSetup(config, store, make_dataset(store, config), _limits(config.settings()), planned=False)


def _circumstances(target_bytes: int, parent: ParentModel | None = None) -> recipe.RecipeInputs:
    weights = sum(math.prod(weight.shape) for weight in parent.model.weights.values()) if parent else 0
    return recipe.RecipeInputs(target_bytes, runtime.device_kind(), runtime.gains_from_bfloat16(), weights)


def resolve(given: Settings) -> dict[str, Any]:
    """The record of the config that a new run would have. The data is read only if the recipe needs it."""
    chosen = {name for name, key in KEYS.items() if key.recipe and (given.get("init.model") or name[:5] != "init.")}
    settings = {"model.dtype": recipe.dtype(runtime.gains_from_bfloat16()), **given}
    settled = given.get("init.model") or Config().updated(_of(given, "vocab.", "init.", "data.task")).has_source_table
    settled = settled or given.get("init.vectors")
    settled = settled or any(is_prepared_data(name) or split_files(name)[1] for name in given.get("data.train", ()))
    if chosen <= settings.keys() and _limits(given) and not settled:
        return to_record(Config().updated(options.settled(settings)))
    if given.get("data.train"):
        prepared = begin(given)
        TrainableParams(
            prepared.config, prepared.dataset.vocab.size, prepared.dataset.vocab.special
        )  # Checks `init.freeze`.
        return to_record(prepared.config)
    if parent := ParentModel.open(given):
        given = {**recipe.FINE_TUNING, **parent.inherited(given)}
    given = options.settled(given)
    config = Config().updated(recipe.choose_recipe(given, recipe.RecipeInputs(1, "cpu", False)))
    unknown = {**dict.fromkeys(chosen), **dict.fromkeys(LIMITS), **given}  # With no data, the recipe cannot choose.
    return {**to_record(config), **nest({**config.settings(), **unknown})}


def resume(given: Settings, workdir: Workdir) -> RunSetup:
    """Keys that are left out keep their saved values."""
    try:
        saved, asked = from_record(reading.read_json(workdir.config))
    except NewerFormat as error:
        raise NewerFormat(f"The run in {workdir.path} cannot go on: {error}") from None
    except UserError as error:
        raise UserError(f"The run in {workdir.path} cannot go on: {error} {_AFRESH}") from None
    saved = without_secrets(saved)
    given = {name: value for name, value in given.items() if value or name not in _PLANNED}
    if saved.get("data.fit_memory"):
        given.pop("data.batch_tokens", None)
    if changed := _changes(saved, given, (*_FREE, *_FREE_KEYS, *_CORPORA, *LIMITS)):
        raise UserError(f"{workdir.path} holds a run with other settings: {changed}. {_other_ways(workdir)}")
    planned = _limits(given) in ({}, asked)
    # A run that died between its first model and its first checkpoint will make the same model again.
    if not workdir.steps() and not (planned and model_folder.load(workdir.model).step <= saved["train.eval_every"]):
        raise UserError(
            f"{workdir.path} holds a trained model, but no checkpoint to go on from. {_other_ways(workdir)}"
        )
    if not planned and given.get("train.minutes"):
        log.info("train.minutes has changed, so this command adds %g minutes to the run.", given["train.minutes"])
    kept = {name: value for name, value in given.items() if not (planned and name in LIMITS)}
    if not planned:
        saved["train.eval_every"] = 0
    config = Config().updated(options.settled(override(saved, kept)))
    log_origin(config.origin)
    store = _own_data(config, workdir)
    prepared_at = (workdir.prepared / MANIFEST).stat().mtime + 1  # It is in whole seconds.
    if changed := sources.difference(config.data, Config().updated(saved).data, store.manifest, prepared_at):
        raise UserError(f"{workdir.path} holds a run on other data: {changed}. {_other_ways(workdir)}")
    return RunSetup(config, store, make_dataset(store, config), (asked or {}) if planned else _limits(given), planned)


def _own_data(config: Config, workdir: Workdir) -> PreparedData:
    """The workdir's copy. If that is damaged or was removed, the same is made again from the corpora."""
    try:
        return PreparedData.open(workdir.prepared)
    except NewerFormat:
        raise
    except UserError as error:
        log.warning("%s It is being made again.", str(error).rpartition(". ")[0] + ".")
    parent = ParentModel.open(config.settings())
    vocab = parent.vocabulary(config.settings()) if parent else lambda _: config.vocab
    record = reading.read_json(workdir.data)
    store = sources.obtain(config.data, vocab, splits_near_copies=record.get("splits_near_copies", False))
    for name, now in store.manifest.fingerprints().items():
        if now != record.get(name):
            raise UserError(
                f"The {name} of the data in {workdir.path} was {record.get(name)} and is now {now}. "
                f"{_other_ways(workdir)}"
            )
    store.save(workdir.prepared)
    return store


def _other_ways(workdir: Workdir) -> str:
    """The remedy for a command that cannot resume the run in `workdir`."""
    if not model_folder.is_model(workdir.model):
        return _AFRESH
    init = shlex.quote(f"--init={workdir.path}")
    return f"To train its model further, give {init} and another --workdir. To delete it, add --overwrite."


def _changes(old: Settings, new: Settings, free: tuple[str, ...]) -> str:
    changed = (name for name in new if name in old and new[name] != old[name] and not name.startswith(free))
    return "; ".join(f"{name} was {old[name]!r} and is now {new[name]!r}" for name in changed)


def _limits(settings: Settings) -> dict[str, Any]:
    return {name: settings[name] for name in LIMITS if settings.get(name)}


def _of(settings: Settings, *prefixes: str) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name.startswith(prefixes)}

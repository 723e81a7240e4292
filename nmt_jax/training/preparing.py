"""From the user's settings to a complete config and encoded data, for a new run or one that goes on."""

import contextlib
import dataclasses
import logging
from typing import Any

from nmt_jax import files, model_folder, runtime
from nmt_jax.config.loading import from_record, override, to_record
from nmt_jax.config.schema import KEYS, LIMITS, Config, Settings, nest
from nmt_jax.data.encoded import Dataset, encode, make_dataset
from nmt_jax.data.texts import Texts
from nmt_jax.data.tokens import pair_lengths
from nmt_jax.errors import UserError
from nmt_jax.training import recipe
from nmt_jax.vocab.pieces import Pieces, train_pieces
from nmt_jax.workdir import Workdir

log = logging.getLogger(__name__)

DATA_FORMAT_VERSION = 1
_VOCAB_PAIRS = 500_000  # More pairs than this hardly change the pieces.
# Keys that do not change what is learnt. The data may move, for its content is compared.
_FREE: tuple[str, ...] = (
    "mesh.",
    "decode.",
    "train.patience",
    "train.log_",
    "train.eval_",
    "train.checkpoint_",
    "train.keep_",
)
_FREE += ("train.accumulate", "model.remat", "data.train", "data.dev", "data.encoding", *LIMITS)
_PLANNED = ("train.eval_every", "optimizer.warmup_steps")  # At 0, the plan fills these in.
_AFRESH = "Give another --workdir, or add --overwrite to start afresh."


@dataclasses.dataclass(frozen=True)
class Prepared:
    config: Config
    dataset: Dataset
    limits_asked: dict[str, Any]
    planned: bool  # Whether `train.steps` has been worked out from the limits.

    def save(self, workdir: Workdir, config: Config) -> None:
        """`config` has the planned steps."""
        files.write_json(workdir.data, {"format_version": DATA_FORMAT_VERSION, **self.dataset.record})
        files.write_bytes(workdir.vocab, self.dataset.vocab.to_bytes())
        self.save_config(workdir, config)

    def save_config(self, workdir: Workdir, config: Config) -> None:
        files.write_json(workdir.config, to_record(config, self.limits_asked))


def begin(given: Settings) -> Prepared:
    with contextlib.closing(Texts(Config().updated(_data_keys(given)).data)) as texts:
        at = recipe.Circumstances(texts.target_bytes, runtime.device_kind(), runtime.gains_from_bfloat16())
        settings = recipe.choose(given, at)
        config = Config().updated(settings)
        log.info("Learning a vocabulary from %s pairs.", f"{min(texts.pairs, _VOCAB_PAIRS):,}")
        vocab = train_pieces(texts.sample(_VOCAB_PAIRS), config.vocab.size)
        pairs = encode(texts.chunks(), vocab)
        config = config.updated({**recipe.choose_lengths(pair_lengths(pairs)), **settings})
        dataset = make_dataset(texts, vocab, pairs, config.data.max_length)
    return Prepared(config, dataset, _limits(config.settings()), planned=False)


def resolve(given: Settings) -> dict[str, Any]:
    """The record of the config that a new run would have. The data is read only if the recipe needs it."""
    chosen = {name for name, key in KEYS.items() if key.recipe}
    settings = {"model.dtype": recipe.dtype(runtime.gains_from_bfloat16()), **given}
    if chosen <= settings.keys() and _limits(given):
        return to_record(Config().updated(settings))
    if given.get("data.train"):
        return to_record(begin(given).config)
    checked = Config().updated(recipe.choose(given, recipe.Circumstances(1, "cpu", False)))
    unknown = {**dict.fromkeys(chosen), **dict.fromkeys(LIMITS), **given}  # With no data, the recipe cannot choose.
    return {**to_record(checked), **nest({**checked.settings(), **unknown})}


def resume(given: Settings, workdir: Workdir) -> Prepared:
    """Keys that are left out keep their saved values."""
    try:
        saved, asked = from_record(files.read_json(workdir.config))
        vocab = Pieces(workdir.vocab.read_bytes())
    except (UserError, OSError, RuntimeError) as error:
        raise UserError(f"The run in {workdir.path} cannot go on: {error} {_AFRESH}") from None
    given = {name: value for name, value in given.items() if value or name not in _PLANNED}
    changed = [
        f"{name} was {saved[name]!r} and is now {value!r}"
        for name, value in given.items()
        if name in saved and value != saved[name] and not name.startswith(_FREE)
    ]
    if changed:
        raise UserError(f"{workdir.path} holds a run with other settings: {'; '.join(changed)}. {_AFRESH}")
    planned = _limits(given) in ({}, asked)
    # A run that died between its first model and its first checkpoint will make the same model again.
    if not workdir.steps() and not (planned and model_folder.load(workdir.model).step <= saved["train.eval_every"]):
        raise UserError(f"{workdir.path} holds a trained model, but no checkpoint to go on from. {_AFRESH}")
    if not planned and given.get("train.minutes"):
        log.info("train.minutes has changed, so this command adds %g minutes to the run.", given["train.minutes"])
    kept = {name: value for name, value in given.items() if not (planned and name in LIMITS)}
    if not planned:
        saved["train.eval_every"] = 0
    config = Config().updated(override(saved, kept))
    with contextlib.closing(Texts(config.data)) as texts:
        if texts.fingerprint != files.read_json(workdir.data).get("fingerprint"):
            raise UserError(
                f"{workdir.path} holds a run on other text: what was read from {_corpora(saved)} differs from what "
                f"is now in {_corpora(config.settings())}. {_AFRESH}"
            )
        dataset = make_dataset(texts, vocab, encode(texts.chunks(), vocab), config.data.max_length)
    return Prepared(config, dataset, (asked or {}) if planned else _limits(given), planned)


def _limits(settings: Settings) -> dict[str, Any]:
    return {name: settings[name] for name in LIMITS if settings.get(name)}


def _data_keys(settings: Settings) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name.startswith("data.")}


def _corpora(settings: Settings) -> str:
    return " and ".join(filter(None, [*settings["data.train"], settings["data.dev"]]))

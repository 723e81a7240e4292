"""The model that a run starts from: what it settles in the config, and its weights under a larger vocabulary."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from nmt_jax.checkpoints import pretrained
from nmt_jax.checkpoints.load import network_of, open_model
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.loading import from_record
from nmt_jax.config.schema import AUTOMATIC, KEYS, Settings
from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading, writing
from nmt_jax.models.network import Weights
from nmt_jax.records import Direction
from nmt_jax.text.languages import same
from nmt_jax.vocab import Vocabulary

log = logging.getLogger(__name__)

_OF_THE_RUN = (
    "model.dropout",
    "model.dtype",
    "model.remat",
    "model.attention",
    "model.alignment_weight",
    "model.source_word_dropout",
    "model.target_word_dropout",
    "model.recurrent_dropout",
)
_OF_THE_TASK = ("data.task", "data.tokenizer", "data.fields", "data.join_lines")
_NEED_A_PARENT = ("init.freeze", "init.lora_rank", "init.related_lang", "data.prefix")
_INHERITED = ("model.", "vocab.", "decode.", "origin.", "data.source_lang", "data.target_lang", *_OF_THE_TASK)
_FIXED = ("model.", "vocab.", "data.task", "data.tokenizer")
# They say how a vocabulary is learnt. A run's config.json records them, and a model folder does not.
_VOCAB_LEARNING = ("vocab.size", "vocab.min_count", "vocab.target_size", "vocab.file", "vocab.target_file")


@dataclasses.dataclass(frozen=True)
class ParentModel:
    model: StoredModel

    @classmethod
    def open(cls, given: Settings) -> "ParentModel | None":
        if name := given.get("init.model"):
            return cls(open_model(name, dtype="float32"))
        for key in _NEED_A_PARENT:
            if given.get(key, KEYS[key].default) != KEYS[key].default:
                raise UserError(f"{key} is for fine-tuning. Give the model to start from, as --init=MODEL.")
        return None

    def inherited(self, requested: Settings) -> dict[str, Any]:
        """Returns `requested` over the parent's settings, and refuses a change of the parent's structure."""
        settings = {**self.model.config.settings(), "vocab.size": self.model.vocab.size}
        settings = {key: settings[key] for key in settings if key.startswith(_INHERITED) and key not in _OF_THE_RUN}
        fixed = [key for key in settings if key.startswith(_FIXED) or (key.startswith("origin.") and settings[key])]
        changed = {key: requested[key] for key in fixed if requested.get(key, settings[key]) != settings[key]}
        if refused := self._contradicted(changed, settings, requested["init.model"]):
            listing = "; ".join(f"{key} is {value!r} and not {requested[key]!r}" for key, value in refused.items())
            raise UserError(f"In {requested['init.model']}, {listing}. Leave out the keys that --init settles.")
        return {**settings, **{key: value for key, value in requested.items() if key not in changed}}

    def _contradicted(self, changed: Settings, settings: Settings, name: str) -> dict[str, Any]:
        """Returns the parent's value for each key of `changed`, but for those that its vocabulary was learnt with."""
        vocab = self.model.vocab
        if changed.get("vocab.size") == vocab.size - len(vocab.origins):  # The size before fine-tuning added tokens.
            changed = {key: value for key, value in changed.items() if key != "vocab.size"}
        contradicted = {key: settings[key] for key in changed if key not in _VOCAB_LEARNING}
        if not (learning := [key for key in changed if key in _VOCAB_LEARNING]):
            return contradicted
        recorded = {} if name.startswith(pretrained.PREFIX) else _settings_of_run(name)
        if recorded is None:
            log.warning("The vocabulary of %s is used as it is, whatever is set as %s.", name, " and ".join(learning))
            return contradicted
        learnt_with = {key: recorded.get(key, settings[key]) for key in learning}
        return contradicted | {key: value for key, value in learnt_with.items() if value != changed[key]}

    def vocabulary(self, settings: Settings) -> Vocabulary:
        prefix = settings.get("data.prefix", AUTOMATIC)
        languages = settings["data.source_lang"], settings["data.target_lang"]
        direction = Direction(*languages, None if prefix == AUTOMATIC else prefix)
        related = settings.get("init.related_lang", "")
        if several := settings.get("data.directions"):
            directions = (Direction.parse(pair)._replace(prefix=direction.prefix) for pair in several)
            return self.model.vocab.with_languages(*directions, related=related)
        own = self.model.config.data.source_lang, self.model.config.data.target_lang
        if all(own) and all(map(same, own, languages[::-1])) and not same(*own):
            log.warning("The parent translates %s to %s, and this run goes the other way.", *own)
        return self.model.vocab.with_languages(direction, related=related)

    def weights(self, vocab: Vocabulary) -> Weights:
        """With a row for each token that `vocab` adds."""
        axes = network_of(self.model).axes
        return {
            name: _grown(np.asarray(weight), vocab.origins) if vocab.origins and axes[name][0] == "vocab" else weight
            for name, weight in self.model.weights.items()
        }


def refuse_own_workdir(given: Settings, workdir: Workdir) -> None:
    if name := given.get("init.model"):
        parent = writing.destination(paths.path(name))
        if parent in map(writing.destination, (workdir.path, *workdir.models(), workdir.start)):
            raise UserError(f"A run in {workdir.path} would replace --init={name}. Give another --workdir.")


def _settings_of_run(name: str) -> dict[str, Any] | None:
    """Returns the settings of the run that a MODEL is, or is a model folder of. An export has none."""
    folder = writing.destination(paths.path(name))
    for workdir in map(Workdir, (folder, *folder.parents[:2])):
        if workdir.holds_run() and workdir.config.exists() and folder in (workdir.path, *workdir.models()):
            return from_record(reading.read_json(workdir.config))[0]
    return None


def _grown(table: np.ndarray, origins: Sequence[Sequence[int]]) -> np.ndarray:
    return np.concatenate([table, [table[list(like)].mean(axis=0) for like in origins]])

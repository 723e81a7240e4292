"""The model that a run starts from: what it settles in the config, and its weights under a larger vocabulary."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.schema import AUTOMATIC, KEYS, Settings
from nmt_jax.errors import UserError
from nmt_jax.inference.opening import network_of, open_model
from nmt_jax.io import paths
from nmt_jax.languages import same
from nmt_jax.models.network import Weights
from nmt_jax.records import Direction
from nmt_jax.vocab import Vocabulary

log = logging.getLogger(__name__)

_OF_THE_RUN: tuple[str, ...] = (
    "model.dropout",
    "model.dtype",
    "model.remat",
    "model.attention",
    "model.alignment_weight",
)
_OF_THE_RUN += ("model.source_word_dropout", "model.target_word_dropout", "model.recurrent_dropout")
_OF_THE_TASK = ("data.task", "data.tokenizer", "data.fields", "data.join_lines")
_NEED_A_PARENT = ("init.freeze", "init.lora_rank", "init.related_lang", "data.prefix")


@dataclasses.dataclass(frozen=True)
class Parent:
    model: StoredModel

    @classmethod
    def open(cls, given: Settings) -> "Parent | None":
        if name := given.get("init.model"):
            return cls(open_model(name, dtype="float32"))
        for key in _NEED_A_PARENT:
            if given.get(key, KEYS[key].default) != KEYS[key].default:
                raise UserError(f"{key} is for fine-tuning. Give the model to start from, as --init=MODEL.")
        return None

    def inherited(self, given: Settings) -> dict[str, Any]:
        """`given`, with the parent's settings for the keys that it leaves out. Those of its structure cannot change."""
        own = {**self.model.config.settings(), "vocab.size": self.model.vocab.size}
        kept = ("model.", "vocab.", "decode.", "origin.", "data.source_lang", "data.target_lang", *_OF_THE_TASK)
        own = {key: value for key, value in own.items() if key.startswith(kept) and key not in _OF_THE_RUN}
        fixed = [
            key
            for key in own
            if key.startswith(("model.", "vocab.", "data.task", "data.tokenizer"))
            or (key.startswith("origin.") and own[key])
        ]
        if given.get("vocab.size") == own["vocab.size"] - len(self.model.vocab.origins):  # Before it added tokens.
            given = {**given, "vocab.size": own["vocab.size"]}
        if wrong := [key for key in fixed if given.get(key, own[key]) != own[key]]:
            listing = "; ".join(f"{key} is {own[key]!r} and not {given[key]!r}" for key in wrong)
            raise UserError(f"In {given['init.model']}, {listing}. Leave out the keys that --init settles.")
        return {**own, **given}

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
        parent = paths.absolute(paths.path(name))
        if parent in map(paths.absolute, (workdir.path, *workdir.models(), workdir.start)):
            raise UserError(f"A run in {workdir.path} would replace --init={name}. Give another --workdir.")


def _grown(table: np.ndarray, origins: Sequence[Sequence[int]]) -> np.ndarray:
    return np.concatenate([table, [table[list(like)].mean(axis=0) for like in origins]])

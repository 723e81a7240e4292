"""The parent model of a fine-tuning run: its config layer, and its weights under a vocabulary with new tokens."""

import dataclasses
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from nmt_jax import tasks
from nmt_jax.checkpoints import pretrained
from nmt_jax.checkpoints.load import network_of, open_model
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.keys import Settings
from nmt_jax.config.layers import PartialConfig
from nmt_jax.config.loading import read_run_config
from nmt_jax.config.schema import AUTOMATIC, KEYS, Config, DataConfig, InitConfig, select
from nmt_jax.data.store import PreparedData
from nmt_jax.errors import UserError, argument
from nmt_jax.io import paths, writing
from nmt_jax.models.params import Weights
from nmt_jax.records import Direction
from nmt_jax.text import languages
from nmt_jax.vocab import Vocabulary

log = logging.getLogger(__name__)

_DISTILLATION_WEIGHT = 3.0
_RATE_FACTOR = 1.5  # Distillation slows the learning of the new text, and a higher rate makes up for that.
_MOST_ADAPTATION_PAIRS = 10_000
_MOST_ADAPTATION_SHARE = 0.25  # Of the pairs that the parent was trained on.


@dataclasses.dataclass(frozen=True)
class ParentConfig:
    """The config of the model that `init.model` names, which is all that `compile` needs of it."""

    name: str
    config: Config
    vocab_size: int
    added_tokens: int = 0  # Of those, by its own fine-tuning.

    @classmethod
    def open(cls, config: Config | PartialConfig) -> "ParentConfig | None":
        """Returns that of the parent of `config`, or None if it has none. It fetches no decoder-only weights."""
        name = config.init.model
        if name.startswith(pretrained.PREFIX) and (alone := pretrained.config_alone(name)):
            return cls(name, alone, alone.vocab.size)
        parent = ParentModel.open(config)
        return parent.parent_config if parent else None

    def config_layer(self, requested: PartialConfig) -> dict[str, Any]:
        """Returns the settings that a run inherits. Raises UserError if `requested` contradicts a fixed one."""
        settings = {**self.config.settings(), "vocab.size": self.vocab_size}
        inherited = select(settings, lambda key: key.from_parent != "no")
        changed = {
            name: requested.stated(name)
            for name, value in select(inherited, lambda key: key.from_parent == "fixed").items()
            if requested.stated(name, value) != value
            if value or not name.startswith("origin.")  # The user may state an origin that the parent lacks.
        }
        if contradicted := self._find_contradictions(changed, inherited):
            listing = "; ".join(
                f"{name} is {value!r} and not {changed[name]!r}" for name, value in contradicted.items()
            )
            raise UserError(f"In {self.name}, {listing}. Leave out the keys that {argument('init')} settles.")
        return inherited

    def _find_contradictions(self, changed: Settings, inherited: Settings) -> dict[str, Any]:
        """Returns the parent's value for each key of `changed` in which the two truly differ.

        The keys that say how a vocabulary was learnt are not stored in a model folder. They are compared with the
        config of the parent's run, so that this very config can be used again for fine-tuning.
        """
        if changed.get("vocab.size") == self.vocab_size - self.added_tokens:
            changed = {name: value for name, value in changed.items() if name != "vocab.size"}
        contradicted = {name: inherited[name] for name in changed if KEYS[name].stored}
        unstored = [name for name in changed if not KEYS[name].stored]
        if not unstored:
            return contradicted
        learnt_with = inherited if self.name.startswith(pretrained.PREFIX) else self._settings_of_run()
        if learnt_with is None:
            keys = " and ".join(unstored)
            log.warning("The vocabulary of %s is used as it is, whatever is set as %s.", self.name, keys)
            return contradicted
        return contradicted | {name: learnt_with[name] for name in unstored if learnt_with[name] != changed[name]}

    def _settings_of_run(self) -> Settings | None:
        """Returns the settings of the run that the parent is, or is a model folder of. An export has none."""
        folder = writing.destination(paths.path(self.name))
        for workdir in map(Workdir, (folder, *folder.parents[:2])):
            if workdir.holds_run() and folder in (workdir.path, *workdir.models()):
                return read_run_config(workdir.config).settings()
        return None


@dataclasses.dataclass(frozen=True)
class ParentModel:
    """The model that `init.model` names."""

    name: str
    model: StoredModel

    @classmethod
    def open(cls, config: Config | PartialConfig) -> "ParentModel | None":
        """Returns the parent of `config`, or None if it has none."""
        name = config.init.model
        return cls(name, open_model(name, dtype="float32")) if name else None

    @property
    def parent_config(self) -> ParentConfig:
        vocab = self.model.vocab
        return ParentConfig(self.name, self.model.config, vocab.size, len(vocab.added_token_origins))

    @property
    def num_parameters(self) -> int:
        return sum(math.prod(weight.shape) for weight in self.model.weights.values())

    @property
    def directions(self) -> Sequence[str]:
        """The pairs of languages, such as `en:de`, that the parent was trained on, if it records any."""
        return _directions_of(self.model.config.data)

    def add_distillation(self, recipe: Settings, config: PartialConfig, store: PreparedData) -> dict[str, Any]:
        """Returns the recipe's layer with `init.distill`. Raises UserError if `config` asks for it where it cannot be.

        It is for adapting a model to a little text of its own languages. Any other run is meant to move far. Nothing
        is known of an imported model's text, so sentences like it cannot be made up.
        """
        parent = self.model.config
        is_possible = (
            tasks.get(config.data.task).has_language_pair
            and config.data.task == parent.data.task
            and not (
                parent.model.prepend_input or parent.model.reads_prompt or store.manifest.others or parent.decode.as_is
            )
        )
        if config.init.distill and not is_possible:
            raise UserError(
                "init.distill needs an encoder-decoder parent that translates words, with no factors, further "
                "streams or model.prepend_input. Leave it out."
            )
        pairs = sum(count for _, count in store.manifest.corpora)
        parents_pairs = sum(profile.source.lines for profile in self.model.profiles.values()) or math.inf
        is_small = pairs <= min(_MOST_ADAPTATION_PAIRS, _MOST_ADAPTATION_SHARE * parents_pairs)
        has_same_languages = not self.directions or all(
            any(_is_same_direction(direction, known) for known in self.directions)
            for direction in _directions_of(config.data)
        )
        adapts = is_possible and is_small and has_same_languages and not parent.origin.model
        layer = {**recipe, "init.distill": _DISTILLATION_WEIGHT if adapts else 0.0}
        if config.stated("init.distill", layer["init.distill"]):
            layer["optimizer.learning_rate"] = float(f"{_RATE_FACTOR * recipe['optimizer.learning_rate']:.2g}")
        return layer

    def vocabulary(self, config: Config | PartialConfig) -> Vocabulary:
        """Returns the parent's vocabulary, set to the languages of `config`, with a new token for any that it lacks."""
        data, related = config.data, config.init.related_lang
        prefix = None if data.prefix == AUTOMATIC else data.prefix
        if data.directions:
            directions = (Direction.parse(pair)._replace(prefix=prefix) for pair in data.directions)
            return self.model.vocab.with_languages(*directions, related=related)
        source, target = self.model.config.data.source_lang, self.model.config.data.target_lang
        has_two_languages = source and target and not languages.same(source, target)
        if has_two_languages and languages.same(source, data.target_lang) and languages.same(target, data.source_lang):
            log.warning("The parent translates %s to %s, and this run goes the other way.", source, target)
        return self.model.vocab.with_languages(Direction(data.source_lang, data.target_lang, prefix), related=related)

    def weights(self, vocab: Vocabulary) -> Weights:
        """Returns the parent's weights, with a row in each vocabulary table for each token that `vocab` adds."""
        weights = dict(self.model.weights)
        if mixtures := vocab.added_token_mixtures():
            for name, axes in network_of(self.model).axes.items():
                if axes[:1] == ("vocab",):
                    weights[name] = _append_rows(np.asarray(weights[name]), mixtures)
        return weights


def refuse_keys_without_parent(config: PartialConfig) -> None:
    """Raises UserError if a run with no parent sets a key that is only for fine-tuning."""
    for name, value in select(config.settings, lambda key: key.needs_parent).items():
        if value != KEYS[name].default:
            raise UserError(f"{name} is for fine-tuning. Give the model to start from, as {argument('init', 'MODEL')}.")


def refuse_replacing_parent(init: InitConfig, workdir: Workdir) -> None:
    """Raises UserError if a run in `workdir` would write over its own parent."""
    if init.model:
        parent = writing.destination(paths.path(init.model))
        if parent in map(writing.destination, (workdir.path, *workdir.models(), workdir.start)):
            raise UserError(
                f"A run in {workdir.path} would replace {argument('init', init.model)}. "
                f"Give another {argument('workdir')}."
            )


def _directions_of(data: DataConfig) -> Sequence[str]:
    return data.directions or ([f"{data.source_lang}:{data.target_lang}"] if data.target_lang else [])


def _is_same_direction(first: str, second: str) -> bool:
    """Returns whether two pairs such as `en:de` agree in each language that both name."""
    return not any(map(languages.differ, Direction.parse(first)[:2], Direction.parse(second)[:2]))


def _append_rows(table: np.ndarray, mixtures: Sequence[Mapping[int, float]]) -> np.ndarray:
    """Appends a row for each new token: the weighted sum of the rows of the tokens that it starts from."""
    rows = [np.array(list(mixture.values()), table.dtype) @ table[list(mixture)] for mixture in mixtures]
    return np.concatenate([table, rows])

"""Resolves a config from ordered layers. No other module decides which source of a value wins."""

import dataclasses
import functools
from collections.abc import Collection
from typing import Any

from nmt_jax.config.keys import Settings
from nmt_jax.config.model import MODEL_CONFIGS, ModelConfig
from nmt_jax.config.schema import (
    LANGUAGE_KEYS,
    LIMITS,
    Config,
    DataConfig,
    InitConfig,
    MeshConfig,
    OptimizerConfig,
    ProblemConfig,
    TrainConfig,
    VocabConfig,
)


def _layer() -> Any:
    return dataclasses.field(default_factory=dict)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Layers:
    """The sources of a config's values. Each overrides those above it, and all override the keys' defaults."""

    recipe: Settings = _layer()  # What the automatic recipe chooses, once the corpus has been measured.
    task: Settings = _layer()  # The task's defaults.
    parent: Settings = _layer()  # What comes with the initial weights: a parent model's config, or word vectors' size.
    saved: Settings = _layer()  # The config of the run that is being resumed.
    prepared: Settings = _layer()  # What prepared data was made with.
    problem: Settings = _layer()
    workflow: Settings = _layer()  # What a job of several stages chooses for this one, such as a student's shape.
    file: Settings = _layer()
    corpora: Settings = _layer()  # What the corpora say of themselves, such as their languages.
    flags: Settings = _layer()  # Or the arguments of a Python call.
    derived: Settings = _layer()  # Facts that follow from the data, such as the size of an embedding table.

    def replace(self, **layers: Settings) -> "Layers":
        """Returns a copy with those layers replaced."""
        return dataclasses.replace(self, **layers)

    def merged(self) -> dict[str, Any]:
        """Returns the winning value of each key that some layer states.

        A layer that states any limit of the run replaces all the limits of the layers that it overrides. If that
        leaves none but 0, the recipe's limit applies.
        """
        merged: dict[str, Any] = {}
        for field in dataclasses.fields(self):
            layer = getattr(self, field.name)
            if any(limit in layer for limit in LIMITS):
                merged = {name: value for name, value in merged.items() if name not in LIMITS}
            merged |= layer
        if not any(map(merged.get, LIMITS)):
            merged |= {limit: self.recipe[limit] for limit in LIMITS if limit in self.recipe}
        return merged

    def partial(self) -> "PartialConfig":
        """Returns a typed view of the layers so far, for the code that works out the remaining ones."""
        return PartialConfig(self.merged())


def resolve(layers: Layers) -> Config:
    """Returns the checked config of `layers`. Raises UserError for values that are wrong or do not fit each other."""
    return Config().updated(layers.merged())


def file_layer(file: Settings, keys: Collection[str]) -> dict[str, Any]:
    """Returns what a config file sets of `keys`, and its languages, for a command that reads no other key."""
    return {name: value for name, value in file.items() if name in keys or name in LANGUAGE_KEYS}


class PartialConfig:
    """A config whose recipe is still to be chosen, so its model section may not be valid yet.

    Each other section is built and checked when it is first read, with defaults for the keys that no layer states.
    """

    def __init__(self, settings: Settings) -> None:
        self.settings = settings  # Only the keys that some layer states.

    def stated(self, name: str, otherwise: Any = None) -> Any:
        """Returns the value that a layer states for the key `name`, or else `otherwise`."""
        return self.settings.get(name, otherwise)

    @property
    def reads_prompt(self) -> bool:
        """As `ModelConfig.reads_prompt`, which depends on the architecture alone."""
        return MODEL_CONFIGS[self.stated("model.name", ModelConfig.name)].reads_prompt

    @functools.cached_property
    def problem(self) -> ProblemConfig:
        return self._only("problem").problem

    @functools.cached_property
    def data(self) -> DataConfig:
        return self._only("data").data

    @functools.cached_property
    def vocab(self) -> VocabConfig:
        return self._only("vocab").vocab

    @functools.cached_property
    def init(self) -> InitConfig:
        return self._only("init").init

    @functools.cached_property
    def optimizer(self) -> OptimizerConfig:
        return self._only("optimizer").optimizer

    @functools.cached_property
    def train(self) -> TrainConfig:
        return self._only("train").train

    @functools.cached_property
    def mesh(self) -> MeshConfig:
        return self._only("mesh").mesh

    def _only(self, section: str) -> Config:
        values = {name: value for name, value in self.settings.items() if name.startswith(f"{section}.")}
        return Config().updated(values)

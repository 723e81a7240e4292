"""Training from Python, and what it shares with the `train` and `config` commands."""

import contextlib
import dataclasses
import logging
import os
import re
import time
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from nmt_jax import problems
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.loading import load_settings, override, settings_from_values, split_variant, validate_settings
from nmt_jax.config.redaction import without_secrets
from nmt_jax.config.schema import Settings
from nmt_jax.corpora import ReadOptions, is_translation_memory, split_direction, split_files, stated_languages
from nmt_jax.data.cache_keys import is_published
from nmt_jax.errors import UserError
from nmt_jax.io import downloads, logs, paths
from nmt_jax.parallel import hosts
from nmt_jax.problems.examples import direction_of
from nmt_jax.text import languages

if TYPE_CHECKING:
    import ml_collections

log = logging.getLogger(__name__)

Name = str | os.PathLike[str]
_WORD_VECTOR_KEYS = ("init.vectors", "init.target_vectors", "init.fixed_vectors")


@dataclasses.dataclass(frozen=True)
class TrainResult:
    workdir: str  # `Translator(workdir)` opens the best model.
    steps: int
    best_step: int
    dev_scores: Mapping[str, float]  # Of the best model, by each of `train.metrics`.
    dev_loss: float

    @property
    def dev_bleu(self) -> float | None:
        return self.dev_scores.get("bleu")


def train(
    config: "Name | Mapping[str, Any] | ml_collections.ConfigDict | None" = None,
    *,
    train: Name | Sequence[Name] | None = None,
    dev: Name | Sequence[Name] | None = None,
    source_lang: str | None = None,
    target_lang: str | None = None,
    workdir: Name | None = None,
    overwrite: bool = False,
    init: Name | None = None,
    prefix: str | None = None,
) -> TrainResult:
    """Trains a model as `nmt-jax train` does, or goes on with the run in `workdir`.

    `config` is a config's file or name, a ConfigDict, or a dict of dotted or nested keys. `train` and `dev` are a
    corpus or a list of them, each written as on the command line: `"a.en,a.de"`. `init` is a model to fine-tune.
    """
    started = time.monotonic()
    name = os.fspath(config) if isinstance(config, str | os.PathLike) else None
    values: Any = {} if name or config is None else config
    values = values.to_dict() if hasattr(values, "to_dict") else values
    if not isinstance(values, Mapping):
        raise UserError(f"config is {config!r:.80}. Give a file, a shipped name, a dict or a ConfigDict.")
    overrides = settings_from_values(values)
    data = data_settings(_corpora(train), _corpora(dev), source_lang, target_lang)
    parent = validate_settings(
        {"init.model": os.fspath(init) if isinstance(init, os.PathLike) else init, "data.prefix": prefix}
    )
    with downloads.same_versions():
        settings = gather(name, {**overrides, **data, **parent})
        from nmt_jax import runtime

        runtime.configure_process(settings.get("mesh.devices", ()))
        hosts.initialize()
        return train_with(settings, os.fspath(workdir or default_workdir(name, settings)), overwrite, started)


def _corpora(given: Any) -> list[str]:
    names = given if isinstance(given, list | tuple) else [given] if given else []
    for name in names:
        if not isinstance(name, str | os.PathLike):
            raise UserError(f'{name!r:.80} names no corpus. Give one file, or two in one string: "a.en,a.de".')
    return [os.fspath(name) for name in names]


def train_with(settings: Settings, workdir: str, overwrite: bool, started: float) -> TrainResult:
    """The caller has prepared the runtime and joined the hosts, if there are any to join."""
    with logs.preserve_root_logger():
        from nmt_jax.training.run import run

        progress = run(settings, Workdir(workdir), overwrite, started)
    return TrainResult(workdir, progress.step, progress.best_step, progress.best_scores, progress.best_loss)


def data_settings(train: list[str], dev: list[str], source_lang: str | None, target_lang: str | None) -> dict[str, Any]:
    return validate_settings(
        {"data": {"train": train or None, "dev": dev or None, "source_lang": source_lang, "target_lang": target_lang}}
    )


def gather(config: str | None, overrides: Settings) -> dict[str, Any]:
    """The settings of a config under `overrides`. Corpora named like `a.en,a.de` state the languages."""
    settings, overrides = without_secrets(load_settings(config) if config else {}), without_secrets(overrides)
    if overrides.get("init.model"):  # The parent brings its own embeddings.
        settings = {key: value for key, value in settings.items() if key not in _WORD_VECTOR_KEYS}
    if "data.train" in overrides:  # What the config would fetch belongs to its own corpus.
        settings.pop("data.directions", None)
        for name in {"data.dev", "data.exclude"} & settings.keys():
            if own := tuple(corpus for corpus in settings.pop(name) if not is_published(corpus)):
                settings[name] = own
    settings = override(settings, overrides)
    settings = override(problems.settings_of(settings), settings)
    if settings.get("data.task", "translation") == "translation":
        settings |= _languages(settings, overrides if "data.train" in overrides else settings)
        if memories := list(filter(is_translation_memory, settings.get("data.train", ()))):
            settings = {"data.memory": True, "data.placeholders": True, **settings}
            settings |= _languages_within(memories[0], {**settings, **overrides})
    return {**settings, **overrides}


def _languages_within(memory: str, settings: Settings) -> dict[str, str]:
    """Those that `settings` lack. A run can go on without its corpora, so a fault is left for their reader."""
    keys = ("data.source_lang", "data.target_lang")
    given = [settings.get(key, "") for key in keys]
    if not (all(given) or settings.get("data.directions")):
        with contextlib.suppress(UserError):
            found = stated_languages(memory, ReadOptions(given[0], given[1], settings.get("data.encoding", "utf-8")))
            return {key: code for key, code, known in zip(keys, found, given, strict=True) if code and not known}
    return {}


def _languages(settings: Settings, stated: Settings) -> dict[str, Any]:
    """Corpora in several directions make a multilingual model, unless `stated` names both languages."""
    corpora, keys = settings.get("data.train", ()), ("data.source_lang", "data.target_lang")
    pairs = [problems.languages_of(corpus) for corpus in corpora]
    directions = sorted({direction_of(pair) for pair in pairs if pair})
    if len(directions) > 1 and not all(map(stated.get, keys)):
        sides = [set(codes) for codes in zip(*(direction.split(":") for direction in directions), strict=True)]
        for key, codes in zip(keys, sides, strict=True):
            if stated.get(key) and codes != {languages.standardize(stated[key])}:
                raise UserError(
                    f"{key} is {stated[key]}, but the corpora are for {', '.join(directions)}. Leave it out for a "
                    "multilingual model, or give both --source_lang and --target_lang to read them as one direction."
                )
        log.info("The model is multilingual: %s.", ", ".join(directions))
        shared = {key: codes.pop() if len(codes) == 1 else "" for key, codes in zip(keys, sides, strict=True)}
        return {**shared, "data.directions": tuple(directions)}
    _check_one_direction([*corpora, *settings.get("data.dev", ())])
    renamed = stated is not settings or not any(map(settings.get, keys))
    return dict(zip(keys, pairs[0], strict=True)) if pairs and pairs[0] and renamed else {}


def _check_one_direction(corpora: Sequence[str]) -> None:
    named = [(corpus, sides) for corpus in corpora if (sides := problems.languages_of(corpus))]
    for corpus, sides in named[1:]:
        if not all(map(languages.same, sides, named[0][1])):
            log.warning(
                "%s is named for %s to %s, but this run has one direction, so it is taken for %s to %s as %s is.",
                *(corpus, *sides, *named[0][1], named[0][0]),
            )


def default_workdir(config: str | None, settings: Settings) -> str:
    """`runs/NAME`, after the config, the problem or else the first corpus."""
    if config:
        file, variant = split_variant(config)
        return str(PurePath("runs", "-".join(filter(None, [PurePath(file).stem, variant]))))
    corpus = split_files(split_direction((*settings.get("data.train", ()), "")[0])[1])[0][0]
    corpus = re.split("[:/]", corpus)[1] if corpus.startswith(("tfds:", problems.PREFIX)) else corpus
    if corpus == settings.get("problem.name") and "init.model" not in settings:
        return str(PurePath("runs", corpus))
    pair = [settings.get("data.source_lang"), settings.get("data.target_lang")]
    parent = PurePath(settings.get("init.model", "").removeprefix("hf:")).name
    return str(PurePath("runs", "-".join(filter(None, [paths.plain_name(corpus).stem, *pair, parent[:40]])) or "run"))

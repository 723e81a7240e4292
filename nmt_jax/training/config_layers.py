"""Builds the config layers that need no model: those of the user, a problem, the corpora, prepared data and the task.

A run's config comes about in two stages. These layers settle the data keys. Once the corpus has been read and
measured, `run_setup.py` adds the recipe's layer and resolves them all.
"""

import contextlib
import logging
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from nmt_jax import problems, tasks
from nmt_jax.config.keys import Settings
from nmt_jax.config.layers import Layers, PartialConfig
from nmt_jax.config.loading import load_settings, split_variant, validate_settings, without_secrets
from nmt_jax.config.schema import LANGUAGE_KEYS, DataConfig, select
from nmt_jax.corpora import CorpusSpec, ReadOptions, read_languages
from nmt_jax.data.store import Manifest, is_prepared_data
from nmt_jax.errors import UserError, argument
from nmt_jax.io import paths
from nmt_jax.text import languages

log = logging.getLogger(__name__)


def user_layers(config: str | Settings | None, flags: Settings) -> Layers:
    """Returns the layers of a config file and of `flags`, with those of the problem and the corpora that they name.

    `config` is the name of the file, or its settings if it has been loaded already.
    """
    file = load_settings(config) if isinstance(config, str) else config or {}
    flags = without_secrets(flags)
    layers = Layers(file=_without_replaced_inputs(without_secrets(file), flags), flags=flags)
    layers = layers.replace(problem=problems.config_layer(layers.partial()))
    if not tasks.get(layers.partial().data.task).has_language_pair:
        return layers
    layers = layers.replace(corpora=_languages_of_names(layers))
    return layers.replace(corpora={**layers.corpora, **_translation_memory_defaults(layers.partial())})


def add_prepared_layer(layers: Layers) -> Layers:
    """Adds the settings that the training corpora were prepared with, and refuses those that contradict them."""
    config = layers.partial()
    layer: dict[str, Any] = {}
    is_only_corpus = len(config.data.train) == 1
    for name in config.data.train:
        if not is_prepared_data(CorpusSpec.parse(name)):
            continue
        manifest = Manifest.read(paths.path(name))
        recorded = validate_settings(manifest.settings)
        fixed = select(recorded, lambda key: key.from_prepared == "fixed") | {"data.task": manifest.task}
        if not (config.init.model or manifest.parent_vocab):
            fixed |= {f"vocab.{field}": value for field, value in manifest.vocab_asked.items()}
        if is_only_corpus and not (manifest.dev_tally or config.data.dev):
            fixed["data.held_out"] = recorded.get("data.held_out", DataConfig.held_out)
        if changes := describe_changed_settings(fixed, config.settings):
            raise UserError(f"{name} was prepared with other settings: {changes}. Run `nmt-jax prepare` again.")
        if not is_only_corpus:  # These two mix the corpora within the prepared data.
            recorded.pop("data.weights", None)
            recorded.pop("data.temperature", None)
        layer |= fixed | recorded
    return layers.replace(prepared=layer)


def add_task_layer(layers: Layers) -> Layers:
    """Adds the task's defaults, and refuses the settings with which the task cannot work."""
    task = tasks.get(layers.partial().data.task)
    layers = layers.replace(task=task.defaults)
    task.check(layers.partial())
    return layers


def describe_changed_settings(old: Settings, new: Settings) -> str:
    """Lists the keys that both have with different values, for a message. It is "" if there are none."""
    changed = (name for name in new if name in old and new[name] != old[name])
    return "; ".join(f"{name} was {old[name]!r} and is now {new[name]!r}" for name in changed)


def default_workdir(config_name: str | None, config: PartialConfig) -> str:
    """Returns `runs/NAME`, named after the config file, or else the problem, or else the first corpus."""
    if config_name:
        file, variant = split_variant(config_name)
        parts = [PurePath(file).stem, variant]
    else:
        corpus = CorpusSpec.parse(config.data.train[0] if config.data.train else "")
        if config.problem.name and corpus.dataset == config.problem.name and not config.init.model:
            parts = [config.problem.name]
        else:
            parent = PurePath(config.init.model.removeprefix("hf:")).name[:40]
            parts = [corpus.short_name, config.data.source_lang, config.data.target_lang, parent]
    return str(PurePath("runs", "-".join(filter(None, parts)) or "run"))


def _without_replaced_inputs(file: Settings, flags: Settings) -> dict[str, Any]:
    """Returns a config file's settings without those that go with a corpus or with embeddings that `flags` replace."""
    kept = dict(file)
    if flags.get("init.model"):  # A parent brings its own embeddings.
        for name in ("init.vectors", "init.target_vectors", "init.fixed_vectors"):
            kept.pop(name, None)
    if "data.train" in flags:  # The sets that the file would download belong to its own corpus.
        kept.pop("data.directions", None)
        for name in ("data.dev", "data.exclude"):
            if local := tuple(corpus for corpus in kept.pop(name, ()) if not CorpusSpec.parse(corpus).is_published):
                kept[name] = local
    return kept


def _languages_of_names(layers: Layers) -> dict[str, Any]:
    """Returns the languages of corpora that are named like `a.en,a.de`.

    Corpora in several directions make a multilingual model, unless both languages are stated. A config file's
    languages do not count for corpora that flags give.
    """
    config = layers.partial()
    has_new_corpora = "data.train" in layers.flags
    stated = (PartialConfig(layers.flags) if has_new_corpora else config).data
    stated_languages = stated.source_lang, stated.target_lang
    pairs = [problems.languages_of(CorpusSpec.parse(corpus)) for corpus in config.data.train]
    distinct_pairs = {tuple(map(languages.standardize, pair)) for pair in pairs if pair}
    if len(distinct_pairs) > 1 and not all(stated_languages):
        return _multilingual_settings(distinct_pairs, stated_languages)
    _warn_of_other_directions([*config.data.train, *config.data.dev])
    if pairs and pairs[0] and (has_new_corpora or not any(stated_languages)):
        return dict(zip(LANGUAGE_KEYS, pairs[0], strict=True))
    return {}


def _multilingual_settings(pairs: set[tuple[str, ...]], stated_languages: tuple[str, str]) -> dict[str, Any]:
    directions = tuple(sorted(":".join(pair) for pair in pairs))
    settings: dict[str, Any] = {"data.directions": directions}
    for side, (name, stated) in enumerate(zip(LANGUAGE_KEYS, stated_languages, strict=True)):
        tags = {pair[side] for pair in pairs}
        if stated and tags != {languages.standardize(stated)}:
            raise UserError(
                f"{name} is {stated}, but the corpora are for {', '.join(directions)}. Leave it out for a multilingual "
                f"model, or give both {argument('source_lang')} and {argument('target_lang')} to read them as one "
                "direction."
            )
        settings[name] = tags.pop() if len(tags) == 1 else ""
    log.info("The model is multilingual: %s.", ", ".join(directions))
    return settings


def _warn_of_other_directions(corpora: Sequence[str]) -> None:
    named = [(corpus, pair) for corpus in corpora if (pair := problems.languages_of(CorpusSpec.parse(corpus)))]
    for corpus, pair in named[1:]:
        first_corpus, first_pair = named[0]
        if not all(map(languages.same, pair, first_pair)):
            log.warning(
                "%s is named for %s to %s, but this run has one direction, so it is taken for %s to %s as %s is.",
                *(corpus, *pair, *first_pair, first_corpus),
            )


def _translation_memory_defaults(config: PartialConfig) -> dict[str, Any]:
    """Returns the defaults for training on TMX, XLIFF or PO, with the languages that the first such file states."""
    data = config.data
    options = ReadOptions(data.source_lang, data.target_lang, data.encoding)
    corpora = [CorpusSpec.parse(corpus, options) for corpus in data.train]
    memory = next((corpus for corpus in corpora if corpus.is_translation_memory), None)
    if memory is None:
        return {}
    defaults: dict[str, Any] = {name: config.stated(name, True) for name in ("data.memory", "data.placeholders")}
    if not (data.directions or (data.source_lang and data.target_lang)):
        with contextlib.suppress(UserError):  # A run can resume without its corpora, so their reader reports faults.
            tags = zip(LANGUAGE_KEYS, read_languages(memory), strict=True)
            defaults |= {name: tag for name, tag in tags if tag and not config.stated(name)}
    return defaults

"""Loads a MODEL, or an ensemble of them, into a backend that is ready to decode."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.load import (
    Step,
    log_origin,
    needs_jax,
    network_of,
    only_one_step_error,
    open_model,
    with_direction,
)
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.config.schema import Config, check_argument
from nmt_jax.errors import UserError
from nmt_jax.inference import lexical_table, shortlist, teams, terminology
from nmt_jax.inference.backends import ctranslate2_backend
from nmt_jax.inference.backends.base import MIXINGS, Backend
from nmt_jax.io import paths
from nmt_jax.parallel import hosts
from nmt_jax.records import TARGET, Direction
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.word_annotations import WordAnnotator

if TYPE_CHECKING:
    pass

log = logging.getLogger(__name__)


class LoadedModel(NamedTuple):
    """A model that is ready to translate."""

    config: Config
    vocab: Vocabulary
    step: int
    backend: Backend


class LoadOptions(NamedTuple):
    """A user's further choices in opening a model."""

    average: int | None = None  # The mean of this many checkpoints: the newest, or those up to the step.
    weights: Sequence[float] | None = None  # Of an ensemble's models.
    ensemble: str = MIXINGS[0]
    shortlist: str | None = None
    shortlist_size: int | None = None
    devices: Sequence[str] = ()


def load_model(
    model: str | Sequence[str],
    step: Step,
    dtype: str | None,
    direction: Direction,
    guess: Direction | None = None,
    max_tokens: int | None = None,
    options: LoadOptions = LoadOptions(),  # noqa: B008
) -> LoadedModel:
    """Every host calls it. `guess` has the languages to take if neither `direction` nor the model has any.

    Several models make an ensemble, which has the settings of the first.
    """
    names = [model] if isinstance(model, str) else model
    shares = teams.shares(options.weights, len(names))
    if options.ensemble not in MIXINGS:
        raise UserError(f"ensemble is {options.ensemble!r}, but it takes {' or '.join(MIXINGS)}.")
    if options.shortlist_size is not None and not options.shortlist:
        raise UserError("shortlist_size has no shortlist to size. Give its table too.")
    if exports := [name for name in names if not needs_jax(name)]:
        if names[1:] or options.shortlist or options.average:
            asked = "an ensemble" if names[1:] else "a shortlist" if options.shortlist else "an average"
            raise UserError(f"{exports[0]} is a CTranslate2 export, and {asked} needs the model that it was made from.")
        folder = paths.path(exports[0])
        only = StoredModel(*model_folder.load_description(folder), {}, ctranslate2_backend.step_of(folder))
        if step not in (None, only.step):
            raise only_one_step_error(exports[0], only.step)
        log_origin(only.config.origin)
        only = _limited(with_direction(only, direction, guess), max_tokens)
        return LoadedModel(
            only.config, only.vocab, only.step, ctranslate2_backend.start(folder, only, dtype, options.devices)
        )
    models = [
        _limited(with_direction(_on_all_hosts(name, step, dtype, options), direction, guess), max_tokens)
        for name in names
    ]
    teams.check_alike(names, models)
    return LoadedModel(models[0].config, models[0].vocab, models[0].step, _jax_backend(models, shares, options))


def _on_all_hosts(name: str, step: Step, dtype: str | None, options: LoadOptions) -> StoredModel:
    model = hosts.on_each_host(lambda: open_model(name, step, dtype, options.average))
    if hosts.count() > 1 and len(set(hosts.all_gather(model_folder.checksum(model.weights)))) > 1:
        raise UserError(f"{name} is not the same model on every host. Copy it to each again, or put it in a bucket.")
    return model


def check_shortlist(config: Config) -> None:
    if config.data.task != "translation" or config.model.prepend_input:
        cause = "model.prepend_input" if config.model.prepend_input else f"data.task={config.data.task}"
        raise UserError(f"A shortlist does not work with {cause}, which this model has.")


def _limited(model: StoredModel, max_tokens: int | None) -> StoredModel:
    if max_tokens is None:
        return model
    if model.config.data.has_labels:
        raise UserError("max_tokens does not apply to a model that writes labels. Leave it out.")
    margin = check_argument("max_tokens", max_tokens, "decode.length_margin", least=1, below=4096) + 1  # For the end.
    limit = {"decode.length_ratio": 0, "decode.length_margin": margin + len(model.vocab.special.forced_prefix)}
    return dataclasses.replace(model, config=model.config.updated(limit))


def _jax_backend(models: Sequence[StoredModel], shares: tuple[float, ...], options: LoadOptions) -> Backend:
    from nmt_jax import runtime
    from nmt_jax.inference.backends.jax_backend import Extras, JaxBackend
    from nmt_jax.parallel import mesh as meshes
    from nmt_jax.search.ensemble import Mixing

    runtime.configure_process(options.devices)
    mesh, first, chosen = meshes.make_mesh(devices=meshes.select_devices(options.devices)), models[0], None
    if table := options.shortlist:
        check_shortlist(first.config)
        size = shortlist.SIZE if options.shortlist_size is None else options.shortlist_size
        size = check_argument("shortlist_size", size, "vocab.size")
        chosen = shortlist.Shortlist(
            hosts.on_each_host(lambda: lexical_table.read(table, first.vocab)), first.vocab, size
        )
    (network, weights), *partners = (
        (
            network_of(model),
            {name: meshes.put_sharded(own, meshes.replicated(mesh)) for name, own in model.weights.items()},
        )
        for model in models
    )
    mixing = Mixing(shares, geometric=options.ensemble == "log_linear")
    extras = Extras(
        partners,
        mixing,
        chosen,
        lambda: WordAnnotator(first.vocab).openers[TARGET],
        lambda: terminology.in_word(first.vocab),
    )
    backend = JaxBackend(network, first.vocab.special, first.config.decode, mesh, extras=extras)
    backend.weights = weights
    return backend

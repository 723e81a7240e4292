"""Sets up a run that goes on from its workdir, and refuses to if its settings or its data have changed."""

import logging
from collections.abc import Mapping
from typing import Any

from nmt_jax import preparation
from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.load import log_origin
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.layers import Layers, resolve
from nmt_jax.config.loading import from_record, without_secrets
from nmt_jax.config.schema import KEYS, Config, select
from nmt_jax.data.store import MANIFEST, PreparedData
from nmt_jax.errors import NewerFormat, NotRegistered, UserError, argument
from nmt_jax.io import reading
from nmt_jax.parallel import mesh as meshes
from nmt_jax.training import options
from nmt_jax.training.config_layers import add_task_layer, describe_changed_settings
from nmt_jax.training.finetune import ParentModel
from nmt_jax.training.run_setup import RunSetup, limits_of

log = logging.getLogger(__name__)


def resume(layers: Layers, workdir: Workdir) -> RunSetup:
    """Returns the setup of the run in `workdir`. The keys that `layers` leave out keep their saved values."""
    saved, saved_limits = _read_saved_config(workdir)
    requested = {name: value for name, value in layers.merged().items() if value or not KEYS[name].planned}
    if saved.data.fit_memory:  # The run has chosen its own batch.
        requested.pop("data.batch_tokens", None)
    if changes := describe_changed_settings(select(saved.settings(), lambda key: key.on_resume == "fixed"), requested):
        raise UserError(f"{workdir.path} holds a run with other settings: {changes}. {_alternatives(workdir)}")
    if saved.optimizer.takes_local_steps:
        _check_same_mesh(saved, requested, workdir)
        requested.pop("mesh.data", None)

    limits = limits_of(requested)
    keeps_plan = limits in ({}, saved_limits)
    # A run that died between its first model and its first checkpoint will make the same model again.
    if not workdir.steps() and not (keeps_plan and model_folder.load(workdir.model).step <= saved.train.eval_every):
        raise UserError(
            f"{workdir.path} holds a trained model, but no checkpoint to go on from. {_alternatives(workdir)}"
        )
    if keeps_plan:
        requested, limits = select(requested, lambda key: key.on_resume != "limit"), saved_limits or {}
    else:
        requested.setdefault("train.eval_every", 0)  # It is planned anew.
        if minutes := limits.get("train.minutes"):
            log.info("train.minutes has changed, so this command adds %g minutes to the run.", minutes)

    layers = add_task_layer(Layers(saved=saved.settings(), flags=requested))
    options.check_before_data(layers.partial())
    config = resolve(layers)
    log_origin(config.origin)
    store = _open_or_remake_data(config, workdir)
    prepared_at = (workdir.prepared / MANIFEST).stat().mtime + 1  # It is in whole seconds.
    if changes := preparation.describe_changed_data(config.data, saved.data, store.manifest, prepared_at):
        raise UserError(f"{workdir.path} holds a run on other data: {changes}. {_alternatives(workdir)}")
    setup = RunSetup(config, store, preparation.load_dataset(store, config), limits, planned=keeps_plan)
    setup.study_text(workdir)
    return setup


def _check_same_mesh(saved: Config, requested: Mapping[str, Any], workdir: Workdir) -> None:
    """Refuses other devices for a run whose checkpoint has a part for each. `mesh.data` may take a part of more."""
    available = len(meshes.select_devices(requested.get("mesh.devices") or ()))
    is_sharded = requested.get("mesh.fsdp", 1) > 1 or requested.get("mesh.tensor", 1) > 1
    if is_sharded or available < saved.mesh.data or (requested.get("mesh.data") or available) != saved.mesh.data:
        raise UserError(
            f"{workdir.path} holds a run with optimizer.sync_every or optimizer.drop_rate, which has weights for each "
            f"device. It can go on only with mesh.data={saved.mesh.data}, on as many devices, and there are "
            f"{available}. {_alternatives(workdir)}"
        )


def _read_saved_config(workdir: Workdir) -> tuple[Config, dict[str, Any] | None]:
    """Returns the run's config, and the limits from which its steps were planned."""
    try:
        settings, limits = from_record(reading.read_json(workdir.config))
        return resolve(Layers(saved=without_secrets(settings))), limits
    except (NewerFormat, NotRegistered) as error:
        raise type(error)(f"The run in {workdir.path} cannot go on: {error}") from None
    except UserError as error:
        raise UserError(f"The run in {workdir.path} cannot go on: {error} {_start_afresh()}") from None


def _open_or_remake_data(config: Config, workdir: Workdir) -> PreparedData:
    """Returns the workdir's prepared data. If that is damaged or was removed, it is made again from the corpora."""
    try:
        return PreparedData.open(workdir.prepared)
    except NewerFormat:
        raise
    except UserError as error:
        cause = str(error).rpartition(". ")[0]  # Without the remedy, which follows here.
        log.warning("%s. It is being made again.", cause)
    parent = ParentModel.open(config)
    vocab = parent.vocabulary(config) if parent else lambda _: config.vocab
    record = reading.read_json(workdir.data)
    store = preparation.prepare_data(config.data, vocab, splits_near_copies=record.get("splits_near_copies", False))
    for name, fingerprint in store.manifest.fingerprints().items():
        if fingerprint != record.get(name):
            raise UserError(
                f"The {name} of the data in {workdir.path} was {record.get(name)} and is now {fingerprint}. "
                f"{_alternatives(workdir)}"
            )
    store.save(workdir.prepared)
    return store


def _alternatives(workdir: Workdir) -> str:
    """Returns the remedy for a command that cannot resume the run in `workdir`."""
    if not model_folder.is_model(workdir.model):
        return _start_afresh()
    return (
        f"To train its model further, give {argument('init', workdir.path)} and another {argument('workdir')}. "
        f"To delete it, add {argument('overwrite', True)}."
    )


def _start_afresh() -> str:
    return f"Give another {argument('workdir')}, or add {argument('overwrite', True)} to start afresh."

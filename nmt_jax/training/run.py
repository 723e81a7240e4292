"""A run from end to end: prepare, compile, plan, train."""

import concurrent.futures
import contextlib
import functools
import logging
import math

import jax
import numpy as np

from nmt_jax import mesh as meshes
from nmt_jax import model_folder, runtime
from nmt_jax.config.schema import Settings
from nmt_jax.data.batches import Batches
from nmt_jax.models.network import Network, Weights
from nmt_jax.training import planning, preparing
from nmt_jax.training.checkpoints import Checkpoints, checksums, restore_newest
from nmt_jax.training.interrupts import Interrupts
from nmt_jax.training.lock import Lock
from nmt_jax.training.logbook import Logbook
from nmt_jax.training.loop import Loop
from nmt_jax.training.preparing import Prepared
from nmt_jax.training.progress import Progress
from nmt_jax.training.reports import Reports
from nmt_jax.training.step import Stepper
from nmt_jax.training.validation import Validator
from nmt_jax.workdir import Workdir

log = logging.getLogger(__name__)


def run(given: Settings, workdir: Workdir, overwrite: bool, started: float) -> Progress:
    """Trains, or goes on with the run in `workdir`. `train.minutes` counts from `started`, on the monotonic clock."""
    runtime.prepare()
    workdir.check_usable()
    with contextlib.ExitStack() as stack:
        lock, logbook = stack.enter_context(Lock(workdir)), stack.enter_context(Logbook())
        has_results = bool(workdir.steps()) or model_folder.is_model(workdir.model)
        resumes = not overwrite and workdir.holds_run() and has_results
        prepared = preparing.resume(given, workdir) if resumes else preparing.begin(given)
        config, dataset = prepared.config, prepared.dataset
        mesh = meshes.make_mesh(config.mesh.data, config.mesh.fsdp, config.mesh.tensor)
        network = Network(config.model, dataset.vocab.size, dataset.vocab.special, config.model.dtype)
        parts = meshes.batch_shards(mesh) * config.train.accumulate
        batches = Batches(dataset.train, config.data.batch_tokens, config.seed, parts)
        stepper, validator = Stepper(config, network, mesh), Validator(config, network, dataset, mesh)
        _describe(prepared, network, batches, validator)

        lock.claim()
        if resumes:
            _update_decoding(prepared, workdir)
        else:
            if workdir.holds_run() and not overwrite:
                log.info("The run in %s stopped before its first checkpoint, so it starts again.", workdir.path)
            workdir.clear()
        logbook.write_to(workdir.log)
        interrupts, held = Interrupts(), stack.enter_context(contextlib.ExitStack())  # Held until the last save ends.
        state, progress = restore_newest(workdir, stepper.abstract_state)
        checkpoints = stack.enter_context(contextlib.closing(Checkpoints(workdir, config.train)))
        if progress.out_of_patience(config.train.patience) or (
            prepared.planned and progress.step >= config.train.steps
        ):
            log.info("The run in %s has ended. Raise its limit or train.patience to go on.", workdir.path)
            return progress

        _compile(stepper, batches, validator)
        plan = planning.Plan(config, validator, record=functools.partial(prepared.save_config, workdir))
        if not prepared.planned:
            plan.make(stepper, batches, progress.step, started)
            if progress.step >= plan.config.train.steps:
                log.info("The run in %s has taken %d steps, which meets that limit.", workdir.path, progress.step)
                return progress
        config = plan.config
        prepared.save(workdir, config)
        epochs = config.train.steps / batches.steps_per_epoch
        start = f"Resuming at step {progress.step}, and training" if progress.step else "Training"
        log.info("%s to step %d (%.1f epochs) in %s.", start, config.train.steps, epochs, workdir.path)
        reports = stack.enter_context(contextlib.closing(Reports(workdir, progress.step, config.train.steps)))
        save_best = functools.partial(_save_model, prepared, workdir)
        loop = Loop(plan, stepper, batches, validator, checkpoints, reports, save_best, progress, interrupts)
        held.enter_context(interrupts)
        loop.run(stepper.start() if state is None else state)
    return progress


def _compile(stepper: Stepper, batches: Batches, validator: Validator) -> None:
    """Tracing holds Python's lock but compiling does not, so the programs overlap."""
    with concurrent.futures.ThreadPoolExecutor() as pool:
        step = stepper.step.lower(stepper.abstract_state, batches.at(0), np.int32(0), np.float32(0))
        jobs = [pool.submit(step.compile), pool.submit(stepper.start.lower().compile)]
        jobs.append(pool.submit(checksums.lower(stepper.abstract_state).compile))
        validator.compile(stepper.abstract_state.average)
        for job in jobs:
            job.result()


def _save_model(prepared: Prepared, workdir: Workdir, weights: Weights, step: int) -> None:
    model = model_folder.StoredModel(prepared.config, prepared.dataset.vocab, jax.device_get(weights), step)
    model_folder.save(workdir.model, model)


def _update_decoding(prepared: Prepared, workdir: Workdir) -> None:
    """New `decode` settings reach the best model even if no better one follows."""
    model = model_folder.load(workdir.model) if model_folder.is_model(workdir.model) else None
    if model and model.config.decode != prepared.config.decode:
        _save_model(prepared, workdir, model.weights, model.step)
        if prepared.planned:
            prepared.save_config(workdir, prepared.config)
        log.info("The model in %s now has the new decode settings.", workdir.path)


def _describe(prepared: Prepared, network: Network, batches: Batches, validator: Validator) -> None:
    model = prepared.config.model
    weights = sum(map(math.prod, network.shapes.values()))
    log.info(
        f"Model: {model.encoder_layers}+{model.decoder_layers} layers of width {model.width}, "
        f"{prepared.dataset.vocab.size:,} pieces, {weights:,} weights, {model.dtype}, "
        f"on {jax.device_count()} x {jax.devices()[0].device_kind}."
    )
    source, target = batches.row_lengths
    log.info(f"Batches: {batches.rows} rows of {source}+{target} tokens, {batches.fill:.1%} filled.")
    log.info(f"Validation: greedy search, BLEU with the {validator.tokeniser} tokeniser. Compiling.")

"""A run from end to end: prepare, compile, plan, train."""

import concurrent.futures
import contextlib
import dataclasses
import functools
import logging
import math
from collections.abc import Sequence

import jax
import numpy as np
from etils import epath
from jax.experimental import multihost_utils
from jax.sharding import Mesh

from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.load import weights_at
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.loading import from_record
from nmt_jax.config.model import RnnConfig, TransformerConfig
from nmt_jax.config.schema import METRICS, Config, Settings
from nmt_jax.data.batches import Batches
from nmt_jax.errors import Outage, UserError, out_of_memory
from nmt_jax.io import reading
from nmt_jax.models import lora
from nmt_jax.models.network import Weights
from nmt_jax.parallel import hosts
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import SIDES
from nmt_jax.training import attention_trial, auto_batch, planning, word_vectors
from nmt_jax.training.checkpoints import Checkpoints, inspect, restore_newest
from nmt_jax.training.finetune import ParentModel
from nmt_jax.training.interrupts import Interrupts
from nmt_jax.training.loader import BatchLoader
from nmt_jax.training.progress import Progress
from nmt_jax.training.report_page import Page
from nmt_jax.training.reports import Reports, Silence
from nmt_jax.training.run_directory import RunDirectory, whole_model
from nmt_jax.training.run_setup import RunSetup
from nmt_jax.training.schedules import learning_rate
from nmt_jax.training.step import TrainStep
from nmt_jax.training.trainable import TrainableParams
from nmt_jax.training.trainer import Trainer
from nmt_jax.training.validation import Validator

log = logging.getLogger(__name__)

_MEMORY_REMEDY = (
    "Lower data.batch_tokens or raise train.accumulate, set model.remat, or share the weights out with mesh.fsdp."
)


def run(given: Settings, workdir: Workdir, overwrite: bool, started: float) -> Progress:
    """Trains, or goes on with the run in `workdir`. `train.minutes` counts from `started`, on the monotonic clock."""
    with out_of_memory(_MEMORY_REMEDY), contextlib.ExitStack() as stack:
        directory = RunDirectory(workdir, stack)
        prepared = directory.open(given, overwrite, lambda prepared: _tuning_and_mesh(prepared)[0])
        prepared = _with_batch(prepared, directory.current)
        parts = meshes.batch_shards(_tuning_and_mesh(prepared)[1]) * prepared.config.train.accumulate
        batches = prepared.batches(directory.remembered, parts)
        prepared = _with_attention(prepared, batches, parts)
        config, dataset = prepared.config, prepared.dataset
        tuning, mesh = _tuning_and_mesh(prepared)
        feed, stepper = BatchLoader(batches, mesh), TrainStep(config, tuning, mesh)
        validator = Validator(config, tuning.network, dataset, mesh)
        _describe(prepared, tuning, mesh, batches, validator)

        interrupts, held = Interrupts(), stack.enter_context(contextlib.ExitStack())  # Held until the last save ends.
        state, progress = restore_newest(directory.current, stepper.abstract_state)
        if progress.best_step and not hosts.from_primary(lambda: bool(whole_model(workdir.model))):
            _mend_model(prepared, workdir, progress.best_step)
        if progress.out_of_patience(config.train.patience) or (
            prepared.planned and progress.step >= config.train.steps
        ):
            log.info("The run in %s has ended. Raise its limit or train.patience to go on.", workdir.path)
            return progress

        parent = hosts.on_each_host(lambda: _parent_weights(prepared, directory.current, tuning, state is None))
        stepper.freeze(parent)
        _compile(stepper, parent, feed, validator)
        record = functools.partial(_save_config, prepared, workdir)
        plan = planning.Plan(config, validator, record)
        if not prepared.planned:
            plan.make(stepper, parent, feed, progress.step, started)
            if progress.step >= plan.config.train.steps:
                log.info("The run in %s has taken %d steps, which meets that limit.", workdir.path, progress.step)
                return progress
            if progress.step:
                _warn_of_higher_rate(plan.config, workdir, progress)
        if directory.is_staged:
            _take_trial_step(stepper, parent, feed)
            directory.replace_old_run()
        record(plan.config)
        checkpoints = stack.enter_context(contextlib.closing(Checkpoints(workdir, config.train)))
        steps = plan.config.train.steps
        start = f"Resuming at step {progress.step}, and training" if progress.step else "Training"
        log.info("%s to step %d (%.1f epochs) in %s.", start, steps, steps / feed.steps_per_epoch, workdir.path)
        reports: Reports | Silence = Silence()
        if hosts.is_primary():
            page = Page(workdir.path.name, config, dataset, progress, lambda: validator.samples)
            reports = stack.enter_context(contextlib.closing(Reports(directory.mirror, page, progress.step, steps)))
        save_best = functools.partial(_save_best, prepared, workdir, {name: parent[name] for name in tuning.frozen})
        loop = Trainer(plan, stepper, feed, validator, checkpoints, reports, save_best, progress, interrupts)
        held.enter_context(interrupts)
        loop.run(stepper.start(parent) if state is None else state)
    return progress


def _take_trial_step(stepper: TrainStep, parent: Weights, feed: BatchLoader) -> None:
    """Shows that a step fits in memory on every host. Its result is thrown away."""
    jax.block_until_ready(stepper.step(stepper.start(parent), feed.at(0), np.int32(0), np.float32(0)))
    hosts.all_gather(None)


def _warn_of_higher_rate(extended: Config, workdir: Workdir, progress: Progress) -> None:
    """A longer run has a longer schedule, so a learning rate that has decayed goes up again."""
    old_steps = hosts.from_primary(lambda: from_record(reading.read_json(workdir.config))[0]["train.steps"])
    last_step = min(progress.step, old_steps) - 1
    old_rate = learning_rate(extended.optimizer, last_step, old_steps, progress.plateaus)
    new_rate = learning_rate(extended.optimizer, progress.step, extended.train.steps, progress.plateaus)
    if new_rate > 2 * old_rate:
        log.warning(
            "The learning rate had fallen to %.2g, and the longer schedule takes it back up to %.2g. Scores may drop "
            "until it falls again. The model of step %d is kept unless a better one follows.",
            *(old_rate, new_rate, progress.best_step),
        )


def _with_batch(prepared: RunSetup, workdir: Workdir) -> RunSetup:
    """A run that has begun keeps its batch, wherever it goes on."""
    if not prepared.config.data.fit_memory or prepared.planned or hosts.from_primary(workdir.steps):
        return prepared
    tokens = auto_batch.largest_batch(prepared.config, prepared.dataset, *_tuning_and_mesh(prepared))
    return dataclasses.replace(prepared, config=prepared.config.updated({"data.batch_tokens": tokens}))


def _with_attention(prepared: RunSetup, batches: Batches, parts: int) -> RunSetup:
    rows = np.arange(batches.padded_rows // parts)
    config = prepared.config
    if not isinstance(config.model, TransformerConfig):
        return prepared
    chosen = hosts.from_primary(
        lambda: attention_trial.choose(config.model, batches.at(0, rows), config.train.deterministic)
    )
    return dataclasses.replace(prepared, config=prepared.config.updated({"model.attention": chosen}))


def _tuning_and_mesh(prepared: RunSetup) -> tuple[TrainableParams, Mesh]:
    config, vocab = prepared.config, prepared.dataset.vocab
    tuning = TrainableParams(config, vocab.size, vocab.special, len(vocab.origins))
    return tuning, tuning.mesh(config)


def _parent_weights(prepared: RunSetup, workdir: Workdir, tuning: TrainableParams, begins: bool) -> Weights:
    """A run that goes on needs nothing from outside its workdir."""
    if tuning.frozen or (begins and word_vectors.tables(prepared.config)):
        return model_folder.load(workdir.start).weights
    parent = begins and (prepared.parent or ParentModel.open(prepared.config.settings()))
    return parent.weights(prepared.dataset.vocab) if parent else {}


def _compile(stepper: TrainStep, parent: Weights, feed: BatchLoader, validator: Validator) -> None:
    """Tracing holds Python's lock but compiling does not, so the programs overlap."""
    with concurrent.futures.ThreadPoolExecutor() as pool:
        jobs = [
            pool.submit(stepper.trace_step(feed.at(0)).lower().compile),
            pool.submit(stepper.lower_start(parent).compile),
        ]
        jobs.append(pool.submit(inspect.lower(stepper.abstract_state).compile))
        validator.compile(stepper.abstract_weights)
        for job in jobs:
            job.result()


def _save_config(prepared: RunSetup, workdir: Workdir, config: Config) -> None:
    hosts.from_primary(lambda: prepared.save_config(workdir, config))


def _save_best(
    prepared: RunSetup, workdir: Workdir, frozen: Weights, trained: Weights, step: int, metrics: Sequence[str]
) -> None:
    """Gathers one weight at a time, for a device may not have room for all."""
    fetch = jax.device_get if hosts.count() == 1 else functools.partial(multihost_utils.process_allgather, tiled=True)
    weights = lora.merge_adapters(frozen, {name: fetch(trained[name]) for name in sorted(trained)})
    for metric in metrics:
        is_first = metric == prepared.config.train.metric_names[0]
        _save_model(prepared, workdir.model if is_first else workdir.best / metric, weights, step)


def _mend_model(prepared: RunSetup, workdir: Workdir, step: int) -> None:
    log.warning("%s is missing or damaged, so it is made again from the checkpoint of step %d.", workdir.model, step)
    try:
        weights = hosts.on_each_host(lambda: weights_at(workdir, step))
    except Outage:
        raise
    except UserError:
        log.warning("That checkpoint cannot be read either. Use the others with --step.")
        return
    _save_model(prepared, workdir.model, weights, step)


def _save_model(prepared: RunSetup, folder: epath.Path, weights: Weights, step: int) -> None:
    model = model_folder.StoredModel(prepared.config, prepared.dataset.vocab, weights, step)
    hosts.from_primary(lambda: model_folder.save(folder, model))


def _describe(prepared: RunSetup, tuning: TrainableParams, mesh: Mesh, batches: Batches, validator: Validator) -> None:
    model, init = prepared.config.model, prepared.config.init
    cell = f"{model.cell.upper()} " if isinstance(model, RnnConfig) else ""
    weights, trained = (sum(map(math.prod, part.shapes.values())) for part in (tuning.network, tuning))
    log.info(
        f"Model: {model.encoder_layers}+{model.decoder_layers} {cell}layers of width {model.width}, "
        f"{model.source_vocab or prepared.dataset.vocab.size:,} pieces, {weights:,} weights, {model.dtype}."
    )
    if others := sorted(prepared.dataset.train.keys() - set(SIDES)):
        log.info("Further streams: %s.", ", ".join(others))
    if init.model:
        adapters = f", by LoRA of rank {init.lora_rank}" if init.lora_rank else ""
        log.info(f"Fine-tuning {init.model}: {trained:,} of the weights are trained{adapters}.")
    split = " × ".join(f"{axis} {size}" for axis, size in mesh.shape.items())
    log.info(f"Devices: {mesh.size} x {mesh.devices.flat[0].device_kind} on {hosts.count()} host(s), as {split}.")
    lengths = "+".join(map(str, batches.lengths.values()))
    log.info(f"Batches: {batches.rows} row{'s' * (batches.rows > 1)} of {lengths} tokens, {batches.fill:.1%} filled.")
    if empty := batches.padded_rows - batches.rows:
        level = logging.WARNING if 4 * empty > batches.rows else logging.INFO
        even = f"data.batch_tokens={batches.padded_rows * batches.row_lengths[model.writes != 'label']}"
        even = f"data.batch_sentences={batches.padded_rows}" if prepared.config.data.batch_sentences else even
        log.log(level, f"{empty} empty row(s) even out the devices' shares. {even} would fill them.")
    titles = [
        f"BLEU with the {' or '.join(validator.tokenisers)} tokeniser" if name == "bleu" else METRICS[name]
        for name in prepared.config.train.metric_names
    ]
    beam = prepared.config.train.validation_beam
    search = (f"a beam of {beam}, " if beam > 1 else "greedy search, ") * validator.searches
    log.info(f"Validation: {search}{', '.join(titles)}. Compiling.")

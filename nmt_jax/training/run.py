"""A training run from end to end: set up, restore, compile, plan, and hand over to the `Trainer`."""

import concurrent.futures
import contextlib
import functools
import logging
from collections.abc import Sequence

import jax
import numpy as np

from nmt_jax import tasks
from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.load import weights_at
from nmt_jax.checkpoints.stage_record import StageRecord
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.layers import Layers
from nmt_jax.config.loading import read_run_config
from nmt_jax.config.model import TransformerConfig
from nmt_jax.config.schema import Config
from nmt_jax.data.batches import Batches
from nmt_jax.errors import Outage, UserError, argument, out_of_memory
from nmt_jax.models.params import Weights
from nmt_jax.parallel import hosts
from nmt_jax.parallel import mesh as meshes
from nmt_jax.records import SIDES, TARGET
from nmt_jax.training import attention_trial, auto_batch, distillation, local_steps, parent_outputs, word_vectors
from nmt_jax.training.callback import CALLBACKS, Callback
from nmt_jax.training.checkpoints import SaveCheckpoints, restore_newest
from nmt_jax.training.finetune import ParentModel
from nmt_jax.training.interrupts import SaveOnSignal
from nmt_jax.training.loader import BatchLoader
from nmt_jax.training.loggers import ConsoleLogger, JsonlLogger, TensorBoardLogger
from nmt_jax.training.planning import TimeLimit, plan_run
from nmt_jax.training.progress import Progress
from nmt_jax.training.report_page import HtmlReport
from nmt_jax.training.run_directory import RunDirectory, load_model_if_whole
from nmt_jax.training.run_setup import RunSetup
from nmt_jax.training.schedules import learning_rate
from nmt_jax.training.step import TrainStep
from nmt_jax.training.trainer import Trainer
from nmt_jax.training.validation import KeepBestModels, Validator

log = logging.getLogger(__name__)

_MEMORY_REMEDY = (
    "Lower data.batch_tokens or raise train.accumulate, set model.remat, or share the weights out with mesh.fsdp."
)


def run_training(
    layers: Layers, workdir: Workdir, *, overwrite: bool, started: float, callbacks: Sequence[Callback] = ()
) -> Progress:
    """Trains, or resumes the run in `workdir`. `train.minutes` counts from `started`, on the monotonic clock."""
    with out_of_memory(_MEMORY_REMEDY), contextlib.ExitStack() as stack:
        directory = RunDirectory(workdir, stack)
        setup = directory.open(layers, overwrite)
        batches = _choose_batches_and_kernel(setup, directory)
        config, mesh = setup.config, setup.mesh
        user_callbacks = [*(CALLBACKS[name]() for name in config.train.callbacks), *callbacks]
        train_step = local_steps.make_train_step(config, setup.trainable, mesh)
        validator = Validator(config, setup.trainable.network, setup.dataset, mesh)
        _log_setup(setup, batches, validator)

        state, progress = restore_newest(directory.current, train_step.abstract_state)
        if progress.best_scores and not hosts.from_primary(lambda: bool(load_model_if_whole(workdir.model))):
            _remake_best_model(setup, workdir, progress.best_step)
        if progress.out_of_patience(config.train.patience) or (setup.planned and progress.step >= config.train.steps):
            log.info("The run in %s has ended. Raise its limit or train.patience to go on.", workdir.path)
            return progress

        parent_rows = hosts.on_each_host(lambda: _parent_rows(setup, directory, batches))
        loader = BatchLoader(batches, mesh, parent_rows, config.data.first_phase if setup.dataset.synthetic else 0)
        initial_weights = hosts.on_each_host(lambda: _initial_weights(setup, directory.current, is_new=state is None))
        train_step.set_frozen(initial_weights)
        _compile(train_step, loader, validator, initial_weights)

        time_budget = None
        if not setup.planned:
            config, time_budget = plan_run(
                config, train_step, loader, validator, initial_weights, done=progress.step, started=started
            )
            local_steps.check_plan(config, mesh)
            if progress.step >= config.train.steps:
                log.info("The run in %s has taken %d steps, which meets that limit.", workdir.path, progress.step)
                return progress
            if progress.step:
                _warn_of_higher_rate(config, workdir, progress)
        if directory.is_staged:
            _take_trial_step(train_step, loader, initial_weights)
            directory.replace_old_run()
        hosts.from_primary(lambda: setup.save_config(workdir, config))

        frozen = {name: initial_weights[name] for name in setup.trainable.frozen}
        parent = functools.partial(_parent_model, setup, workdir, initial_weights) if config.init.model else None
        keep_best = KeepBestModels(validator, workdir, setup.stored_model, frozen, parent)
        built_in: list[Callback] = [SaveOnSignal(), keep_best]
        if time_budget:
            built_in.append(TimeLimit(time_budget, validator, functools.partial(setup.save_config, workdir)))
        if hosts.is_primary():
            logs = directory.mirror.local
            report = HtmlReport(logs, workdir.path.name, setup.dataset, validator, _stages_before(workdir, config))
            built_in += [JsonlLogger(logs.metrics), TensorBoardLogger(logs.tensorboard), report, ConsoleLogger()]
            built_in.append(directory.mirror)
        built_in.append(SaveCheckpoints(workdir))

        action = f"Resuming at step {progress.step}, and training" if progress.step else "Training"
        epochs = config.train.steps / loader.steps_per_epoch
        log.info("%s to step %d (%.1f epochs) in %s.", action, config.train.steps, epochs, workdir.path)
        if state is None:
            state = train_step.init_state(initial_weights)
        Trainer(config, train_step, loader, state, progress, [*built_in, *user_callbacks]).run()
        if progress.parent_is_best:
            log.warning("No step scored better on the validation set than the parent, which stays the run's model.")
    return progress


def _choose_batches_and_kernel(setup: RunSetup, directory: RunDirectory) -> Batches:
    """Settles the keys that need the devices, such as `model.attention`, and returns the batches."""
    # A run that has begun keeps its batch, on whichever devices it goes on.
    if setup.config.data.fit_memory and not setup.planned and not hosts.from_primary(directory.current.steps):
        tokens = auto_batch.largest_batch(setup.config, setup.dataset, setup.trainable, setup.mesh)
        setup.update_config({"data.batch_tokens": tokens})
    if setup.config.optimizer.takes_local_steps:  # A checkpoint then has a part for each device.
        setup.update_config({"mesh.data": setup.mesh.size})
    config = setup.config
    shards = meshes.batch_shards(setup.mesh) * config.train.accumulate
    batches = tasks.get(config.data.task).training_batches(setup.dataset, config, shards, directory.cached_arrays)
    if isinstance(model := config.model, TransformerConfig):
        rows_of_one_shard = np.arange(batches.padded_rows // shards)
        kernel = hosts.from_primary(
            lambda: attention_trial.choose(model, batches.for_step(0, rows_of_one_shard), config.train.deterministic)
        )
        setup.update_config({"model.attention": kernel})
    return batches


def _stages_before(workdir: Workdir, config: Config) -> StageRecord | None:
    """Returns the record of the stages that made a corpus of this run. The workdir may have those of an older one."""
    record = StageRecord.read(workdir.stage_record)
    return record if record and record.made_one_of((*config.data.train, *config.data.synthetic)) else None


def _initial_weights(setup: RunSetup, workdir: Workdir, *, is_new: bool) -> Weights:
    """Returns the weights that do not start at random. A resumed run needs only frozen ones, from its own workdir."""
    if setup.trainable.frozen or (is_new and word_vectors.files_by_side(setup.config)):
        return model_folder.load(workdir.start).weights
    if is_new and (parent := setup.parent or ParentModel.open(setup.config)):
        return parent.weights(setup.dataset.vocab)
    return {}


def _parent_model(setup: RunSetup, workdir: Workdir, initial_weights: Weights) -> model_folder.StoredModel:
    """Returns the model of step 0. It has the parent's profiles, because it has learnt nothing of the run's text."""
    if workdir.start.exists():
        profiles = model_folder.load_description(workdir.start).profiles
    else:
        parent = setup.parent or ParentModel.open(setup.config)
        profiles = parent.model.profiles if parent else {}
    return model_folder.StoredModel(setup.config, setup.dataset.vocab, initial_weights, 0, profiles)


def _parent_rows(setup: RunSetup, directory: RunDirectory, batches: Batches) -> distillation.ParentRows | None:
    """Returns what `init.distill` adds to each batch. The workdir keeps it, so a resumed run needs no parent."""
    config, vocab = setup.config, setup.dataset.vocab
    if not config.init.distill:
        return None

    def record() -> list[np.ndarray]:
        parent = setup.parent or ParentModel.open(config)
        assert parent is not None
        teacher = model_folder.StoredModel(config, vocab, parent.weights(vocab), 0, parent.model.profiles)
        directions = parent.directions or config.data.directions or [""]
        count = parent_outputs.sentences_for(len(setup.dataset.train[TARGET]))
        lengths, mesh = (
            distillation.row_lengths(batches.row_lengths),
            meshes.make_mesh(devices=setup.mesh.local_devices),
        )
        return list(parent_outputs.record_outputs(teacher, directions, count, lengths, mesh))

    outputs = distillation.ParentOutputs(*directory.cached_arrays("parent_outputs", record))
    return distillation.ParentRows(outputs, batches, config.seed)


def _compile(train_step: TrainStep, loader: BatchLoader, validator: Validator, initial_weights: Weights) -> None:
    """Compiles every program of the run. Tracing holds the GIL but compiling does not, so they overlap."""
    with concurrent.futures.ThreadPoolExecutor() as pool:
        jobs = [
            pool.submit(train_step.trace(loader.for_step(0)).lower().compile),
            pool.submit(train_step.lower_init_state(initial_weights).compile),
        ]
        validator.compile(train_step.abstract_weights)
        for job in jobs:
            job.result()


def _take_trial_step(train_step: TrainStep, loader: BatchLoader, initial_weights: Weights) -> None:
    """Shows that a step fits in memory on every host. Its result is thrown away."""
    state = train_step.init_state(initial_weights)
    jax.block_until_ready(train_step(state, loader.for_step(0), np.int32(0), np.float32(0)))
    hosts.barrier()


def _warn_of_higher_rate(extended: Config, workdir: Workdir, progress: Progress) -> None:
    """Warns if a run's new limit stretches its schedule so that a rate which had decayed goes up again."""
    old_steps = hosts.from_primary(lambda: read_run_config(workdir.config).train.steps)
    last_step = min(progress.step, old_steps) - 1
    old_rate = learning_rate(extended.optimizer, last_step, old_steps, progress.plateaus)
    new_rate = learning_rate(extended.optimizer, progress.step, extended.train.steps, progress.plateaus)
    if new_rate > 2 * old_rate:
        log.warning(
            "The learning rate had fallen to %.2g, and the longer schedule takes it back up to %.2g. Scores may drop "
            "until it falls again. The model of step %d is kept unless a better one follows.",
            *(old_rate, new_rate, progress.best_step),
        )


def _remake_best_model(setup: RunSetup, workdir: Workdir, step: int) -> None:
    def read() -> model_folder.StoredModel:
        if step == 0:
            return _parent_model(setup, workdir, _initial_weights(setup, workdir, is_new=True))
        return setup.stored_model(weights_at(workdir, step), step)

    origin = f"the checkpoint of step {step}" if step else "the parent"
    log.warning("%s is missing or damaged, so it is made again from %s.", workdir.model, origin)
    try:
        model = hosts.on_each_host(read)
    except Outage:
        raise
    except UserError:
        if step:
            log.warning("That checkpoint cannot be read either. Use the others with %s.", argument("step"))
        else:
            log.warning("The parent cannot be read either. Use the checkpoints with %s.", argument("step"))
        return
    hosts.from_primary(lambda: model_folder.save(workdir.model, model))


def _log_setup(setup: RunSetup, batches: Batches, validator: Validator) -> None:
    config, trainable, mesh = setup.config, setup.trainable, setup.mesh
    pieces, parameters = config.model.source_vocab or setup.dataset.vocab.size, trainable.network.num_parameters
    log.info(f"Model: {config.model.describe()}, {pieces:,} pieces, {parameters:,} weights, {config.model.dtype}.")
    if extra_streams := sorted(setup.dataset.train.keys() - set(SIDES)):
        log.info("Further streams: %s.", ", ".join(extra_streams))
    if config.init.model:
        adapters = f", by LoRA of rank {config.init.lora_rank}" if config.init.lora_rank else ""
        log.info(f"Fine-tuning {config.init.model}: {trainable.num_parameters:,} of the weights are trained{adapters}.")

    axes = " × ".join(f"{axis} {size}" for axis, size in mesh.shape.items())
    log.info(f"Devices: {mesh.size} x {mesh.devices.flat[0].device_kind} on {hosts.count()} host(s), as {axes}.")

    rows = "1 row" if batches.rows == 1 else f"{batches.rows} rows"
    log.info(f"Batches: {rows} of {'+'.join(map(str, batches.lengths.values()))} tokens, {batches.fill:.1%} filled.")
    if empty_rows := batches.padded_rows - batches.rows:
        if config.data.batch_sentences:
            remedy = f"data.batch_sentences={batches.padded_rows}"
        else:
            row_length = batches.lengths[tasks.get(config.data.task).batch_side]
            remedy = f"data.batch_tokens={batches.padded_rows * row_length}"
        level = logging.WARNING if 4 * empty_rows > batches.rows else logging.INFO
        log.log(level, f"{empty_rows} empty row(s) even out the devices' shares. {remedy} would fill them.")
    log.info(f"Validation: {validator.describe()}. Compiling.")

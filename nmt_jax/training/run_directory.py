"""A workdir while a run is using it: the primary host locks it, sets the run up, and leaves the data for all hosts."""

import contextlib
import dataclasses
import logging
import os
from collections.abc import Callable

import filelock
import numpy as np
from etils import epath

from nmt_jax import preparation
from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.load import open_model
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.layers import Layers
from nmt_jax.config.model import MODEL_CONFIGS
from nmt_jax.config.schema import DataConfig
from nmt_jax.data import store
from nmt_jax.errors import NewerFormat, UserError, argument
from nmt_jax.io import folders, writing
from nmt_jax.models.params import Weights
from nmt_jax.parallel import hosts
from nmt_jax.training import word_vectors
from nmt_jax.training.finetune import refuse_replacing_parent
from nmt_jax.training.log_files import LogMirror, RunLog
from nmt_jax.training.resume import resume
from nmt_jax.training.run_setup import RunSetup, begin

log = logging.getLogger(__name__)


class RunDirectory:
    """Starts or resumes the run of a workdir. Every host makes one, and closing `stack` frees the workdir.

    A run that overwrites another is set up in a staging folder, so the old run is whole until `replace_old_run`.
    """

    def __init__(self, workdir: Workdir, stack: contextlib.ExitStack) -> None:
        self.workdir = workdir
        self.current = workdir  # Where this run's data, initial weights and checkpoints are now.
        self.mirror = LogMirror(workdir)  # Only the primary host opens its own.
        self._run_log, self._stack = RunLog(), stack

    @property
    def is_staged(self) -> bool:
        return self.current is not self.workdir

    def open(self, layers: Layers, overwrite: bool) -> RunSetup:
        """Returns the run's setup. Nothing in the workdir changes until the setup has passed its checks."""
        setup: RunSetup | None = None

        def open_on_primary() -> tuple[dict[str, object], bool]:
            nonlocal setup
            setup = self._open(layers, overwrite)
            return setup.to_message(), self.is_staged

        message, is_staged = hosts.from_primary(open_on_primary)
        self.current = self.workdir.staging() if is_staged else self.workdir
        self.current.check_shared()
        return hosts.on_each_host(lambda: setup or RunSetup.from_message(message, self.current))

    def cached_arrays(self, name: str, make: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
        """Calls `Workdir.cached_arrays` of the folder in which the run is at that time."""
        return self.current.cached_arrays(name, make)

    def replace_old_run(self) -> None:
        """Removes the run that is being overwritten, and moves the staged one into its place."""
        hosts.from_primary(self._move_staged_run)
        self.current = self.workdir

    def _open(self, layers: Layers, overwrite: bool) -> RunSetup:
        workdir = self.workdir
        workdir.check_usable()
        refuse_replacing_parent(layers.partial().init, workdir)
        lock = self._stack.enter_context(_WorkdirLock(workdir))
        self._stack.enter_context(contextlib.closing(self.mirror))
        self._stack.enter_context(self._run_log)
        has_results = not workdir.superseded.exists() and bool(workdir.steps() or model_folder.is_model(workdir.model))

        if has_results and not overwrite:
            setup = resume(layers, workdir)
            setup.check()
            if not MODEL_CONFIGS.is_built_in(setup.config.model.name) and load_model_if_whole(workdir.model):
                open_model(workdir.model)  # It says so if the user's architecture has changed since.
            lock.claim()
            self._remove_staging()
            _update_decode_settings(setup, workdir)
            self._start_logging()
            return setup

        _refuse_replacing_corpora(layers.partial().data, workdir)
        setup = begin(layers, [workdir.prepared])
        setup.check()
        weights_to_keep = _initial_weights_to_keep(setup)
        lock.claim()
        self._remove_staging()
        if has_results:
            log.info("The run in %s stays until the new one has taken a step.", workdir.path)
            self.current = workdir.staging()
            self._stack.callback(self._remove_staging)
        else:
            if workdir.holds_run() and not overwrite:
                log.info("The run in %s stopped before its first checkpoint, so it starts again.", workdir.path)
            workdir.clear()
        setup.save_data(self.current)
        if weights_to_keep:
            profiles = setup.parent.model.profiles if setup.parent else {}
            start = model_folder.StoredModel(setup.config, setup.dataset.vocab, weights_to_keep, 0, profiles)
            model_folder.save(self.current.start, start)
        if not self.is_staged:
            self._start_logging()
        return setup

    def _move_staged_run(self) -> None:
        workdir, staged = self.workdir, self.current
        with writing.signals_held():
            writing.write_bytes(workdir.superseded, b"")
            workdir.clear()
            folders.remove_files(workdir.prepared, store.files_of(workdir.prepared))
            # A manifest marks its folder as whole, so those come last.
            names = sorted(folders.files_in(staged.path), key=lambda name: name.endswith(".json"))
            folders.move_files(staged.path, workdir.path, names)
            self._remove_staging()
        self._start_logging()

    def _remove_staging(self) -> None:
        staging = self.workdir.staging().path
        if staging.exists():
            staging.rmtree()

    def _start_logging(self) -> None:
        self.mirror.open()
        self._run_log.write_to(self.mirror.local.log)


class _WorkdirLock:
    """Keeps two runs out of one workdir. The operating system frees it when its process dies. A bucket has no lock.

    It locks an existing run on entry, and a new workdir only at `claim`, so that a refused command leaves no folder.
    """

    def __init__(self, workdir: Workdir) -> None:
        self._workdir, self._lock = workdir, filelock.FileLock(os.fspath(workdir.lock), blocking=False)

    def __enter__(self) -> "_WorkdirLock":
        if not self._workdir.in_bucket and self._workdir.holds_run():
            self._acquire()
        return self

    def claim(self) -> None:
        """Takes the lock, if that has not been done. Call it before the first write."""
        if not self._workdir.in_bucket and not self._lock.is_locked:
            self._workdir.path.mkdir(parents=True, exist_ok=True)
            self._acquire()
            if self._workdir.holds_run():  # Another run has come and gone while this one read its data.
                raise self._in_use_error()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _acquire(self) -> None:
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise self._in_use_error() from None

    def _in_use_error(self) -> UserError:
        path = self._workdir.path
        return UserError(f"Another run is using {path}. Wait for it to end, or give another {argument('workdir')}.")


def load_model_if_whole(folder: epath.Path) -> model_folder.StoredModel | None:
    """Returns the model in `folder`, or None if it is missing or damaged."""
    try:
        return model_folder.load(folder)
    except NewerFormat:
        raise
    except UserError:
        return None


def _refuse_replacing_corpora(data: DataConfig, workdir: Workdir) -> None:
    if workdir.test.exists():
        files = preparation.corpus_files([*data.train, *data.dev, *data.exclude])
        if writing.destination(workdir.test) in map(writing.destination, files):
            raise UserError(
                f"A new run in {workdir.path} would remove its own corpus {workdir.test}. Copy that elsewhere."
            )


def _initial_weights_to_keep(setup: RunSetup) -> Weights:
    """Returns the initial weights that the workdir must hold: a parent that is partly frozen, or word vectors."""
    if setup.parent:
        return (
            setup.trainable.in_own_dtypes(setup.parent.weights(setup.dataset.vocab)) if setup.trainable.frozen else {}
        )
    return word_vectors.initial_tables(setup.config, setup.dataset.vocab, setup.trainable.network)


def _update_decode_settings(setup: RunSetup, workdir: Workdir) -> None:
    """Writes new `decode` settings to the best models, since no better model may follow to carry them."""
    changed = False
    for folder in reversed(workdir.models()):
        if (model := load_model_if_whole(folder)) and model.config.decode != setup.config.decode:
            model_folder.save_description(folder, dataclasses.replace(model, config=setup.config))
            changed = True
    if changed:
        if setup.planned:
            setup.save_config(workdir, setup.config)
        log.info("The model in %s now has the new decode settings.", workdir.path)

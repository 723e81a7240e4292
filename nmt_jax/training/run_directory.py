"""Starts or resumes a run: the lead takes the workdir, prepares the data, and puts it where all hosts find it."""

import contextlib
import logging
from collections.abc import Callable

import numpy as np
from etils import epath

from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.schema import Settings
from nmt_jax.data import cache_keys, store
from nmt_jax.errors import NewerFormat, UserError
from nmt_jax.io import folders, writing
from nmt_jax.models.network import Weights
from nmt_jax.parallel import hosts
from nmt_jax.training import run_setup, word_vectors
from nmt_jax.training.finetune import refuse_own_workdir
from nmt_jax.training.lock import Lock
from nmt_jax.training.logbook import Logbook
from nmt_jax.training.mirror import Mirror
from nmt_jax.training.run_setup import RunSetup
from nmt_jax.training.trainable import TrainableParams

log = logging.getLogger(__name__)


class RunDirectory:
    """A workdir while a run is using it. Every host makes one, and closing `stack` frees it.

    A run that overwrites another is set up in a staging folder, so the old run is whole until `replace_old_run`.
    """

    def __init__(self, workdir: Workdir, stack: contextlib.ExitStack) -> None:
        self.workdir = workdir
        self.current = workdir  # Where this run's data, first weights and checkpoints are now.
        self.mirror = Mirror(workdir)  # Only the lead's is opened.
        self._logbook, self._stack = Logbook(), stack

    @property
    def is_staged(self) -> bool:
        return self.current is not self.workdir

    def open(self, settings: Settings, overwrite: bool, check: Callable[[RunSetup], TrainableParams]) -> RunSetup:
        """Returns the run's config and data. Nothing in the workdir changes until `check` has passed."""
        of_lead: list[RunSetup] = []

        def open_and_describe() -> tuple[dict[str, object], bool]:
            of_lead.append(self._open_on_lead(settings, overwrite, check))
            return of_lead[0].message(), self.is_staged

        message, is_staged = hosts.from_primary(open_and_describe)
        self.current = self.workdir.staging() if is_staged else self.workdir
        self.current.check_shared()
        return hosts.on_each_host(lambda: of_lead[0] if of_lead else RunSetup.from_message(message, self.current))

    def remembered(self, name: str, make: Callable[[], list[np.ndarray]]) -> list[np.ndarray]:
        """`Workdir.remembered`, wherever the run is at the time of the call."""
        return self.current.remembered(name, make)

    def replace_old_run(self) -> None:
        """Removes the run that is being overwritten, and moves the staged one into its place."""
        hosts.from_primary(self._replace_on_lead)
        self.current = self.workdir

    def _open_on_lead(
        self, settings: Settings, overwrite: bool, check: Callable[[RunSetup], TrainableParams]
    ) -> RunSetup:
        workdir = self.workdir
        workdir.check_usable()
        refuse_own_workdir(settings, workdir)
        lock = self._stack.enter_context(Lock(workdir))
        self._stack.enter_context(contextlib.closing(self.mirror))
        self._stack.enter_context(self._logbook)
        has_results = not workdir.superseded.exists() and bool(workdir.steps() or model_folder.is_model(workdir.model))
        if has_results and not overwrite:
            prepared = run_setup.resume(settings, workdir)
            check(prepared)
            lock.claim()
            self._remove_staging()
            _update_decoding(prepared, workdir)
            self._start_logging()
            return prepared

        _refuse_replacing_corpora(settings, workdir)
        prepared = run_setup.begin(settings, [workdir.prepared])
        first_weights = _first_weights(prepared, check(prepared))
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
        prepared.save_data(self.current)
        if first_weights:
            start = model_folder.StoredModel(prepared.config, prepared.dataset.vocab, first_weights, 0)
            model_folder.save(self.current.start, start)
        if not self.is_staged:
            self._start_logging()
        return prepared

    def _replace_on_lead(self) -> None:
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
        self._logbook.write_to(self.mirror.local.log)


def whole_model(folder: epath.Path) -> model_folder.StoredModel | None:
    """The model in `folder`, or None if it is missing or damaged."""
    try:
        return model_folder.load(folder)
    except NewerFormat:
        raise
    except UserError:
        return None


def _refuse_replacing_corpora(settings: Settings, workdir: Workdir) -> None:
    corpora = [name for key in ("data.train", "data.dev", "data.exclude") for name in settings.get(key, ())]
    if workdir.test.exists() and writing.destination(workdir.test) in map(
        writing.destination, cache_keys.files_of(corpora)
    ):
        raise UserError(f"A new run in {workdir.path} would remove its own corpus {workdir.test}. Copy that elsewhere.")


def _first_weights(prepared: RunSetup, tuning: TrainableParams) -> Weights:
    """The weights that a run starts from, if the workdir must keep them."""
    if prepared.parent:
        return prepared.parent.weights(prepared.dataset.vocab) if tuning.frozen else {}
    return word_vectors.first_tables(prepared.config, prepared.dataset.vocab)


def _update_decoding(prepared: RunSetup, workdir: Workdir) -> None:
    """New `decode` settings reach the best models even if no better one follows."""
    changed = False
    for folder in reversed(workdir.models()):
        if (model := whole_model(folder)) and model.config.decode != prepared.config.decode:
            model_folder.save_description(folder, prepared.config, model.vocab)
            changed = True
    if changed:
        if prepared.planned:
            prepared.save_config(workdir, prepared.config)
        log.info("The model in %s now has the new decode settings.", workdir.path)

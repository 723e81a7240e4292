"""The lead's part in starting a run: it takes the workdir, prepares the data, and puts it where all hosts find it."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable

from etils import epath

from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.schema import Settings
from nmt_jax.errors import NewerFormat, UserError
from nmt_jax.models.network import Weights
from nmt_jax.training import embeddings, preparing
from nmt_jax.training.lock import Lock
from nmt_jax.training.logbook import Logbook
from nmt_jax.training.mirror import Mirror
from nmt_jax.training.parents import refuse_own_workdir
from nmt_jax.training.preparing import Prepared
from nmt_jax.training.tuning import Tuning

log = logging.getLogger(__name__)


def open_run(
    given: Settings,
    workdir: Workdir,
    overwrite: bool,
    check: Callable[[Prepared], Tuning],
    stack: contextlib.ExitStack,
) -> tuple[Prepared, Mirror]:
    """Changes nothing in the workdir until `check` has passed. Closing `stack` frees it."""
    workdir.check_usable()
    refuse_own_workdir(given, workdir)
    lock = stack.enter_context(Lock(workdir))
    mirror, logbook = stack.enter_context(contextlib.closing(Mirror(workdir))), stack.enter_context(Logbook())
    resumes = not overwrite and (workdir.steps() or model_folder.is_model(workdir.model))
    prepared = preparing.resume(given, workdir) if resumes else preparing.begin(given, [workdir.prepared])
    tuning = check(prepared)
    start = {} if resumes else _start(prepared, tuning)
    lock.claim()
    if resumes:
        _update_decoding(prepared, workdir)
    else:
        if workdir.holds_run() and not overwrite:
            log.info("The run in %s stopped before its first checkpoint, so it starts again.", workdir.path)
        workdir.clear()
        prepared.save_data(workdir)
        if start:
            model_folder.save(
                workdir.start, model_folder.StoredModel(prepared.config, prepared.dataset.vocab, start, 0)
            )
    mirror.open()
    logbook.write_to(mirror.local.log)
    return prepared, mirror


def _start(prepared: Prepared, tuning: Tuning) -> Weights:
    """The first weights, where the workdir must keep them."""
    if prepared.parent:
        return prepared.parent.weights(prepared.dataset.vocab) if tuning.frozen else {}
    return embeddings.first_tables(prepared.config, prepared.dataset.vocab)


def whole_model(folder: epath.Path) -> model_folder.StoredModel | None:
    try:
        return model_folder.load(folder)
    except NewerFormat:
        raise
    except UserError:
        return None


def _update_decoding(prepared: Prepared, workdir: Workdir) -> None:
    """New `decode` settings reach the best models even if no better one follows."""
    changed = False
    for folder in reversed(workdir.models()):
        if (model := whole_model(folder)) and model.config.decode != prepared.config.decode:
            model_folder.save(folder, dataclasses.replace(model, config=prepared.config))
            changed = True
    if changed:
        if prepared.planned:
            prepared.save_config(workdir, prepared.config)
        log.info("The model in %s now has the new decode settings.", workdir.path)

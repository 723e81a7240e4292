"""Reads a workdir's Orbax checkpoints."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from etils import epath

from nmt_jax.checkpoints import damage, failures
from nmt_jax.checkpoints.checksums import checksum
from nmt_jax.checkpoints.damage import DamagedCheckpoint
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.errors import UserError, check_format
from nmt_jax.parallel import hosts

T = TypeVar("T")

CHECKPOINT_FORMAT_VERSION = 1


def checkpoint_metadata(workdir: Workdir, step: int) -> dict[str, Any]:
    """The checksums and the progress that are saved beside the arrays."""
    folder = workdir.checkpoint(step)
    about = damage.read_record(folder)["custom_metadata"]
    if "format_version" not in about:
        raise DamagedCheckpoint(folder, "it states no format version")
    check_format(folder, about["format_version"], CHECKPOINT_FORMAT_VERSION)
    return about


def read_checkpoint(workdir: Workdir, step: int, like: dict[str, Any]) -> dict[str, Any]:
    """Each host reads by itself, so that one which meets a damaged file does not leave the others waiting."""
    import orbax.checkpoint.experimental.v1 as ocp

    alone = ocp.Context()
    # Orbax's barriers know a host by its id at the coordinator, as `hosts.index` does.
    alone.multiprocessing.primary_host, alone.multiprocessing.active_processes = hosts.index(), {hosts.index()}
    with alone:
        return ocp.load_checkpointables(workdir.checkpoint(step), like)


def load_or_diagnose(workdir: Workdir, step: int, load: Callable[[], T]) -> T:
    """Returns `load()`. If that fails, raises DamagedCheckpoint where the files show damage, and else a UserError."""
    with failures.without_error_logs():
        try:
            return load()
        except (UserError, DamagedCheckpoint):
            raise
        except Exception as error:
            failure = error
        raise _diagnose(workdir.checkpoint(step), failure) from failure


def _diagnose(folder: epath.Path, failure: Exception) -> Exception:
    if failures.is_out_of_memory(failure):  # Checking the files would take more.
        return failures.load_failure(folder, failure)
    try:
        damage.check_files(folder)
    except DamagedCheckpoint as evidence:
        return evidence
    except Exception as obstacle:  # Orbax often hides this cause behind another.
        return failures.load_failure(folder, obstacle)
    return failures.load_failure(folder, failure)


def weights_at(workdir: Workdir, step: int) -> dict[str, np.ndarray]:
    """The trained weights that were validated at `step`."""
    import orbax.checkpoint.experimental.v1 as ocp

    if step not in workdir.steps():
        raise UserError(f"{workdir.path} has no checkpoint of step {step}. It has {workdir.steps() or 'none'}.")
    folder = workdir.checkpoint(step)

    def load() -> dict[str, np.ndarray]:
        expected = checkpoint_metadata(workdir, step).get("checksums", {}).get("average")
        stored = ocp.checkpointables_metadata(folder).metadata["average"]
        like = {name: np.empty(array.shape, np.float32) for name, array in stored.items()}
        weights = read_checkpoint(workdir, step, {"average": like})["average"]
        if checksum([weights[name] for name in sorted(weights)]) != expected:
            raise DamagedCheckpoint(folder, "its checksum is wrong")
        return weights

    try:
        return load_or_diagnose(workdir, step, load)
    except DamagedCheckpoint as error:
        raise UserError(f"{error} Choose another --step.") from None

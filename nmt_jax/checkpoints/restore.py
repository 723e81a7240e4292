"""Reads a workdir's Orbax checkpoints."""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from etils import epath

from nmt_jax.checkpoints import damage, failures
from nmt_jax.checkpoints.checksums import checksum
from nmt_jax.checkpoints.damage import DamagedCheckpoint
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.errors import UserError, argument, check_format
from nmt_jax.parallel import hosts

T = TypeVar("T")

CHECKPOINT_FORMAT_VERSION = 1


def checkpoint_metadata(workdir: Workdir, step: int) -> dict[str, Any]:
    """Returns the checksums and the progress that are saved beside the arrays."""
    folder = workdir.checkpoint(step)
    metadata = damage.read_record(folder)["custom_metadata"]
    if "format_version" not in metadata:
        raise DamagedCheckpoint(folder, "it states no format version")
    check_format(folder, metadata["format_version"], CHECKPOINT_FORMAT_VERSION)
    return metadata


def read_checkpoint(workdir: Workdir, step: int, abstract: dict[str, Any]) -> dict[str, Any]:
    """Reads the pytrees that `abstract` names. Each host reads alone, so one that meets damage leaves none waiting."""
    import orbax.checkpoint.experimental.v1 as ocp

    this_host_only = ocp.Context()
    # Orbax's barriers know a host by its id at the coordinator, as `hosts.index` does.
    this_host_only.multiprocessing.primary_host, this_host_only.multiprocessing.active_processes = (
        hosts.index(),
        {hosts.index()},
    )
    with this_host_only:
        return ocp.load_checkpointables(workdir.checkpoint(step), abstract)


def load_or_diagnose(workdir: Workdir, step: int, load: Callable[[], T]) -> T:
    """Returns `load()`. If that fails, raises DamagedCheckpoint where the files show damage, and else a UserError."""
    with failures.without_error_logs():
        try:
            return load()
        except (UserError, DamagedCheckpoint):
            raise
        except Exception as error:
            failure = error
        diagnosis = _diagnose(workdir.checkpoint(step), failure)
        failures.free_abandoned_reads(failure)
        raise diagnosis from failure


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
    """Returns the EMA weights that were validated at `step`."""
    import orbax.checkpoint.experimental.v1 as ocp

    if step not in workdir.steps():
        raise UserError(f"{workdir.path} has no checkpoint of step {step}. It has {workdir.steps() or 'none'}.")
    folder = workdir.checkpoint(step)

    def load() -> dict[str, np.ndarray]:
        expected = checkpoint_metadata(workdir, step).get("checksums", {}).get("average")
        stored = ocp.checkpointables_metadata(folder).metadata["average"]
        abstract = {name: np.empty(array.shape, np.float32) for name, array in stored.items()}
        weights = read_checkpoint(workdir, step, {"average": abstract})["average"]
        if checksum([weights[name] for name in sorted(weights)]) != expected:
            raise DamagedCheckpoint(folder, "its checksum is wrong")
        return weights

    try:
        return load_or_diagnose(workdir, step, load)
    except DamagedCheckpoint as error:
        raise UserError(f"{error} Choose another {argument('step')}.") from None

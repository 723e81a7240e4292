"""Reads a workdir's Orbax checkpoints."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from nmt_jax import hosts
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.checksums import checksum
from nmt_jax.errors import UserError, check_format, first_cause

CHECKPOINT_FORMAT_VERSION = 1


class DamagedCheckpoint(Exception):
    """Names the folder and the cause."""


def about_checkpoint(workdir: Workdir, step: int) -> dict[str, Any]:
    """The checksums and the progress that are saved beside the arrays."""
    import orbax.checkpoint.experimental.v1 as ocp

    about: Any = ocp.checkpointables_metadata(workdir.checkpoint(step)).custom_metadata
    check_format(workdir.checkpoint(step), about["format_version"], CHECKPOINT_FORMAT_VERSION)
    return about


def read_checkpoint(workdir: Workdir, step: int, like: dict[str, Any]) -> dict[str, Any]:
    """Each host reads by itself, so that one which meets a damaged file does not leave the others waiting."""
    import orbax.checkpoint.experimental.v1 as ocp

    alone = ocp.Context()
    alone.multiprocessing.primary_host, alone.multiprocessing.active_processes = hosts.index(), {hosts.index()}
    with alone:
        return ocp.load_checkpointables(workdir.checkpoint(step), like)


@contextlib.contextmanager
def reading_checkpoint(workdir: Workdir, step: int) -> Iterator[None]:
    try:
        yield
    except UserError:
        raise
    except Exception as error:  # Orbax and TensorStore have no common type for a damaged file.
        raise DamagedCheckpoint(f"{workdir.checkpoint(step)} is damaged ({str(first_cause(error))[:200]}).") from None


def weights_at(workdir: Workdir, step: int) -> dict[str, np.ndarray]:
    """The trained weights that were validated at `step`."""
    import orbax.checkpoint.experimental.v1 as ocp

    if step not in workdir.steps():
        raise UserError(f"{workdir.path} has no checkpoint of step {step}. It has {workdir.steps() or 'none'}.")
    try:
        with reading_checkpoint(workdir, step):
            expected = about_checkpoint(workdir, step)["checksums"]["average"]
            stored = ocp.checkpointables_metadata(workdir.checkpoint(step)).metadata["average"]
            like = {name: np.empty(array.shape, np.float32) for name, array in stored.items()}
            weights = read_checkpoint(workdir, step, {"average": like})["average"]
            if checksum([weights[name] for name in sorted(weights)]) != expected:
                raise ValueError("its checksum is wrong")
    except DamagedCheckpoint as error:
        raise UserError(f"{error} Choose another --step.") from None
    return weights

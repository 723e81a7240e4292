"""Tells the user why Orbax could not load or save a checkpoint whose files are not at fault."""

import contextlib
import gc
import logging
import re
import traceback
from collections.abc import Iterator

from etils import epath

from nmt_jax.errors import Outage, UserError
from nmt_jax.io import paths

# TensorStore raises ValueError, and XLA RuntimeError, for all of these. Only the message tells them apart.
_NO_ROOM = re.compile(r"No space left on device|Disk quota exceeded|File too large")
_NO_MEMORY = re.compile(
    r"MemoryError|Out of memory|Cannot allocate memory|not enough memory|bad_alloc|JaxRuntimeError: RESOURCE_EXHAUSTED"
)
_NO_PERMISSION = re.compile(r"Permission ?(Error|denied)|PERMISSION_DENIED|UNAUTHENTICATED|Forbidden|Read-only file")
_NO_CONNECTION = re.compile(
    r"UNAVAILABLE|DEADLINE_EXCEEDED|retry attempts failed|Timeout\w*:|Connection\w*Error|Stale file handle"
    r"|Input/output error"
)
_STORAGE_CLIENTS = ("gcsfs", "aiohttp", "google", "requests")


def is_out_of_memory(error: BaseException) -> bool:
    return bool(_NO_MEMORY.search(_describe(error)))


def load_failure(folder: epath.Path, error: BaseException) -> UserError:
    """Returns the error for a failed load. launch/tpu.sh keeps the TPU when it sees "No checkpoint was changed"."""
    kind, cause, remedy = _explain(folder, error)
    return kind(f"{folder} could not be loaded ({cause}). No checkpoint was changed. {remedy}")


def save_failure(folder: epath.Path, error: BaseException) -> UserError:
    kind, cause, remedy = _explain(folder, error)
    return kind(f"A checkpoint could not be saved in {folder} ({cause}). The earlier ones are whole. {remedy}")


@contextlib.contextmanager
def without_error_logs() -> Iterator[None]:
    """Silences Orbax and its libraries, which log a failure with tracebacks several times before they raise it."""

    def is_below_error(record: logging.LogRecord) -> bool:
        return record.levelno < logging.ERROR

    with contextlib.ExitStack() as stack:
        for logger in map(logging.getLogger, ("absl", "asyncio", "gcsfs")):
            logger.addFilter(is_below_error)
            stack.callback(logger.removeFilter, is_below_error)
        yield


def free_abandoned_reads(error: BaseException) -> None:
    """Frees the asyncio tasks and the arrays of the load that raised `error`. Call it inside `without_error_logs`.

    Left to the garbage collector, each task logs a traceback at some later time, which can even crash Python 3.11.
    """
    for link in _chain(error):
        traceback.clear_frames(link.__traceback__)
    gc.collect()


def _explain(folder: epath.Path, error: BaseException) -> tuple[type[UserError], str, str]:
    """Returns the kind of error to raise, the cause in brief, and the remedy."""
    chain, description = list(_chain(error)), _describe(error)
    root = chain[-1]
    cause = f"{type(root).__name__}: {' '.join(str(root).split())}".removesuffix(": ")[:300]
    again = "and run the same command again."
    if no_room := _NO_ROOM.search(description):
        return UserError, no_room[0], f"Make room, {again}"
    if _NO_MEMORY.search(description):
        return UserError, "out of memory", f"Free some, or use more devices with a higher mesh.fsdp, {again}"
    if _NO_PERMISSION.search(description):
        return UserError, "permission denied", f"Give this account access to the folder and all in it, {again}"
    from_storage = any(
        isinstance(link, OSError) or type(link).__module__.startswith(_STORAGE_CLIENTS) for link in chain
    )
    if _NO_CONNECTION.search(description) or (from_storage and paths.in_bucket(folder)):
        return Outage, cause, f"Check the storage and the other hosts, {again}"
    if from_storage or "os_error_code" in description:
        return UserError, cause, f"Check the disk and this process's limits, {again}"
    remedy = "Unless config.json or your own architecture was edited, this is a bug in nmt-jax or Orbax."
    return UserError, cause, f"{remedy} Please report it."


def _describe(error: BaseException) -> str:
    return "\n".join(f"{type(link).__name__}: {link}" for link in _chain(error))


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yields `error`, and then each error that led to it."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__

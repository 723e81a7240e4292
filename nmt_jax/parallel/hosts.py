"""Several processes that run one command: joining them, and what they must agree on outside their programs.

Host 0, the lead, reads the user's text, writes the files and keeps the clock. Messages go through the key-value store
of JAX's coordinator and not through the devices, so they can wait for hours and do not hold up a running step.
A program that spans hosts must be compiled on all of them, never inside `from_lead`: XLA shares out GPU autotuning.
Every host must make the same calls in the same order. With one host, each call is a plain one.
"""

import functools
import itertools
import json
import logging
import os
import re
import sys
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

from nmt_jax.errors import Outage, UserError, as_user_error
from nmt_jax.io import paths

log = logging.getLogger(__name__)

T = TypeVar("T")

_HEARTBEAT_SECONDS = 60  # A host that is silent for this long is dead, and the others exit.
_WAKING_MS = 5_000
_LEAVING_MS = 10_000
_MESSAGES_KEPT = 32
_numbers = itertools.count()


def initialize(coordinator: str | None = None, processes: int | None = None, process: int | None = None) -> None:
    """Joins the hosts given by hand, or else those of a Slurm step or a TPU pod. Call before JAX runs anything."""
    import jax

    if not jax.distributed.is_initialized() and processes != 1:
        options = _by_hand(coordinator, processes, process) or _detected()
        if options is None:
            return
        # `Interrupts` takes SIGTERM and Ctrl-C alike. JAX's service would swallow SIGTERM until training starts.
        jax.config.update("jax_enable_preemption_service", False)
        try:
            jax.distributed.initialize(**options, heartbeat_timeout_seconds=_HEARTBEAT_SECONDS)
        except (RuntimeError, ValueError) as error:
            raise Outage(
                f"The hosts could not be joined ({str(error)[:300]}). Start the command on every host. From Python, "
                "call jax.distributed.initialize() before any other use of JAX."
            ) from None
    if count() > 1:
        if not is_primary():
            logging.getLogger("nmt_jax").setLevel(logging.ERROR)
        _disable_compilation_cache_on_disk()


def count() -> int:
    return sys.modules["jax"].process_count() if _joined() else 1


def index() -> int:
    """This host's id at the coordinator: a pod's worker number, a Slurm task's rank, or `--process_id`.

    A TPU numbers `jax.process_index()` by the place of the host's chips in the slice, so the two can differ.
    """
    return _coordination().process_id if count() > 1 else 0


def is_primary() -> bool:
    return index() == 0


def from_primary(function: Callable[[], T]) -> T:
    """Runs `function` on the lead. Every host gets its result, which must be JSON, or its error."""
    if count() == 1:
        return function()
    number = next(_numbers)
    if number % _MESSAGES_KEPT == 0:
        _collect(number, "here", None)
        if is_primary():  # All have come this far, so they have read the earlier messages.
            _client().key_value_delete(f"nmt-jax/{number // _MESSAGES_KEPT - 1}/")
    key = _key(number, "lead")
    if is_primary():
        attempt: tuple[Any, Any] = None, ("Host 0 has stopped. Start all hosts again.", True)
        try:
            attempt = _attempt(function)
        finally:
            _client().key_value_set(key, json.dumps(attempt))
    value, error = _receive(key)
    if error:
        raise _error(*error)
    return value


def on_each_host(function: Callable[[], T]) -> T:
    """Runs `function` on every host. If it fails on one, it fails on all."""
    if count() == 1:
        return function()
    value, error = _attempt(function)
    if errors := [(host, found) for host, found in enumerate(all_gather(error)) if found]:
        host, (cause, passes) = errors[0]
        raise _error(cause if len(errors) == count() else f"On host {host}: {cause}", passes)
    return value


def all_gather(value: T) -> list[T]:
    """Each host's `value`, which must be JSON."""
    if count() == 1:
        return [value]
    values = _collect(next(_numbers), "each", value)
    return from_primary(lambda: values)


def stream_from_primary(items: Callable[[], Iterator[T]]) -> Iterator[T]:
    """What `items()` yields on the lead, none of which may be None."""
    mine = functools.cache(items)  # Called within `from_lead`, so that its errors reach every host.
    return iter(lambda: from_primary(lambda: next(mine(), None)), None)


class Alarm:
    """Any host can ring it without waiting for the others."""

    def __init__(self) -> None:
        self._key, self._rung = f"nmt-jax/alarms/{next(_numbers)}", False

    def ring(self) -> None:
        if count() > 1 and not self._rung:
            _client().key_value_set(f"{self._key}/{index()}", "rung")
        self._rung = True

    def has_rung(self) -> bool:
        return self._rung or (count() > 1 and bool(_client().key_value_dir_get(self._key)))


def shutdown(status: int) -> None:
    """Ends a process that has failed alone, which JAX would keep waiting for hosts that are waiting for it."""
    if status and count() > 1:
        try:
            _client().wait_at_barrier("nmt-jax/leaving", _LEAVING_MS)
        except RuntimeError:
            sys.stderr.flush()
            os._exit(status)


def is_lost_peer(error: Exception) -> bool:
    signs = re.compile(r"Gloo|NCCL|[Cc]oordination service|UNAVAILABLE|DEADLINE_EXCEEDED")
    return count() > 1 and bool(signs.search(str(error)))


def _joined() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def _by_hand(coordinator: str | None, processes: int | None, process: int | None) -> dict[str, Any] | None:
    if (coordinator, processes, process) == (None, None, None):
        return None
    port = (coordinator or "").rpartition(":")[2]
    if not (port.isdecimal() and port != coordinator and process is not None and 0 <= process < (processes or 0)):
        raise UserError(
            "Hosts that are joined by hand each need --coordinator_address=HOST:PORT, of process 0, "
            "--num_processes=N, and a --process_id of their own from 0 to N - 1."
        )
    numbers = {"num_processes": processes, "process_id": process}
    return {"coordinator_address": coordinator, **numbers, "cluster_detection_method": "deactivate"}


def _detected() -> dict[str, Any] | None:
    """Reads only the environment, so that no machine but a TPU's asks a cloud's metadata service."""
    if int(os.environ.get("SLURM_STEP_NUM_TASKS") or 1) > 1:
        options: dict[str, Any] = {"cluster_detection_method": "slurm"}
        if "JAX_LOCAL_DEVICE_IDS" not in os.environ and (gpus := _gpus_of_slurm_task()) is not None:
            options["local_device_ids"] = gpus
        return options
    has_tpu = "TPU_ML_PLATFORM" in os.environ and "tpu" in (os.environ.get("JAX_PLATFORMS") or "tpu")  # JAX sets it.
    return {} if has_tpu and "," in os.environ.get("TPU_WORKER_HOSTNAMES", ",") else None


def _gpus_of_slurm_task() -> list[int] | None:
    """This task's share of the GPUs that it can see. An empty list stands for all of them.

    None leaves the choice to JAX, which takes GPU `SLURM_LOCALID` alone. That suits only one task for each GPU, with
    all of a node's GPUs visible to each.
    """
    tasks = _slurm_tasks_on_node()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES") or os.environ.get("ROCR_VISIBLE_DEVICES") or ""
    visible = 0 if listed in ("", "NoDevFiles") else len(listed.split(","))
    if tasks == 1:
        return list(range(visible))
    if not (tasks and visible):
        return None
    if visible == 1:
        return [0]
    on_node = max(visible, int(os.environ.get("SLURM_GPUS_ON_NODE") or 0))
    per_task = re.search(r"(\d+)$", os.environ.get("SLURM_GPUS_PER_TASK", ""))
    per_task = per_task or re.search(r"gres[/:]gpu[^,]*[:=](\d+)", os.environ.get("SLURM_TRES_PER_TASK", ""))
    share = min(visible, int(per_task[1]) if per_task else on_node // tasks)
    if not share:
        raise UserError(f"Slurm started {tasks} tasks on a node with {on_node} GPUs. Give at most one task a GPU.")
    local_id = int(os.environ.get("SLURM_LOCALID") or 0)
    if local_id == 0 and share * tasks < on_node:
        log.warning("%d tasks use %d of this node's %d GPUs. Give one task a GPU.", tasks, share * tasks, on_node)
    return [(local_id * share + offset) % visible for offset in range(share)]


def _slurm_tasks_on_node() -> int | None:
    """Slurm lists the count for each node of the step, with repeats folded: `2(x3),1` is 2, 2, 2, 1."""
    layout = os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get("SLURM_TASKS_PER_NODE", "")
    counts = [
        int(tasks) for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", layout) for _ in range(int(nodes or 1))
    ]
    node = int(os.environ.get("SLURM_NODEID") or 0)
    return counts[node] if node < len(counts) else None


def _disable_compilation_cache_on_disk() -> None:
    """Makes all hosts compile every program, unless they read one cache in a bucket.

    Only process 0 writes JAX's cache. On a disk that the others do not share, it would skip a compilation for which
    they await its part of the autotuning.
    """
    import jax
    from jax.experimental.compilation_cache import compilation_cache

    folder = jax.config.values["jax_compilation_cache_dir"]
    if not folder or paths.in_bucket(folder) or not jax.config.values["jax_enable_compilation_cache"]:
        return
    if "JAX_COMPILATION_CACHE_DIR" in os.environ:
        log.info("Several hosts use a compilation cache only in a bucket, so %s is not used.", folder)
    jax.config.update("jax_enable_compilation_cache", False)
    compilation_cache.reset_cache()  # JAX remembers whether the cache was on at its first compilation.


def _coordination() -> Any:
    from jax._src import distributed  # JAX has no public name for it.

    return distributed.global_state


def _client() -> Any:
    return _coordination().client


def _key(number: int, name: str) -> str:
    return f"nmt-jax/{number // _MESSAGES_KEPT}/{number}/{name}"


def _receive(key: str) -> Any:
    """Waits without limit. It wakes now and then, for Python takes no Ctrl-C while it waits."""
    while True:
        try:
            return json.loads(_client().blocking_key_value_get(key, _WAKING_MS))
        except RuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise


def _collect(number: int, name: str, value: Any) -> list[Any]:
    """The lead waits for every host's `value`, and returns them. The others go on."""
    keys = [_key(number, f"{name}-{host}") for host in range(count())]
    _client().key_value_set(keys[index()], json.dumps(value))
    return [_receive(key) for key in keys if is_primary()]


def _attempt(function: Callable[[], Any]) -> tuple[Any, tuple[str, bool] | None]:
    """The result, or the arguments of `_error`."""
    try:
        return function(), None
    except (UserError, OSError) as caught:
        error = as_user_error(caught)
        return None, (str(error), isinstance(error, Outage))


def _error(message: str, is_outage: bool) -> UserError:
    return Outage(message) if is_outage else UserError(message)

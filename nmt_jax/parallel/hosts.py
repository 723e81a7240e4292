"""Several processes that run one command: joining them, and what they must agree on outside their programs.

Host 0, the primary host, reads the user's text, writes the files and keeps the clock. Messages go through the
key-value store of JAX's coordinator and not through the devices, so they can wait for hours and do not hold up a step.
A program that spans hosts must be compiled on all of them, never inside `from_primary`: XLA shares out GPU autotuning.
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

from nmt_jax.errors import Outage, UserError, argument, as_user_error
from nmt_jax.io import paths
from nmt_jax.parallel import coordinator

log = logging.getLogger(__name__)

T = TypeVar("T")

_HEARTBEAT_SECONDS = 60  # A host that is silent for this long is dead, and the others exit.
_WAKING_MS = 5_000
_LEAVING_MS = 10_000
_MESSAGES_KEPT = 32
_message_numbers = itertools.count()


def initialize(address: str | None = None, processes: int | None = None, process: int | None = None) -> None:
    """Joins the hosts given by hand, or else those of a Slurm step or a TPU pod. Call before JAX runs anything."""
    import jax

    if not jax.distributed.is_initialized() and processes != 1:
        options = _explicit_options(address, processes, process) or _detected_options()
        if options is None:
            return
        # `SaveOnSignal` takes SIGTERM and Ctrl-C alike. JAX's service would swallow SIGTERM until training starts.
        jax.config.update("jax_enable_preemption_service", False)
        try:
            jax.distributed.initialize(**options, heartbeat_timeout_seconds=_HEARTBEAT_SECONDS)
        except (RuntimeError, ValueError) as error:
            raise Outage(
                f"The hosts could not be joined ({str(error)[:300]}). Start the command on every host. From Python, "
                "call jax.distributed.initialize() before any other use of JAX."
            ) from None
    prepare_joined_hosts()


def prepare_joined_hosts() -> None:
    """If there are several hosts, leaves the log to the primary one, and makes all of them compile alike."""
    if count() > 1:
        if not is_primary():
            logging.getLogger("nmt_jax").setLevel(logging.ERROR)
        _disable_compilation_cache_on_disk()


def count() -> int:
    """Returns the number of hosts, without importing JAX."""
    return sys.modules["jax"].process_count() if _is_joined() else 1


def index() -> int:
    """Returns this host's id at the coordinator: a pod's worker number, a Slurm task's rank, or the one given by hand.

    A TPU numbers `jax.process_index()` by the place of the host's chips in the slice, so the two can differ.
    """
    return coordinator.process_id() if count() > 1 else 0


def is_primary() -> bool:
    return index() == 0


def from_primary(function: Callable[[], T]) -> T:
    """Runs `function` on the primary host. Every host gets its result, which must be JSON, or its error."""
    if count() == 1:
        return function()
    number = next(_message_numbers)
    if number % _MESSAGES_KEPT == 0:
        _collect(number, "here", None)
        if is_primary():  # All have come this far, so they have read the earlier messages.
            coordinator.client().key_value_delete(f"nmt-jax/{number // _MESSAGES_KEPT - 1}/")
    key = _key(number, "primary")
    if is_primary():
        attempt: tuple[Any, Any] = None, ("Host 0 has stopped. Start all hosts again.", True)
        try:
            attempt = _attempt(function)
        finally:
            coordinator.client().key_value_set(key, json.dumps(attempt))
    value, error = _receive(key)
    if error:
        raise _error(*error)
    return value


def on_each_host(function: Callable[[], T]) -> T:
    """Runs `function` on every host. If it fails on one, it fails on all."""
    if count() == 1:
        return function()
    value, error = _attempt(function)
    if errors := [(host, failure) for host, failure in enumerate(all_gather(error)) if failure]:
        host, (cause, is_outage) = errors[0]
        raise _error(cause if len(errors) == count() else f"On host {host}: {cause}", is_outage)
    return value


def all_gather(value: T) -> list[T]:
    """Returns each host's `value`, which must be JSON."""
    if count() == 1:
        return [value]
    values = _collect(next(_message_numbers), "each", value)
    return from_primary(lambda: values)


def barrier() -> None:
    """Waits until every host has come this far."""
    all_gather(None)


def stream_from_primary(items: Callable[[], Iterator[T]]) -> Iterator[T]:
    """Yields on every host what `items()` yields on the primary host. No item may be None."""
    cached_items = functools.cache(items)  # Called within `from_primary`, so that its errors reach every host.
    return iter(lambda: from_primary(lambda: next(cached_items(), None)), None)


def led_by_primary(job: Callable[[Callable[..., Any]], T], joint: Callable[..., Any]) -> T:
    """Runs `job` on the primary host. Each time it calls its argument, all hosts call `joint` with the same arguments.

    Those must be JSON, as must the result of `job`, which every host gets.
    """
    if count() == 1:
        return job(joint)
    attempt: tuple[Any, Any] = None, None
    if is_primary():
        try:
            attempt = _attempt(lambda: job(lambda *arguments: joint(*from_primary(lambda: arguments))))
        finally:
            from_primary(lambda: None)
    else:
        while (arguments := from_primary(list[Any])) is not None:
            joint(*arguments)
    value, error = from_primary(lambda: attempt)
    if error:
        raise _error(*error)
    return value


class SharedFlag:
    """A flag that any host can set, and any can read, without waiting for the others."""

    def __init__(self) -> None:
        self._key, self._is_set = f"nmt-jax/flags/{next(_message_numbers)}", False

    def set(self) -> None:
        if count() > 1 and not self._is_set:
            coordinator.client().key_value_set(f"{self._key}/{index()}", "set")
        self._is_set = True

    def is_set(self) -> bool:
        return self._is_set or (count() > 1 and bool(coordinator.client().key_value_dir_get(self._key)))


def shutdown(status: int) -> None:
    """Ends a process that has failed alone, which JAX would keep waiting for hosts that are waiting for it."""
    if status and count() > 1:
        try:
            coordinator.client().wait_at_barrier("nmt-jax/leaving", _LEAVING_MS)
        except RuntimeError:
            sys.stderr.flush()
            os._exit(status)


def is_lost_peer(error: Exception) -> bool:
    """Returns whether `error` says that another host has stopped."""
    signs = re.compile(r"Gloo|NCCL|[Cc]oordination service|UNAVAILABLE|DEADLINE_EXCEEDED")
    return count() > 1 and bool(signs.search(str(error)))


def _is_joined() -> bool:
    return "jax" in sys.modules and sys.modules["jax"].distributed.is_initialized()


def _explicit_options(address: str | None, processes: int | None, process: int | None) -> dict[str, Any] | None:
    if (address, processes, process) == (None, None, None):
        return None
    port = (address or "").rpartition(":")[2]
    if not (port.isdecimal() and port != address and process is not None and 0 <= process < (processes or 0)):
        raise UserError(
            f"Hosts that are joined by hand each need {argument('coordinator_address', 'HOST:PORT')}, of process 0, "
            f"{argument('num_processes', 'N')}, and a {argument('process_id')} of their own from 0 to N - 1."
        )
    numbers = {"num_processes": processes, "process_id": process}
    return {"coordinator_address": address, **numbers, "cluster_detection_method": "deactivate"}


def _detected_options() -> dict[str, Any] | None:
    """Returns the options for a Slurm step or a pod. It reads only the environment, and asks no metadata service."""
    if int(os.environ.get("SLURM_STEP_NUM_TASKS") or 1) > 1:
        options: dict[str, Any] = {"cluster_detection_method": "slurm"}
        if "JAX_LOCAL_DEVICE_IDS" not in os.environ and (gpus := _gpus_of_slurm_task()) is not None:
            options["local_device_ids"] = gpus
        return options
    has_tpu = "TPU_ML_PLATFORM" in os.environ and "tpu" in (os.environ.get("JAX_PLATFORMS") or "tpu")  # JAX sets it.
    return {} if has_tpu and "," in os.environ.get("TPU_WORKER_HOSTNAMES", ",") else None


def _gpus_of_slurm_task() -> list[int] | None:
    """Returns this task's share of the GPUs that it can see. An empty list stands for all of them.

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
    """Returns how many tasks this node has. Slurm lists each node's count, with repeats folded as in `2(x3),1`."""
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


def _key(number: int, name: str) -> str:
    return f"nmt-jax/{number // _MESSAGES_KEPT}/{number}/{name}"


def _receive(key: str) -> Any:
    """Waits without limit for the value of `key`. It wakes now and then, because a wait takes no Ctrl-C."""
    while True:
        try:
            return json.loads(coordinator.client().blocking_key_value_get(key, _WAKING_MS))
        except RuntimeError as error:
            if "DEADLINE_EXCEEDED" not in str(error):
                raise


def _collect(number: int, name: str, value: Any) -> list[Any]:
    """On the primary host, waits for every host's `value` and returns them all. The others only send theirs."""
    keys = [_key(number, f"{name}-{host}") for host in range(count())]
    coordinator.client().key_value_set(keys[index()], json.dumps(value))
    return [_receive(key) for key in keys if is_primary()]


def _attempt(function: Callable[[], Any]) -> tuple[Any, tuple[str, bool] | None]:
    """Returns the result of `function`, or else the arguments of `_error`."""
    try:
        return function(), None
    except (UserError, OSError) as caught:
        error = as_user_error(caught)
        return None, (str(error), isinstance(error, Outage))


def _error(message: str, is_outage: bool) -> UserError:
    return Outage(message) if is_outage else UserError(message)

"""The one use of a private part of JAX: the client of its coordination service, which has no public name."""

from typing import Any


def client() -> Any:
    """Returns the client, with its key-value store and barriers. It is None until the hosts are joined."""
    return _global_state().client


def process_id() -> int:
    """Returns the id under which this process joined the coordinator."""
    return _global_state().process_id


def _global_state() -> Any:
    from jax._src import distributed

    return distributed.global_state

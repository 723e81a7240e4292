"""Groups a stream into windows: large enough to sort by length, and small enough to keep memory level."""

import dataclasses
import itertools
import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

from nmt_jax import hosts
from nmt_jax.records import Example

T = TypeVar("T")

_ITEMS = 4096
_CHARACTERS = 2_000_000
_PAUSE = 0.02  # Seconds without a line, after which the writer is taken to be waiting for an answer.


def in_windows(items: Iterable[T]) -> Iterator[list[T]]:
    items = iter(items)
    while window := list(itertools.islice(items, _ITEMS)):
        yield window


def examples_from_lead(corpus: Callable[[], Iterable[Example]]) -> Iterator[list[Example]]:
    """Windows of what `corpus()` yields on the lead host, on every host."""
    if hosts.count() == 1:
        return in_windows(corpus())
    windows = hosts.stream_from_lead(lambda: in_windows(map(dataclasses.asdict, corpus())))
    return ([Example(**fields) for fields in window] for window in windows)


def as_they_come(lines: Iterable[T]) -> Iterator[list[T]]:
    """Windows that never wait for a line that has not been written. Lines before an error are yielded first."""
    waiting: queue.Queue[Any] = queue.Queue(maxsize=64)

    def read() -> None:
        try:
            for line in lines:
                waiting.put(line)
            waiting.put(None)
        except Exception as error:
            waiting.put(error)

    threading.Thread(target=read, daemon=True).start()
    window: list[Any] = []
    size = 0
    while True:
        try:
            item = waiting.get(timeout=_PAUSE if window else None)
        except queue.Empty:
            item = queue.Empty
        if isinstance(item, str | dict):
            window.append(item)
            size += len(item if isinstance(item, str) else repr(item))
            if len(window) < _ITEMS and size < _CHARACTERS:
                continue
        if window:
            yield window
            window, size = [], 0
        if isinstance(item, Exception):
            raise item
        if item is None:
            return

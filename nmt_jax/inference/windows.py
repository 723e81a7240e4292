"""Groups a stream into windows: large enough to sort by length, and small enough to keep memory level."""

import dataclasses
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any, TypeVar

from nmt_jax.parallel import hosts
from nmt_jax.records import Example

T = TypeVar("T")

_ITEMS = 4096
_CHARACTERS = 2_000_000
_PAUSE = 0.02  # Seconds without a line, after which the writer is taken to be waiting for an answer.


def in_windows(items: Iterable[T]) -> Iterator[list[T]]:
    """Groups `items` into lists that are bounded both in items and in characters."""
    window, characters = [], 0
    for item in items:
        window.append(item)
        characters += _characters(item)
        if _is_full(window, characters):
            yield window
            window, characters = [], 0
    if window:
        yield window


def _is_full(window: Sized, characters: int) -> bool:
    return len(window) >= _ITEMS or characters >= _CHARACTERS


def _characters(item: object) -> int:
    """The length of all the text in a line, a pair, a dict of streams or an `Example`."""
    if isinstance(item, str):
        return len(item)
    if isinstance(item, Example):
        return _characters(item.streams)
    if isinstance(item, Mapping):
        return sum(map(_characters, item.values()))
    return sum(map(_characters, item)) if isinstance(item, tuple | list) else 0


def examples_from_primary(corpus: Callable[[], Iterable[Example]]) -> Iterator[list[Example]]:
    """Windows of what `corpus()` yields on the lead host, on every host."""
    if hosts.count() == 1:
        return in_windows(corpus())
    windows = hosts.stream_from_primary(lambda: in_windows(map(dataclasses.asdict, corpus())))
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
            size += _characters(item)
            if not _is_full(window, size):
                continue
        if window:
            yield window
            window, size = [], 0
        if isinstance(item, Exception):
            raise item
        if item is None:
            return

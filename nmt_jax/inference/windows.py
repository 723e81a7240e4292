"""Groups a stream into windows: large enough to sort by length, and small enough to keep memory level."""

import dataclasses
import queue
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from typing import Any, TypeVar

from nmt_jax.inference.request import Line, Request
from nmt_jax.parallel import hosts
from nmt_jax.records import Example

T = TypeVar("T")

_MAX_ITEMS = 4096
_MAX_CHARACTERS = 2_000_000
_PAUSE_SECONDS = 0.02  # After this long without a line, the writer is taken to be waiting for an answer.


def in_windows(items: Iterable[T]) -> Iterator[list[T]]:
    """Groups `items` into lists that are bounded both in items and in characters."""
    window, characters = [], 0
    for item in items:
        window.append(item)
        characters += _count_characters(item)
        if _is_full(window, characters):
            yield window
            window, characters = [], 0
    if window:
        yield window


def in_live_windows(lines: Iterable[Line]) -> Iterator[list[Any]]:
    """Like `in_windows`, but a window never waits for a line that is not yet written, as a pipe's may not be.

    The lines before an error are yielded first.
    """
    arrived: queue.Queue[Any] = queue.Queue(maxsize=64)

    def read() -> None:
        try:
            for line in lines:
                arrived.put(line)
            arrived.put(None)
        except Exception as error:
            arrived.put(error)

    threading.Thread(target=read, daemon=True).start()
    window: list[Any] = []
    characters = 0
    while True:
        try:
            item = arrived.get(timeout=_PAUSE_SECONDS if window else None)
        except queue.Empty:
            item = queue.Empty
        if isinstance(item, str | Mapping):
            window.append(item)
            characters += _count_characters(item)
            if not _is_full(window, characters):
                continue
        if window:
            yield window
            window, characters = [], 0
        if isinstance(item, Exception):
            raise item
        if item is None:
            return


def examples_from_primary(corpus: Callable[[], Iterable[Example]]) -> Iterator[list[Example]]:
    """Yields, on every host, windows of what `corpus()` yields on the primary host."""
    if hosts.count() == 1:
        return in_windows(corpus())
    windows = hosts.stream_from_primary(lambda: in_windows(map(dataclasses.asdict, corpus())))
    return ([Example(**fields) for fields in window] for window in windows)


def _is_full(window: Sized, characters: int) -> bool:
    return len(window) >= _MAX_ITEMS or characters >= _MAX_CHARACTERS


def _count_characters(item: object) -> int:
    """Returns the length of all the text in a line, a pair, a dict of streams, a `Request` or an `Example`."""
    if isinstance(item, str):
        return len(item)
    if isinstance(item, Request):
        return _count_characters(item.text) + (0 if item.is_plain else _count_characters((item.prefix, item.streams)))
    if isinstance(item, Example):
        return _count_characters(item.streams)
    if isinstance(item, Mapping):
        return sum(map(_count_characters, item.values()))
    return sum(map(_count_characters, item)) if isinstance(item, tuple | list) else 0

"""Warnings about lines: the first few of each kind by number, then a count."""

import collections
import logging
from collections.abc import Callable

log = logging.getLogger(__name__)

_NAMED = 5


class Notices:
    def __init__(self, name: Callable[[int], str] = "Line {}".format) -> None:
        self._name = name
        self._counts: collections.Counter[str] = collections.Counter()
        self._latest: dict[str, int] = {}

    def add(self, line: int, notice: str) -> None:
        if self._latest.get(notice) == line:  # Another of its sentences.
            return
        self._latest[notice] = line
        self._counts[notice] += 1
        if self._counts[notice] <= _NAMED:
            log.warning("%s: %s", self._name(line), notice)

    def close(self) -> None:
        for notice, count in self._counts.items():
            if count > _NAMED:
                log.warning("%d lines in all: %s", count, notice)

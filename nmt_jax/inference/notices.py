"""Warnings about lines: the first few of each kind by number, then a list of the rest."""

import collections
import logging
from collections.abc import Callable

log = logging.getLogger(__name__)

_NAMED, _LISTED = 5, 1000


class Notices:
    def __init__(self, name: Callable[[int], str] = "Line {}".format) -> None:
        self._name = name
        self._counts: collections.Counter[str] = collections.Counter()
        self._rest: dict[str, list[str]] = collections.defaultdict(list)
        self._latest: dict[str, int] = {}

    def add(self, line: int, notice: str) -> None:
        if self._latest.get(notice) == line:  # Another of its sentences.
            return
        self._latest[notice] = line
        self._counts[notice] += 1
        if self._counts[notice] <= _NAMED:
            log.warning("%s: %s", self._name(line), notice)
        elif self._counts[notice] <= _LISTED:
            self._rest[notice].append(self._name(line).removeprefix("Line "))

    def close(self) -> None:
        for notice, count in self._counts.items():
            if count > _NAMED:
                rest = ", ".join(dict.fromkeys(self._rest[notice])) + " and more" * (count > _LISTED)
                log.warning("%d lines in all: %s The others are %s.", count, notice, rest)


class Held(Notices):
    """Keeps them by line, and tells nothing."""

    def __init__(self) -> None:
        self.by_line: dict[int, list[str]] = collections.defaultdict(list)

    def add(self, line: int, notice: str) -> None:
        self.by_line[line].append(notice)

"""Logs warnings about lines: the first few of each message with their place, and then a summary of the rest."""

import collections
import contextlib
import contextvars
import logging
from collections.abc import Callable, Iterable, Iterator

from nmt_jax.records import Issue

log = logging.getLogger(__name__)

_MAX_LOGGED = 5  # Of one message, before the rest wait for the summary.
_MAX_LISTED = 1000  # In the summary.
# For the kinds of issue whose messages quote a word, and so differ from line to line.
_SUMMARIES = {
    "name": "a name is changed or missing in the translation.",
    "spelling": "a word that the model has never seen was read as another.",
}
_is_silenced = contextvars.ContextVar("is_silenced", default=False)


@contextlib.contextmanager
def silenced() -> Iterator[None]:
    """Drops the warnings of this thread, while it translates lines that are not for its log."""
    token = _is_silenced.set(True)
    try:
        yield
    finally:
        _is_silenced.reset(token)


def is_silenced() -> bool:
    return _is_silenced.get()


class Notices:
    """The warnings of one input. `name` gives the place of a line number."""

    def __init__(self, name: Callable[[int], str] = "Line {}".format) -> None:
        self._name = name
        self._counts: collections.Counter[str] = collections.Counter()
        self._unlogged: dict[str, list[str]] = collections.defaultdict(list)
        self._last_line: dict[str, int] = {}

    def add(self, line: int, message: str, summary: str = "") -> None:
        """Warns of a line. Messages with one `summary` count as the same."""
        summary = summary or message
        if _is_silenced.get() or self._last_line.get(summary) == line:  # It may be about another part of the line.
            return
        self._last_line[summary] = line
        self._counts[summary] += 1
        if self._counts[summary] <= _MAX_LOGGED:
            log.warning("%s: %s", self._name(line), message)
        elif self._counts[summary] <= _MAX_LISTED:
            self._unlogged[summary].append(self._name(line).removeprefix("Line "))

    def add_issues(self, line: int, issues: Iterable[Issue]) -> None:
        for issue in issues:
            self.add(line, issue.message, _SUMMARIES.get(issue.kind, ""))

    def close(self) -> None:
        """Logs the summaries."""
        for message, count in self._counts.items():
            if count > _MAX_LOGGED:
                lines = ", ".join(dict.fromkeys(self._unlogged[message]))
                more = " and more" if count > _MAX_LISTED else ""
                log.warning("%d lines in all: %s The others are %s%s.", count, message, lines, more)

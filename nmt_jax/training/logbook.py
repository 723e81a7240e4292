"""Copies the log to a run's train.log."""

import logging
import logging.handlers
import sys

from etils import epath


class _File(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """A full disk is reported by the next write that the run cannot do without."""


class Logbook(logging.handlers.MemoryHandler):
    """Holds lines back until `write_to`, so that a command which is refused leaves nothing behind."""

    def __init__(self) -> None:
        super().__init__(capacity=sys.maxsize, flushLevel=logging.NOTSET)
        self._logger = logging.getLogger("nmt_jax")
        self._level, self._propagates = self._logger.level, self._logger.propagate
        self._shown = self._logger.getEffectiveLevel()
        self._file: logging.Handler = logging.NullHandler()

    def write_to(self, path: epath.Path) -> None:
        self._file = _File(path, encoding="utf-8", errors="backslashreplace")
        self._file.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self.setTarget(self._file)
        self.flush()

    def emit(self, record: logging.LogRecord) -> None:
        """The file gets more than the caller's own handlers have asked for."""
        super().emit(record)
        if self._propagates and record.name and record.levelno >= self._shown:
            logging.root.callHandlers(record)

    def __enter__(self) -> "Logbook":
        self._logger.setLevel(min(self._shown, logging.INFO))
        self._logger.propagate = False
        self._logger.addHandler(self)
        return self

    def __exit__(self, _: object, error: BaseException | None, *__: object) -> None:
        if isinstance(error, Exception):
            self.handle(logging.makeLogRecord({"msg": f"Error: {error}", "levelno": logging.ERROR}))
        self._logger.removeHandler(self)
        self._logger.setLevel(self._level)
        self._logger.propagate = self._propagates
        self.close()
        self._file.close()

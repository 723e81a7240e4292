"""The files of a workdir that grow while a run lasts: train.log, and the copies that go to a bucket."""

import contextlib
import logging
import logging.handlers
import sys
import tempfile
import threading
from pathlib import Path

from etils import epath

from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.io import writing
from nmt_jax.training.callback import Callback
from nmt_jax.training.trainer import Trainer

log = logging.getLogger(__name__)

_UPLOAD_SECONDS = 30


class _QuietFileHandler(logging.FileHandler):
    def handleError(self, record: logging.LogRecord) -> None:
        """Ignores a full disk, which the next write that the run needs will report."""


class RunLog(logging.handlers.MemoryHandler):
    """A context in which the `nmt_jax` logger is copied to train.log.

    It buffers the lines until `write_to`, so that a command which is refused leaves no file behind.
    """

    def __init__(self) -> None:
        super().__init__(capacity=sys.maxsize, flushLevel=logging.NOTSET)
        self._logger = logging.getLogger("nmt_jax")
        self._previous_level, self._previous_propagate = self._logger.level, self._logger.propagate
        self._callers_level = self._logger.getEffectiveLevel()
        self._file: logging.Handler = logging.NullHandler()

    def write_to(self, path: epath.Path) -> None:
        """Appends the buffered lines, and all later ones, to `path`."""
        self._file = _QuietFileHandler(path, encoding="utf-8", errors="backslashreplace")
        self._file.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%Y-%m-%d %H:%M:%S"))
        self.setTarget(self._file)
        self.flush()

    def emit(self, record: logging.LogRecord) -> None:
        """Gives the file every line, and the root logger only those at the level that the caller had set."""
        super().emit(record)
        if self._previous_propagate and record.name and record.levelno >= self._callers_level:
            logging.root.callHandlers(record)

    def __enter__(self) -> "RunLog":
        self._logger.setLevel(min(self._callers_level, logging.INFO))
        self._logger.propagate = False
        self._logger.addHandler(self)
        return self

    def __exit__(self, _type: object, error: BaseException | None, _traceback: object) -> None:
        if isinstance(error, Exception):
            self.handle(logging.makeLogRecord({"msg": f"Error: {error}", "levelno": logging.ERROR}))
        self._logger.removeHandler(self)
        self._logger.setLevel(self._previous_level)
        self._logger.propagate = self._previous_propagate
        self.close()
        self._file.close()


class LogMirror(Callback):
    """Gives the logs a local folder, because a bucket cannot append to a file, and uploads each changed file whole.

    Write the logs in `local`, between `open` and `close`. For a workdir on a disk, `local` is the workdir itself.
    """

    def __init__(self, workdir: Workdir) -> None:
        self.local = self._workdir = workdir
        self._uploaded: dict[Path, tuple[int, int]] = {}  # Each file's time and size when it was last uploaded.
        self._upload_lock, self._closed, self._stack = threading.Lock(), threading.Event(), contextlib.ExitStack()

    def open(self) -> None:
        if not self._workdir.in_bucket:
            return
        local = Workdir(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="nmt-jax-logs-")))
        for remote in (self._workdir.log, self._workdir.metrics, self._workdir.samples):
            if remote.exists():
                (local.path / remote.name).write_bytes(remote.read_bytes())
        self.local = local
        threading.Thread(target=self._upload_periodically, daemon=True).start()

    def on_save(self, trainer: Trainer) -> None:
        self._upload()  # Before the checkpoint, because a run that resumes from it will not write these records again.

    def close(self) -> None:
        self._closed.set()
        with self._stack:
            self._upload()

    def _upload(self) -> None:
        if self.local is self._workdir:
            return
        root = Path(self.local.path)
        with self._upload_lock:
            for file in filter(Path.is_file, root.rglob("*")):
                version = file.stat().st_mtime_ns, file.stat().st_size
                if self._uploaded.get(file) != version and not writing.is_partial(file.name):
                    writing.write_bytes(self._workdir.path / file.relative_to(root).as_posix(), file.read_bytes())
                    self._uploaded[file] = version

    def _upload_periodically(self) -> None:
        while not self._closed.wait(_UPLOAD_SECONDS):
            try:
                self._upload()
            except Exception as error:  # The next upload brings all that this one would have.
                log.warning("The logs could not be copied to %s: %s", self._workdir.path, error)

"""Gives logs a folder in which they can grow. A bucket cannot append, so it gets each changed file whole."""

import contextlib
import logging
import tempfile
import threading
from pathlib import Path

from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.io import writing

log = logging.getLogger(__name__)

_SECONDS = 30  # Between uploads.


class Mirror:
    """Write the logs in `local`, between `open` and `close`. For a workdir on a disk, that is the workdir itself."""

    def __init__(self, workdir: Workdir) -> None:
        self.local = self._workdir = workdir
        self._sent: dict[Path, tuple[int, int]] = {}
        self._sending, self._closed, self._stack = threading.Lock(), threading.Event(), contextlib.ExitStack()

    def open(self) -> None:
        if self._workdir.in_bucket:
            local = Workdir(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="nmt-jax-logs-")))
            for there in (self._workdir.log, self._workdir.metrics, self._workdir.samples):
                if there.exists():
                    (local.path / there.name).write_bytes(there.read_bytes())
            self.local = local
            threading.Thread(target=self._keep_uploading, daemon=True).start()

    def upload(self) -> None:
        with self._sending:
            root = Path(self.local.path)
            for file in filter(Path.is_file, root.rglob("*") if self.local is not self._workdir else ()):
                state = file.stat().st_mtime_ns, file.stat().st_size
                if self._sent.get(file) != state and not writing.is_partial(file.name):
                    writing.write_bytes(self._workdir.path / file.relative_to(root).as_posix(), file.read_bytes())
                    self._sent[file] = state

    def close(self) -> None:
        self._closed.set()
        with self._stack:
            self.upload()

    def _keep_uploading(self) -> None:
        while not self._closed.wait(_SECONDS):
            try:
                self.upload()
            except Exception as error:  # The next upload brings all that this one would have.
                log.warning("The logs could not be copied to %s: %s", self._workdir.path, error)

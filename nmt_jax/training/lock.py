"""Keeps two runs out of one workdir. The operating system frees the lock when its process dies."""

import os

import filelock

from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.errors import UserError


class Lock:
    """Takes an existing workdir at once, and a new one at `claim`, so that a refused command leaves no folder.

    A bucket has no lock.
    """

    def __init__(self, workdir: Workdir) -> None:
        self._workdir, self._lock = workdir, filelock.FileLock(os.fspath(workdir.lock), blocking=False)

    def __enter__(self) -> "Lock":
        if not self._workdir.in_bucket and self._workdir.holds_run():
            self._acquire()
        return self

    def claim(self) -> None:
        """Call before the first write."""
        if not self._workdir.in_bucket and not self._lock.is_locked:
            self._workdir.path.mkdir(parents=True, exist_ok=True)
            self._acquire()
            if self._workdir.holds_run():  # Another run has come and gone while this one read its data.
                raise self._taken()

    def __exit__(self, *_: object) -> None:
        self._lock.release()

    def _acquire(self) -> None:
        try:
            self._lock.acquire()
        except filelock.Timeout:
            raise self._taken() from None

    def _taken(self) -> UserError:
        return UserError(f"Another run is using {self._workdir.path}. Wait for it to end, or give another --workdir.")

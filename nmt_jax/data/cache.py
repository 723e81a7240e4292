"""Keeps prepared data across runs. A list of corpora has one slot, with a folder for each vocabulary."""

import contextlib
import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import filelock
from etils import epath

from nmt_jax.data.cache_keys import is_published
from nmt_jax.data.store import Manifest, PreparedData
from nmt_jax.errors import UserError
from nmt_jax.io import cache, downloads, paths

log = logging.getLogger(__name__)


class Slot:
    def __init__(self, folder: epath.Path, stamp: str, is_cached: bool) -> None:
        self._folder, self._stamp, self._is_cached = folder, stamp, is_cached

    def find(self, fits: Callable[[Manifest], bool], also: Sequence[epath.Path]) -> PreparedData | None:
        for folder in [*self._folder.iterdir(), *also] if self._stamp else ():
            with contextlib.suppress(UserError):  # A damaged one is made again.
                if (manifest := Manifest.read(folder)).stamp == self._stamp and fits(manifest):
                    found = PreparedData.open(folder)
                    log.info("The corpus is already prepared, in %s.", folder)
                    return found
        return None

    def new_folder(self, name: str) -> epath.Path:
        """Also removes what was prepared from earlier versions of the files."""
        folder = self._folder / f"{self._stamp}-{name}"
        for other in self._folder.iterdir():
            if other == folder or not other.name.startswith(self._stamp):
                other.rmtree()
        if self._is_cached:
            log.info(
                "An encoded copy of the corpus is kept in %s, which only you can read, for up to %d idle days.",
                *(self._folder, cache.MAX_IDLE_DAYS),
            )
        return folder


@contextlib.contextmanager
def slot(names: Sequence[str], stamp: str) -> Iterator[Slot]:
    """Other runs on these corpora wait, and then find the work done. With no `stamp` or no cache, nothing is kept."""
    places = [name if is_published(name) or paths.in_bucket(name) else os.path.realpath(name) for name in names]
    key = hashlib.sha256(repr(places).encode()).hexdigest()[:16]
    folder = cache.cache_folder() / "prepared" / key
    with contextlib.ExitStack() as stack:
        is_cached = bool(stamp) and cache.max_bytes() > 0 and _claim(folder, stack)
        if not is_cached:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        yield Slot(epath.Path(folder), stamp, is_cached)
    cache.prune(in_use=downloads.in_use())  # The shards are mapped, so they serve this run even if they are removed.


def _claim(folder: Path, stack: contextlib.ExitStack) -> bool:
    lock = cache.lock_of(folder)
    try:
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            log.info("Waiting for another run, which is preparing the same corpus.")
            lock.acquire()
        stack.callback(lock.release)
        folder.mkdir(exist_ok=True)
        cache.mark_used(folder)
    except OSError:
        return False
    return True

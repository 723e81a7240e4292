"""Keeps prepared data across runs. A list of corpora has one entry, with a folder for each vocabulary."""

import contextlib
import hashlib
import logging
import os
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import filelock
from etils import epath

from nmt_jax.corpora import CorpusSpec
from nmt_jax.data.store import Manifest, PreparedData
from nmt_jax.errors import UserError
from nmt_jax.io import cache, paths

log = logging.getLogger(__name__)


class CacheEntry:
    """The folder in which one list of corpora is prepared. `key` is their cache key, or "" if they have none."""

    def __init__(self, folder: epath.Path, key: str, is_cached: bool) -> None:
        self._folder, self._key, self._is_cached = folder, key, is_cached

    def find(self, is_reusable: Callable[[Manifest], bool], candidates: Sequence[epath.Path]) -> PreparedData | None:
        """Returns reusable data with the same key, from this entry or from the folders `candidates`."""
        if not self._key:
            return None
        for folder in [*self._folder.iterdir(), *candidates]:
            with contextlib.suppress(UserError):  # A damaged one is made again.
                if (manifest := Manifest.read(folder)).stamp == self._key and is_reusable(manifest):
                    prepared = PreparedData.open(folder)
                    log.info("The corpus is already prepared, in %s.", folder)
                    return prepared
        return None

    def new_folder(self, name: str) -> epath.Path:
        """Returns a path for new prepared data, after removing what was prepared from earlier versions of the files."""
        folder = self._folder / f"{self._key}-{name}"
        for existing in self._folder.iterdir():
            if existing == folder or not existing.name.startswith(self._key):
                existing.rmtree()
        if self._is_cached:
            log.info(
                "An encoded copy of the corpus is kept in %s, which only you can read, for up to %d idle days.",
                self._folder,
                cache.MAX_IDLE_DAYS,
            )
        return folder


@contextlib.contextmanager
def entry_for(specs: Sequence[CorpusSpec], key: str) -> Iterator[CacheEntry]:
    """Locks the entry of some corpora, so that other runs on them wait and then find the work done.

    With no `key` or no cache, the entry is a temporary folder.
    """
    locations = [
        str(spec) if spec.is_published or paths.in_bucket(str(spec)) else os.path.realpath(str(spec)) for spec in specs
    ]
    folder = cache.cache_folder() / "prepared" / hashlib.sha256(repr(locations).encode()).hexdigest()[:16]
    with contextlib.ExitStack() as stack:
        is_cached = bool(key) and cache.max_bytes() > 0 and _lock(folder, stack)
        if not is_cached:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(ignore_cleanup_errors=True)))
        yield CacheEntry(epath.Path(folder), key, is_cached)
    cache.prune()  # The shards are mapped, so they serve this run even if they are removed.


def _lock(folder: Path, stack: contextlib.ExitStack) -> bool:
    """Creates and locks `folder` until `stack` closes. Returns False if the cache cannot be written."""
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

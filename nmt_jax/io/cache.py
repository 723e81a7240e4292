"""The cache of downloads, corpora and compiled programs. It is private to its user, and bounded."""

import contextlib
import math
import os
import re
import shutil
import stat
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

import filelock
import platformdirs

from nmt_jax.errors import UserError

_DEFAULT_GIGABYTES = 20
_DAY = 24 * 3600
MAX_IDLE_DAYS = 30
# The name of an entry in each section. NMT_JAX_CACHE may be a folder with other things in it, which are left alone.
_SECTIONS = {
    "downloads": re.compile(r"[\da-f]{32}"),
    "prepared": re.compile(r"[\da-f]{16}"),
    "compiled": re.compile(r".+-[\da-f]{64}(-cache|-atime)?"),
    "filled": re.compile(r"[\da-f]{32}"),
    "cleaning": re.compile(r"[\da-f]{32}"),
    "lists": re.compile(r"[\da-f]{32}"),
    "tfds": re.compile(r"\w+"),
}
_LAST_PRUNED = ".pruned"
_pinned: list[set[Path]] = []  # The entries that each open `pinning` block uses. Nested blocks share one set.


class _Entry(NamedTuple):
    last_used: float
    size: int
    path: Path


def cache_folder() -> Path:
    """Returns `NMT_JAX_CACHE`, or the platform's cache folder, with a private subfolder for each section.

    It also prunes the cache once a day, since not all code that adds to it calls `prune`.
    """
    root = _root()
    with contextlib.suppress(OSError):  # A read-only home is an error only for what cannot do without the cache.
        root.mkdir(0o700, parents=True, exist_ok=True)
        for section in _SECTIONS:
            (root / section).mkdir(0o700, exist_ok=True)
            if stat.S_IMODE((root / section).stat().st_mode) != 0o700:
                (root / section).chmod(0o700)
        marker = root / "downloads" / _LAST_PRUNED
        if not marker.exists() or marker.stat().st_mtime < time.time() - _DAY:
            marker.touch()
            prune()
    return root


def max_bytes() -> float:
    """The cache's limit of size, from `NMT_JAX_CACHE_GB`."""
    text = os.environ.get("NMT_JAX_CACHE_GB") or str(_DEFAULT_GIGABYTES)
    with contextlib.suppress(ValueError):
        if 0 <= float(text) <= math.inf:
            return float(text) * 1e9
    raise UserError(f"NMT_JAX_CACHE_GB is {text!r}. Set it to a number of gigabytes, such as 20, or to 0.")


def lock_of(entry: Path) -> filelock.BaseFileLock:
    """Returns the lock to hold while making or opening `entry`. No process prunes a locked entry."""
    return filelock.FileLock(entry.with_name(f"{entry.name}.lock"))


def mark_used(entry: Path) -> None:
    os.utime(entry)


@contextlib.contextmanager
def pinning() -> Iterator[None]:
    """Keeps the entries given to `pin` from being pruned by this process until the block ends."""
    _pinned.append(_pinned[-1] if _pinned else set())
    try:
        yield
    finally:
        if _pinned.pop() and not _pinned:
            prune()


def pin(entry: Path) -> None:
    """Marks `entry` as in use until the outermost `pinning` block ends. Outside such a block it does nothing."""
    if _pinned:
        _pinned[-1].add(entry)


def prune(in_use: Collection[Path] = ()) -> None:
    """Removes entries that have long been idle, and then the least recently used until the rest fit the limit."""
    in_use = {*in_use, *(_pinned[-1] if _pinned else ())}
    entries, limit = sorted(_entries()), max_bytes()
    total, now = sum(entry.size for entry in entries), time.time()
    for entry in entries:
        if total <= limit and entry.last_used > now - MAX_IDLE_DAYS * _DAY:
            return
        if entry.path not in in_use and _remove(entry.path):
            total -= entry.size


def _root() -> Path:
    return Path(os.environ.get("NMT_JAX_CACHE") or platformdirs.user_cache_dir("nmt-jax")).expanduser()


def _entries() -> Iterator[_Entry]:
    for section, pattern in _SECTIONS.items():
        for entry in (_root() / section).glob("*"):
            if pattern.fullmatch(entry.name):
                with contextlib.suppress(OSError):  # Another process has removed it.
                    files = [file.lstat() for file in (entry, *(entry.rglob("*") if entry.is_dir() else ()))]
                    last_used = max(file.st_mtime for file in files)
                    yield _Entry(last_used, sum(file.st_size for file in files), entry)


def _remove(entry: Path) -> bool:
    """Removes `entry` unless another process holds its lock, and says whether it is gone."""
    try:
        if entry.parent.name in ("compiled", "filled"):
            entry.unlink()
            return True
        lock = filelock.FileLock(entry.parent / ".nmt-jax.lock") if entry.parent.name == "tfds" else lock_of(entry)
        with lock.acquire(blocking=False):
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()
    except OSError:  # filelock.Timeout is one.
        return False
    return True

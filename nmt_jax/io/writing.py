"""The safe writer of files: each is written whole or not at all. `folders.py` does the same for a set of files.

New content goes to a hidden partial file beside the old one, and an atomic rename puts it in place. A symbolic link is
followed, and the old file's mode and owner are kept. A device or a pipe has no old content, so it is written directly.
"""

import contextlib
import errno
import io
import json
import os
import re
import secrets
import shutil
import signal
import socket
import stat
import tempfile
import threading
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import IO, Any

import psutil
from etils import epath

from nmt_jax.errors import UserError, argument
from nmt_jax.io.paths import COMPRESSIONS, in_bucket, path

_PARTIAL = re.compile(r"\.nmt-jax-partial-(?P<host>[\da-f]{8})-(?P<process>\d+)-[\da-f]{8}")
_DESCRIPTOR_FOLDER = re.compile(r"/dev/fd|/proc/\d+(/task/\d+)?/fd")
_MAX_LINKS = 40  # As many as Linux follows.
_partials_in_use: set[Path] = set()


def check_writable(folder: epath.Path, parameter: str) -> None:
    """Refuses, before any work is done, a `folder` that could not be made or written to. It need not exist yet.

    `parameter` is the argument that named the folder, such as `workdir`.
    """
    if not in_bucket(folder):
        nearest = next(parent for parent in (folder, *folder.parents) if parent.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise UserError(f"{nearest} is not a folder that can be written to. Give another {argument(parameter)}.")
        return
    probe = folder / partial_name()
    try:
        probe.write_bytes(b"")
        probe.unlink()
    except Exception as error:  # The bucket's libraries have no common type for a refusal.
        raise UserError(
            f"{folder} cannot be written to ({str(error)[:200]}). Check that the bucket exists, and that this "
            f"machine's account may write to it, or give another {argument(parameter)}."
        ) from None


@contextlib.contextmanager
def replacing(file: epath.Path) -> Iterator[IO[bytes]]:
    """Yields a stream whose bytes become `file` if the block ends normally. Otherwise `file` stays as it was."""
    writer: contextlib.AbstractContextManager[IO[bytes]]
    try:
        if in_bucket(file):
            writer = _uploading(file)
        elif is_stream(file):
            writer = Path(file).open("ab")  # noqa: SIM115 (appending keeps what a shell's >> has opened)
        else:
            writer = _renaming(Path(destination(file)))
        with writer as stream:
            yield stream
    except OSError as error:
        names_no_real_file = not error.filename or is_partial(Path(str(error.filename)).name)
        if error.errno and names_no_real_file and not isinstance(error, ConnectionError):
            error.filename = os.fspath(file)
        raise


@contextlib.contextmanager
def open_for_lines(name: str) -> Iterator[IO[str]]:
    """Like `replacing`, for UTF-8 text that is compressed according to the suffix of `name`."""
    with _compressing(name) as stream:
        text = io.TextIOWrapper(stream, "utf-8", newline="\n", write_through=True)
        try:
            yield text
        finally:
            text.detach()  # Closing it would close `stream`, and so commit an upload.


def write_bytes(file: epath.Path, content: bytes) -> None:
    with replacing(file) as stream:
        stream.write(content)


def write_packed(name: str, content: bytes) -> None:
    """Writes `content`, compressed according to the suffix of `name`."""
    with _compressing(name) as stream:
        stream.write(content)


def json_bytes(value: Any, indent: int | None = 2) -> bytes:
    """Encodes readable JSON. The lone surrogates of a non-UTF-8 file name become escapes that read back the same."""
    return (json.dumps(value, indent=indent, ensure_ascii=False) + "\n").encode(errors="backslashreplace")


def write_json(file: epath.Path, value: Any) -> None:
    write_bytes(file, json_bytes(value))


def write_together(contents: Mapping[epath.Path, bytes]) -> None:
    """Replaces no file until all are on the disk, so that neither a full disk nor a signal leaves a mix.

    The files are replaced in the order given.
    """
    with signals_held(), contextlib.ExitStack() as stack:
        for file, content in reversed(list(contents.items())):
            stream = stack.enter_context(replacing(file))
            stream.write(content)
            stream.flush()


def destination(file: epath.Path) -> epath.Path:
    """Returns where a write to `file` lands: its absolute path with every link followed, unlike epath's `resolve`."""
    return file if in_bucket(file) else epath.Path(os.path.realpath(file))


def is_stream(file: epath.Path) -> bool:
    """Whether `file` is a device, a pipe or an open descriptor such as /dev/stdout, none of which can be replaced."""
    link = Path(file).absolute()
    if link.exists() and not link.is_file():
        return True
    for _ in range(_MAX_LINKS):
        if _DESCRIPTOR_FOLDER.fullmatch(os.path.realpath(link.parent)):
            return True
        if not link.is_symlink():
            return False
        link = link.parent / link.readlink()
    raise OSError(errno.ELOOP, os.strerror(errno.ELOOP), os.fspath(file))


def partial_name() -> str:
    """Returns a new hidden name for unfinished output. It names its host and process, so orphans can be found."""
    return f".nmt-jax-partial-{_host_key()}-{os.getpid()}-{secrets.token_hex(4)}"


def is_partial(name: str) -> bool:
    return bool(_PARTIAL.fullmatch(name))


@contextlib.contextmanager
def partial_in(folder: Path) -> Iterator[Path]:
    """Yields an unused path in `folder`. Whatever is there when the block ends, or at a SIGTERM, is removed."""
    remove_orphans(folder)
    partial = folder / partial_name()
    _partials_in_use.add(partial)
    handles_sigterm = _is_main_thread() and signal.getsignal(signal.SIGTERM) is signal.SIG_DFL
    if handles_sigterm:
        signal.signal(signal.SIGTERM, _clean_up_and_terminate)
    try:
        yield partial
    finally:
        _remove(partial)
        _partials_in_use.discard(partial)
        if handles_sigterm and _is_main_thread():
            signal.signal(signal.SIGTERM, signal.SIG_DFL)


def remove_orphans(folder: Path) -> None:
    """Removes the partial output that killed processes of this host have left in `folder`."""
    with contextlib.suppress(OSError):
        for entry in folder.glob(f".nmt-jax-partial-{_host_key()}-*"):
            if (name := _PARTIAL.fullmatch(entry.name)) and not psutil.pid_exists(int(name["process"])):
                _remove(entry)


def copy_permissions(old: Path, new: Path) -> None:
    """Gives `new` the mode of `old`, and its owner and group as far as this user may."""
    status = old.stat()
    for owner in (status.st_uid, -1) if hasattr(os, "chown") else ():
        with contextlib.suppress(OSError):
            os.chown(new, owner, status.st_gid)
            break
    with contextlib.suppress(PermissionError):  # FAT, and some network shares, have no modes.
        new.chmod(stat.S_IMODE(status.st_mode))


@contextlib.contextmanager
def signals_held() -> Iterator[None]:
    """Delays Ctrl-C and SIGTERM until the block has ended."""
    caught: list[int] = []
    numbers = (signal.SIGINT, signal.SIGTERM) if _is_main_thread() else ()
    handlers = {number: signal.signal(number, lambda number, _: caught.append(number)) for number in numbers}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        for delayed in caught:
            signal.raise_signal(delayed)


@contextlib.contextmanager
def _compressing(name: str) -> Iterator[IO[bytes]]:
    file = path(name)
    compress = COMPRESSIONS.get(file.suffix.lower())
    with replacing(file) as stream, compress(stream, "wb") if compress else contextlib.nullcontext(stream) as packed:
        yield packed


@contextlib.contextmanager
def _uploading(file: epath.Path) -> Iterator[IO[bytes]]:
    stream: Any = file.open("wb")
    try:
        yield stream
    except BaseException:
        stream.closed = True  # Abandons the upload. Closing the stream would commit the part that has been written.
        raise
    stream.close()


@contextlib.contextmanager
def _renaming(file: Path) -> Iterator[IO[bytes]]:
    exists = file.exists()
    if exists and not os.access(file, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))
    file.parent.mkdir(parents=True, exist_ok=True)
    in_place = exists and not os.access(file.parent, os.W_OK)
    with partial_in(Path(tempfile.gettempdir()) if in_place else file.parent) as partial:
        flags = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)
        # A stream that is opened by descriptor has no name, so gzip does not store the partial file's in its header.
        with os.fdopen(os.open(partial, flags, 0o600 if exists else 0o666), "wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if in_place:
            _overwrite(file, partial)
            return
        if exists:
            copy_permissions(file, partial)
        try:
            partial.replace(file)
        except OSError as error:
            if error.errno != errno.EBUSY:
                raise
            _overwrite(file, partial)


def _overwrite(file: Path, finished: Path) -> None:
    """Copies over a file that no rename can replace: one in a read-only folder, or mounted into a container."""
    with signals_held(), file.open("r+b") as stream, finished.open("rb") as content:
        if hasattr(os, "posix_fallocate") and (size := finished.stat().st_size):
            old_size = file.stat().st_size
            try:
                os.posix_fallocate(stream.fileno(), 0, size)  # A full disk shows before any byte has changed.
            except OSError:
                stream.truncate(old_size)
                raise
        shutil.copyfileobj(content, stream)
        stream.truncate()


def _clean_up_and_terminate(number: int, _: object) -> None:
    for partial in list(_partials_in_use):
        _remove(partial)
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)
    os._exit(128 + number)  # The first process of a container is immune to the default action.


def _remove(partial: Path) -> None:
    if partial.is_dir():
        shutil.rmtree(partial, ignore_errors=True)
    with contextlib.suppress(OSError):
        partial.unlink()


def _host_key() -> str:
    return f"{zlib.crc32(os.fsencode(socket.gethostname())):08x}"


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()

"""Named pipes and `<(command)`, which can be opened and read only once."""

import contextlib
import contextvars
import dataclasses
import io
import logging
import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any

from nmt_jax.errors import UserError
from nmt_jax.io import paths

log = logging.getLogger(__name__)

_PREVIEW_IN_MEMORY = 2**24  # Bytes. A longer preview goes to a private temporary file.
_Identity = tuple[int, int]  # The device and the inode.


@dataclasses.dataclass(frozen=True)
class _OpenPipe:
    stream: io.FileIO
    preview: IO[bytes]  # The bytes that have been taken from `stream` under `previewing`.


_is_previewing = contextvars.ContextVar("is_previewing", default=False)
_previewed: dict[_Identity, _OpenPipe] = {}
_consumed: set[_Identity] = set()


def is_pipe(name: str) -> bool:
    try:
        return stat.S_ISFIFO(Path(name).expanduser().stat().st_mode)
    except (OSError, ValueError, RuntimeError):
        return False


def is_descriptor(name: str) -> bool:
    """Whether `name` stands for a file that the shell has opened, as those of `<(command)` and `/dev/stdin` do."""
    return name == "/dev/stdin" or name.startswith(("/dev/fd/", "/proc/self/fd/"))


def is_anonymous(name: str) -> bool:
    """Whether `name` is a pipe or a descriptor with no suffix to tell its format."""
    return not paths.plain_name(name).suffix and (is_pipe(name) or is_descriptor(name))


@contextlib.contextmanager
def previewing() -> Iterator[None]:
    """Keeps what is read from pipes opened in this block, so that their next reader starts from the first byte."""
    token = _is_previewing.set(True)
    try:
        yield
    finally:
        _is_previewing.reset(token)


def open_pipe(name: str) -> IO[bytes]:
    """Opens a pipe at its first byte, replaying what previews have read."""
    file = Path(name).expanduser()
    status = file.stat()
    identity = status.st_dev, status.st_ino
    if identity not in _previewed:
        if identity in _consumed and is_descriptor(name):
            raise UserError(f"{name} is a pipe, which has been read and cannot be read again. Save it to a file first.")
        if identity in _consumed:
            log.warning("%s is a pipe that has been read before. Waiting for it to be written again.", name)
        preview = tempfile.SpooledTemporaryFile(_PREVIEW_IN_MEMORY)  # noqa: SIM115 (the last reader closes it)
        _previewed[identity] = _OpenPipe(io.FileIO(os.fspath(file)), preview)
    if _is_previewing.get():
        return io.BufferedReader(_PipeReader(_previewed[identity], is_preview=True))
    _consumed.add(identity)
    return io.BufferedReader(_PipeReader(_previewed.pop(identity), is_preview=False))


class _PipeReader(io.RawIOBase):
    """Reads the bytes of earlier previews, and then the pipe."""

    def __init__(self, pipe: _OpenPipe, is_preview: bool) -> None:
        self._pipe, self._is_preview, self._position = pipe, is_preview, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        preview = self._pipe.preview
        preview.seek(min(self._position, preview.seek(0, os.SEEK_END)))
        if not (content := preview.read(len(buffer))):
            content = self._pipe.stream.read(len(buffer))
            if self._is_preview:
                preview.write(content)
        buffer[: len(content)] = content
        self._position += len(content)
        return len(content)

    def close(self) -> None:
        if not self._is_preview:
            self._pipe.stream.close()
            self._pipe.preview.close()
        super().close()

"""Writes files so that a crash leaves either the old one or the new one."""

import contextlib
import io
import json
import os
from collections.abc import Iterator
from typing import IO, Any

from etils import epath

from nmt_jax.errors import UserError
from nmt_jax.io.paths import COMPRESSIONS, in_bucket, path


def check_writable(folder: epath.Path, flag: str) -> None:
    """`folder` need not exist yet."""
    if not in_bucket(folder):
        nearest = next(parent for parent in (folder, *folder.parents) if parent.exists())
        if not nearest.is_dir() or not os.access(nearest, os.W_OK):
            raise UserError(f"{nearest} is not a folder that can be written to. Give another {flag}.")
        return
    try:
        (probe := folder / f".probe-{os.getpid()}").write_bytes(b"")
        probe.unlink()
    except Exception as error:  # The bucket's libraries have no common type for a refusal.
        raise UserError(
            f"{folder} cannot be written to ({str(error)[:200]}). Check that the bucket exists, and that this "
            f"machine's account may write to it, or give another {flag}."
        ) from None


@contextlib.contextmanager
def open_for_lines(name: str) -> Iterator[IO[str]]:
    """Opens a file for writing UTF-8, compressed according to its suffix."""
    file = path(name)
    file.parent.mkdir(parents=True, exist_ok=True)
    compress = COMPRESSIONS.get(file.suffix.lower(), lambda stream, _: stream)
    with file.open("wb") as stream, io.TextIOWrapper(compress(stream, "wb"), "utf-8", newline="\n") as text:
        yield text


@contextlib.contextmanager
def replacing(file: epath.Path) -> Iterator[IO[bytes]]:
    """Write so that a crash leaves either the old file or the new one."""
    partial = file if in_bucket(file) else file.with_name(file.name + ".partial")
    try:
        with partial.open("wb") as stream:
            yield stream
    except BaseException as error:
        if partial != file:
            partial.unlink(missing_ok=True)
        if isinstance(error, OSError):
            error.filename = error.filename or os.fspath(file)
        raise
    if partial != file:
        partial.replace(file)


def write_bytes(file: epath.Path, content: bytes) -> None:
    with replacing(file) as stream:
        stream.write(content)


def write_packed(name: str, content: bytes) -> None:
    """Compressed according to its suffix."""
    (file := path(name)).parent.mkdir(parents=True, exist_ok=True)
    with replacing(file) as stream, COMPRESSIONS.get(file.suffix.lower(), lambda own, _: own)(stream, "wb") as packed:
        packed.write(content)


def write_json(file: epath.Path, value: Any) -> None:
    write_bytes(file, (json.dumps(value, indent=2, ensure_ascii=False) + "\n").encode())

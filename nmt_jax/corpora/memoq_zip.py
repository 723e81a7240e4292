"""memoQ's .mqxlz: a zip of an XLIFF document with its skeleton, previews and version history."""

import contextlib
import io
import zipfile
import zlib
from collections.abc import Iterator
from typing import IO

from nmt_jax.errors import UserError
from nmt_jax.io import reading

SUFFIX = ".mqxlz"


@contextlib.contextmanager
def open_checked(name: str, stream: IO[bytes], failure: str, remedy: str) -> Iterator[zipfile.ZipFile]:
    """Yields any zip that has no password and is no bomb. Damage, also in reading it, is told as `name failure`."""
    try:
        with zipfile.ZipFile(stream if stream.seekable() else io.BytesIO(stream.read())) as archive:
            entries = archive.infolist()
            if any(entry.flag_bits & 1 for entry in entries):
                raise UserError(f"{name} has a password. {remedy}")
            unpacked, packed = sum(entry.file_size for entry in entries), sum(entry.compress_size for entry in entries)
            # The entries of a bomb may overlap, and so claim more packed bytes than lie before the directory.
            reading.check_unpacked(name, unpacked, min(packed, archive.start_dir))
            yield archive
    except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
        raise UserError(f"{name} {failure} ({error}). {remedy}") from None


@contextlib.contextmanager
def open_zip(name: str, stream: IO[bytes]) -> Iterator[tuple[zipfile.ZipFile, zipfile.ZipInfo]]:
    """Yields the archive, and the entry of its XLIFF document."""
    remedy = "Export it from memoQ again."
    with open_checked(name, stream, f"is not a whole zip, as an {SUFFIX} must be", remedy) as archive:
        documents = [entry for entry in archive.infolist() if entry.filename.lower().endswith((".mqxliff", ".xlf"))]
        if len(documents) != 1:
            raise UserError(f"{name} holds {len(documents)} XLIFF documents, and must hold one. {remedy}")
        yield archive, documents[0]


def with_document(name: str, zipped: bytes, content: bytes) -> bytes:
    """Returns the archive `zipped` with `content` in the place of its XLIFF document."""
    buffer = io.BytesIO()
    with open_zip(name, io.BytesIO(zipped)) as (archive, document), zipfile.ZipFile(buffer, "w") as result:
        for entry in archive.infolist():
            result.writestr(entry, content if entry is document else archive.read(entry))
    return buffer.getvalue()

"""Opens users' files, local or remote, compressed or inside an archive, as bytes or as lines of text."""

import codecs
import contextlib
import io
import itertools
import json
import logging
import lzma
import os
import tarfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import PurePath
from typing import IO, Any

import webencodings
from etils import epath

from nmt_jax.errors import UserError, argument, suggest
from nmt_jax.io import line_ends, pipes
from nmt_jax.io.downloads import download
from nmt_jax.io.paths import ARCHIVES, COMPRESSIONS, file_name, is_url, path, split_member, zstd

log = logging.getLogger(__name__)

MAX_LINE_CHARACTERS = 1_000_000
_MAX_COMPRESSION_RATIO = 800  # Real text unpacks to some 3 to 50 times its size.
_ALWAYS_ALLOWED_BYTES = 2**24  # Up to this unpacked size, any ratio is accepted.
_NEED_SEEKING = (*ARCHIVES, ".p8z", ".xlsx", ".xlsm", ".parquet")
_DAMAGE_ERRORS = (OSError, EOFError, zlib.error, lzma.LZMAError, zstd.ZstdError, tarfile.TarError, zipfile.BadZipFile)


def _open_file(name: str) -> IO[bytes]:
    if pipes.is_pipe(name):
        if name.lower().endswith(_NEED_SEEKING):
            raise UserError(f"{name} is a pipe, but this format cannot be read as a stream. Save it to a file first.")
        return pipes.open_pipe(name)
    file = epath.Path(download(name)) if is_url(name) else path(name)
    if file.is_dir():
        raise UserError(f"{name} is a folder. Give a file.")
    if not file.exists():
        raise UserError(no_such_file(name))
    return file.open("rb")


def no_such_file(name: str) -> str:
    """The message for a missing file, with the nearest name in its folder."""
    file = path(name)
    neighbours = [other.name for other in file.parent.iterdir()] if file.parent.is_dir() else []
    return f"{name}: no such file.{suggest(file.name, neighbours) or ' Check the path.'}"


def _open_member(stack: contextlib.ExitStack, stream: IO[bytes], archive: str, member: str) -> IO[bytes]:
    if file_name(archive).suffix.lower() == ".zip":
        zipped = stack.enter_context(zipfile.ZipFile(stream))
        if member in (names := zipped.namelist()):
            entry = zipped.getinfo(member)
            if entry.flag_bits & 1:
                raise UserError(f"{archive} has a password. Unpack it, and give the file.")
            check_unpacked(archive, entry.file_size, entry.compress_size)
            try:
                return zipped.open(member)
            except NotImplementedError:  # Windows packs large files with Deflate64, which Python lacks.
                raise UserError(f"{archive} has an unsupported compression. Unpack it, and give the file.") from None
    else:
        tar, names = stack.enter_context(tarfile.open(fileobj=stream)), []  # noqa: SIM115
        for header in tar:
            if header.name.removeprefix("./") == member and (content := tar.extractfile(header)):
                return content
            names.append(header.name)
    raise UserError(f"{archive} holds no file {member}.{suggest(member, names) or ' Check the name after #.'}")


@contextlib.contextmanager
def open_bytes(name: str) -> Iterator[io.BufferedIOBase]:
    """Opens a path, a URL or `ARCHIVE#MEMBER`, decompressed according to its suffix."""
    outer, member = split_member(name := with_only_member(name))
    if not member and file_name(name).name.lower().endswith(ARCHIVES):
        raise UserError(f"{name} is an archive. Name the file inside it, as in {name}#FILE.")
    with contextlib.ExitStack() as stack:
        stream: Any = stack.enter_context(open_archive(outer))
        packed, size = stream, stream.seek(0, os.SEEK_END) if stream.seekable() else 0
        if size:
            stream.seek(0)
        if member:
            stream = stack.enter_context(_open_member(stack, stream, outer, member))
        if decompress := COMPRESSIONS.get(file_name(name).suffix.lower()):
            stream = stack.enter_context(decompress(stream))
            if size and not member:
                _check_for_bomb(stream, packed, name)
        yield stream if stream is packed else io.BufferedReader(_BoundedUnpacker(stream, name, size), 1 << 16)


def with_only_member(name: str) -> str:
    """Returns `ARCHIVE#MEMBER` for a zip that holds one file, and any other name unchanged."""
    if split_member(name)[1] or file_name(name).suffix.lower() != ".zip":
        return name
    with open_archive(name) as stream:
        entries = [entry.filename for entry in zipfile.ZipFile(stream).infolist() if not entry.is_dir()]
    files = [entry for entry in entries if not entry.startswith("__MACOSX/") and PurePath(entry).name != ".DS_Store"]
    return f"{name}#{files[0]}" if len(files) == 1 else name


def check_unpacked(
    name: str, unpacked: int, packed: int, remedy: str = "If it really is text, unpack it first."
) -> None:
    """Refuses a file of `packed` bytes that gives far more than real text compresses to. 0 is an unknown size."""
    if packed and unpacked > max(_ALWAYS_ALLOWED_BYTES, _MAX_COMPRESSION_RATIO * packed):
        raise UserError(f"{name} unpacks to more than the limit of {_MAX_COMPRESSION_RATIO} times its size. {remedy}")


def _check_for_bomb(stream: IO[bytes], packed: IO[bytes], name: str) -> None:
    """Unpacks ahead while the file compresses unlike text, to refuse a bomb before minutes go into parsing it."""
    while stream.read(1 << 22) and 20 * packed.tell() < stream.tell() < 2**30:
        check_unpacked(name, stream.tell(), packed.tell())
    stream.seek(0)


class _BoundedUnpacker(io.RawIOBase):
    """A decompressing stream that fails once it has given too much for the file's size."""

    def __init__(self, stream: io.BufferedIOBase, name: str, size: int) -> None:
        self._stream, self._name, self._size, self._position = stream, name, size, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return bool(self._size)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._position = self._stream.seek(offset, whence)
        return self._position

    def readinto(self, buffer: Any) -> int:
        count = self._stream.readinto(buffer)
        self._position += count
        check_unpacked(self._name, self._position, self._size)
        return count


@contextlib.contextmanager
def open_archive(name: str) -> Iterator[IO[bytes]]:
    """Opens a path or a URL without unpacking it. An error of unpacking in the block is reported as damage to it."""
    try:
        with _open_file(name) as stream:
            yield stream
    except _DAMAGE_ERRORS as error:
        raise UserError(f"Could not read {name}: {error}. Check that it is whole and is what its name says.") from None


def find_encoding(label: str) -> webencodings.Encoding:
    """Looks up an encoding by its web label, or else by Python's name for it."""
    try:
        "".encode(label if webencodings.lookup(label) is None else "utf-8")  # Refuses codecs such as hex.
        known = webencodings.lookup(label)
        return known if known and known.name != "replacement" else webencodings.Encoding(label, codecs.lookup(label))
    except (LookupError, ValueError):
        raise UserError(
            f"{argument('encoding')}: {label!r} is no known encoding. Try utf-8, cp1252 or shift_jis."
        ) from None


_UNDECODABLE = "\udc80"  # Stands in for bytes that do not decode, so that the error can name their line.
codecs.register_error("nmt_jax.mark", lambda error: (_UNDECODABLE, error.end))


def is_plainly_utf8(start: bytes) -> bool:
    """Whether the whole lines in `start` are valid UTF-8 and not just ASCII."""
    text = start.rpartition(b"\n")[0].decode(errors="replace")
    return not text.isascii() and "\ufffd" not in text and "\0" not in text


def decode_text(stream: io.BufferedIOBase, name: str, encoding: str = "") -> Iterator[str]:
    """Yields the text of `stream` in chunks, as they arrive. A byte order mark overrides `encoding`.

    An empty `encoding` is UTF-8, for a file whose encoding the user cannot set.
    """
    stated = find_encoding(encoding or "utf-8")
    first = stream.read1(1 << 16)
    if len(first) < 3 and first.endswith(b"\n") and stated.name == "utf-8":
        first = codecs.BOM_UTF8 + first  # The decoder waits for three bytes, and an open pipe waits for its answer.
    byte_chunks = itertools.chain([first], iter(lambda: stream.read1(1 << 16), b""))
    chunks, used = webencodings.iter_decode(byte_chunks, stated, errors="nmt_jax.mark")
    if used.name != "utf-8" and is_plainly_utf8(first):
        raise UserError(
            f"{name} is UTF-8, but {argument('encoding')} says {encoding}. "
            "Save every file as UTF-8, and leave that out."
        )
    line_feeds, returns, has_nul = 0, 0, False

    def line_after(text: str) -> int:
        return 1 + (line_feeds + text.count("\n") or returns + text.count("\r"))

    def remedy(example: str) -> str:
        alternative = f", or name its encoding, as in {argument('encoding', example)}" if encoding else ""
        return f"Save the file as UTF-8{alternative}."

    for chunk in chunks:
        decodable, undecodable, _ = chunk.partition(_UNDECODABLE)
        if "\0" in chunk and not has_nul:
            has_nul, line = True, line_after(chunk.partition("\0")[0])
            if line == 1:
                raise UserError(
                    f"{name}, line 1 has a NUL byte, as UTF-16 with no byte-order mark and binary files have. "
                    f"{remedy('utf-16le')} If the byte is a stray one, delete it."
                )
            log.warning("%s, line %d has a NUL byte. It is read as part of the text, as are any others.", name, line)
        if undecodable:
            yield decodable
            raise UserError(f"{name}, line {line_after(decodable)}: this is not {used.name} text. {remedy('cp1252')}")
        line_feeds += chunk.count("\n")
        returns += 0 if line_feeds else chunk.count("\r")
        yield chunk


def decode_lines(stream: io.BufferedIOBase, name: str, encoding: str = "") -> Iterator[str]:
    """Yields each line of a stream as soon as it is complete, so that a pipe's writer can wait for the answer."""
    return _split_lines(decode_text(stream, name, encoding), name, separators="", may_wait=stream.seekable())


def read_lines(name: str, encoding: str = "", separators: str = "") -> Iterator[str]:
    """Yields the lines of anything that `open_bytes` opens. For a table, `separators` may separate its cells."""
    with open_bytes(name) as stream:
        yield from _split_lines(decode_text(stream, name, encoding), name, separators, may_wait=True)


def _split_lines(chunks: Iterator[str], name: str, separators: str, may_wait: bool) -> Iterator[str]:
    """Splits text at each LF, with any CRs before it. A lone CR splits only a file whose lines all end that way."""
    number, unfinished = 0, ""
    for chunk in line_ends.with_lf_ends(chunks, MAX_LINE_CHARACTERS, separators, may_wait):
        *lines, unfinished = (unfinished + chunk).split("\n")
        for line in lines:
            number += 1
            _check_length(line, name, number)
            yield line.rstrip("\r")
        _check_length(unfinished, name, number + 1)
    if unfinished:
        yield unfinished.rstrip("\r")


def _check_length(line: str, name: str, number: int) -> None:
    if len(line) > MAX_LINE_CHARACTERS:
        raise UserError(
            f"{name}, line {number}: longer than the limit of {MAX_LINE_CHARACTERS:,} characters. "
            "Put one sentence or paragraph on each line."
        )


def read_json(file: epath.Path) -> dict[str, Any]:
    try:
        value = json.loads(file.read_bytes())
    except (FileNotFoundError, IsADirectoryError, NotADirectoryError, ValueError, RecursionError) as error:
        remedy = "Write each \\ of a path as /" if "\\escape" in str(error) else "Correct it or restore it from a copy"
        raise UserError(f"Could not read {file} as JSON: {error}. {remedy}.") from None
    if not isinstance(value, dict):
        raise UserError(f"{file} must hold a JSON object. Correct it or restore it from a copy.")
    return value


def is_json_with(file: epath.Path, *keys: str) -> bool:
    """Whether `file` holds a JSON object that has all of `keys`."""
    try:
        return set(keys) <= read_json(file).keys()
    except UserError:
        return False

"""The files that a CORPUS names, and the format of one whose name does not say."""

import re

from nmt_jax import streams
from nmt_jax.errors import UserError
from nmt_jax.io import paths, pipes, reading

_SNIFFED_BYTES = 2**14
_BINARY_SIGNATURES = {
    b"PK\x03\x04": "a zip or a workbook",
    b"PAR1\x15": "Parquet",
    b"\x1f\x8b": "gzip data",
    b"\xfd7zXZ": "xz data",
    b"\x28\xb5\x2f\xfd": "zstd data",
}
_TEXT_SIGNATURES = {
    ".json": re.compile(r'\s*(?:\[\s*)?\{\s*"'),
    ".xml": re.compile(r"\s*<(?:\?xml|!--|!DOCTYPE|tmx\b|xliff\b|dataset\b)"),
    ".po": re.compile(r'(?:\s*+#[^\n]*+)*+\s*+msg(?:id|ctxt)\s*"'),
}


def split_files(corpus: str) -> tuple[list[str], dict[str, str]]:
    """The files of `FILE` or `SOURCE,TARGET[,REFERENCE…]`, and the file of each stream that follows as `,ROLE=FILE`."""
    if "," not in corpus or (paths.in_bucket(corpus) and not paths.is_url(corpus) and paths.path(corpus).exists()):
        return [corpus], {}
    parts = paths.split_at_commas(corpus)
    if len(parts) == 1:
        return parts, {}
    plain, by_stream = streams.assign_roles(parts)
    return [name.strip() for name in plain], by_stream


def is_several_files(corpus: str) -> bool:
    plain, by_stream = split_files(corpus)
    return len(plain) + len(by_stream) > 1


def check_parts(corpus: str) -> None:
    """Refuses a comma-separated corpus with a part that is no file, and names the comma, which may be the cause."""
    plain, by_stream = split_files(corpus)
    names = [*plain, *by_stream.values()]
    if not all(names):
        raise UserError(f"{corpus!r} has an empty file name. Write SOURCE,TARGET with no space after the comma.")
    for name in names:
        file = paths.split_member(name)[0]
        if not paths.is_url(file) and not paths.path(file).exists():
            spelling = " In an address, write a comma as %2C." if any(map(paths.is_url, names)) else ""
            raise UserError(
                f"{reading.no_such_file(file)} The commas of {corpus} are taken to part {len(names)} files.{spelling}"
            )


def format_suffix(name: str) -> str:
    """The suffix that names the format of a file. That of a pipe with none is told from its first bytes."""
    suffix = paths.plain_name(name).suffix
    if suffix or not (pipes.is_pipe(name) or pipes.is_descriptor(name)):
        return suffix
    with pipes.previewing(), reading.open_bytes(name) as stream:
        start = stream.read(_SNIFFED_BYTES)
    for signature, kind in _BINARY_SIGNATURES.items():
        if start.startswith(signature):
            raise UserError(f"{name} is a pipe that holds {kind}. Give the file itself, or pipe its text.")
    # The signatures are ASCII, so dropping all else reads them in UTF-16 and after a byte-order mark too.
    text = start.replace(b"\0", b"").decode("ascii", errors="ignore")
    return next((suffix for suffix, pattern in _TEXT_SIGNATURES.items() if pattern.match(text)), ".txt")

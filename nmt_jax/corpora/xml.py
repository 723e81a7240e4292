"""Parses XML, as a stream of records or as a whole. No entity is read from outside the file."""

import contextlib
import io
import itertools
import logging
import re
from collections.abc import Iterator
from typing import IO, Any

from lxml import etree

from nmt_jax.corpora import memoq_zip
from nmt_jax.errors import UserError
from nmt_jax.io import paths, pipes, reading

log = logging.getLogger(__name__)

Element = Any
LANG = "{http://www.w3.org/XML/1998/namespace}lang"
SPACE = "{http://www.w3.org/XML/1998/namespace}space"
_SAFE_OPTIONS: dict[str, Any] = {"resolve_entities": "internal", "load_dtd": False, "no_network": True}
_CHUNK_BYTES = 2**16
_MAX_RECORD_BYTES = 16 * 2**20
_MAX_TEXT_BYTES = 256 * 2**20  # Between two tags. Trados embeds the original document there, in base64.
_MAX_DEPTH = 256
_TOO_DEEP_XPATH = "/*" * (_MAX_DEPTH + 1)
# A reference to a control character that XML forbids, in UTF-8 or, with a NUL between its characters, in UTF-16.
CONTROL_REFERENCE = re.compile(
    rb"&\0?#\0?(?:x\0?(?:0\0?){0,3}(?:[1-8BCEFbcef]|1\0?[\dA-Fa-f])"
    rb"|(?:0\0?){0,3}(?:[1-8]|1\0?[124-9]|2\0?\d|3\0?[01]))\0?;"
)
_MAX_REFERENCE_BYTES = 20
_WORD_HYPHENS = {0x1E: "&#x2011;", 0x1F: "&#xAD;"}  # Word's codes for the non-breaking and the soft hyphen.


def name_of(element: Element) -> str:
    """The name without its namespace, or "" for a comment or a processing instruction."""
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def records(name: str, *tags: str, preview: bool = False) -> Iterator[Element]:
    """Streams the outermost elements that have one of the names in `tags`, with their ancestors' attributes.

    An element is valid only until the next is taken. A `preview` gives no warning, and leaves a pipe to be read again.
    """
    with _open(name, preview) as stream, _reporting_syntax_errors(name):
        first_root, chunks = _read_prolog(_chunks(name, stream, quiet=preview))
        names = [f"{{*}}{tag}" for tag in (name_of(first_root), *tags)]
        parser = etree.XMLPullParser(events=("start", "end"), tag=names, **_parser_options(first_root))
        root, unfinished, unfinished_bytes = None, None, 0
        for chunk in chunks:
            _feed_parser(parser, chunk)
            finished = []
            for event, element in parser.read_events():
                if root is None:
                    root = element
                if event == "start" and unfinished is None and name_of(element) in tags:
                    unfinished, unfinished_bytes = element, 0
                elif event == "end" and element is unfinished:
                    finished.append(element)
                    unfinished = None
            if root is not None and (finished or unfinished is None):
                _check_depth(name, root)
                yield from finished
                _prune(root, unfinished)
            unfinished_bytes += len(chunk)
            if unfinished is not None and unfinished_bytes > _MAX_RECORD_BYTES:
                raise UserError(
                    f"{name}, line {unfinished.sourceline}: this <{name_of(unfinished)}> is larger than the limit of "
                    f"{_MAX_RECORD_BYTES >> 20} MB. Split it, or check the file's format."
                )


def parse(name: str, content: bytes, quiet: bool = False) -> Element:
    """Parses a whole document, and returns its root."""
    with _reporting_syntax_errors(name):
        first_root, chunks = _read_prolog(_chunks(name, io.BytesIO(content), quiet))
        root = etree.fromstring(b"".join(chunks), etree.XMLParser(**_parser_options(first_root)))
    _check_depth(name, root)
    return root


def root_of(name: str) -> str:
    """The name of a file's root element."""
    with _open(name, preview=True) as stream, _reporting_syntax_errors(name):
        return name_of(_read_prolog(_chunks(name, stream, quiet=True))[0])


def declares_entities(root: Element) -> bool:
    dtd = root.getroottree().docinfo.internalDTD
    return dtd is not None and bool(dtd.entities())


@contextlib.contextmanager
def _open(name: str, preview: bool) -> Iterator[IO[bytes]]:
    with contextlib.ExitStack() as stack:
        with pipes.previewing() if preview else contextlib.nullcontext():
            stream: Any = stack.enter_context(reading.open_bytes(name))
        if paths.plain_name(name).suffix == memoq_zip.SUFFIX:
            archive, document = stack.enter_context(memoq_zip.open_zip(name, stream))
            stream = stack.enter_context(archive.open(document))
        yield stream


def _parser_options(root: Element) -> dict[str, Any]:
    """Returns parser options. `huge_tree` allows texts over 10 MB, but weakens the guard against entity bombs."""
    return {**_SAFE_OPTIONS, "huge_tree": not declares_entities(root)}


def _read_prolog(chunks: Iterator[bytes]) -> tuple[Element, Iterator[bytes]]:
    """Parses, under libxml2's strict limits, as far as the root's start tag. Returns the root, and all chunks again."""
    parser, consumed = etree.XMLPullParser(events=("start",), **_SAFE_OPTIONS), []
    while True:  # The last chunk closes the parser, which fails if there is no root.
        consumed.append(next(chunks))
        _feed_parser(parser, consumed[-1])
        for _, root in parser.read_events():
            return root, itertools.chain(consumed, chunks)


def _feed_parser(parser: Any, chunk: bytes) -> None:
    if chunk:
        parser.feed(chunk)
    else:
        parser.close()


def _prune(root: Element, unfinished: Element | None) -> None:
    """Frees all but the path to where the parser is, and the record that it is in."""
    element = root
    while element is not unfinished and len(element):
        del element[:-1]
        element = element[0]


def _check_depth(name: str, root: Element) -> None:
    if too_deep := root.xpath(_TOO_DEEP_XPATH):
        raise _depth_error(name, too_deep[0].sourceline)


def _depth_error(name: str, line: int) -> UserError:
    return UserError(
        f"{name}, line {line}: its elements are nested deeper than the limit of {_MAX_DEPTH}. Check its format."
    )


def _chunks(name: str, stream: IO[bytes], quiet: bool) -> Iterator[bytes]:
    """Yields the bytes in chunks, of which only the last is empty.

    Trados writes Word's control characters as references, which XML forbids. They become hyphens or spaces.
    """
    replaced, text_bytes, pending = 0, 0, b""
    while chunk := stream.read(_CHUNK_BYTES):
        text_bytes = 0 if b"<" in chunk else text_bytes + len(chunk)
        if text_bytes > _MAX_TEXT_BYTES:
            raise UserError(
                f"{name} holds a text or an embedded file that is larger than the limit of {_MAX_TEXT_BYTES >> 20} MB. "
                "Export it again without the original document."
            )
        chunk = pending + chunk
        cut = chunk.rfind(b"&", -_MAX_REFERENCE_BYTES)  # This reference may end in the next chunk.
        chunk, pending = (chunk[:cut], chunk[cut:]) if cut > 0 else (chunk, b"")
        chunk, count = CONTROL_REFERENCE.subn(_allowed_reference, chunk)
        replaced += count
        yield chunk
    pending, count = CONTROL_REFERENCE.subn(_allowed_reference, pending)
    if pending:
        yield pending
    if replaced + count and not quiet:
        log.warning(
            "%s: %d control character(s), such as &#x1E;, are read as hyphens or spaces.", name, replaced + count
        )
    yield b""


def _allowed_reference(match: re.Match[bytes]) -> bytes:
    number = match[0].replace(b"\0", b"")[2:-1]
    code_point = int(number[1:], 16) if number.startswith(b"x") else int(number)
    separator = "\0" if b"\0" in match[0] else ""
    return separator.join(_WORD_HYPHENS.get(code_point, "&#32;")).encode()


@contextlib.contextmanager
def _reporting_syntax_errors(name: str) -> Iterator[None]:
    try:
        yield
    except etree.XMLSyntaxError as error:
        cause, remedy = (error.msg or "it is empty").partition(", line ")[0], "Correct it, or export it again."
        if "ntity" in cause:
            remedy = "No entity is read from outside the file. Write the character itself, and & as &amp;."
        elif "encoding" in cause or (error.lineno == 1 and "Blank needed" in cause):  # As when it is not UTF-16.
            remedy = 'Its first line must name its true encoding: save it as UTF-8, and write encoding="UTF-8" there.'
        elif "depth" in cause:
            raise _depth_error(name, error.lineno) from None
        elif "XML_PARSE_HUGE" in cause:
            raise UserError(
                f"{name}, line {error.lineno}: a text is larger than 10 MB, which is the limit before the root element "
                "and in a file that declares entities. Export it again without its <!DOCTYPE>."
            ) from None
        raise UserError(f"{name}, line {error.lineno or 1}: this is not XML ({cause.strip()}). {remedy}") from None

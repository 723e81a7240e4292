"""Streams the elements of an XML file. No entity is read from outside it."""

import contextlib
import io
import logging
import re
from collections.abc import Iterator
from typing import Any

from lxml import etree

from nmt_jax.errors import UserError
from nmt_jax.io import reading

log = logging.getLogger(__name__)

Element = Any
LANG = "{http://www.w3.org/XML/1998/namespace}lang"
SAFE: dict[str, Any] = {"resolve_entities": "internal", "load_dtd": False, "no_network": True, "huge_tree": False}
_MOST_AT_ONCE = 2**24  # Bytes with no end of a record in them.
_CONTROL = re.compile(rb"&\0?#\0?x\0?(?:(?:0\0?)?[1-8BCEFbcef]|1\0?[\dA-Fa-f])\0?;")  # In UTF-8 or UTF-16.
_OF_WORD = {b"&#x1e;": "&#x2011;", b"&#x1f;": "&#xAD;"}  # The non-breaking and the soft hyphen.


def name_of(element: Element) -> str:
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def records(name: str, *tags: str) -> Iterator[Element]:
    """Each element with one of those names, whole and with its ancestors' attributes. The one before is forgotten."""
    parser, since = etree.XMLPullParser(tag=[f"{{*}}{tag}" for tag in tags], **SAFE), 0
    with reading.open_bytes(name) as stream, blaming(name):
        for chunk in _mended(name, stream):
            parser.feed(chunk) if chunk else parser.close()
            since += len(chunk)
            for _, element in parser.read_events():
                yield element
                since = 0
                element.clear()
                for above in (element, *element.iterancestors()):
                    while above.getprevious() is not None and above.getparent() is not None:
                        del above.getparent()[0]
            if since > _MOST_AT_ONCE:
                raise UserError(
                    f"{name} has more than the limit of {_MOST_AT_ONCE >> 20} MB in or between "
                    f"its <{tags[0]}> elements. Check its format."
                )


def _mended(name: str, stream: io.BufferedIOBase) -> Iterator[bytes]:
    """Its bytes in parts, and then none. Trados writes Word's control characters as references, which XML forbids."""
    count, held = 0, b""
    while chunk := stream.read(1 << 16):
        chunk = held + chunk
        end = last if (last := chunk.rfind(b"&", -16)) > 0 else len(chunk)
        (chunk, found), held = _CONTROL.subn(_stand_in, chunk[:end]), chunk[end:]
        count += found
        yield chunk
    yield from filter(None, [held])
    if count:
        log.warning("%s: %d control character(s), such as &#x1E;, are read as hyphens or spaces.", name, count)
    yield b""


def _stand_in(found: re.Match[bytes]) -> bytes:
    own = _OF_WORD.get(found[0].replace(b"\0", b"").lower(), "&#32;")
    return ("\0" * (b"\0" in found[0])).join(own).encode()


def root_of(name: str) -> str:
    with reading.open_bytes(name) as stream, blaming(name):
        return name_of(next(etree.iterparse(stream, events=["start"], **SAFE))[1])


@contextlib.contextmanager
def blaming(name: str) -> Iterator[None]:
    try:
        yield
    except etree.XMLSyntaxError as error:
        cause, remedy = (error.msg or "it is empty").partition(", line ")[0], "Correct it, or export it again."
        if "ntity" in cause:
            remedy = "No entity is read from outside the file. Write the character itself, and & as &amp;."
        elif "depth" in cause:
            cause = "its elements are nested deeper than the limit of 256"
        raise UserError(f"{name}, line {error.lineno or 1}: this is not XML ({cause.strip()}). {remedy}") from None

"""Streams the elements of an XML file. No entity is read from outside it."""

import contextlib
from collections.abc import Iterator
from typing import Any

from lxml import etree

from nmt_jax import files
from nmt_jax.errors import UserError

Element = Any
LANG = "{http://www.w3.org/XML/1998/namespace}lang"
SAFE: dict[str, Any] = {"resolve_entities": "internal", "load_dtd": False, "no_network": True, "huge_tree": False}
_MOST_AT_ONCE = 2**24  # Bytes with no end of a record in them.


def name_of(element: Element) -> str:
    return element.tag.rpartition("}")[2] if isinstance(element.tag, str) else ""


def records(name: str, *tags: str) -> Iterator[Element]:
    """Each element with one of those names, whole and with its ancestors' attributes. The one before is forgotten."""
    parser, since = etree.XMLPullParser(tag=[f"{{*}}{tag}" for tag in tags], **SAFE), 0
    with files.open_bytes(name) as stream, blaming(name):
        while True:
            parser.feed(chunk) if (chunk := stream.read(1 << 16)) else parser.close()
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
            if not chunk:
                return


def root_of(name: str) -> str:
    with files.open_bytes(name) as stream, blaming(name):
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

"""A compiled gettext catalogue as a corpus. It gives the pairs of its PO file, less the fuzzy ones."""

import logging
import struct
from collections.abc import Iterator

from nmt_jax.corpora import plurals, po, po_syntax
from nmt_jax.corpora.base import Format, ReadOptions
from nmt_jax.errors import UserError
from nmt_jax.io import reading
from nmt_jax.records import Example

log = logging.getLogger(__name__)

_BYTE_ORDERS = {b"\xde\x12\x04\x95": "<", b"\x95\x04\x12\xde": ">"}
_MAX_BYTES = 2**30
_REMEDY = "Give the PO file that it was made from."


def read_pairs(name: str, options: ReadOptions) -> Iterator[Example]:
    """Yields an example for each translation. Its line is the number of its message."""
    header, messages = _read(name, options)
    language = po.header_language(header)
    in_order = po.side_order(name, options, language)
    rule = plurals.parse(header)
    for number, (key, translations) in enumerate(messages, 1):
        context, _, sources = key.rpartition("\x04")
        msgid, is_plural, msgid_plural = sources.partition("\0")
        forms = translations.split("\0")
        for pair in po.form_pairs(
            msgid, msgid_plural if is_plural else None, forms, rule, language or options.target_lang
        ):
            yield Example(in_order(*pair), name, number, context=context)


def read_languages(name: str, options: ReadOptions) -> tuple[str, ...]:
    language = po.header_language(_read(name, options)[0])
    return tuple(po.side_order(name, options, language)("", language).values())


def _read(name: str, options: ReadOptions) -> tuple[str, Iterator[tuple[str, str]]]:
    """Returns the header, and the key and the translations of each other message."""
    with reading.open_bytes(name) as stream:
        content = stream.read(_MAX_BYTES + 1)
    if len(content) > _MAX_BYTES:
        raise UserError(f"{name} is larger than the limit of {_MAX_BYTES >> 20} MB. {_REMEDY}")
    if not (order := _BYTE_ORDERS.get(content[:4])):
        raise UserError(f"{name} is not a compiled gettext catalogue. {_REMEDY}")
    damaged = UserError(f"{name} is damaged or cut short. {_REMEDY}")
    try:
        revision, count, *table_offsets = struct.unpack_from(f"{order}4I", content, 4)
        tables = [struct.unpack_from(f"{order}{2 * count}I", content, offset) for offset in table_offsets]
        system_dependent = struct.unpack_from(f"{order}I", content, 36)[0] if revision & 0xFFFF else 0
    except struct.error:
        raise damaged from None
    ranges = [list(zip(table[1::2], table[::2], strict=True)) for table in tables]  # Each is an offset and a length.
    # Strings lie end to end, so that tables which point many times at one are no real catalogue's.
    extents = [sum(table[::2]) for table in tables] + [sum(string) for side in ranges for string in side]
    if max(extents) > len(content):
        raise damaged
    keys, values = ([content[offset : offset + length] for offset, length in side] for side in ranges)
    header = dict(zip(keys, values, strict=True)).get(b"", b"").decode("latin-1")
    codec = po_syntax.header_codec(header)
    codec = options.encoding if options.encoding != "utf-8" or codec in (None, "", "ascii") else codec

    def messages() -> Iterator[tuple[str, str]]:
        if system_dependent:
            log.warning("%s: %d message(s) with macros such as <PRIu64> are left out.", name, system_dependent)
        try:
            yield from (
                (key.decode(codec), value.decode(codec)) for key, value in zip(keys, values, strict=True) if key
            )
        except UnicodeDecodeError:
            raise UserError(f"{name} is not in {codec}, as its header says. {_REMEDY}") from None

    return header, messages()


FORMAT = Format("MO", (".mo", ".gmo"), read_pairs, read_languages=read_languages)

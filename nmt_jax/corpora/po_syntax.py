"""A parser of gettext's PO format, which reads what GNU `msgfmt` reads and notes where each part of an entry lies."""

import codecs
import dataclasses
import functools
import itertools
import logging
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import webencodings

from nmt_jax.errors import UserError, argument
from nmt_jax.io import reading

log = logging.getLogger(__name__)

DEFAULT_DOMAIN = "messages"
ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "a": "\a", "b": "\b", "f": "\f", "v": "\v", '"': '"', "\\": "\\"}
CHARSET = re.compile(r"charset=([^\s;]*)", re.IGNORECASE)
HEAD_BYTES = 1 << 20  # The charset is looked for in this much of the file.
_MAX_ENTRY_LINES = 100_000

# A backslash at the end of a line joins it to the next, in a string, a comment or a keyword alike.
_LINE_CONTINUATION = "\\\n"
_TOKEN = re.compile(
    r"""(?P<gap>(?:[ \t\r\f\v\n]++|\\\n)*+)
    (?: (?P<string>"(?:[^"\\\n]++|\\\n|\\(?:\\\n)*+.)*+")
      | (?P<keyword>[a-z_]++(?:\\\n[a-z_]*+)*+)
      | (?P<obsolete>\#~(?!\|))
      | (?P<comment>\#(?:[^\\\n]++|\\\n?)*+)
      | (?P<number>[0-9]{1,9})
      | (?P<other>.)
      | \Z
    )""",
    re.VERBOSE,
)
_ESCAPE = re.compile(r"\\(?:([0-7]{1,3})|x([0-9A-Fa-f]+)|(.))", re.DOTALL)
_RAW_BYTE = re.compile("[\udc80-\udcff]")  # How the surrogateescape error handler spells a byte that it cannot decode.
_KEYWORDS = frozenset({"domain", "msgctxt", "msgid", "msgid_plural", "msgstr"})


class Span(NamedTuple):
    """Offsets into the decoded text of a file, without its byte order mark."""

    start: int
    end: int


class Comment(NamedTuple):
    """One comment line, with its `#` and without its line end."""

    text: str
    span: Span

    @property
    def is_by_translator(self) -> bool:
        return self.text[1:2] not in (".", ":", ",", "!", "|", "~")

    @property
    def is_previous_source(self) -> bool:
        return self.text.startswith(("#|", "#~|"))

    @property
    def flags(self) -> list[str]:
        """The words of a line such as `#, fuzzy, c-format`. Any other comment has none."""
        return self.text[2:].replace(",", " ").split() if self.text.startswith(("#,", "#!")) else []


@dataclasses.dataclass(slots=True)
class Entry:
    """A message, or the header, with the comments above it."""

    domain: str
    comments: list[Comment]
    line: int  # Of its msgid.
    start: int  # The offset of its first keyword.
    is_obsolete: bool
    context: str | None
    msgid: str
    msgid_plural: str | None
    translations: list[str]  # Its msgstr, or one for each plural form.
    translation_spans: list[Span]  # Each from the keyword to the last quotation mark.

    @property
    def key(self) -> tuple[str, str | None, str]:
        """The domain, context and msgid, by which gettext identifies a message."""
        return self.domain, self.context, self.msgid

    @property
    def is_header(self) -> bool:
        return not self.msgid and self.context is None and not self.is_obsolete

    @property
    def flags(self) -> list[str]:
        return [flag for comment in self.comments for flag in comment.flags]

    @property
    def is_fuzzy(self) -> bool:
        return "fuzzy" in self.flags


@functools.lru_cache(maxsize=64)
def header_field(header: str, field: str) -> str | None:
    """The value of a field such as `Language` in the msgstr of a header, or None if there is no such field."""
    match = re.search(rf"(?im)^[ \t]*{field}:(.*)$", header)
    return match[1].strip() if match else None


def header_codec(header: str) -> str | None:
    """Python's name for the charset of a header. None if it is unknown, like a template's `CHARSET`."""
    match = CHARSET.search(header)
    return _ascii_compatible_codec(match[1]) if match else None


def _ascii_compatible_codec(label: str) -> str | None:
    try:
        is_compatible = b'msgid "\\n"'.decode(label, "surrogateescape") == 'msgid "\\n"'
    except (LookupError, ValueError):
        return None
    return codecs.lookup(label).name if is_compatible else None


def decode(name: str, head: bytes, rest: Iterable[bytes], encoding: str) -> tuple[Iterator[str], str]:
    """Returns the text of a file in pieces, and its codec. `head` is its first `HEAD_BYTES`.

    A byte order mark decides, or else an `encoding` other than UTF-8, or else the header. Bytes that do not decode
    become surrogates, since msgfmt allows them in comments.
    """
    codec = _choose_codec(name, head, encoding)
    stated = webencodings.Encoding(codec.name, codec)
    pieces, used = webencodings.iter_decode(itertools.chain([head], rest), stated, errors="surrogateescape")

    def checked_pieces() -> Iterator[str]:
        try:
            yield from pieces
        except UnicodeError:
            raise UserError(f"{name} is not {used.name} text throughout. Save the file as UTF-8.") from None

    return checked_pieces(), used.codec_info.name


def _choose_codec(name: str, head: bytes, encoding: str) -> codecs.CodecInfo:
    declared = header_codec(first_header(head))
    if encoding != "utf-8":
        codec = reading.find_encoding(encoding).codec_info
    else:
        codec = codecs.lookup("utf-8" if declared in (None, "ascii") else declared)
    if codec.name != "utf-8" and reading.is_plainly_utf8(head + b"\n"):
        # An editor that saves a file as UTF-8 leaves its header as it was.
        if declared != "utf-8":
            log.warning("%s is read as UTF-8, which it is, and not as %s.", name, codec.name)
        return codecs.lookup("utf-8")
    return codec


def first_header(head: bytes) -> str:
    """Returns the first header that states a charset. It is read before decoding, so its syntax is not checked."""
    ascii_text = head.decode("latin-1").replace(_LINE_CONTINUATION, "")
    strings = r'(?:\s*+"(?:[^"\\\n]++|\\.)*+")++'
    for match in re.finditer(rf'(?<!~ )msgid(?:\s*+"")++\s*+msgstr({strings})', ascii_text):
        header = re.sub(r'"\s*+"', "", match[1]).replace("\\n", "\n").replace("\\r", "\n").replace('"', "\n")
        if CHARSET.search(header):
            return header
    return ""


class _Token(NamedTuple):
    kind: str  # A group of `_TOKEN`, or "end".
    text: str
    start: int
    end: int
    line: int
    is_obsolete: bool


def _blocks(name: str, pieces: Iterable[str]) -> Iterator[str]:
    """Yields the same text, cut only after line ends, so that no token is in two blocks."""
    pending, lines = "", 1
    for piece in pieces:
        pending += piece
        cut = pending.rfind("\n")
        while cut > 0 and pending[cut - 1] == "\\":
            cut = pending.rfind("\n", 0, cut)
        block, pending = pending[: cut + 1], pending[cut + 1 :]
        lines += block.count("\n")
        yield block
        if len(pending) > reading.MAX_LINE_CHARACTERS:
            raise UserError(
                f"{name}, line {lines}: longer than the limit of {reading.MAX_LINE_CHARACTERS:,} characters. "
                "Check that this is a PO file with LF or CRLF line ends."
            )
    yield pending


def _tokens(name: str, pieces: Iterable[str]) -> Iterator[_Token]:
    offset, line, is_obsolete = 0, 1, False
    for block in _blocks(name, pieces):
        for match in _TOKEN.finditer(block):
            if "\n" in (gap := match["gap"]):
                line += gap.count("\n")
                is_obsolete = is_obsolete and "\n" not in gap.replace(_LINE_CONTINUATION, "")
            kind = match.lastgroup or ""
            if kind == "obsolete":
                is_obsolete = True
            elif kind != "gap":
                text = match[kind]
                start, end = match.span(kind)
                yield _Token(
                    kind, text.replace(_LINE_CONTINUATION, ""), offset + start, offset + end, line, is_obsolete
                )
                line += text.count("\n")
        offset += len(block)
    yield _Token("end", "", offset, offset, line, False)


class Parser:
    """Yields the entries of a file, given the result of `decode`. It holds one entry at a time."""

    def __init__(self, name: str, pieces: Iterable[str], codec: str) -> None:
        self._name = name
        # Octal and hexadecimal escapes stand for bytes of this codec.
        self._codec = _ascii_compatible_codec(codec) or "utf-8"
        self._tokens = _tokens(name, pieces)
        self._token = _Token("end", "", 0, 0, 1, False)
        self._first_token = self._token  # Of the entry that is being read, comments included.
        self._is_obsolete = False
        self._end = 0  # Of the last string.
        self.loose_comments: list[Comment] = []  # Those of no entry: above a `domain` line, or at the end.

    def __iter__(self) -> Iterator[Entry]:
        self._token = next(self._tokens)
        domain, first_codec = DEFAULT_DOMAIN, None
        while True:
            self._first_token = self._token
            comments = self._comments()
            while self._token.text == "domain":
                self._is_obsolete = self._token.is_obsolete
                domain = self._field("domain")
                self.loose_comments += comments
                comments = self._comments()
            if self._token.kind == "end":
                self.loose_comments += comments
                return
            entry = self._entry(domain, comments)
            if entry.is_header and (codec := header_codec(entry.translations[0])) not in (None, "ascii"):
                first_codec = first_codec or codec
                if codec != first_codec:
                    raise UserError(
                        f"{self._name}, line {entry.line}: this header says {codec}, but the first says "
                        f"{first_codec}. Convert the file with msgconv --to-code=UTF-8."
                    )
            yield entry

    def _comments(self) -> list[Comment]:
        comments = []
        while self._token.kind == "comment":
            token = self._advance()
            if "\rmsgid" in token.text:
                raise UserError(f"{self._name}: its lines end in CR alone. Save it with LF or CRLF line ends.")
            text = token.text.rstrip("\r")
            comments.append(Comment(text, Span(token.start, token.end - (len(token.text) - len(text)))))
        return comments

    def _entry(self, domain: str, comments: list[Comment]) -> Entry:
        start, self._is_obsolete = self._token.start, self._token.is_obsolete
        context = self._field("msgctxt") if self._token.text == "msgctxt" else None
        line = self._token.line
        msgid = self._field("msgid")
        msgid_plural = self._field("msgid_plural") if self._token.text == "msgid_plural" else None
        is_header = not msgid and context is None
        translations, spans = list[str](), list[Span]()
        while not translations or (msgid_plural is not None and self._token.text == "msgstr"):
            keyword_start = self._token.start
            translations.append(self._field("msgstr", None if msgid_plural is None else len(spans), is_header))
            spans.append(Span(keyword_start, self._end))
        return Entry(
            domain, comments, line, start, self._is_obsolete, context, msgid, msgid_plural, translations, spans
        )

    def _field(self, keyword: str, form: int | None = None, allows_any_bytes: bool = False) -> str:
        """Reads a keyword, the index of a plural form if one is due, and the strings after them."""
        expected = keyword if form is None else f"{keyword}[{form}]"
        for part in (keyword,) if form is None else (keyword, "[", str(form), "]"):
            if (str(int(self._token.text)) if self._token.kind == "number" else self._token.text) != part:
                raise self._unexpected(expected)
            self._advance_within_entry()
        if self._token.kind != "string":
            raise self._unexpected(f"a string in quotation marks after {expected}")
        line, pieces = self._token.line, []
        while self._token.kind == "string":
            token = self._advance_within_entry()
            pieces.append(self._unescape(token))
            self._end = token.end
        text = "".join(pieces)
        if text.isascii() or not _RAW_BYTE.search(text):
            return text
        try:
            errors = "surrogateescape" if allows_any_bytes else "strict"
            return text.encode(self._codec, "surrogateescape").decode(self._codec, errors)
        except UnicodeError:
            raise UserError(
                f"{self._name}, line {line}: this is not {self._codec} text. Correct the charset in the header, "
                "convert the file with msgconv --to-code=UTF-8, "
                f"or name its encoding, as in {argument('encoding', 'cp1252')}."
            ) from None

    def _unescape(self, token: _Token) -> str:
        """Returns a string's value. A byte above 127 stays a surrogate, since its character may span two strings."""

        def character(escape: re.Match[str]) -> str:
            octal, hexadecimal, letter = escape.groups()
            if letter is None:
                byte = int(octal, 8) % 256 if octal else int(hexadecimal[-2:], 16)
                return bytes([byte]).decode("ascii", "surrogateescape")
            if letter not in ESCAPES:
                raise UserError(
                    f"{self._name}, line {token.line}: {escape[0]} is no escape of the PO format. "
                    "Write a backslash as \\\\."
                )
            return ESCAPES[letter]

        text = token.text[1:-1]
        if "\\" in text:
            text = _ESCAPE.sub(character, text)
        return text.partition("\0")[0]  # As in C, NUL ends a string.

    def _advance(self) -> _Token:
        token, self._token = self._token, next(self._tokens)
        if token.line - self._first_token.line > _MAX_ENTRY_LINES:
            raise UserError(
                f"{self._name}, line {self._first_token.line}: an entry has more than the limit of "
                f"{_MAX_ENTRY_LINES:,} lines. Check that this is a PO file."
            )
        return token

    def _advance_within_entry(self) -> _Token:
        if self._token.is_obsolete != self._is_obsolete:
            raise UserError(
                f"{self._name}, line {self._token.line}: only part of this entry is commented out. "
                "Put #~ before all of its lines, or none."
            )
        return self._advance()

    def _unexpected(self, expected: str) -> UserError:
        token = self._token
        if token.text == '"':
            cause = "a string does not end on the line where it begins"
        elif token.kind == "keyword" and token.text not in _KEYWORDS:
            cause = f"{token.text[:40]!r} is no keyword of the PO format"
        else:
            description = {"end": "the end of the file", "comment": "a comment"}.get(token.kind, repr(token.text[:40]))
            cause = f"expected {expected}, but found {description}"
        return UserError(f"{self._name}, line {token.line}: {cause}. Correct it, and check the file with msgfmt.")

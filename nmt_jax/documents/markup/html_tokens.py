"""Splits HTML into tags and text, each with its offsets. Python's own parser does the work."""

import itertools
import re
from collections.abc import Iterator, Mapping
from html.parser import HTMLParser
from typing import Literal, NamedTuple

from nmt_jax.documents.text_editing import TextFile

# The code of PHP, ERB, Jinja, Handlebars and their like. It may hold `<`, `>` and quotes, so the parser never sees it.
TEMPLATE = re.compile(
    r"<\?(?:php\b|=)(?:[^?]|\?(?!>))*+(?:\?>|\Z)|<%(?:[^%]|(?<!<)%(?!>)){0,5000}+%>"
    r"|\{%(?:[^%]|(?<!\{)%(?!\})){0,5000}+%\}|\{#[^{}]{0,5000}#\}|\{\{\{?+(?:[^{}]|\{[^{}]*+\}){1,2000}+\}\}\}?"
)
_ATTRIBUTE = re.compile(r"""(?<=[\s"'/])([^\s"'>/=]++)\s*+=\s*+("[^"]*+"|'[^']*+'|[^\s>]++)""")


class Token(NamedTuple):
    kind: Literal["start", "empty", "end", "text", "other"]  # `empty` is a tag that ends in `/>`.
    start: int
    end: int = 0
    name: str = ""  # Of a tag, in lower case.
    attributes: Mapping[str, str] = {}


class Attribute(NamedTuple):
    """Where an attribute's value is written, with its quotes."""

    name: str
    start: int
    end: int


class UnclosedError(Exception):
    """A tag, a comment or a script never ends."""

    def __init__(self, offset: int) -> None:
        self.offset = offset


def tokenize(text: str, offset: int = 0) -> list[Token]:
    """Returns the tokens of `text`, which begins at `offset` of its file, or raises UnclosedError."""
    # The last tag makes the parser give up any text that it holds back, and is missed if something is still open.
    masked = _mask_templates(text) + "<br>"
    parser = _Parser(masked, offset)
    try:
        parser.feed(masked)
    except AssertionError:  # It is how the parser refuses a `<![` that it does not know.
        raise UnclosedError(parser.position()) from None
    tokens = parser.tokens
    if not tokens or tokens[-1].start != offset + len(text):
        is_all_read = parser.position() == offset + len(masked)
        raise UnclosedError(tokens[-1].start if is_all_read else parser.position())
    return [token._replace(end=following.start) for token, following in itertools.pairwise(tokens)]


def attributes_of(file: TextFile, tag: Token) -> Iterator[Attribute]:
    for match in _ATTRIBUTE.finditer(_mask_templates(file.text[tag.start : tag.end])):
        yield Attribute(match[1].lower(), tag.start + match.start(2), tag.start + match.end(2))


def _mask_templates(text: str) -> str:
    return TEMPLATE.sub(lambda match: "_" * len(match[0]), text)


class _Parser(HTMLParser):
    """Records where each token starts."""

    CDATA_CONTENT_ELEMENTS = ("script", "style", "textarea", "xmp")  # type: ignore[misc]

    def __init__(self, text: str, offset: int) -> None:
        super().__init__()
        self.tokens: list[Token] = []
        self._line_starts = [offset, *(offset + match.end() for match in re.finditer("\n", text))]

    def position(self) -> int:
        line, column = self.getpos()
        return self._line_starts[line - 1] + column

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tokens.append(Token("start", self.position(), 0, tag, {name: value or "" for name, value in attrs}))

    def handle_startendtag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.tokens.append(Token("empty", self.position(), 0, tag, {name: value or "" for name, value in attrs}))

    def handle_endtag(self, tag: str) -> None:
        self.tokens.append(Token("end", self.position(), 0, tag))

    def handle_data(self, data: str) -> None:
        if not self.tokens or self.tokens[-1].kind != "text":
            self.tokens.append(Token("text", self.position()))

    def handle_comment(self, data: str) -> None:
        self.tokens.append(Token("other", self.position()))

    handle_decl = handle_pi = unknown_decl = handle_comment  # type: ignore[assignment]

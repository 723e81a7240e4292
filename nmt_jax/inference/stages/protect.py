"""The protect stage: edits a sentence so that its placeholders, and if need be its terms, can survive any model."""

import dataclasses
import enum
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import regex

from nmt_jax.inference.request import Request
from nmt_jax.text import placeholders
from nmt_jax.text.placeholders import Span

_QUOTE_OR_BRACKET = regex.compile(r"""["'\p{Pi}\p{Pf}\p{Ps}\p{Pe}]""")


class Method(enum.Enum):
    """How the spans of a sentence get past the model."""

    AS_IS = enum.auto()  # Neither the source nor the output is edited.
    NO_SPANS = enum.auto()  # There are none, so a placeholder in the output is invented, and is dropped.
    MARKERS = enum.auto()  # The model reads and writes {0}, {1} and so on in their place.
    INLINE = enum.auto()  # The model reads them as the translation must have them, and copies them.
    REMOVED = enum.auto()  # The model reads the sentence without them, and they are put back. This cannot fail.
    NO_MODEL = enum.auto()  # Nothing but the spans needs translating.


class Insertion(NamedTuple):
    """Text that was removed from a sentence, to be put into its translation."""

    offset: int  # In the sentence without it.
    text: str
    space_before: bool
    space_after: bool


class Protected(NamedTuple):
    """A sentence as the model is to read it, with what `restore.unprotect` needs to undo the edit."""

    request: Request
    method: Method
    spans: Sequence[Span] = ()  # Of the original text, in order. Their `text` is what the translation must have.
    inline_text: str = ""  # The original text, with each span as the translation must have it.
    insertions: Sequence[Insertion] = ()


def protect(
    sentence: Request, spans: Sequence[Span], methods: Sequence[Method], can_read: Callable[[str], bool]
) -> Protected:
    """Applies the first of `methods` whose text the model `can_read`. The last must be one that is always usable."""
    if methods[0] in (Method.AS_IS, Method.NO_SPANS):
        return Protected(sentence, methods[0])
    inline_text = _inline(sentence.text, spans)
    for method in methods:
        text, insertions = inline_text, list[Insertion]()
        if method is Method.MARKERS:
            text = placeholders.replace_spans(sentence.text, spans, list(map(placeholders.marker, range(len(spans)))))
        if method is Method.REMOVED:
            text, insertions = _remove(sentence.text, spans)
            if not any(map(str.isalnum, text)):
                method = Method.NO_MODEL
        if method in (Method.REMOVED, Method.NO_MODEL) or can_read(text):
            break
    return Protected(dataclasses.replace(sentence, text=text), method, spans, inline_text, insertions)


def _inline(text: str, spans: Sequence[Span]) -> str:
    return placeholders.replace_spans(text, spans, [span.text for span in spans])


def _remove(text: str, spans: Sequence[Span]) -> tuple[str, list[Insertion]]:
    """Returns the text without its spans, and what to put back where."""
    pieces, insertions, length, done = list[str](), [], 0, 0
    for start, end, run, _ in _runs(text, spans):
        before, after = text[start - 1 : start], text[end : end + 1]
        piece = text[done:start] if length else text[done:start].lstrip()
        pieces.append(piece if after.isalnum() else piece.rstrip())
        length, done = length + len(pieces[-1]), end
        # A tag keeps the spacing that it had. Anything else is spaced as a word is.
        insertions.append(Insertion(length, run, before.isspace() or run[0] != "<", after.isspace() or run[-1] != ">"))
    return "".join([*pieces, text[done:]]).strip(), insertions


def _runs(text: str, spans: Sequence[Span]) -> Iterator[Span]:
    """Merges spans that have no word between them, and widens each run to the quotes or brackets around it."""
    groups: list[list[Span]] = []
    for span in spans:
        if groups and not any(map(str.isalnum, text[groups[-1][-1].end : span.start])):
            groups[-1].append(span)
        else:
            groups.append([span])
    for group in groups:
        start, end = group[0].start, group[-1].end
        while start and _QUOTE_OR_BRACKET.match(text[start - 1]) and _QUOTE_OR_BRACKET.match(text[end : end + 1]):
            start, end = start - 1, end + 1
        inside = [Span(span.start - start, span.end - start, span.text) for span in group]
        yield Span(start, end, _inline(text[start:end], inside))

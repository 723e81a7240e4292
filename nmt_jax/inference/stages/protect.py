"""The protect stage: edits a sentence so that the spans which its translation must have can survive any model."""

import dataclasses
import enum
import itertools
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import regex

from nmt_jax.inference import reinsertion
from nmt_jax.inference.reinsertion import Insertion
from nmt_jax.inference.request import Request
from nmt_jax.inference.stand_ins import AMPERSANDS, StandIn, StandIns
from nmt_jax.text import placeholders
from nmt_jax.text.placeholders import Role, Span

_MAX_SPANS = 200  # No model copies more in one sentence.
_ENDS_SENTENCE = regex.compile(r"\P{L}*?\p{Sentence_Terminal}")


class Method(enum.Enum):
    """How a span gets past the model."""

    INLINE = enum.auto()  # The model reads it as the translation must have it, and copies it.
    MARKERS = enum.auto()  # The model reads and writes {0}, {1} and so on in its place.
    STAND_INS = enum.auto()  # The model reads and writes a common name or number in its place.
    REMOVED = enum.auto()  # The model reads the sentence without it, and it is put back. This cannot fail.


class Plan(NamedTuple):
    """The methods for the spans of one sentence. A symbol at an edge of the sentence is always removed."""

    words: Method  # For the spans that have a place in the grammar.
    marks: Method  # For symbols, tags and other marks. They have no stand-ins.
    variant: int = 0  # Which stand-ins to take.


ALL_REMOVED = Plan(Method.REMOVED, Method.REMOVED)


class Protected(NamedTuple):
    """A sentence as the model is to read it, with what `restore.unprotect` needs to undo the edit."""

    request: Request
    plan: Plan | None  # None if the model's output is to be left as it is.
    inline_text: str = ""  # The original text, with each span as the translation must have it.
    copied: Sequence[Span] = ()  # The spans that the model is to copy.
    replaced: Sequence[tuple[Span, StandIn]] = ()  # Those for which it reads a marker or a stand-in, in order.
    insertions: Sequence[Insertion] = ()  # Those that were removed.
    needs_model: bool = True  # If not, nothing but the spans needs translating.


def protect(
    sentence: Request,
    spans: Sequence[Span],
    plans: Sequence[Plan],
    stand_ins: StandIns,
    can_read: Callable[[str], bool],
) -> Protected:
    """Applies the first of `plans` that has enough stand-ins and gives a text that the model `can_read`.

    If none does, all spans are removed. With no plans, neither the sentence nor its translation is edited.
    """
    if not spans or not plans:
        return Protected(sentence, plans[0] if plans else None, sentence.text)
    outside = placeholders.replace_spans(sentence.text, spans, [""] * len(spans))
    if not any(map(str.isalpha, outside)):
        return Protected(sentence, ALL_REMOVED, _inline(sentence.text, spans), needs_model=False)
    for plan in plans if len(spans) <= _MAX_SPANS else ():
        protected = _apply(sentence, spans, plan, stand_ins)
        if protected and (not (protected.copied or protected.replaced) or can_read(protected.request.text)):
            return protected
    protected = _apply(sentence, spans, ALL_REMOVED, stand_ins)
    assert protected
    return protected


def _apply(sentence: Request, spans: Sequence[Span], plan: Plan, stand_ins: StandIns) -> Protected | None:
    text = sentence.text
    at_edges = _at_edges(text, spans) if plan != ALL_REMOVED else set()

    def method_of(span: Span) -> Method:
        if span in at_edges:
            return Method.REMOVED
        if span.role is not Role.WORD:
            return plan.marks
        is_conjunction = span.text in AMPERSANDS and plan.words is Method.MARKERS  # A marker is read as a noun.
        return Method.STAND_INS if is_conjunction else plan.words

    methods = list(map(method_of, spans))

    def spans_with(wanted: Method) -> list[Span]:
        return [span for span, method in zip(spans, methods, strict=True) if method is wanted]

    chosen = stand_ins.choose(text, spans_with(Method.STAND_INS), plan.variant)
    if chosen is None:
        return None
    replacements = dict(zip(spans_with(Method.STAND_INS), chosen, strict=True))
    for number, span in enumerate(spans_with(Method.MARKERS)):
        replacements[span] = _marker(number, span)

    pieces, removed, length, done = [], [], 0, 0
    for span, method in zip(spans, methods, strict=True):
        read = replacements[span].text if span in replacements else span.text
        if method is Method.STAND_INS:
            read = _apart_from_letters(read, text, span)
        pieces += [text[done : span.start], read]
        length, done = length + span.start - done + len(read), span.end
        if method is Method.REMOVED:
            removed.append(span._replace(start=length - len(read), end=length))
    edited, insertions = reinsertion.remove("".join([*pieces, text[done:]]), removed)
    replaced = [(span, replacements[span]) for span in spans if span in replacements]
    request = dataclasses.replace(sentence, text=edited)
    return Protected(request, plan, _inline(text, spans), spans_with(Method.INLINE), replaced, insertions)


def _marker(number: int, span: Span) -> StandIn:
    """Returns a span's marker. A placeholder may take an ending, but a name or code that runs into a word is lost."""
    text = placeholders.marker(number)
    may_touch_words = span.role is not Role.WORD or span.text[-1].isdigit() or placeholders.find(span.text)
    return StandIn(text, re.escape(text) if may_touch_words else rf"(?<!\p{{LC}}){re.escape(text)}(?!\p{{LC}})")


def _inline(text: str, spans: Sequence[Span]) -> str:
    return placeholders.replace_spans(text, spans, [span.text for span in spans])


def _apart_from_letters(stand_in: str, text: str, span: Span) -> str:
    """Spaces a stand-in that would run into a word, as in `%sfiles`. A number may have an ending: `21st`."""
    neighbours = text[span.start - 1 : span.start], text[span.end : span.end + 1]
    before, after = (letter.islower() or letter.isupper() for letter in neighbours)
    after &= not span.text[-1].isdigit()
    return f"{' ' if before else ''}{stand_in}{' ' if after else ''}"


def _at_edges(text: str, spans: Sequence[Span]) -> set[Span]:
    """Returns the spans before the first word and after the last that are no part of the sentence.

    These are symbols, marks around all of it, a handle that it is addressed to, and all that follows its final stop.
    """
    blanked = placeholders.replace_spans(text, spans, [" " * (span.end - span.start) for span in spans])
    letters = [index for index, character in enumerate(blanked) if character.isalnum()]
    first, last = letters[0], letters[-1] + 1
    stop = _ENDS_SENTENCE.match(blanked, last)
    has_inner_marks = any(span.role in (Role.OPENING, Role.CLOSING) and first < span.start < last for span in spans)

    def is_outside(span: Span) -> bool:
        if span.role is Role.WORD:
            is_addressee = span.end <= first and span.text.startswith("@") and text[first].isupper()
            return is_addressee or bool(stop and span.start >= stop.end())
        return span.role is Role.SYMBOL or not has_inner_marks

    leading = list(itertools.takewhile(lambda span: span.end <= first and is_outside(span), spans))
    trailing = list(itertools.takewhile(lambda span: span.start >= last and is_outside(span), reversed(spans)))
    at_edges = {*leading, *trailing}
    marks = {span for span in spans if span.role in (Role.OPENING, Role.CLOSING)}
    return at_edges if marks <= at_edges else at_edges - marks  # A pair is not parted.

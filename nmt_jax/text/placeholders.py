"""What a translation must copy: format placeholders, markup tags, and web and mail addresses."""

import collections
import re
from collections.abc import Sequence
from typing import NamedTuple

import regex

from nmt_jax.text import scripts

STAND_IN = "\ufffc"  # The object replacement character.
MARKER = re.compile(r"\{(\d{1,9})\}")
# In these scripts, and before a Korean particle, the text after an address follows it with no space.
_IN_URL = rf"""[^\s<>"'`()\[\]{{}}“”„«»{scripts.UNSPACED}\p{{Hangul}}{scripts.CJK_PUNCTUATION}]"""
_COUNT = r"(?:\d{1,3}|\*(?:\d{1,2}\$)?)"
_PRINTF = rf"[-+#0']{{0,3}}{_COUNT}?(?:\.{_COUNT})?(?:(?:hh?|ll?|[zjtqL]|I64)[diouxXfeEgGcs]|<PRI\w{{1,12}}>|[A-Za-z@])"
_ICU = (
    r"\{\s*\w{1,80}\s*,\s*(?:plural|select|selectordinal)\s*,"
    r"(?:[^{}]|\{(?:[^{}]|\{(?:[^{}]|\{(?:[^{}]|\{[^{}]{0,80}\}){0,500}+\}){0,500}+\}){0,500}+\}){0,500}+\}"
)
_KINDS = (
    rf"(?i:https?://|ftp://|(?<![a-z\d.])www\.)(?:{_IN_URL}|\({_IN_URL}{{0,200}}\)|\{{\w{{0,80}}\}})+(?<![.,;:!?،؟…’])",
    r"(?<![A-Za-z\d._+-])[\p{Latin}\d._+-]{1,64}@[\p{Latin}\d-]{1,63}(?:\.[\p{Latin}\d-]{1,63})+",
    r"<!--[^<>]{0,2000}-->|<%[^<>]{1,200}%>",
    r"""</?(?:[A-Za-z][\w:.-]{0,80}|\d{1,3})(?:\s(?:="[^"<]{0,2000}"|[^<>]){0,2000}+)?/?>""",
    r"&(?!apos;|quot;)(?:[A-Za-z]{2,8}|#\d{1,6}|#x[\dA-Fa-f]{1,5});",
    r"%%|%(?:\d{1,2}\$)?#@\w{1,80}@|%arg\b|%[A-Za-z_]\w{2,80}%(?![\w%(@.])|%[A-Z_]{4,80}%",
    rf"%(?:\([\w.-]{{1,80}}\)|\d{{1,2}}\$|(?!(?<=\d%)(?![a-z](?![A-Za-z'’]))))(?!L\d){_PRINTF}",  # Not in 100%sure.
    r"(?<!\d\s?)% \d{0,3}[di](?![\p{Latin}\d'’])|(?<!\d)%L?\d{1,2}(?![\d,.]?\d)",
    _ICU,
    r"\{\{\{\s?[\w.]{1,80}\s?\}\}\}|\{\{[^{}]{1,200}\}\}|\{%[^{}]{1,200}%\}",
    r"[$%]?\{(?:\s?[\w.$\[\]-]{1,80}\s?)?(?:[!:,](?:[^{}]|\{\w{0,80}\}){0,80})?\}",
    r"\$t?\([\w.]{1,80}\)|(?<![A-Za-z\d$])\$[A-Za-z_][A-Za-z\d_]{1,80}(?:\$(?!\w))?",
    STAND_IN,
)
_ANY = regex.compile("|".join(_KINDS))
_SIGN = re.compile(rf"[%{{<@&${STAND_IN}]|://|[wW]{{3}}\.")  # Far quicker, and in each of them.
_BY_ORDER = re.compile(r"%(?!#@)[^($%{]*[A-Za-z@>]|\{(?:[!:][^{}]*)?\}")  # These take their values in turn.
_TAG = re.compile(r"<(/?)([\w:.-]+).*(?<!/)>", re.DOTALL)


class Span(NamedTuple):
    start: int
    end: int
    text: str  # What the translation must have for it.


def find(text: str) -> list[Span]:
    return [Span(found.start(), found.end(), found[0]) for found in _ANY.finditer(text)] if _SIGN.search(text) else []


def has_choices(text: str) -> bool:
    """Whether it has an ICU `plural` or `select`, whose words are kept as they are."""
    return "{" in text and bool(regex.search(_ICU, text))


def marker(number: int) -> str:
    """What a model reads and writes for a span, in training and in translating."""
    return f"{{{number}}}"


def replace_spans(text: str, spans: Sequence[Span], others: Sequence[str]) -> str:
    parts, done = [], 0
    for span, other in zip(spans, others, strict=True):
        parts += [text[done : span.start], other]
        done = span.end
    return "".join(parts) + text[done:]


def remove(text: str) -> str:
    spans = find(text)
    return replace_spans(text, spans, [""] * len(spans))


def has_words(text: str) -> bool:
    """Whether there is anything to translate."""
    return any(map(str.isalpha, remove(text)))


def collapse(text: str) -> tuple[str, list[Span]]:
    """With one character for each placeholder, so that none can be cut."""
    spans = find(text)
    return replace_spans(text, spans, [STAND_IN] * len(spans)), spans


def expand(parts: list[str], spans: Sequence[Span]) -> list[str]:
    """The parts of a `shrunk` text, with its placeholders again."""
    own = iter(spans)
    return [re.sub(STAND_IN, lambda _: next(own).text, part) for part in parts] if spans else parts


def mask(source: str, targets: Sequence[str] = ()) -> list[str]:
    """The source and its targets, with markers that count up through the source. What it lacks stays as it is."""
    spans = find(source)
    found = [replace_spans(source, spans, list(map(marker, range(len(spans)))))]
    for target in targets:
        numbers = collections.defaultdict(list)
        for number, span in reversed(list(enumerate(spans))):
            numbers[span.text].append(number)
        own = find(target) if spans else []
        found.append(
            replace_spans(target, own, [marker(numbers[text].pop()) if numbers[text] else text for *_, text in own])
        )
    return found


def unmask(text: str, hidden: Sequence[str]) -> str:
    texts = {marker(number): own for number, own in enumerate(hidden)}
    return MARKER.sub(lambda found: texts.get(found[0], found[0]), text)


def any_missing(source: str, translation: str) -> bool:
    """Whether the source has a placeholder that the translation does not have at all."""
    wanted = {span.text for span in find(source)}
    return bool(wanted) and not wanted <= {span.text for span in find(translation)}


def are_kept(source: str, translation: str) -> bool:
    """Whether each is there as often as in the source, in an order that a program can use."""
    wanted, found = ([span.text for span in find(text)] for text in (source, translation))
    if sorted(wanted) != sorted(found):
        return False
    in_turn, tags = ([list(filter(kind.fullmatch, own)) for own in (wanted, found)] for kind in (_BY_ORDER, _TAG))
    return in_turn[0] == in_turn[1] and (tags[0] == tags[1] or all(map(_nest, tags)))


def _nest(tags: Sequence[str]) -> bool:
    """A tag that nothing closes, such as `<br>`, may be anywhere."""
    parts = [found.groups() for tag in tags if (found := _TAG.fullmatch(tag))]
    closed, opened = {name for closes, name in parts if closes}, list[str]()
    for closes, name in parts:
        if not closes:
            opened += [name] * (name in closed)
        elif not opened or opened.pop() != name:
            return False
    return not opened

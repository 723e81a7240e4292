"""Format placeholders, markup tags, and web and mail addresses.

Prepared data depends on what `find` matches, since training masks it. `verbatim` has all else that is copied.
"""

import collections
import enum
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
    # Web and mail addresses.
    rf"(?i:https?://|ftp://|(?<![a-z\d.])www\.)(?:{_IN_URL}|\({_IN_URL}{{0,200}}\)|\{{\w{{0,80}}\}})+(?<![.,;:!?،؟…’])",
    r"(?<![A-Za-z\d._+-])[\p{Latin}\d._+-]{1,64}@[\p{Latin}\d-]{1,63}(?:\.[\p{Latin}\d-]{1,63})+",
    # Comments, template tags, markup tags and entities.
    r"<!--[^<>]{0,2000}-->|<%[^<>]{1,200}%>",
    r"""</?(?:[A-Za-z][\w:.-]{0,80}|\d{1,3})(?:\s(?:="[^"<]{0,2000}"|[^<>]){0,2000}+)?/?>""",
    r"&(?!apos;|quot;)(?:[A-Za-z]{2,8}|#\d{1,6}|#x[\dA-Fa-f]{1,5});",
    # Percent signs: Apple's and Windows' variables, printf, and Qt's numbered arguments.
    r"%%|%(?:\d{1,2}\$)?#@\w{1,80}@|%arg\b|%[A-Za-z_]\w{2,80}%(?![\w%(@.])|%[A-Z_]{4,80}%",
    rf"%(?:\([\w.-]{{1,80}}\)|\d{{1,2}}\$|(?!(?<=\d%)(?![a-z](?![A-Za-z'’]))))(?!L\d){_PRINTF}",  # Not in 100%sure.
    r"(?<!\d\s?)% \d{0,3}[di](?![\p{Latin}\d'’])|(?<!\d)%L?\d{1,2}(?![\d,.]?\d)",
    # Braces: ICU choices, Mustache and Jinja, and format fields.
    _ICU,
    r"\{\{\{\s?[\w.]{1,80}\s?\}\}\}|\{\{[^{}]{1,200}\}\}|\{%[^{}]{1,200}%\}",
    r"[$%]?\{(?:\s?[\w.$\[\]-]{1,80}\s?)?(?:[!:,](?:[^{}]|\{\w{0,80}\}){0,80})?\}",
    # Dollar signs: i18next, Make and shell variables.
    r"\$t?\([\w.]{1,80}\)|(?<![A-Za-z\d$])\$[A-Za-z_][A-Za-z\d_]{1,80}(?:\$(?!\w))?",
    STAND_IN,
)
_PLACEHOLDER = regex.compile("|".join(_KINDS))
_TELLTALE = re.compile(rf"[%{{<@&${STAND_IN}]|://|[wW]{{3}}\.")  # Every kind has one, and it is far quicker to find.
_POSITIONAL = re.compile(r"%(?!#@)[^($%{]*[A-Za-z@>]|\{(?:[!:][^{}]*)?\}")  # These take their values in order.
_TAG = re.compile(r"<(/?)([\w:.-]+).*(?<!/)>", re.DOTALL)
_PROSE_IN_ANGLES = regex.compile(r"<(\w+)[,:]?\s+([^<>=]*\p{L}[^<>=]*)(?<!/)>")
_PROSE_IN_BRACES = regex.compile(
    r"\{\p{L}+[:,!] (?!\s*(?:number|date|time|plural|select|selectordinal|choice|spellout|ordinal|duration)\s*[,}])"
    r"(?![dMyHhms\W]+\})\p{L}[\p{L}\p{M}'’]*,? [^{}:=]*\p{L}[^{}:=]*\}"
)
# HTML's attributes that take no value, and those of frameworks, which have a sign in their name.
_BARE_ATTRIBUTE = re.compile(
    r"allowfullscreen|async|autofocus|autoplay|checked|compact|contenteditable|controls|crossorigin|default|defer"
    r"|disabled|download|hidden|inert|ismap|itemscope|loop|multiple|muted|noshade|novalidate|nowrap|open|playsinline"
    r"|readonly|required|reversed|scoped|selected|translate|(?:data|aria|ng|v|x)-\S+|[@:#*]\S+|i18n"
)


class Role(enum.IntEnum):
    """The part that a span plays in its sentence."""

    WORD = enum.auto()  # It has a place in the grammar, as a noun has.
    SYMBOL = enum.auto()  # The sentence is whole without it, as it is without an emoji.
    OPENING = enum.auto()  # It begins a stretch of words, as `<b>` does.
    CLOSING = enum.auto()


class Span(NamedTuple):
    """A range of characters in a source, and the text that its translation must have for them."""

    start: int
    end: int
    text: str
    role: Role = Role.WORD


def find(text: str) -> list[Span]:
    """Returns the placeholders of `text`, in order."""
    if not _TELLTALE.search(text):
        return []
    return [Span(match.start(), match.end(), match[0]) for match in _PLACEHOLDER.finditer(text)]


def find_outside_prose(text: str) -> list[Span]:
    """As `find`, but words in brackets, such as `<No file selected>`, are no placeholder, though they may hold some."""
    spans = []
    for span in find(text):
        if is_bracketed_prose(span.text):
            offset = span.start + 1
            spans += [Span(offset + inner.start, offset + inner.end, inner.text) for inner in find(span.text[1:-1])]
        else:
            spans.append(span)
    return spans


def is_bracketed_prose(text: str) -> bool:
    """Returns whether `text` only looks like a tag or a format field, and is words to translate."""
    if match := _PROSE_IN_ANGLES.fullmatch(text):
        return match[1].istitle() or not all(map(_BARE_ATTRIBUTE.fullmatch, match[2].lower().split()))
    return bool(_PROSE_IN_BRACES.fullmatch(text))


def role_of(placeholder: str) -> Role:
    """Returns the part that a placeholder plays in its sentence."""
    if match := _TAG.fullmatch(placeholder):
        return Role.CLOSING if match[1] else Role.OPENING
    return Role.SYMBOL if placeholder.startswith(("&", "<!--", "{%")) or placeholder.endswith("/>") else Role.WORD


def has_choices(text: str) -> bool:
    """Returns whether `text` has an ICU `plural` or `select`, whose words are copied and not translated."""
    return "{" in text and bool(regex.search(_ICU, text))


def marker(number: int) -> str:
    """Returns what a model reads and writes in place of a placeholder, in training and in translation."""
    return f"{{{number}}}"


def replace_spans(text: str, spans: Sequence[Span], replacements: Sequence[str]) -> str:
    """Returns `text` with each span replaced. The spans are in order, and do not overlap."""
    parts, copied = [], 0
    for span, replacement in zip(spans, replacements, strict=True):
        parts += [text[copied : span.start], replacement]
        copied = span.end
    return "".join(parts) + text[copied:]


def remove(text: str) -> str:
    """Returns `text` without its placeholders."""
    spans = find(text)
    return replace_spans(text, spans, [""] * len(spans)) if spans else text


def has_words(text: str) -> bool:
    """Returns whether `text` has a letter outside its placeholders, and so anything to translate."""
    return any(map(str.isalpha, remove(text)))


def collapse(text: str) -> tuple[str, list[Span]]:
    """Replaces each placeholder by `STAND_IN`, so that splitting cannot cut it. Returns the text and the spans."""
    spans = find(text)
    return replace_spans(text, spans, [STAND_IN] * len(spans)) if spans else text, spans


def expand(parts: list[str], spans: Sequence[Span]) -> list[str]:
    """Undoes `collapse`, for the parts into which its text was split."""
    remaining = iter(spans)
    return [re.sub(STAND_IN, lambda _: next(remaining).text, part) for part in parts] if spans else parts


def mask(source: str, targets: Sequence[str] = ()) -> list[str]:
    """Returns the source and then its targets, with markers that are numbered in the source's order.

    A target's placeholder that the source lacks stays as it is.
    """
    spans = find(source)
    masked = [replace_spans(source, spans, list(map(marker, range(len(spans)))))]
    for target in targets:
        unused = collections.defaultdict(list)  # The numbers of each placeholder, with the first on top.
        for number, span in reversed(list(enumerate(spans))):
            unused[span.text].append(number)
        target_spans = find(target) if spans else []
        markers = [marker(unused[span.text].pop()) if unused[span.text] else span.text for span in target_spans]
        masked.append(replace_spans(target, target_spans, markers))
    return masked


def unmask(text: str, originals: Sequence[str]) -> str:
    """Replaces each marker by the one of `originals` that has its number."""
    by_marker = {marker(number): original for number, original in enumerate(originals)}
    return MARKER.sub(lambda match: by_marker.get(match[0], match[0]), text)


def any_missing(source: str, translation: str) -> bool:
    """Returns whether the source has a placeholder that the translation does not have at all."""
    expected = {span.text for span in find_outside_prose(source)}
    return bool(expected) and not expected <= {span.text for span in find_outside_prose(translation)}


def are_kept(source: str, translation: str) -> bool:
    """Returns whether the translation has each placeholder as often as the source, in an order a program can use."""
    sides = [[span.text for span in find_outside_prose(text)] for text in (source, translation)]
    if sorted(sides[0]) != sorted(sides[1]):
        return False
    positional = [list(filter(_POSITIONAL.fullmatch, side)) for side in sides]
    tags = [list(filter(_TAG.fullmatch, side)) for side in sides]
    return positional[0] == positional[1] and (tags[0] == tags[1] or all(map(_are_nested, tags)))


def _are_nested(tags: Sequence[str]) -> bool:
    """Returns whether tags close in the right order. One that nothing closes, such as `<br>`, may be anywhere."""
    parsed = [match.groups() for tag in tags if (match := _TAG.fullmatch(tag))]
    closed, stack = {name for is_closing, name in parsed if is_closing}, list[str]()
    for is_closing, name in parsed:
        if is_closing:
            if not stack or stack.pop() != name:
                return False
        elif name in closed:
            stack.append(name)
    return not stack

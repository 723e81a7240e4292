"""The markup that gives a line its shape: cells, bullets, numbering, headings, and marks around a whole sentence."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

import regex

from nmt_jax.text import placeholders, verbatim

_PICTURE = r"[\p{Extended_Pictographic}\p{Regional_Indicator}\p{Emoji_Modifier}]|[\d#*]\ufe0f?\u20e3"
_NUMBER = r"\d{1,3}(?:\.\d{1,3}){0,5}"
_MARKS = (
    r"(?:[-+*–—―]{1,3}|\#{1,6}(?! of\b)|//+|[=-]>|»|·)\s",
    r">++(?![=:\d]| \d|[_.]<)",
    r"[•◦‣⁃∙・●○■□▪▫►▸▶▷➢➤→⇒★☆✓✔✗✘☐☑☒※①-⑳]",
    r"[—―](?=[\p{L}¿¡])|[-–](?=[\p{Lu}¿¡]\p{L}|[AI]\W)",  # A dialogue's dash, and not an option such as `-v`.
    r"\[(?:[ xX✓]|\^?\d{1,3})\]:?\s",
    rf"\(?(?:{_NUMBER}|[a-zA-Zа-я]|[ivx]{{2,5}})\)\s|(?:[a-hA-F]|[ivx]{{1,5}}|[IVX]{{2,5}})\.\s(?!\p{{L}}\.)",
    r"\d{1,3}[、）]|（\d{1,3}）|\d{1,2}(?:\.\d{1,2}){2,5}\s(?=\p{Lu})",
)
_EMOJI = rf"(?![©®™])(?:{_PICTURE})(?:{_PICTURE}|[\u200d\ufe0e\ufe0f\U000e0020-\U000e007f])*+"
_MARK = regex.compile(rf"(?:{'|'.join(_MARKS)}|{_EMOJI})\s*+")
_DOTTED_NUMBER = regex.compile(rf"{_NUMBER}\.\s++")
_MONTH = regex.compile(r"(?i)(?:jan|jän|feb|mär|mar[t]|apr|ma[ijy]|jun|jul|aug|sep|okt|nov|de[zcs])\p{L}{0,6}\b")
_MAX_MARKS = 20

_CELL_TELLTALE = re.compile(r"[|\t\n\r\u2028\u2029\\</]")
_BLOCK_TAG = re.compile(
    r"(?i)</?(?:p|div|li|[uod]l|d[td]|t[dhr]|table|thead|tbody|h[1-6r]|blockquote|option|title)\b.*>"
)
_LINE_BREAK_TAG = re.compile(r"(?i)<br\s*/?>")
# `Yes/No`, but not `and/or` or `I/O`.
_ALTERNATIVES = regex.compile(r"\p{Lu}\p{Ll}{1,20}(?: ?/ ?\p{L}\p{Ll}{1,20}){1,5}")
_BREAK = r"[\t\n\r\u2028\u2029]|(?<!\\)\\(?!(?:times|text\w*|theta|newline|neq|ref|right)\b)[nrt]"  # But not LaTeX.
_ENCLOSED = re.compile(r"`.*`|<.*>|\$?\{.*\}|\]\(.*\)", re.DOTALL)
_PATH = regex.compile(  # Of Windows: from a root, or else up to a file's name.
    r"(?<![\w\\.])(?:[A-Za-z]:|\\|\.\.?|%\w{1,80}%)(?:\\[\w$-]++(?:\.\w++)*+)++"
    r"|(?<![\w\\.%-])[\w-]++(?:\\[\w-]++)++\.[a-z]{2,4}\b"
)
_SEPARATOR = regex.compile(rf"(?:{_BREAK}|(?<!\S)\|++(?!\S))++")
_TABLE_SEPARATOR = regex.compile(rf"(?:{_BREAK}|(?<!\\)\|)++")
_SHORTCUT = re.compile(r"(?:(?:Ctrl|Alt|Shift|Cmd|Meta)[+-])+\S{1,12}|F\d{1,2}")

_PAIRS = {'"': '"', "'": "'", "“": "”", "‘": "’", "(": ")", "[": "]", "*": "*", "_": "_", "~~": "~~"}
_PAIRS |= {mark: mark for mark in ("**", "***", "__", '\\"')}
# A model that knows these writes the target language's own marks for them.
_NATIONAL_PAIRS = {"«": "»", "»": "«", "„": "“", "「": "」", "『": "』", "（": "）", "【": "】", "《": "》"}
_OPENING = re.compile(r"""\*{1,3}|_{1,2}|~~|\\"|["'“‘(\[«»„「『（【《]""")
_APOSTROPHE = re.compile(r"(?<=\w)['’](?=\w)")
_HEADING_END = re.compile(r"\s#{1,6}\Z")


class Framed(NamedTuple):
    """A text in three parts, of which only the middle needs translating."""

    before: str
    text: str
    after: str


def cells(line: str) -> Iterator[Framed]:
    """Splits a line at tabs, line breaks, escaped ones such as `\\n`, HTML's block tags, and the bars of a table."""
    if not _CELL_TELLTALE.search(line):
        yield _trimmed(line)
        return
    # Only a span with marks of its own around it is sure to hide what it holds: `\nOpen` looks like a name.
    spans = [span for span in verbatim.find(line) if _ENCLOSED.fullmatch(span.text)]
    blanks = [("\n" if _ends_cell(line, span) else placeholders.STAND_IN) * len(span.text) for span in spans]
    visible = placeholders.replace_spans(line, spans, blanks)
    if _ALTERNATIVES.fullmatch(line):
        visible = line.replace("/", "\n")
    visible = _PATH.sub(lambda match: placeholders.STAND_IN * len(match[0]), visible)
    is_row = visible.lstrip().startswith("|") and visible.count("|") > 1
    start = 0
    for separator in (_TABLE_SEPARATOR if is_row else _SEPARATOR).finditer(visible):
        before, text, after = _trimmed(line[start : separator.start()])
        yield Framed(before, text, after + line[separator.start() : separator.end()])
        start = separator.end()
    yield _trimmed(line[start:])


def _ends_cell(line: str, tag: placeholders.Span) -> bool:
    """Returns whether a span is a block tag or a line break. A `<br>` before a small letter only wraps a sentence."""
    if _LINE_BREAK_TAG.fullmatch(tag.text):
        return not line[tag.end : tag.end + 10].lstrip()[:1].islower()
    return bool(_BLOCK_TAG.fullmatch(tag.text))


def is_shortcut(text: str) -> bool:
    """Returns whether `text` names keys, as the second cell of a menu's `Open\\tCtrl+O` does."""
    return bool(_SHORTCUT.fullmatch(text))


def leading_marks(text: str, *, has_dotted_ordinals: bool = False) -> str:
    """Returns the bullets, numbering, heading marks and so on with which a text begins, and the space after them.

    Where ordinals have a dot, `3. Mai` and `3. května` begin with a word of the sentence.
    """
    end = 0
    for _ in range(_MAX_MARKS):
        match = _MARK.match(text, end)
        if not match and (match := _DOTTED_NUMBER.match(text, end)):
            is_ordinal = text[match.end() : match.end() + 1].islower() or _MONTH.match(text, match.end())
            match = None if has_dotted_ordinals and is_ordinal else match
        if not match:
            break
        end = match.end()
    return text[:end]


def unframe(text: str, is_known: Callable[[str], bool], *, has_dotted_ordinals: bool = False) -> Framed:
    """Takes one layer of markup off a text: its leading marks, or else a pair of marks around all of it.

    `is_known` says whether the model has learnt a mark.
    """
    if text[:2].isalpha() and text[0].isupper() and text[1:2].islower():
        return Framed("", text, "")
    if marks := leading_marks(text, has_dotted_ordinals=has_dotted_ordinals):
        heading_end = _HEADING_END.search(text, len(marks)) if marks.startswith("#") else None
        return _frame(text, len(marks), heading_end.start() if heading_end else len(text))
    if text[0] in "<[{!" and (spans := verbatim.find(text)) and _is_whole_pair(text, spans):
        return _frame(text, spans[0].end, spans[-1].start)
    if not (match := _OPENING.match(text)):
        return Framed("", text, "")
    opening = match[0]
    closing = _PAIRS.get(opening) or ("" if is_known(opening) else _NATIONAL_PAIRS[opening])
    start, end = len(opening), len(text) - len(closing)
    if closing and start < end and text.endswith(closing) and _stays_open(text[start:end], opening, closing):
        return _frame(text, start, end)
    return Framed("", text, "")


def _is_whole_pair(text: str, spans: list[placeholders.Span]) -> bool:
    """Returns whether the text is one link, or prose in angle brackets or braces. Tags are left to the model."""
    first, last = spans[0], spans[-1]
    is_pair = first.text in ("[", "![", "<", "{") and last.role is placeholders.Role.CLOSING
    return is_pair and (first.start, last.end) == (0, len(text)) and first.text[-1] not in text[first.end : last.start]


def _stays_open(inside: str, opening: str, closing: str) -> bool:
    """Returns whether marks at both ends of a text belong together, unlike those of `"Yes" or "No"`."""
    if opening in ("_", "__") and not any(map(str.isspace, inside)) and inside.islower():
        return opening == "_"  # `__init__` is a name.
    inside = _APOSTROPHE.sub("", inside)
    if opening == closing:
        return opening not in inside
    depth = 0
    for character in inside:
        depth += (character == opening) - (character == closing)
        if depth < 0:
            return False
    return depth == 0


def _frame(text: str, start: int, end: int) -> Framed:
    before, inside, after = _trimmed(text[start:end])
    return Framed(text[:start] + before, inside, after + text[end:])


def _trimmed(text: str) -> Framed:
    inside = text.strip()
    start = len(text) - len(text.lstrip())
    return Framed(text[:start], inside, text[start + len(inside) :])

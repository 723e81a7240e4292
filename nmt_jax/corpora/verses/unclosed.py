"""Closes the notes, character styles and sidebars of USFM that their author left open.

The parser lets a character style run on through later verses. With one whose content is no verse text, such as
`\\fm` or `\\fig`, those verses would vanish.
"""

import collections
import dataclasses
import logging
import re
import sys
from collections.abc import Sequence

from machine.corpora import UsfmStylesheet, UsfmTag, UsfmTextType, UsfmToken, UsfmTokenType

log = logging.getLogger(__name__)

NUMBER_STYLES = ("va", "vp", "ca")  # Other numbers for a verse or a chapter.
VERSE_TEXT_TYPES = (UsfmTextType.VERSE_TEXT, UsfmTextType.NOT_SPECIFIED)
MAX_NESTING = 50  # Of markers within markers.
_MAX_WARNINGS = 10  # For a book.
_CALLER = re.compile(r"(?:\d[\w-]*|[^\w\s]+)(?=\s)")  # All that `\fm` or one of NUMBER_STYLES holds.
_ATTRIBUTES = re.compile(r'\|(?:(?:\s*+[-\w]++\s*+=\s*+"[^"]*+")++|[\w:]*+)')
_MILESTONE = re.compile(rf"\\[-\w]++ ?(?:{_ATTRIBUTES.pattern} ?)?")  # The tokenizer gives one with no \* as text.
_BLOCKS = (UsfmTokenType.BOOK, UsfmTokenType.CHAPTER, UsfmTokenType.PARAGRAPH)


def is_aside_style(tag: UsfmTag, in_verse: bool) -> bool:
    """Whether the content of a character style is no part of the text around it."""
    return tag.marker in ("fig", *NUMBER_STYLES) or (in_verse and tag.text_type not in VERSE_TEXT_TYPES)


def close_markers(tokens: Sequence[UsfmToken], stylesheet: UsfmStylesheet, file: str) -> list[UsfmToken]:
    """Returns `tokens` with an end for each marker that lacks one, at the next verse at the latest, and warns."""
    closer = _Closer(list(tokens), stylesheet)
    closed = closer.run()
    unclosed = sorted(closer.unclosed)
    for line, marker, consequence in unclosed[:_MAX_WARNINGS]:
        log.warning("%s, line %d: \\%s is not closed. %s", file, line, marker, consequence)
    if len(unclosed) > _MAX_WARNINGS:
        log.warning("%s has %d more markers that are not closed.", file, len(unclosed) - _MAX_WARNINGS)
    return closed


@dataclasses.dataclass
class _OpenStyle:
    """A character style whose end has not been met yet."""

    index: int
    is_aside: bool
    latest_end: int | None = None  # The index of the token before which it ends, unless its own end is still to come.


class _Closer:
    """Walks through the tokens by the parser's rules for what ends what, and inserts the missing end markers."""

    def __init__(self, tokens: list[UsfmToken], stylesheet: UsfmStylesheet) -> None:
        self.unclosed: list[tuple[int, str, str]] = []  # The line, the marker, and what is done about it.
        self._tokens, self._stylesheet = tokens, stylesheet
        self._inserted: dict[int, list[UsfmToken]] = collections.defaultdict(list)  # Before the token of each index.
        self._styles: list[_OpenStyle] = []  # Outside notes, outermost first.
        self._note: int | None = None
        self._sidebar: int | None = None
        self._in_verse = False

    def run(self) -> list[UsfmToken]:
        for index, token in enumerate(self._tokens):
            if len(self._styles) > MAX_NESTING:
                break  # The reader refuses such a book.
            self._process(index, token)
        end = len(self._tokens)
        self._end_note(end)
        self._end_styles(0, end)
        closed: list[UsfmToken] = []
        for index, token in enumerate(self._tokens):
            closed += [*self._inserted.get(index, ()), token]
        return closed + self._inserted.get(end, [])

    def _process(self, index: int, token: UsfmToken) -> None:
        marker = token.marker or ""
        is_cell = token.type == UsfmTokenType.CHARACTER and re.fullmatch(r"t[ch][rc]?\d[-\d]*", marker)
        if token.type in _BLOCKS or is_cell:
            self._start_block(index, token)
        elif token.type == UsfmTokenType.VERSE:
            self._start_verse(index)
        elif token.type == UsfmTokenType.NOTE:
            self._end_note(index)
            self._note = index
            for style in self._styles:
                if style.is_aside and style.latest_end is None:
                    style.latest_end = index
        elif token.type == UsfmTokenType.TEXT:
            if milestone := _MILESTONE.match(token.text or ""):
                token.text = milestone.string[milestone.end() :] or " "
                name = re.split(r"[ |]", milestone[0][1:])[0]
                self.unclosed.append((token.line_number, name, "It is left out. End it with \\*."))
        elif self._note is not None:  # The parts of a note, such as \ft, need no end.
            if marker == self._tokens[self._note].end_marker:
                self._note = None
        elif token.type == UsfmTokenType.CHARACTER:
            self._start_style(index, token)
        elif token.type == UsfmTokenType.END:
            names = [self._tokens[style.index].nestless_marker for style in self._styles]
            name = (token.nestless_marker or "").removesuffix("*")
            depth = max((depth for depth, open_name in enumerate(names) if open_name == name), default=-1)
            self._end_styles(depth + 1, index)
            del self._styles[max(depth, 0) :]
        elif token.type == UsfmTokenType.UNKNOWN:  # The parser takes it for a paragraph.
            self._end_styles(0, index, only_asides=True)

    def _start_block(self, index: int, token: UsfmToken) -> None:
        self._end_note(index)
        self._end_styles(0, index)
        if token.marker in ("esb", "esbe") or token.type == UsfmTokenType.CHAPTER:
            self._sidebar = index if token.marker == "esb" else None
        if token.type != UsfmTokenType.CHARACTER:
            is_verse_paragraph = self._stylesheet.get_tag(token.marker or "").text_type in VERSE_TEXT_TYPES
            self._in_verse = token.marker == "tr" or (token.type == UsfmTokenType.PARAGRAPH and is_verse_paragraph)

    def _start_verse(self, index: int) -> None:
        self._end_note(index)
        asides = [depth for depth, style in enumerate(self._styles) if style.is_aside]
        self._end_styles(min(asides, default=len(self._styles)), index)
        for style in self._styles:  # The words of a speaker may span verses, if their end does come.
            if style.latest_end is None:
                style.latest_end = index
        if self._sidebar is not None:
            start = index
            while start - 1 > self._sidebar and self._tokens[start - 1].type == UsfmTokenType.PARAGRAPH:
                start -= 1
            self._inserted[start].append(self._new_token(UsfmTokenType.PARAGRAPH, "esbe", start))
            line = self._tokens[self._sidebar].line_number
            self.unclosed.append((line, "esb", "It is ended before the next verse. Add \\esbe where it should end."))
            self._sidebar = None
        self._in_verse = True

    def _start_style(self, index: int, token: UsfmToken) -> None:
        if not (token.marker or "").startswith("+") and token.marker != "ref":
            # In USFM a style that is not nested ends those before it. Only a repeat of one shows a missing end.
            is_repeat = any(self._tokens[style.index].marker == token.marker for style in self._styles)
            has_run_on = any(style.latest_end is not None for style in self._styles)
            self._end_styles(0, index, only_asides=not (is_repeat or has_run_on))
        tag = self._stylesheet.get_tag(token.nestless_marker or "")
        self._styles.append(_OpenStyle(index, is_aside_style(tag, self._in_verse)))

    def _end_note(self, index: int) -> None:
        if self._note is not None:
            self._close(self._note, index, takes_text=True)
            self._note = None

    def _end_styles(self, depth: int, index: int, only_asides: bool = False) -> None:
        """Ends the styles from `depth` inwards, before the token at `index` at the latest."""
        while len(self._styles) > depth:
            style = self._styles.pop()
            end = index if style.latest_end is None else style.latest_end
            opener = self._tokens[style.index]
            has_attributes = self._drop_attributes(style)
            if opener.nestless_marker in ("fm", *NUMBER_STYLES) and style.index + 1 < end:
                self._close_after_caller(style.index)
            elif style.is_aside or has_attributes or not only_asides:
                self._close(style.index, end, takes_text=style.is_aside)

    def _drop_attributes(self, style: _OpenStyle) -> bool:
        """Removes the attributes of an unclosed `\\w grace|strong="G5485"`, and says whether it had any."""
        content = self._tokens[style.index + 1] if style.index + 1 < len(self._tokens) else None
        if style.is_aside or content is None or "|" not in (content.text or ""):
            return False
        content.text = _ATTRIBUTES.sub("", content.text or "", count=1) or " "
        return True

    def _close_after_caller(self, start: int) -> None:
        """Closes a style that holds only a number or a sign, so that the words after it stay in the verse."""
        content = self._tokens[start + 1]
        if caller := _CALLER.match(content.text or ""):
            self._inserted[start + 1].append(dataclasses.replace(content, text=caller[0]))
            content.text = caller.string[caller.end() :]
        self._close(start, start + 1, takes_text=False)

    def _close(self, start: int, end: int, takes_text: bool) -> None:
        opener = self._tokens[start]
        self._inserted[end].append(self._new_token(UsfmTokenType.END, f"{opener.marker}*", end))
        consequence = "It is ended at the next verse at the latest"
        if takes_text and any((token.text or "").strip() for token in self._tokens[start + 1 : end]):
            consequence += ", and what lies before that is not read as the verse's text"
        remedy = f"Add \\{opener.marker}* where it should end."
        self.unclosed.append((opener.line_number, opener.marker or "", f"{consequence}. {remedy}"))

    def _new_token(self, kind: UsfmTokenType, marker: str, before: int) -> UsfmToken:
        """Returns a token at the position of the one that it precedes, so that it covers no character of the file."""
        if before == len(self._tokens):
            return UsfmToken(kind, marker, line_number=self._tokens[-1].line_number, column_number=sys.maxsize)
        neighbour = self._tokens[before]
        return UsfmToken(kind, marker, line_number=neighbour.line_number, column_number=neighbour.column_number)

"""A book of USFM as passages and pieces. sil-machine parses it, and this says what each token is for."""

import collections
import dataclasses
import itertools
import logging
import re

from machine.corpora import (
    UsfmElementType,
    UsfmParser,
    UsfmParserState,
    UsfmStylesheet,
    UsfmToken,
    UsfmTokenizer,
    UsfmTokenType,
)
from machine.scripture import VerseRef, book_number_to_id

from nmt_jax.corpora.verses.passages import Book, Passage, Piece, Place, Role
from nmt_jax.corpora.verses.unclosed import MAX_NESTING, close_markers, is_aside_style
from nmt_jax.errors import UserError

log = logging.getLogger(__name__)

REFERENCE_LINES = ("r", "mr", "sr")  # Such as `(Mark 1:1-8)` under a heading. A model would garble them.
DRAFT_REMARK = "Machine draft of "  # It begins the remark in each chapter that we draft.
ELLIPSES = ("...", "…")  # Alone, they hold the place of a verse, which Serval too takes for empty.
_UNTRANSLATED = ("id", "ide", "usfm", "rem", "sts", "restore", "periph", *REFERENCE_LINES)
_WORD_LEVEL_STYLES = (
    "w",
    "rb",
    "wg",
    "wh",
    "wa",
    "jmp",
)  # They annotate one source word, so no translation keeps them.
_PROSE_NOTE_MARKERS = ("f", "fe", "ef", "ft", "fq", "fqa", "fk", "fl", "fp", "fig")
_OPTIONAL_BREAK = re.compile(r"\s*(?<!:)//")  # Where a line may break.
_SPACES = str.maketrans({"~": "\xa0", **dict.fromkeys("\x85\u2028\u2029", " ")})


def read_book(usfm: str, file: str, book: int, stylesheet: UsfmStylesheet) -> Book:
    """Parses the text of a book. `file` names it in messages, and `book` is its number."""
    reader, parser = _Reader(file, book), None
    try:
        tokens = close_markers(UsfmTokenizer(stylesheet).tokenize(usfm), stylesheet, file)
        parser = UsfmParser(tokens, None, stylesheet)
        while parser.process_token():
            reader.process(parser.state)
    except (ValueError, IndexError, AssertionError, StopIteration) as error:
        place = f"{file}, line {parser.state.line_number}" if parser else file
        raise UserError(f"{place}: {error or 'its markers cannot be read'}. Correct it in Paratext.") from None
    return reader.build(usfm)


@dataclasses.dataclass
class _PassageBuilder:
    passage: Passage
    parts: list[str] = dataclasses.field(default_factory=list)
    length: int = 0
    breaks: list[int] = dataclasses.field(default_factory=list)

    def add(self, text: str) -> None:
        if not self.parts or self.parts[-1][-1].isspace():
            text = text.lstrip()
        if text:
            self.parts.append(text)
            self.length += len(text)

    def add_break(self) -> None:
        self.add(" ")
        self.breaks.append(self.length)

    def build(self) -> Passage:
        text = "".join(self.parts).rstrip()
        text = "" if text in ELLIPSES else text
        inner = tuple(offset for offset in dict.fromkeys(self.breaks) if 0 < offset < len(text))
        return dataclasses.replace(self.passage, text=text, breaks=inner)


class _Reader:
    """Builds the passages and pieces of a book from the parser's tokens."""

    def __init__(self, file: str, book: int) -> None:
        self._file, self._last_place = file, Place(book, 1, 0)  # The last verse so far.
        self._passages: list[_PassageBuilder] = []
        self._pieces: list[Piece] = []
        self._starts: list[tuple[int, int]] = []  # The line and column of each piece.
        self._verse: _PassageBuilder | None = None
        self._current: _PassageBuilder | None = None  # The passage that takes the next text.
        self._in_aside = False
        self._drafted_chapters: set[int] = set()
        self._paths: dict[str, str] = {}  # Of the last heading with each marker.
        self._counts: collections.Counter[tuple[Place, str]] = collections.Counter()
        self._verse_counts: collections.Counter[tuple[Place, str]] = collections.Counter()

    def process(self, state: UsfmParserState) -> None:
        token, was_aside = state.token, self._in_aside
        assert token
        if len(state.stack) > MAX_NESTING:
            raise ValueError(f"more than {MAX_NESTING} markers are open at once")
        self._in_aside = self._is_aside(state)
        if self._in_aside or (was_aside and token.type == UsfmTokenType.END):
            if token.type == UsfmTokenType.NOTE and self._current is self._verse:
                self._count(self._last_place, "")
            is_text = token.type == UsfmTokenType.TEXT and not state.special_token and "|" not in (token.text or "")
            self._add("note" if is_text and state.stack[-1].marker in _PROSE_NOTE_MARKERS else "aside", token)
        elif state.special_token:
            self._add("mark", token)
        elif token.type == UsfmTokenType.TEXT:
            self._add_text(state, token)
        elif token.type == UsfmTokenType.CHAPTER:
            self._start_chapter(token)
        elif token.type == UsfmTokenType.VERSE:
            self._start_verse(token)
        elif token.type in (UsfmTokenType.BOOK, UsfmTokenType.PARAGRAPH):
            self._start_paragraph("book" if token.type == UsfmTokenType.BOOK else "paragraph", state, token)
        elif token.type == UsfmTokenType.CHARACTER:
            if state.stack[-1].type == UsfmElementType.CELL:
                self._start_paragraph("cell", state, token)
        elif token.type != UsfmTokenType.ATTRIBUTE and not _ends_style(state, token):
            self._add("mark", token)

    def build(self, usfm: str) -> Book:
        if repeated := [place for (place, _), count in self._verse_counts.items() if count > 1]:
            log.warning(
                "%s has %d verse(s) twice, first %s. Both texts are used.", self._file, len(repeated), repeated[0]
            )
        lines = [0, *(match.end() for match in re.finditer("\n", usfm))]
        # A space that the tokenizer adds has no true position.
        starts = (lines[line - 1] + column - 1 for line, column in reversed(self._starts))
        cuts = list(itertools.accumulate(starts, min, initial=len(usfm)))[::-1]
        raws = (usfm[start:end] for start, end in itertools.pairwise(cuts))
        pieces = [Piece(*piece[:-1], raw) for piece, raw in zip(self._pieces, raws, strict=True)]
        passages = [builder.build() for builder in self._passages]
        for passage in passages:
            if passage.places[0].chapter in self._drafted_chapters:
                passages[passage.number] = dataclasses.replace(passage, is_machine_draft=True)
        return Book(passages, pieces)

    def _is_aside(self, state: UsfmParserState) -> bool:
        in_verse = self._verse is not None and self._current is self._verse
        in_note = any(element.type == UsfmElementType.NOTE for element in state.stack)
        return in_note or any(is_aside_style(tag, in_verse) for tag in state.char_tags)

    def _add_text(self, state: UsfmParserState, token: UsfmToken) -> None:
        text, last = token.text or "", self._pieces[-1] if self._pieces else Piece("mark", "")
        is_attributes = last.role == "mark" and text.startswith("|")  # Of a milestone that the stylesheet lacks.
        if not (self._current or is_attributes or state.para_tag) and text.strip():
            self._current = self._start_heading("p", token)
        if last.marker == "rem" and text.startswith(DRAFT_REMARK):
            self._drafted_chapters.add(self._last_place.chapter)
        if is_attributes or not self._current:
            self._add("mark", token)
            return
        styles = (element.marker or "" for element in state.stack if element.type == UsfmElementType.CHAR)
        kept = tuple(style for style in styles if style not in _WORD_LEVEL_STYLES and not style.startswith("+"))
        self._add("text", token, styles=kept)
        self._current.add(_OPTIONAL_BREAK.sub("", text).translate(_SPACES))

    def _start_chapter(self, token: UsfmToken) -> None:
        if not (number := re.fullmatch(r"(\d{1,3})\W*", token.data or "")):
            raise ValueError(f"\\c is followed by {token.data!r:.20}, and not by a chapter's number")
        self._last_place, self._verse, self._current = Place(self._last_place.book, int(number[1]), 0), None, None
        self._add("chapter", token, str(int(number[1])))

    def _start_verse(self, token: UsfmToken) -> None:
        number = re.sub("[\u200e\u200f]", "", re.sub("[\u2010-\u2015]", "-", token.data or "")).rstrip(",-")
        verses = list(VerseRef(self._last_place.book, self._last_place.chapter, number).all_verses())
        if not all(verse.verse_num >= 0 for verse in verses):
            raise ValueError(f"\\v is followed by {token.data!r:.20}, and not by a verse's number")
        places = tuple(dict.fromkeys(map(Place.of, verses)))
        self._verse_counts.update((Place.of(verse), verse.segment()) for verse in verses)
        self._last_place, self._current = places[-1], self._start_passage(places, token)
        self._verse = self._current
        if any(letters := {Place.of(verse): verse.segment() for verse in verses}.values()):
            self._verse.passage = dataclasses.replace(self._verse.passage, segments=tuple(letters))
        self._add("verse", token)

    def _start_paragraph(self, role: Role, state: UsfmParserState, token: UsfmToken) -> None:
        marker = token.marker or ""
        if marker == "id" and (token.data or "")[:3].upper() != book_number_to_id(self._last_place.book):
            log.warning("%s has \\id %s, but is read as the book that its name says.", self._file, token.data)
        in_table = state.para_tag is not None and state.para_tag.marker == "tr"
        in_sidebar = marker == "esbe" or any(element.type == UsfmElementType.SIDEBAR for element in state.stack)
        if self._verse:
            self._verse.add_break()
        if self._verse and (state.is_verse_para or in_table) and not in_sidebar and marker not in _UNTRANSLATED:
            self._current = self._verse
        elif marker in _UNTRANSLATED or marker == "esbe":
            self._current = None
            if marker not in ("id", "esbe"):
                self._count(self._last_place, "")
        else:
            outer = "tr" if role == "cell" else "esb" if in_sidebar and marker != "esb" else ""
            self._current = self._start_heading(marker, token, self._paths.get(outer, ""))
        self._add(role, token)

    def _start_heading(self, marker: str, token: UsfmToken, within: str = "") -> _PassageBuilder:
        kind = marker.removesuffix("1")  # \s and \s1 are the same.
        place = self._last_place._replace(heading=f"{kind} {self._count(self._last_place, kind)}")
        self._paths[marker] = f"{within}/{self._count(self._last_place, within)}:{marker}"
        return self._start_passage((place,), token, self._paths[marker])

    def _count(self, place: Place, kind: str) -> int:
        self._counts[place, kind] += 1
        return self._counts[place, kind]

    def _start_passage(self, places: tuple[Place, ...], token: UsfmToken, path: str = "") -> _PassageBuilder:
        self._passages.append(
            _PassageBuilder(Passage(places, "", self._file, token.line_number, len(self._passages), path))
        )
        return self._passages[-1]

    def _add(self, role: Role, token: UsfmToken, marker: str = "", styles: tuple[str, ...] = ()) -> None:
        passage, offset = (self._current.passage.number, self._current.length) if self._current else (-1, 0)
        self._pieces.append(Piece(role, token.to_usfm(), marker or token.marker or "", passage, offset, styles))
        self._starts.append((token.line_number, token.column_number))


def _ends_style(state: UsfmParserState, token: UsfmToken) -> bool:
    """Whether a token ends a known character style. The end of an unknown marker is kept, as its start is."""
    marker = (token.nestless_marker or "").removesuffix("*")
    return token.type == UsfmTokenType.END and bool(marker and state.stylesheet.get_tag(marker).end_marker)

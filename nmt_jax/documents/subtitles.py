"""SRT and WebVTT subtitles. A sentence is one segment however many cues it takes, and is cut into them again."""

import dataclasses
import html
import itertools
import re
from collections.abc import Iterator, Sequence
from typing import ClassVar, NamedTuple

import regex

from nmt_jax.documents.base import Segment
from nmt_jax.documents.slots import Filling, Slot, SlotDocument
from nmt_jax.documents.tags import Code, Kind, Part, TaggedText, find_partners, inner_range, join_text
from nmt_jax.documents.text_editing import Edit, TextFile
from nmt_jax.inference.tag_projection import TagProjector, word_starts
from nmt_jax.text import placeholders

_TIME = r"(?:(\d{1,4}):)?(\d{1,2}):(\d{1,2})(?:[,.:](\d{1,3}))?"
_TIMING = re.compile(rf"\s*{_TIME}\s*-+>\s*{_TIME}(?!\d)")
_MARKUP = re.compile(r"<(/?)([A-Za-z]\w*)(?:[\s.][^<>]*)?>|<[\d:.]+>|\{\\[^{}]*\}")
# A dash for a new speaker, a note for a song, or an ellipsis that goes on from the cue before.
_LINE_MARKS = re.compile(r"(?:[-–—](?![\d-])|>>|[♪♫]|\.\.\.|…|\s)*+")
_SPEAKER = regex.compile(r"\p{Lu}[\p{Lu}\d .]{1,30}:|[(\[]")
_END_OF_SENTENCE = regex.compile(r"""(?r)[\p{Sentence_Terminal}…♪♫:)\]]["'\p{Pf}\p{Pi}\s]*""")
_MAX_PAUSE = 3.0  # In seconds, between two cues of one sentence.
_MAX_CUES = 6  # Of one segment. Automatic captions have no stops at all.


class _Line(NamedTuple):
    """A line of a cue. Its range leaves out the marks at its start, and the tags at its edges that it need not hold."""

    start: int
    end: int
    parts: list[Part]
    cue: int
    seconds: tuple[float, float]
    starts_turn: bool  # Whether another speaker or a line of a song begins, or a sound is described.
    goes_on: bool  # Whether its marks say that it continues the line before.

    @property
    def text(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))


@dataclasses.dataclass
class _Cue:
    seconds: tuple[float, float]
    lines: list[tuple[int, int]] = dataclasses.field(default_factory=list)


class SrtDocument(SlotDocument):
    """SubRip subtitles. Numbers, timings and the count of cues stay."""

    has_entities: ClassVar[bool] = False

    def __init__(self, name: str, content: bytes, encoding: str = "utf-8") -> None:
        self._subtitles = file = TextFile(name, content, encoding)
        lines = [line for number, cue in enumerate(self._cues()) for line in self._read_cue(number, cue)]
        self._set_slots(file, (slot for sentence in _sentences(lines) for slot in self._slots_of(sentence)))

    def _blocks(self) -> Iterator[list[tuple[int, int]]]:
        """Yields the ranges of the lines between two empty ones."""
        text = self._subtitles.text
        lines = [
            (start, start + len(text[start:end].rstrip()))
            for start, end in itertools.pairwise(self._subtitles.line_starts)
        ]
        for has_text, block in itertools.groupby(lines, lambda line: line[0] < line[1]):
            if has_text:
                yield list(block)

    def _cues(self) -> list[_Cue]:
        """Players also accept a cue with no number, none with an empty line before it, and one with an empty line."""
        text, cues = self._subtitles.text, list[_Cue]()
        lines = [line for block in self._blocks() for line in block]
        for line, following in itertools.zip_longest(lines, lines[1:], fillvalue=(0, 0)):
            if seconds := self._timing(line):
                cues.append(_Cue(seconds))
            elif not (text[slice(*line)].strip().isdecimal() and self._timing(following)):
                if not cues:
                    raise self._timing_error(line)
                cues[-1].lines.append(line)
        return cues

    def _timing(self, line: tuple[int, int]) -> tuple[float, float] | None:
        """Returns when a cue begins and ends, if this is its timing. Refuses a line that fails to be one."""
        text = self._subtitles.text[slice(*line)]
        if match := _TIMING.match(text):
            return _seconds(*match.groups()[:4]), _seconds(*match.groups()[4:])
        if "-->" in text and re.search(r"\d:\d", text):
            raise self._timing_error(line)
        return None

    def _timing_error(self, line: tuple[int, int]) -> Exception:
        example = "00:01.000 --> 00:03.500" if self.has_entities else "00:00:01,000 --> 00:00:03,500"
        return self._subtitles.error(line[0], f"a cue needs a timing here, such as {example}. Correct it.")

    def _read_cue(self, number: int, cue: _Cue) -> Iterator[_Line]:
        text = self._subtitles.text
        for line_start, line_end in cue.lines:
            items = list(self._items(line_start, line_end))
            parts = [part for part, _, _ in items]
            first, last = inner_range(parts, find_partners(parts))
            if first == last:
                continue
            start, end = items[first][1], items[last - 1][2]
            marks = _LINE_MARKS.match(text, start, end)
            assert marks
            end = max(marks.end(), start + len(text[start:end].rstrip(" ♪♫")))
            parts = [part for part, _, _ in self._items(marks.end(), end)]
            starts_turn = (
                bool(marks[0].strip(" .…") or _SPEAKER.match(text, marks.end(), end)) or "<v" in text[line_start:start]
            )
            goes_on = "…" in marks[0] or "..." in marks[0]
            if parts:
                yield _Line(marks.end(), end, parts, number, cue.seconds, starts_turn, goes_on)

    def _items(self, start: int, end: int) -> Iterator[tuple[Part, int, int]]:
        """Yields the text and the tags of a range, each with its own."""
        text = self._subtitles.text
        for match in [*_MARKUP.finditer(text, start, end), None]:
            if (text_end := match.start() if match else end) > start:
                yield (html.unescape if self.has_entities else str)(text[start:text_end]), start, text_end
            if match:
                kind = Kind.CLOSING if match[1] else Kind.OPENING if match[2] else Kind.MARK
                yield Code(kind, *match.span(), (match[2] or "").lower()), *match.span()
                start = match.end()

    def _slots_of(self, lines: Sequence[_Line]) -> Iterator[Slot]:
        is_unspaced = not any(" " in line.text or line.text.isascii() for line in lines)
        parts = [part for line in lines for part in ("" if is_unspaced else " ", *_without_ellipsis(line, lines))][1:]
        source = TaggedText(parts)

        def write(translation: str, filling: Filling) -> list[Edit]:
            shares = _share_out(filling.parts(source, translation), lines)
            edits = []
            for index, (line, share) in enumerate(zip(lines, shares, strict=True)):
                if share:
                    edits.append(Edit(line.start, line.end, filling.join(share, self._escape)))
                else:  # The line before takes its place, since an empty line would end the cue.
                    between = self._subtitles.text[lines[index - 1].end : line.start]
                    tags = "".join(match[0] for match in _MARKUP.finditer(between))
                    edits.append(Edit(lines[index - 1].end, line.end, tags))
            return edits

        if source.has_words:
            yield Slot(lines[0].start, Segment(source.text, self._subtitles.line_of(lines[0].start)), write)

    def _escape(self, text: str) -> str:
        text = re.sub(r"[\r\n]+", " ", text)
        return html.escape(text, quote=False) if self.has_entities else text.replace("-->", "→")


class WebVttDocument(SrtDocument):
    """WebVTT subtitles. The header, comments, styles, regions and the names and settings of cues stay too."""

    has_entities = True

    def _cues(self) -> list[_Cue]:
        file, cues = self._subtitles, []
        if not file.text.startswith("WEBVTT", file.start):
            raise file.error(0, "WebVTT begins with a line that says WEBVTT. Add it.")
        for block in self._blocks():
            is_cue = not re.match(r"(?:WEBVTT|NOTE|STYLE|REGION)\b", file.text[slice(*block[0])])
            if is_cue and not any(map(self._timing, block[:2])):
                raise self._timing_error(block[0])
            cue = None
            for line in block:
                if _TIMING.match(file.text[slice(*line)]) or (is_cue and self._timing(line)):
                    cues.append(cue := _Cue(self._timing(line) or (0, 0)))
                elif cue:
                    cue.lines.append(line)
        return cues


def _seconds(hours: str | None, minutes: str, seconds: str, fraction: str | None) -> float:
    return 3600 * int(hours or 0) + 60 * int(minutes) + float(f"{seconds}.{fraction or 0}")


def _sentences(lines: Sequence[_Line]) -> Iterator[list[_Line]]:
    """Groups the lines between which no sentence ends. Captions that roll up repeat their lines, and stay apart."""
    if 3 * sum(first.text.split() == second.text.split() for first, second in itertools.pairwise(lines)) > len(lines):
        yield from ([line] for line in lines)
        return
    group: list[_Line] = []
    for line in lines:
        if group and not (_continues(group[-1], line) and line.cue - group[0].cue < _MAX_CUES):
            yield group
            group = []
        group.append(line)
    if group:
        yield group


def _continues(previous: _Line, line: _Line) -> bool:
    before, text = previous.text.rstrip(), line.text.lstrip()
    if line.starts_turn or not all(any(map(str.isalnum, side)) for side in (before, text)):
        return False
    if line.cue != previous.cue and not -0.5 < line.seconds[0] - previous.seconds[1] < _MAX_PAUSE:
        return False
    if before.endswith(("...", "…")):
        return line.goes_on or text[0].islower()
    return not _END_OF_SENTENCE.match(before)


def _without_ellipsis(line: _Line, sentence: Sequence[_Line]) -> list[Part]:
    """Returns a line's parts without an ellipsis that only says that the sentence goes on."""
    last = line.parts[-1]
    if line is sentence[-1] or not isinstance(last, str):
        return line.parts
    return [*line.parts[:-1], last.removesuffix("...").removesuffix("…").rstrip()]


def _share_out(parts: Sequence[Part], lines: Sequence[_Line]) -> list[list[Part]]:
    """Cuts a translation into the lines of its source, by their lengths, and at punctuation where it can.

    With too few words, a cue loses its second line, and then a cue repeats the one before.
    """
    # Each code is one character, so that no cut falls in it.
    units = [unit for part in parts for unit in (part if isinstance(part, str) else [part])]
    target = "".join(unit if isinstance(unit, str) else placeholders.STAND_IN for unit in units)
    word_count = len(word_starts(target))
    starts_cue = [index == 0 or line.cue != lines[index - 1].cue for index, line in enumerate(lines)]
    used = [index for index in range(len(lines)) if starts_cue[index] or word_count >= len(lines)][:word_count]

    source = " ".join(line.text for line in lines)
    line_starts = [0, *itertools.accumulate(len(line.text) + 1 for line in lines)]
    breaks = [line_starts[index] for index in used[1:]]
    projector = TagProjector(source, target, (), breaks)
    cuts = dict(zip(used, itertools.pairwise([0, *map(projector, breaks), len(units)]), strict=True))

    pairs = {units[opening]: units[closing] for opening, closing in find_partners(units).items() if opening < closing}
    shares: list[list[Part]] = []
    opened: list[Part] = []  # A pair that is cut is closed at the line's end, and opened again.
    for index in range(len(lines)):
        if index not in cuts:
            shares.append(next(filter(None, reversed(shares))) if starts_cue[index] else [])
            continue
        share = units[slice(*cuts[index])]
        while share and share[-1] == " ":
            share.pop()
        reopened = list(opened)
        for unit in share:
            if unit in pairs:
                opened.append(unit)
            elif opened and unit == pairs[opened[-1]]:
                opened.pop()
        shares.append(join_text([*reopened, *share, *(pairs[unit] for unit in reversed(opened))]))
    return shares

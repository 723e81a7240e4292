"""Markdown. A paragraph, a heading or a table's cell is a segment, and so is the title of a link or an image's text."""

import functools
import html as html_entities
import itertools
import re
from collections.abc import Callable, Iterator, Sequence

from markdown_it.common.utils import unescapeAll
from markdown_it.token import Token

from nmt_jax.documents.base import Segment
from nmt_jax.documents.markup import front_matter, html, markdown_inline
from nmt_jax.documents.markup.heading_anchors import HeadingAnchors, slug_key
from nmt_jax.documents.markup.html_tokens import UnclosedError, tokenize
from nmt_jax.documents.markup.markdown_inline import EMPHASIS, IMAGE, LINK, MAX_DEPTH
from nmt_jax.documents.slots import DoesNotFitError, Filling, Slot, SlotDocument, text_slot
from nmt_jax.documents.tags import Code, Kind, Part, TaggedText, find_partners, join_text
from nmt_jax.documents.text_editing import LINE_END, TextFile
from nmt_jax.text import placeholders

# Lines of site generators, such as the marks of an admonition, which CommonMark takes for part of a paragraph.
_DIRECTIVE = re.compile(
    r":{3,}+|!!!|\?\?\?|===[!+]{0,2} \"|\$\$\Z|\{%.*%\}\Z|\{\{[<%].*[>%]\}\}\Z|\[![\w-]++\](?![(\[])|\[TOC\]\Z"
    r"|-++8<-++|\*\[[^\[\]]++\]:"
)
_ADMONITIONS = "note|tip|info|important|caution|warning|danger|details"
# The text for readers in such a line is the one group that matches.
_DIRECTIVE_TITLE = re.compile(
    r'(?:!!!|\?\?\?|===)[^"]*+"(.+)"|(?:\[![\w-]++\][-+]?|\*\[[^\[\]]++\]:) *+(.+)'
    rf"|:{{3,}}+ ?(?:{_ADMONITIONS})(?:\[(.+)\](?:\{{[^{{}}]*+\}})?| ++([^{{].*))"
)
_TITLE = re.compile(r"""\s("(?:[^"\\]|\\.)++"|'(?:[^'\\]|\\.)++')\s*+\)?\s*+\Z""")
_SPELLING = re.compile(r"\\[\\`*_\[\]<>{}$~]|&#?\w{1,32};")
_INLINE_SYNTAX = re.compile(r"[\\`*_\[\]<~$]|&(?=#?\w+;)|!\Z")
_BLOCK_SYNTAX = re.compile(r"\s*+(?:\d{1,9}(?=[.)](?:\s|\Z))|(?=[-+*:](?:\s|\Z)|#{1,6}(?:\s|\Z)|>|```|~~~|[-=_*]+\Z))")
_MAY_WRAP = "\0"  # Stands for a space at which a line may end. No file has one.


class MarkdownDocument(SlotDocument):
    """A file of CommonMark, with GitHub's tables, any HTML, and any front matter."""

    def __init__(self, name: str, content: bytes, encoding: str = "utf-8") -> None:
        self._markdown = file = TextFile(name, content, encoding)
        start, slots = front_matter.read(file)
        self._environment: markdown_inline.Environment = {}
        self._anchors = HeadingAnchors(file.text)
        blank_lines = "\n" * len(LINE_END.findall(file.text, 0, start))
        tokens = markdown_inline.parser().parse(blank_lines + file.text[start:], self._environment)
        self._set_slots(file, [*slots, *self._block_slots(tokens), *self._definition_slots()])

    def _block_slots(self, tokens: Sequence[Token]) -> Iterator[Slot]:
        file, html_reader, cell_end = self._markdown, html.HtmlReader(self._markdown), 0
        for opening, token in zip([None, *tokens], tokens, strict=False):
            first_line = token.map[0] if token.map else 0
            if token.level >= MAX_DEPTH - 1:
                message = f"its lists or quotes are nested deeper than the limit of {MAX_DEPTH // 2}. Flatten them."
                raise file.error(file.line_starts[first_line], message)
            if token.type == "html_block":
                yield from self._html_slots(html_reader, self._line_ranges(token.content, first_line))
            elif opening and token.type == "inline" and token.content and html_reader.is_in_prose:
                if opening.tag in ("th", "td"):
                    written = token.content.replace("|", r"\|")
                    start = file.text.index(written, max(cell_end, file.line_starts[first_line]))
                    cell_end = start + len(written)
                    yield from self._inline_slots([(start, cell_end)], "cell")
                    continue
                lines = self._line_ranges(token.content, first_line)
                if opening.type == "heading_open":
                    block = "heading" if opening.markup.startswith("#") else "paragraph"
                    yield from self._inline_slots(lines, block, is_heading=True)
                else:
                    yield from self._paragraph_slots(lines)

    def _line_ranges(self, content: str, first_line: int) -> list[tuple[int, int]]:
        """Returns where each line of a block's content is, without the marks and indents of the blocks around it."""
        text, starts, ranges = self._markdown.text, self._markdown.line_starts, []
        lines = [line.lstrip(" \t") for line in content.rstrip("\n").split("\n")]
        # The parser drops any first lines of no-break spaces.
        first_line = self._markdown.line_of(text.index(lines[0], starts[first_line])) - 1
        for number, line in enumerate(lines, first_line):
            start = text.rindex(line, starts[number], starts[number + 1])
            ranges.append((start, start + len(line)))
        return ranges

    def _paragraph_slots(self, lines: Sequence[tuple[int, int]]) -> Iterator[Slot]:
        """Reads the prose between a paragraph's directives, and their titles."""
        group: list[tuple[int, int]] = []
        is_in_formula = False
        for start, end in lines:
            line = self._markdown.text[start:end].rstrip()
            is_directive = is_in_formula or _DIRECTIVE.match(line)
            is_in_formula ^= line == "$$"
            if not is_directive:
                group.append((start, end))
                continue
            if group:
                yield from self._inline_slots(group, "paragraph")
                group = []
            if title := _DIRECTIVE_TITLE.fullmatch(self._markdown.text, start, start + len(line)):
                yield from self._inline_slots([title.span(title.lastindex or 0)], "heading")
        if group:
            yield from self._inline_slots(group, "paragraph")

    def _content(self, lines: Sequence[tuple[int, int]]) -> str:
        """Returns lines with spaces for all that stands between them, so that offsets hold."""
        text, pieces = self._markdown.text, []
        for (start, end), (following, _) in zip(lines, [*lines[1:], (lines[-1][1], 0)], strict=True):
            pieces += [text[start:end], "\n".ljust(following - end) if following > end else ""]
        return "".join(pieces)

    def _html_slots(self, reader: html.HtmlReader, lines: Sequence[tuple[int, int]]) -> Iterator[Slot]:
        """Reads a block of HTML. In a quote, where each line has a mark before it, the lines are read one by one."""
        text = self._markdown.text
        is_quoted = any(">" in text[end:start] for (_, end), (start, _) in itertools.pairwise(lines))
        for start, end in lines if is_quoted else [(lines[0][0], lines[-1][1])]:
            try:
                tokens = tokenize(text[start:end], start)
            except UnclosedError:  # A block ends at an empty line, even within a tag.
                return
            yield from reader.slots(tokens)

    def _inline_slots(self, lines: Sequence[tuple[int, int]], block: str, is_heading: bool = False) -> Iterator[Slot]:
        file, start = self._markdown, lines[0][0]
        content = self._content(lines).rstrip()
        parts = list(markdown_inline.read(content, start, self._environment))
        for part in parts:
            if isinstance(part, Code):
                yield from self._slots_in_code(part)
        line_break = file.text[lines[0][1] : lines[1][0]] if "\n" in parts and lines[1:] else ""
        writer = _InlineWriter(file, self._environment, parts, content, block, line_break)
        source, place = TaggedText(parts, collapses_space=True), Segment("", file.line_of(start))
        anchors = self._anchors.markup_for(self._shown_text(parts)) if is_heading else ""

        def write(translated: list[Part], filling: Filling) -> str:
            is_renamed = anchors and slug_key(self._shown_text(translated)) != slug_key(self._shown_text(parts))
            return (anchors if is_renamed else "") + writer.write(translated, filling)

        yield from text_slot(start, start + len(content), source, place, write)

    def _shown_text(self, parts: Sequence[Part]) -> str:
        """Returns the text and the code spans of inline content."""
        text = self._markdown.text
        shown = (part for part in parts if isinstance(part, str) or text.startswith("`", part.start))
        return "".join(part if isinstance(part, str) else text[part.start : part.end] for part in shown)

    def _slots_in_code(self, code: Code) -> Iterator[Slot]:
        file, written = self._markdown, self._markdown.text[code.start : code.end]
        if code.name == IMAGE and not LINE_END.search(written):
            start, end = len("!["), len("![") + markdown_inline.label_length(written)
            if start < end and written[end:].strip("[]"):  # Else its description is also its reference.
                yield from self._inline_slots([(code.start + start, code.start + end)], "image")
        if code.name in (IMAGE, LINK) and written.endswith(")"):
            yield from self._title_slots(code.start, code.end)
        elif written.startswith("<") and code.name and code.kind in (Kind.OPENING, Kind.PICTURE):
            tag = tokenize(written, code.start)[0]
            if html.stated_translate(tag) is not False:
                yield from html.attribute_slots(file, tag)

    def _definition_slots(self) -> Iterator[Slot]:
        starts = self._markdown.line_starts
        for label, definition in self._environment.get("references", {}).items():
            if definition["title"] and label not in ("//", "COMMENT"):  # Those are the usual ways to write a comment.
                yield from self._title_slots(*(starts[line] for line in definition["map"]))

    def _title_slots(self, start: int, end: int) -> list[Slot]:
        """Returns the slot of the title with which the range of a link's destination ends, if it has one."""
        file = self._markdown
        if not (title := _TITLE.search(file.text, start, end)) or LINE_END.search(title[1]):
            return []
        quote = title[1][0]

        def write(parts: list[Part], filling: Filling) -> str:
            return quote + re.sub(rf"[\\|{quote}]|&(?=#?\w+;)", r"\\\g<0>", filling.join(parts, str)) + quote

        source = TaggedText([unescapeAll(title[1][1:-1])], collapses_space=True)
        return text_slot(*title.span(1), source, Segment("", file.line_of(title.start(1)), "title"), write)


class _InlineWriter:
    """Writes the translation of inline content, with no more escapes than it needs to be parsed as it is meant."""

    def __init__(
        self,
        file: TextFile,
        environment: markdown_inline.Environment,
        source_parts: Sequence[Part],
        content: str,
        block: str,
        line_break: str,
    ) -> None:
        """`line_break` is what stands between the source's wrapped lines, or "" if it has none."""
        self._environment, self._content, self._block, self._line_break = environment, content, block, line_break
        # The text of `[guide]` or `[guide][]` is also its reference, which the translation has to state.
        self._references: dict[Code, str] = {}
        for closing, opening in find_partners(source_parts).items():
            first, last = source_parts[opening], source_parts[closing]
            if isinstance(first, Code) and isinstance(last, Code) and file.text[last.start : last.end] in ("]", "][]"):
                self._references[last] = f"][{file.text[first.end : last.start]}]"

    def write(self, parts: list[Part], filling: Filling) -> str:
        def as_written(code: Code) -> str:
            return self._references.get(code) or filling.markup(code)

        def emphasis_as_html(code: Code) -> str:
            """Delimiters do not work everywhere: not `_` within a word, nor `**` between `。` and a letter."""
            if code.name not in EMPHASIS or as_written(code).startswith("<"):
                return as_written(code)
            return f"<{code.name}>" if code.kind is Kind.OPENING else f"</{code.name}>"

        attempts = (self._escape_as_source, as_written), (_escape_all, as_written), (_escape_all, emphasis_as_html)
        for escape, markup in attempts:
            written = self._join(parts, escape, markup)
            if self._is_read_as(written.replace(_MAY_WRAP, " "), parts):
                return self._wrap(written)
        raise DoesNotFitError

    def _join(self, parts: Sequence[Part], escape: Callable[[str], str], markup: Callable[[Code], str]) -> str:
        pieces, starts_line = [], True
        for part in parts:
            if isinstance(part, Code):
                pieces.append(markup(part))
            else:
                text = escape(re.sub(r"[ \t\n\0]+", " ", part))
                if self._block == "cell":
                    text = text.replace("|", r"\|")
                elif self._block == "paragraph" and starts_line and (match := _BLOCK_SYNTAX.match(text)):
                    text = f"{match[0]}\\{text[match.end() :]}"
                pieces.append(re.sub(r"(?<=\S) (?=[^\W\d_])", _MAY_WRAP, text))
            starts_line = isinstance(part, Code) and part.kind is Kind.BREAK
        return "".join(pieces)

    def _escape_as_source(self, text: str) -> str:
        return text.translate(self._spellings)

    @functools.cached_property
    def _spellings(self) -> dict[int, str]:
        """The source's escape or entity for each character that has one."""
        by_text = {
            html_entities.unescape(match).removeprefix("\\"): match for match in _SPELLING.findall(self._content)
        }
        return {ord(text): match for text, match in by_text.items() if len(text) == 1}

    def _is_read_as(self, written: str, parts: Sequence[Part]) -> bool:
        def shape(parts: Sequence[Part]) -> list[Kind | str]:
            kinds_and_texts = (part.kind if isinstance(part, Code) else " ".join(part.split()) for part in parts)
            return list(filter(None, kinds_and_texts))

        if self._block == "image" and markdown_inline.label_length(f"![{written}]") != len(written):
            return False
        content = re.sub(r"(?:\r\n?|\n)[ \t>]*", "\n", written)
        return shape(join_text(markdown_inline.read(content, 0, self._environment))) == shape(parts)

    def _wrap(self, written: str) -> str:
        """Breaks lines as long as the source's longest, before words that cannot be taken for the start of a block."""
        first, *chunks = written.split(_MAY_WRAP)
        if not self._line_break:
            return " ".join([first, *chunks])
        width = max(len(line.strip()) for line in self._content.split("\n"))
        pieces, column = [first], len(first)
        for chunk in chunks:
            is_full = column + 1 + len(chunk.partition("\n")[0]) > width
            pieces += [self._line_break if is_full else " ", chunk]
            column = len(chunk.rpartition("\n")[2]) + (0 if is_full or "\n" in chunk else column + 1)
        return "".join(pieces)


def _escape_all(text: str) -> str:
    """Escapes whatever could be inline syntax, but in web addresses, which many renderers turn into links."""
    addresses = [span for span in placeholders.find(text) if span.text.lower().startswith(("http", "www."))]
    inside = {offset for span in addresses for offset in range(span.start, span.end)}
    return _INLINE_SYNTAX.sub(lambda match: match[0] if match.start() in inside else f"\\{match[0]}", text)

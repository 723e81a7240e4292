"""Shows the inline markup of a sentence to the translator as tags, and turns a translation back into markup.

`Click <a href="x">here</a> or run <code>make</code>.` is read as `Click <tag-0>here</tag-0> or run {tag-1}.` A
translation keeps each tag, and its word alignment puts each pair around the right words.
"""

import enum
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nmt_jax.records import Issue
from nmt_jax.text import icu, placeholders

TAG = re.compile(r"(</?tag-\d+/?>|\{tag-\d+\})")
TAGS_REORDERED = Issue("tag_order", "the tags are in the order of the source. Check where they are.")
PAIR_EMPTIED = Issue(
    "empty_tags", "a pair of tags, such as a link, has lost its words. Check that they are translated."
)
_PAIR_AROUND_TEXT = re.compile(r"<(tag-\d+)>([^<>]*)</\1>")
_SPACE = " \t\r\n\f"  # A no-break space is text.
_SPACES = re.compile(f"[{_SPACE}]+")


class Kind(enum.Enum):
    """The part that a code plays in its sentence."""

    OPENING = enum.auto()  # It begins a stretch of words, as `<b>` does.
    CLOSING = enum.auto()
    WORD = enum.auto()  # It has a place in the grammar, as a name or a command has.
    PICTURE = enum.auto()  # It is a word within a sentence, and no part of the sentence at its edge.
    MARK = enum.auto()  # The sentence is whole without it, as it is without a footnote's number.
    BREAK = enum.auto()  # A forced line break.


class Code(NamedTuple):
    """Inline markup, which is copied from a range of the file."""

    kind: Kind
    start: int = 0
    end: int = 0
    name: str = ""  # Equal for the two halves of a pair.
    text: str = ""  # If set, the code is this text of the sentence, which is to be kept as it is.


Part = str | Code


class TaggedText:
    """A run of text and codes. Codes and white space at its edges, and pairs around all of it, are set aside.

    Attributes:
        text: What is to be translated.
        codes: The code of each tag in `text`, in order.
    """

    def __init__(
        self, parts: Iterable[Part], *, collapses_space: bool = False, numbers: Iterator[int] | None = None
    ) -> None:
        """`numbers` is shared by texts that go into one segment. In HTML and Markdown, the run `collapses_space`."""
        parts = list(_with_literal_tags(join_text(parts)))
        partners = find_partners(parts)
        first, last = inner_range(parts, partners)
        before, inner, after = parts[:first], parts[first:last], parts[last:]
        if inner and isinstance(text := inner[0], str):
            inner[0] = stripped = text.lstrip()
            before.append(text.removesuffix(stripped))
        if inner and isinstance(text := inner[-1], str):
            inner[-1] = stripped = text.rstrip()
            after.insert(0, text.removeprefix(stripped))
        self._before, self._after, self._collapses_space = before, after, collapses_space

        self.codes: dict[str, Code] = {}
        self._breaks: list[Code] = []
        self._is_order_fixed = False
        numbers, closing_tags, pieces = numbers or itertools.count(), dict[int, str](), []
        for index, part in enumerate(inner, first):
            if isinstance(part, str):
                pieces.append(_SPACES.sub(" ", part) if collapses_space else part)
            elif part.kind is Kind.BREAK:
                self._breaks.append(part)
                pieces.append("\n")
            else:
                if not (tag := closing_tags.get(index)):
                    tag = self._new_tag(part, next(numbers), is_paired=index in partners)
                    if index in partners:
                        closing_tags[partners[index]] = tag.replace("<", "</")
                self.codes[tag] = part
                pieces.append(tag)
        self.text = "".join(pieces)

    @property
    def has_words(self) -> bool:
        return placeholders.has_words(self.text) or icu.has_choice(self.text)

    def parts_of(self, translation: str) -> tuple[list[Part], bool]:
        """Returns the whole run with a translation in it, and whether the translation kept its tags.

        If it did not, the codes are in the order of the source.
        """
        is_kept = keeps_tags(translation, list(self.codes), may_move=not self._is_order_fixed)
        texts, tags = split_at_tags(translation, None if is_kept else list(self.codes))
        breaks, parts = iter(self._breaks), list[Part]()
        for text, tag in itertools.zip_longest(texts, tags):
            first, *lines = text.split("\n") if self._breaks or self._collapses_space else [text]
            parts.append(first)
            for line in lines:
                parts += [next(breaks, " "), line]
            if tag:
                parts.append(self.codes[tag])
        whole = (*self._before, *parts, *breaks, *self._after)
        return join_text(part if isinstance(part, str) else part.text or part for part in whole), is_kept

    def has_emptied_pair(self, translation: str) -> bool:
        """Returns whether a pair of tags has words in the source, and nothing in a translation."""
        emptied = {tag for tag, text in _PAIR_AROUND_TEXT.findall(translation) if not text.strip()}
        return any(tag in emptied and any(map(str.isalnum, text)) for tag, text in _PAIR_AROUND_TEXT.findall(self.text))

    def _new_tag(self, code: Code, number: int, is_paired: bool) -> str:
        if is_paired:
            return f"<tag-{number}>"
        if code.kind in (Kind.WORD, Kind.PICTURE):
            return f"{{tag-{number}}}"
        self._is_order_fixed |= code.kind is not Kind.MARK  # Its other half is elsewhere.
        return f"<tag-{number}/>"


def keeps_tags(translation: str, source_tags: list[str], *, may_move: bool = True) -> bool:
    """Returns whether a translation has each tag once: in the source's order, or with each pair in the same parent."""
    tags = TAG.findall(translation)
    if tags == source_tags:
        return True
    if not may_move or sorted(tags) != sorted(source_tags) or (parents := _parents(tags)) is None:
        return False
    return _parents(source_tags) in (parents, None)


def split_at_tags(translation: str, forced_tags: list[str] | None = None) -> tuple[list[str], list[str]]:
    """Returns the texts of a translation, and the tags between them. `forced_tags` take the places of its own."""
    split = TAG.split(translation)
    texts, tags = split[::2], split[1::2]
    if forced_tags is None:
        return texts, tags
    texts = [*texts[: len(forced_tags)], "".join(texts[len(forced_tags) :])]
    return texts + [""] * (len(forced_tags) + 1 - len(texts)), forced_tags


def join_text(parts: Iterable[Part]) -> list[Part]:
    """Returns parts in which no text is empty or follows another."""
    joined: list[Part] = []
    for is_text, run in itertools.groupby(filter(None, parts), lambda part: isinstance(part, str)):
        members = list(run)
        joined += ["".join(map(str, members))] if is_text else members
    return joined


def protecting(pattern: re.Pattern[str], text: str, kind: Kind = Kind.WORD) -> Iterator[Part]:
    """Yields the parts of a text, in which each match of `pattern` is a code to keep as it is."""
    done = 0
    for match in pattern.finditer(text):
        yield from (text[done : match.start()], Code(kind, text=match[0]))
        done = match.end()
    yield text[done:]


def find_partners(parts: Sequence[Part]) -> dict[int, int]:
    """Returns the index of the other half, for each half of a pair that is properly nested."""
    partners: dict[int, int] = {}
    opened: list[tuple[int, str]] = []
    for index, part in enumerate(parts):
        if isinstance(part, str):
            continue
        if part.kind is Kind.OPENING:
            opened.append((index, part.name))
        elif part.kind is Kind.CLOSING:
            if opened and opened[-1][1] == part.name:
                partners[index] = opening = opened.pop()[0]
                partners[opening] = index
            else:
                opened.clear()
    return partners


def _with_literal_tags(parts: Iterable[Part]) -> Iterator[Part]:
    """Makes a code of any text that would be taken for one of our tags."""
    for part in parts:
        yield from filter(None, protecting(TAG, part)) if isinstance(part, str) else [part]


def inner_range(parts: Sequence[Part], partners: dict[int, int]) -> tuple[int, int]:
    """Returns the least range of parts that holds all words, and both halves of any pair that begins or ends in it."""
    words = [i for i, part in enumerate(parts) if (part.strip() if isinstance(part, str) else part.kind is Kind.WORD)]
    if not words:
        return 0, 0
    reached = [partners[index] for index in range(words[0], words[-1]) if index in partners]
    return min([words[0], *reached]), max([words[-1], *reached]) + 1


def _parents(tags: Sequence[str]) -> dict[str, str] | None:
    """Returns the pair around each pair, by their opening tags, or None if they are not nested."""
    parents, opened = {}, [""]
    for tag in tags:
        if tag.startswith("</"):
            if opened.pop() != tag.replace("/", ""):
                return None
        elif tag.startswith("<") and not tag.endswith("/>"):
            parents[tag] = opened[-1]
            opened.append(tag)
    return parents

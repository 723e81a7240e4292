"""Gets placeholders and terms into a translation, whatever the model.

It tries one way after another, and keeps the first result that has them all. The last way cannot fail.
"""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import regex

from nmt_jax.inference.glossary import has_term
from nmt_jax.inference.results import Found, Translation
from nmt_jax.inference.tag_projection import TagProjector
from nmt_jax.text import placeholders, scripts
from nmt_jax.text.placeholders import Span

_FOR_A_PROGRAM = re.compile(r"[{<$]|%(?!\d+$)")  # Turkish writes %50.
_OPENS = re.compile(r"<\w[^<>]*(?<!/)>")
_CLOSING = regex.compile(r"(?r)[\p{Term}…]+")
_AROUND = regex.compile(r"""["'\p{Pi}\p{Pf}\p{Ps}\p{Pe}]""")
_NO_SPACE = regex.compile(rf"[\s{scripts.CHINESE_JAPANESE}{scripts.CJK_PUNCTUATION}]|$")


class Marked(NamedTuple):
    text: str
    spans: Sequence[Span]  # In order. Their `text` is what the translation must have.


@dataclasses.dataclass(frozen=True)
class Protector:
    """Translates marked texts. Each has an index, which it keeps through every attempt and in the result."""

    search: Callable[[Mapping[int, str], bool], list[Found]]  # The flag asks for alignments, where there are any.
    can_read: Callable[[str], bool]
    knows_markers: bool = True  # The way in which the model was trained comes first.

    def __call__(self, texts: Mapping[int, Marked]) -> dict[int, Found]:
        results: dict[int, Found] = {}
        ways = (_with_markers, _without_markers), (_written_out, lambda _, translation: translation)
        for hide, restore in ways if self.knows_markers else ways[::-1]:
            sources = {index: hide(marked) for index, marked in texts.items() if index not in results}
            sources = {index: source for index, source in sources.items() if self.can_read(source)}
            for index, outcome in zip(sources, self.search(sources, False), strict=True):
                translation = restore(texts[index], outcome.translations[0].text)
                if _has_all(texts[index], translation):
                    results[index] = outcome.rewritten(translation)

        remaining = {index: _taken_out(marked) for index, marked in texts.items() if index not in results}
        sources = {index: bare for index, (bare, _) in remaining.items() if any(map(str.isalnum, bare))}
        searched = dict(zip(sources, self.search(sources, True), strict=True))
        for index, (bare, inserts) in remaining.items():
            if index in searched:
                results[index] = searched[index].rewritten(_put_back(bare, searched[index].translations[0], inserts))
            else:
                results[index] = Found([Translation(_written_out(texts[index]), 0.0)], [])
        return results


def without_invented(text: str, with_addresses: bool = False) -> str:
    """For the translation of a text that has no placeholder. A program would fail on one."""
    spans = [span for span in placeholders.find(text) if with_addresses or _FOR_A_PROGRAM.match(span.text)]
    return _tidied(placeholders.replace_spans(text, spans, [" "] * len(spans))) if spans else text


def _with_markers(one: Marked) -> str:
    return placeholders.replace_spans(*one, list(map(placeholders.marker, range(len(one.spans)))))


def _without_markers(one: Marked, text: str) -> str:
    if sorted(map(int, placeholders.MARKER.findall(text))) != list(range(len(one.spans))):
        return ""
    return placeholders.unmask(text, [span.text for span in one.spans])


def _written_out(one: Marked) -> str:
    return placeholders.replace_spans(*one, [span.text for span in one.spans])


def _has_all(marked: Marked, text: str) -> bool:
    terms = {span.text for span in marked.spans if not placeholders.find(span.text)}
    return placeholders.are_kept(_written_out(marked), text) and all(has_term(text, term) for term in terms)


def _tidied(text: str) -> str:
    return re.sub(r" +(?=[ .,]|$)", "", text).strip()


class _Insert(NamedTuple):
    offset: int  # In the text without it.
    text: str
    space_before: bool
    space_after: bool


def _runs(marked: Marked) -> Iterator[Span]:
    """Spans with no word between them go together, and take their quotes or brackets with them."""
    text, groups = marked.text, list[list[Span]]()
    for span in marked.spans:
        if groups and not any(map(str.isalnum, text[groups[-1][-1].end : span.start])):
            groups[-1].append(span)
        else:
            groups.append([span])
    for group in groups:
        start, end = group[0].start, group[-1].end
        while start and _AROUND.match(text[start - 1]) and _AROUND.match(text[end : end + 1]):
            start, end = start - 1, end + 1
        inside = [Span(span.start - start, span.end - start, span.text) for span in group]
        yield Span(start, end, _written_out(Marked(text[start:end], inside)))


def _taken_out(marked: Marked) -> tuple[str, list[_Insert]]:
    """The text without its spans, and what to put back where."""
    text, pieces, inserts, length, done = marked.text, list[str](), [], 0, 0
    for start, end, run in _runs(marked):
        before, after = text[start - 1 : start], text[end : end + 1]
        piece = text[done:start] if length else text[done:start].lstrip()
        pieces.append(piece if after.isalnum() else piece.rstrip())
        length, done = length + len(pieces[-1]), end
        inserts.append(_Insert(length, run, before.isspace() or run[0] != "<", after.isspace() or run[-1] != ">"))
    return "".join([*pieces, text[done:]]).strip(), inserts


def _put_back(bare: str, translation: Translation, inserts: Sequence[_Insert]) -> str:
    """Each goes between two words, by the alignment or else by proportion, and none before an earlier one."""
    text = without_invented(translation.text.strip(), with_addresses=True)
    ending = closing.start() if (closing := _CLOSING.match(text)) else len(text)
    places = _places(bare, TagProjector(bare, text, translation.alignment or (), ()), inserts, ending, len(text))
    pieces, done, wants_space = [], 0, False
    for place, insert in zip(places, inserts, strict=True):
        pieces += [(text[done:place].strip(), wants_space), (insert.text, insert.space_before)]
        done, wants_space = place, insert.space_after
    return _joined([*pieces, (text[done:].strip(), wants_space and done != ending)])


def _places(bare: str, placer: TagProjector, inserts: Sequence[_Insert], ending: int, length: int) -> list[int]:
    """Tags that held words get one at least, for an empty link could not be clicked."""
    wanted = (min(placer(one.offset), ending) if one.offset < len(bare) else length for one in inserts)
    places = [0, *itertools.accumulate(wanted, max), length]
    for at, (one, other) in enumerate(itertools.pairwise(inserts), 1):
        if _OPENS.search(one.text) and "</" in other.text and places[at] >= min(places[at + 1], ending):
            word = placer.word((one.offset + other.offset) // 2, places[at - 1], min(places[at + 2], ending))
            places[at : at + 2] = word or places[at : at + 2]
    return places[1:-1]


def _joined(pieces: Sequence[tuple[str, bool]]) -> str:
    """Joins texts, with a space before each that asks for one, unless there is one or the script uses none."""
    written: list[str] = []
    for text, wants_space in pieces:
        if not text:
            continue
        if wants_space and written and not (_NO_SPACE.match(written[-1][-1]) or _NO_SPACE.match(text[0])):
            written.append(" ")
        written.append(text)
    return "".join(written)

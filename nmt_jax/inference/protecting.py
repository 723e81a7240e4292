"""Gets placeholders and terms into a translation, whatever the model.

It tries one way after another, and keeps the first result that has them all. The last way cannot fail.
"""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import regex

from nmt_jax import placeholders
from nmt_jax.inference.glossary import has_term
from nmt_jax.inference.placing import Placer
from nmt_jax.inference.results import Found, Translation
from nmt_jax.placeholders import Span

_FOR_A_PROGRAM = re.compile(r"[{<$]|%(?!\d+$)")  # Turkish writes %50.
_OPENS = re.compile(r"<\w[^<>]*(?<!/)>")
_CLOSING = regex.compile(r"(?r)[\p{Term}…]+")
_AROUND = regex.compile(r"""["'\p{Pi}\p{Pf}\p{Ps}\p{Pe}]""")
_NO_SPACE = regex.compile(r"[\s\p{Han}\p{Hiragana}\p{Katakana}\u3000-\u303f\uff00-\uffef]|$")


class Marked(NamedTuple):
    text: str
    spans: Sequence[Span]  # In order. Their `text` is what the translation must have.


@dataclasses.dataclass(frozen=True)
class Protector:
    search: Callable[[Sequence[str], bool], list[Found]]  # The flag asks for alignments, where there are any.
    can_read: Callable[[str], bool]
    knows_markers: bool = True  # The way in which the model was trained comes first.

    def __call__(self, texts: Sequence[Marked]) -> list[Found]:
        done: dict[int, Found] = {}
        ways = (_with_markers, _without_markers), (_written_out, lambda _, text: text)
        for hide, restore in ways if self.knows_markers else ways[::-1]:
            asked = {at: own for at, one in enumerate(texts) if at not in done and self.can_read(own := hide(one))}
            for at, found in zip(asked, self.search(list(asked.values()), False), strict=True):
                if _has_all(texts[at], text := restore(texts[at], found.translations[0].text)):
                    done[at] = found.rewritten(text)
        left = {at: _taken_out(one) for at, one in enumerate(texts) if at not in done}
        asked = {at: bare for at, (bare, _) in left.items() if any(map(str.isalnum, bare))}
        searched = dict(zip(asked, self.search(list(asked.values()), True), strict=True))
        for at, (bare, inserts) in left.items():
            if at in searched:
                done[at] = searched[at].rewritten(_put_back(bare, searched[at].translations[0], inserts))
            else:
                done[at] = Found([Translation(_written_out(texts[at]), 0.0)], [])
        return [done[at] for at in range(len(texts))]


def without_invented(text: str, with_addresses: bool = False) -> str:
    """For the translation of a text that has no placeholder. A program would fail on one."""
    spans = [span for span in placeholders.find(text) if with_addresses or _FOR_A_PROGRAM.match(span.text)]
    return _tidied(placeholders.replaced(text, spans, [" "] * len(spans))) if spans else text


def _with_markers(one: Marked) -> str:
    return placeholders.replaced(*one, list(map(placeholders.marker, range(len(one.spans)))))


def _without_markers(one: Marked, text: str) -> str:
    if sorted(map(int, placeholders.MARKER.findall(text))) != list(range(len(one.spans))):
        return ""
    return placeholders.unmasked(text, [span.text for span in one.spans])


def _written_out(one: Marked) -> str:
    return placeholders.replaced(*one, [span.text for span in one.spans])


def _has_all(one: Marked, text: str) -> bool:
    terms = (span.text for span in one.spans if not placeholders.find(span.text))
    return placeholders.are_kept(_written_out(one), text) and all(has_term(text, term) for term in terms)


def _tidied(text: str) -> str:
    return re.sub(r" +(?=[ .,]|$)", "", text).strip()


class _Insert(NamedTuple):
    offset: int  # In the text without it.
    text: str
    space_before: bool
    space_after: bool


def _runs(one: Marked) -> Iterator[Span]:
    """Spans with no word between them go together, and take their quotes or brackets with them."""
    text, runs = one.text, list[Span]()
    for start, end, own in one.spans:
        if runs and not any(map(str.isalnum, between := text[runs[-1].end : start])):
            start, own = runs[-1].start, runs.pop().text + between + own
        runs.append(Span(start, end, own))
    for start, end, own in runs:
        while start and _AROUND.match(text[start - 1]) and _AROUND.match(text[end : end + 1]):
            start, end, own = start - 1, end + 1, text[start - 1] + own + text[end]
        yield Span(start, end, own)


def _taken_out(one: Marked) -> tuple[str, list[_Insert]]:
    bare, inserts, done = "", [], 0
    for start, end, own in _runs(one):
        bare += one.text[done:start]
        before, after = one.text[start - 1 : start], one.text[end : end + 1]
        spaces = before.isspace() or own[0] != "<", after.isspace() or own[-1] != ">"
        bare = bare if after.isalnum() else bare.rstrip()
        inserts.append(_Insert(len(bare.lstrip()), own, *spaces))
        done = end
    return (bare + one.text[done:]).strip(), inserts


def _put_back(bare: str, translation: Translation, inserts: Sequence[_Insert]) -> str:
    """Each goes between two words, by the alignment or else by proportion, and none before an earlier one."""
    text = without_invented(translation.text.strip(), with_addresses=True)
    ending = closing.start() if (closing := _CLOSING.match(text)) else len(text)
    places = _places(bare, Placer(bare, text, translation.alignment or (), ()), inserts, ending, len(text))
    written, done, gap = "", 0, False
    for at, (_, own, space_before, space_after) in zip(places, inserts, strict=True):
        written = _joined(written, text[done:at].strip(), gap)
        written, done, gap = _joined(written, own, space_before), at, space_after
    return _joined(written, text[done:].strip(), gap and done != ending)


def _places(bare: str, placer: Placer, inserts: Sequence[_Insert], ending: int, length: int) -> list[int]:
    """Tags that held words get one at least, for an empty link could not be clicked."""
    wanted = (min(placer(one.offset), ending) if bare[one.offset :].strip() else length for one in inserts)
    places = [0, *itertools.accumulate(wanted, max), length]
    for at, (one, other) in enumerate(itertools.pairwise(inserts), 1):
        if _OPENS.search(one.text) and "</" in other.text and places[at] >= min(places[at + 1], ending):
            word = placer.word((one.offset + other.offset) // 2, places[at - 1], min(places[at + 2], ending))
            places[at : at + 2] = word or places[at : at + 2]
    return places[1:-1]


def _joined(left: str, right: str, wants_space: bool) -> str:
    is_spaced = not (_NO_SPACE.match(left[-1:]) or _NO_SPACE.match(right[:1]))
    return left + " " * (wants_space and is_spaced) + right

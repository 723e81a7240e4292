"""Splits a line into parts that a model can take, and joins their translations."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import regex

_CLOSERS = r"""["'\p{Pe}\p{Pf}\p{Pi}]*+"""
# A full stop ends no sentence after an initial, a short capitalised word (Dr.), a dotted word (e.g.) or an ordinal.
_NO_END = r"(?<!(?:^|[\s.(])(?:\p{L}|\p{Lu}\p{L}{1,2}|Prof|Capt|Srta|vs|ca|bzw|cf|\d{1,2}))"
_NEXT = r"\s++(?![\p{Ll},;:])"
_SENTENCE_END = regex.compile(
    rf"{_NO_END}\.{_CLOSERS}(?=\s++\P{{N}}){_NEXT}|[!?…؟۔।॥።፧։။។]{_CLOSERS}{_NEXT}|[。！？](?![。！？])[\p{{Pe}}\p{{Pf}}]*+\s*+"
)
_WEAKER_ENDS = [regex.compile(end) for end in (r"[.!?;:؛]\s++|[；：]", r"[,،–—]\s++|[，、]", r"\s++", r"\X")]
_UNSPACED = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}。！？，、；：」』]")


class Parts(NamedTuple):
    texts: list[str]  # Together they are the line.
    forced: bool  # Whether a sentence was split because of its length.


def split(line: str, fits: Callable[[str], bool]) -> Parts:
    """One part a sentence. A sentence that does not fit is halved at its strongest boundaries until each half does."""
    sentences = _cut(line, [end.end() for end in _SENTENCE_END.finditer(line)])
    texts = [part for sentence in sentences for part in _halves(sentence, fits)]
    return Parts(texts, len(texts) > len(sentences))


def join(sources: Sequence[str], translations: Sequence[str]) -> str:
    """Keeps the space around each part, such as an indent, and adds or drops a plain one as the script needs."""
    line = [sources[0][: len(sources[0]) - len(sources[0].lstrip())]]
    for index, (source, translation) in enumerate(zip(sources, translations, strict=True)):
        gap = source[len(source.rstrip()) :]
        if index < len(sources) - 1 and gap in ("", " "):
            gap = "" if _UNSPACED.match(translation[-1:]) else " "
        line += [translation, gap]
    return "".join(line)


def _cut(text: str, places: list[int]) -> list[str]:
    inside = [place for place in places if place < len(text.rstrip())]
    return [text[start:end] for start, end in itertools.pairwise([0, *inside, len(text)])]


def _halves(text: str, fits: Callable[[str], bool]) -> Iterator[str]:
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    if end - start < 2 or fits(text.strip()):
        yield text
        return
    middle, margin = (start + end) // 2, (end - start) // 8
    for boundary in _WEAKER_ENDS:
        places = [found.end() for found in boundary.finditer(text, start + margin, end) if found.end() < end - margin]
        if places:
            middle = min(places, key=lambda place: abs(place - (start + end) // 2))
            break
    yield from _halves(text[:middle], fits)
    yield from _halves(text[middle:], fits)

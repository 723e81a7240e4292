"""Splits a line into parts that a model can take, and joins their translations."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import regex

from nmt_jax.text import languages, placeholders, scripts

_CLOSERS = r"""["'\p{Pe}\p{Pf}\p{Pi}\ufffc]*+"""
# Abbreviations, whose full stop ends no sentence. A missing one only splits a sentence in two, but a common word
# listed here joins two sentences, and a model then tends to drop one.
_TITLES = "Mr|Mrs|Ms|Dr|Dra|Prof|St|Sr|Sra|Srta|Jr|Mt|Hr|Fr|Mme|Mlle|Mgr|Rev|Gen|Col|Capt|Lt|Sgt|Gov|Sen|Sig|Ud|Uds|EE"
_ABBREVIATIONS = _TITLES + "|vs|ca|cf|bzw|vgl|ggf|inkl|evtl|sog|approx|ул|им|см"
# These are no names, so a capital and a full stop before one is no initial.
_SENTENCE_OPENERS = "A|The|It|We|You|She|They|This|That|There|If|In|But|Then|Please|Click"
# These are abbreviations only before a number.
_BEFORE_NUMBERS = "No|Nr|Nos|Art|Abs|Fig|Abb|Vol|Ch|Sec|Tel|pp|pág|Jan|Feb|Aug|Sep|Sept|Oct|Nov|Dec"
# The languages that write an ordinal with a full stop, as in "20. Mai".
_DOTTED_ORDINALS = {"bs", "cs", "da", "de", "et", "eu", "fi", "fo", "hr", "hu", "is", "lv", "nb", "nn", "no", "pl"}
_DOTTED_ORDINALS |= {"sk", "sl", "sr", "tr"}
# A grapheme cluster. `\X` alone would count all the flags before each flag, which takes quadratic time.
GRAPHEME = r"(?:\p{Regional_Indicator}{1,2}+[\p{M}\u200d]*+|\X)"
# Where a long sentence may be split, strongest first.
_BOUNDARIES = [regex.compile(end) for end in (r"[.!?;:؛]\s++|[；：]", r"[,،–—]\s++|[，、]", r"\s++", GRAPHEME)]
_NO_SPACE_AFTER = regex.compile(rf"[{scripts.CHINESE_JAPANESE}。．！？，、；：」』]")


class Parts(NamedTuple):
    texts: list[str]  # Together they are the line.
    forced: bool  # Whether a sentence was split because of its length.


@functools.cache
def _sentence_end(language: str, has_capitals: bool) -> regex.Pattern:
    """Returns the pattern of a sentence's end. In text that has capitals, no sentence starts with a small letter."""
    start = r"(?:^|[\s.(])"
    ordinal = r"|\d{1,2}" if languages.primary(language) in _DOTTED_ORDINALS else ""
    abbreviations = _ABBREVIATIONS if has_capitals else _ABBREVIATIONS.lower()
    initial = rf"(?!I\.|(?<=\s)\p{{Lu}}\.\s++(?:{_SENTENCE_OPENERS})\s)\p{{L}}"
    stop = rf"(?<!{start}(?:{initial}|{abbreviations}{ordinal})|^\s*\d+|\p{{Thai}})"
    stop += rf"(?!(?<={start}(?i:{_BEFORE_NUMBERS}))\.\s++\d)\."
    following = r"\s++(?![\p{Ll},;:])" if has_capitals else r"\s++(?![,;:])"
    mark = rf"[。！？]|(?<=[{scripts.CHINESE_JAPANESE}])(?:．|[.!?](?=[{scripts.CHINESE_JAPANESE}]))"
    unspaced = rf"(?=[。！？．.!?])(?:{mark})(?![。！？])[\p{{Pe}}\p{{Pf}}]*+(?!(?<=[」』])(?:と|って))\s*+"
    return regex.compile(rf"(?:(?=\.){stop}|[!?…؟۔।॥።፧։။។]){_CLOSERS}{following}|{unspaced}")


def split(line: str, fits: Callable[[str], bool], language: str = "") -> Parts:
    """Splits a line into sentences, and halves one that does not fit at its strongest boundary until each part does."""
    line, spans = placeholders.collapse(line)
    ends = _sentence_end(language, line != line.lower()).finditer(line)
    sentences = _cut(line, [end.end() for end in ends])
    texts = [part for sentence in sentences for part in _halve(sentence, fits)]
    return Parts(placeholders.expand(texts, spans), len(texts) > len(sentences))


def join(sources: Sequence[str], translations: Sequence[str]) -> str:
    """Joins the translations of a line's parts, with the white space that was around them, such as an indent.

    A single space between two parts is added or dropped as the translation's script needs.
    """
    line = [sources[0][: len(sources[0]) - len(sources[0].lstrip())]]
    for index, (source, translation) in enumerate(zip(sources, translations, strict=True)):
        gap = source[len(source.rstrip()) :]
        if index < len(sources) - 1 and gap in ("", " "):
            gap = "" if _NO_SPACE_AFTER.match(translation[-1:]) else " "
        line += [translation, gap]
    return "".join(line)


def _cut(text: str, offsets: list[int]) -> list[str]:
    last = len(text.rstrip())
    inside = [offset for offset in offsets if offset < last]
    return [text[start:end] for start, end in itertools.pairwise([0, *inside, len(text)])]


def _halve(text: str, fits: Callable[[str], bool]) -> Iterator[str]:
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    if end - start < 2 or fits(text.strip()):
        yield text
        return
    middle, margin = (start + end) // 2, (end - start) // 8
    for boundary in _BOUNDARIES:
        ends = (match.end() for match in boundary.finditer(text, start, end))
        offsets = [offset for offset in ends if start + margin < offset < end - margin]
        if offsets:
            middle = min(offsets, key=lambda offset: abs(offset - (start + end) // 2))
            break
    yield from _halve(text[:middle], fits)
    yield from _halve(text[middle:], fits)

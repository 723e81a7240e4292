"""Splits a line into parts that a model can take, and joins their translations."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import regex

from nmt_jax.text import languages, placeholders, scripts

_CLOSERS = r"""["'\p{Pe}\p{Pf}\p{Pi}\ufffc]*+"""
# Words that a full stop usually shortens. One that is missing here only splits a sentence in two, but a common word
# that is here joins two sentences, and a model then tends to drop one.
_TITLES = "Mr|Mrs|Ms|Dr|Dra|Prof|St|Sr|Sra|Srta|Jr|Mt|Hr|Fr|Mme|Mlle|Mgr|Rev|Gen|Col|Capt|Lt|Sgt|Gov|Sen|Sig|Ud|Uds|EE"
_SHORTENED = _TITLES + "|vs|ca|cf|bzw|vgl|ggf|inkl|evtl|sog|approx|ул|им|см"
_NO_NAMES = "A|The|It|We|You|She|They|This|That|There|If|In|But|Then|Please|Click"  # So no initial is before them.
_BEFORE_NUMBERS = "No|Nr|Nos|Art|Abs|Fig|Abb|Vol|Ch|Sec|Tel|pp|pág|Jan|Feb|Aug|Sep|Sept|Oct|Nov|Dec"
_DOTTED_ORDINALS = {"bs", "cs", "da", "de", "et", "eu", "fi", "fo", "hr", "hu", "is", "lv", "nb", "nn", "no", "pl"}
_DOTTED_ORDINALS |= {"sk", "sl", "sr", "tr"}
# A grapheme cluster. `\X` alone would count all the flags before each flag, which takes quadratic time.
GRAPHEME = r"(?:\p{Regional_Indicator}{1,2}+[\p{M}\u200d]*+|\X)"
_WEAKER_ENDS = [regex.compile(end) for end in (r"[.!?;:؛]\s++|[；：]", r"[,،–—]\s++|[，、]", r"\s++", GRAPHEME)]
_UNSPACED = regex.compile(rf"[{scripts.CHINESE_JAPANESE}。．！？，、；：」』]")


class Parts(NamedTuple):
    texts: list[str]  # Together they are the line.
    forced: bool  # Whether a sentence was split because of its length.


@functools.cache
def _sentence_end(language: str, has_capitals: bool) -> regex.Pattern:
    """In text that has capitals, no sentence starts with a small letter."""
    start = r"(?:^|[\s.(])"
    ordinal = r"|\d{1,2}" if languages.primary(language) in _DOTTED_ORDINALS else ""
    shortened = _SHORTENED if has_capitals else _SHORTENED.lower()
    initial = rf"(?!I\.|(?<=\s)\p{{Lu}}\.\s++(?:{_NO_NAMES})\s)\p{{L}}"
    stop = rf"(?<!{start}(?:{initial}|{shortened}{ordinal})|^\s*\d+|\p{{Thai}})"
    stop += rf"(?!(?<={start}(?i:{_BEFORE_NUMBERS}))\.\s++\d)\."
    following = r"\s++(?![\p{Ll},;:])" if has_capitals else r"\s++(?![,;:])"
    mark = rf"[。！？]|(?<=[{scripts.CHINESE_JAPANESE}])(?:．|[.!?](?=[{scripts.CHINESE_JAPANESE}]))"
    unspaced = rf"(?=[。！？．.!?])(?:{mark})(?![。！？])[\p{{Pe}}\p{{Pf}}]*+(?!(?<=[」』])(?:と|って))\s*+"
    return regex.compile(rf"(?:(?=\.){stop}|[!?…؟۔।॥።፧։။។]){_CLOSERS}{following}|{unspaced}")


def split(line: str, fits: Callable[[str], bool], language: str = "") -> Parts:
    """One part a sentence. A sentence that does not fit is halved at its strongest boundaries until each half does."""
    line, spans = placeholders.collapse(line)
    ends = _sentence_end(language, line != line.lower()).finditer(line)
    sentences = _cut(line, [end.end() for end in ends])
    texts = [part for sentence in sentences for part in _halves(sentence, fits)]
    return Parts(placeholders.expand(texts, spans), len(texts) > len(sentences))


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
    last = len(text.rstrip())
    inside = [place for place in places if place < last]
    return [text[start:end] for start, end in itertools.pairwise([0, *inside, len(text)])]


def _halves(text: str, fits: Callable[[str], bool]) -> Iterator[str]:
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    if end - start < 2 or fits(text.strip()):
        yield text
        return
    middle, margin = (start + end) // 2, (end - start) // 8
    for boundary in _WEAKER_ENDS:
        ends = (match.end() for match in boundary.finditer(text, start, end))
        places = [place for place in ends if start + margin < place < end - margin]
        if places:
            middle = min(places, key=lambda place: abs(place - (start + end) // 2))
            break
    yield from _halves(text[:middle], fits)
    yield from _halves(text[middle:], fits)

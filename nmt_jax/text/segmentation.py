"""Splits a text into sentences, and a sentence that is too long for a model into parts."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

import regex

from nmt_jax.text import languages, placeholders, scripts, verbatim, word_lists
from nmt_jax.text.placeholders import STAND_IN, Role, Span
from nmt_jax.text.profile import SideProfile

# The languages that write an ordinal with a full stop, as in "20. Mai".
_DOTTED_ORDINALS = {"bs", "cs", "da", "de", "et", "eu", "fi", "fo", "hr", "hu", "is", "lv", "nb", "nn", "no", "pl"}
_DOTTED_ORDINALS |= {"sk", "sl", "sr", "tr"}
# A grapheme cluster. `\X` alone would count all the flags before each flag, which takes quadratic time.
GRAPHEME = r"(?:\p{Regional_Indicator}{1,2}+[\p{M}\u200d]*+|\X)"
# Where a long sentence may be split, strongest first.
_BOUNDARIES = [regex.compile(end) for end in (r"[.!?;:؛]\s++|[；：]", r"[,،–—]\s++|[，、]", r"\s++", GRAPHEME)]
_NO_SPACE_AFTER = regex.compile(rf"[{scripts.CHINESE_JAPANESE}。．！？，、；：」』]")

_CLOSERS = rf"""["'\p{{Pe}}\p{{Pf}}\p{{Pi}}{STAND_IN}]*+"""
_SPACED_END = rf"(?P<mark>[.!?…؟۔।॥።፧։။។])(?P<closers>{_CLOSERS})\s++(?![,;:])"
_UNSPACED_MARK = rf"[。！？]|(?<=[{scripts.CHINESE_JAPANESE}])(?:．|[.!?](?=[{scripts.CHINESE_JAPANESE}]))"
_UNSPACED_END = rf"(?=[。！？．.!?])(?:{_UNSPACED_MARK})(?![。！？])[\p{{Pe}}\p{{Pf}}]*+(?!(?<=[」』])(?:と|って))\s*+"
_END = regex.compile(f"{_SPACED_END}|{_UNSPACED_END}")
# A colon ends a label of a few words, or one that only placeholders and signs follow.
_LABEL_END = regex.compile(
    rf"^{STAND_IN}*+(?:\p{{L}}[\p{{L}}\p{{M}}'’-]*+ ?){{1,2}}+:{STAND_IN}*+ ++|(?<=\p{{L}}): ++(?=\P{{L}}{{1,40}}$)"
)
_SPANS_BETWEEN_SENTENCES = regex.compile(rf"(?<=\p{{L}}{{2}}[.!?]){STAND_IN}++(?=\p{{Lu}})")
_LAST_WORD = regex.compile(r"""(?r)(?<=^|[\s.(\["“„«])(?:\p{L}{1,3}\.-?){0,4}[\p{L}\p{M}\d]{1,12}""")
_NEXT_WORD = regex.compile(r"""["'“‘„«(¿¡]?(?P<word>[\p{L}\p{M}]{1,30}+)(?![.\d-])""")
_DOTTED_LETTERS = regex.compile(r"(?:\p{L}{1,2}\.)+\p{L}")  # `U.S`, `a.m`
_THAI = regex.compile(r"\p{Thai}")
_MARKDOWN_OPENING = re.compile(r"[*_~]+|!?\[|[<{]")
_NAME_PARTICLES = {"de", "del", "della", "di", "da", "do", "du", "la", "le", "van", "el", "al", "he"}


class Parts(NamedTuple):
    texts: list[str]  # Together they are the line.
    forced: bool  # Whether a sentence was split because of its length.


def has_dotted_ordinals(language: str) -> bool:
    return languages.primary(language) in _DOTTED_ORDINALS


def split(line: str, fits: Callable[[str], bool], language: str = "", profile: SideProfile | None = None) -> Parts:
    """Splits a line into sentences, and halves one that does not fit at its strongest boundary until each part does.

    No cut falls in a verbatim span, and no sentence ends between a pair of Markdown's marks. `profile` describes text
    in the line's language, and helps to tell the first word of a sentence from a name.
    """
    line, spans = verbatim.collapse(line)
    finder = _SentenceEnds(line, language, profile)
    ends = [match.end() for match in _END.finditer(line) if finder.is_end(match)]
    if ":" in line:
        ends = sorted({*ends, *(match.end() for match in _LABEL_END.finditer(line))})
    depths: Sequence[int] = bytes(len(line) + 1)
    if spans:
        located = list(zip((match.start() for match in re.finditer(STAND_IN, line)), spans, strict=True))
        depths = _pair_depths(located, len(line))
        ends += [*finder.after_emoji(located), *_ends_among_spans(line, dict(located))]
        ends = [end for end in sorted(set(ends)) if not depths[end]]
    last = len(line.rstrip())
    sentences = list(itertools.pairwise([0, *(end for end in ends if end < last), len(line)]))
    texts = [part for start, end in sentences for part in _halve(line[start:end], fits, depths[start:end])]
    return Parts(placeholders.expand(texts, spans), len(texts) > len(sentences))


def gap_after(translation: str) -> str:
    """Returns what stands between a sentence and the next: a space, unless its script has none."""
    return "" if _NO_SPACE_AFTER.match(translation[-1:]) else " "


class _SentenceEnds:
    """Decides which marks of a line end a sentence."""

    def __init__(self, line: str, language: str, profile: SideProfile | None) -> None:
        self._line, self._language, self._profile = line, language or "en", profile
        self._has_capitals = line != line.lower()

    def is_end(self, match: regex.Match) -> bool:
        if not match["mark"]:
            return True
        following = self._line[match.end() : match.end() + 1]
        if following.islower() and self._has_capitals:
            # Someone who starts a line with a small letter may start each sentence so, and still write names.
            is_casual = self._line[0].islower() and not match["closers"] and self._line[match.start() - 1] not in ".…"
            if not (is_casual and match["mark"] != "…" and self._starts_sentence(match.end())):
                return False
        return match["mark"] != "." or self._is_full_stop(match.start(), match.end())

    def after_emoji(self, spans: Sequence[tuple[int, Span]]) -> Iterator[int]:
        """Yields the starts of sentences that follow an emoji in place of a stop, as in `So good 😀 We loved it`."""
        for offset, span in spans:
            is_emoji = span.role is Role.SYMBOL and span.text[0] not in "&%{$©®™" and not span.text.endswith(">")
            before, after = self._line[max(offset - 40, 0) : offset], self._line[offset + 1 : offset + 41]
            if not (is_emoji and after[:1] == " " and after[1:2].isupper() and any(map(str.isalpha, before))):
                continue
            is_verb = before.split()[-1] in ("I", "We", "WE")  # `I ❤️ The Beatles`
            is_telling = not (after.istitle() or after.isupper()) or self._starts_sentence(offset + 2)
            if is_telling and not is_verb and self._is_common_word(self._word_at(offset + 2)):
                yield offset + 2

    def _is_full_stop(self, stop: int, following: int) -> bool:
        line, abbreviations = self._line, word_lists.abbreviations(self._language)
        if stop and _THAI.match(line, stop - 1):
            return False
        if not (match := _LAST_WORD.match(line, max(stop - 40, 0), stop)):
            return True
        word, folded = match[0], match[0].lower()
        if word.isdigit():
            is_numbering = match.start() < 20 and not line[: match.start()].strip()
            return not (is_numbering or (len(word) <= 2 and has_dotted_ordinals(self._language)))
        if folded in abbreviations.never_final:
            return False
        if folded in abbreviations.titles and (word.istitle() or word == "EE" or self._is_in_one_case(word)):
            return False
        if folded in abbreviations.before_numbers and line[following : following + 1].isdigit():
            return False
        if len(word) == 1:  # An initial, unless it is the pronoun or no name follows.
            is_pronoun = word == "I" or (word == "i" and self._language.startswith("en") and not self._has_capitals)
            next_word = self._word_at(following)
            is_no_name = next_word in word_lists.function_words(self._language) and next_word not in _NAME_PARTICLES
            return is_pronoun or (word.isupper() and is_no_name and line[match.start() - 1 : match.start()] == " ")
        if folded in abbreviations.maybe_final or _DOTTED_LETTERS.fullmatch(word):
            if self._is_in_one_case(word):  # With no capital to go by, `at 9 a.m. in the park` must stay whole.
                return self._word_at(following) in word_lists.subject_pronouns(self._language)
            return self._starts_sentence(following)
        return True

    def _is_in_one_case(self, word: str) -> bool:
        return not self._has_capitals or (word.isupper() and self._line[:200].isupper())

    def _word_at(self, offset: int) -> str:
        """Returns a word in lower case, or "" if there is none or it is an initial."""
        match = _NEXT_WORD.match(self._line, offset)
        return match["word"].lower() if match else ""

    def _starts_sentence(self, offset: int) -> bool:
        """Returns whether the word at `offset` is one that often begins a sentence, and no name."""
        word = self._word_at(offset)
        if word in word_lists.function_words(self._language):
            return True
        if not (self._profile and self._is_common_word(word)):
            return False
        within, as_name = self._profile.words.get(word, 0), self._profile.words.get(word.capitalize(), 0)
        return self._profile.first_words.get(word.capitalize(), 0) >= max(3, 3 * as_name, within / 20)

    def _is_common_word(self, word: str) -> bool:
        """Returns whether a word seldom has a capital within a sentence."""
        if word in word_lists.function_words(self._language):
            return True
        counts = self._profile.words if self._profile else {}
        return counts.get(word, 0) > 3 * counts.get(word.capitalize(), 0)


def _ends_among_spans(line: str, spans: Mapping[int, Span]) -> Iterator[int]:
    """Yields the ends of sentences that only tags or symbols part from the next. An opening tag goes with that one."""
    for match in _SPANS_BETWEEN_SENTENCES.finditer(line):
        roles = {offset: spans[offset].role for offset in range(*match.span())}
        if Role.WORD not in roles.values():
            yield next((offset for offset, role in roles.items() if role is Role.OPENING), match.end())


def _pair_depths(spans: Sequence[tuple[int, Span]], length: int) -> list[int]:
    """Returns how many pairs of marks a cut at each offset would part. Tags may enclose sentences, so not those."""
    depth_changes, openings = [0] * (length + 2), []
    for offset, span in spans:
        if span.role is Role.OPENING and _MARKDOWN_OPENING.fullmatch(span.text):
            openings.append(offset)
        elif span.role is Role.CLOSING and openings and not span.text.startswith("<"):
            depth_changes[openings.pop() + 1] += 1
            depth_changes[offset + 1] -= 1
    return list(itertools.accumulate(depth_changes))


def _halve(text: str, fits: Callable[[str], bool], depths: Sequence[int]) -> Iterator[str]:
    """Yields parts of `text` that fit. A pair of marks is parted only if there is no space outside one."""
    start, end = len(text) - len(text.lstrip()), len(text.rstrip())
    if end - start < 2 or fits(text.strip()):
        yield text
        return
    middle, margin = (start + end) // 2, (end - start) // 8
    searches = [(boundary, False) for boundary in _BOUNDARIES[:-1]] if any(depths) else []
    for boundary, may_part in [*searches, *((boundary, True) for boundary in _BOUNDARIES)]:
        ends = (match.end() for match in boundary.finditer(text, start, end))
        offsets = [
            offset for offset in ends if start + margin < offset < end - margin and (may_part or not depths[offset])
        ]
        if offsets:
            middle = min(offsets, key=lambda offset: abs(offset - (start + end) // 2))
            break
    yield from _halve(text[:middle], fits, depths[:middle])
    yield from _halve(text[middle:], fits, depths[middle:])

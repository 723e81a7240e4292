"""Takes spans out of a sentence, and puts them into its translation by the word alignment, or else by proportion."""

import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from nmt_jax.inference.request import Alignment
from nmt_jax.inference.tag_projection import TagProjector, word_starts
from nmt_jax.text import casing, placeholders, scripts, word_lists
from nmt_jax.text.placeholders import Role, Span

_QUOTE_OR_BRACKET = regex.compile(r"""["'\p{Pi}\p{Pf}\p{Ps}\p{Pe}]""")
_END_PUNCTUATION = regex.compile(r"(?r)[\p{Term}…]+")
_PAUSE = regex.compile(r"(?r)[\p{Term}…]{0,20}\s{0,20}")
_STARTS_WITH_PAUSE = regex.compile(r"[\p{Term}…\p{Pe}]")
_UNSPACED = regex.compile(rf"[{scripts.UNSPACED}{scripts.CJK_PUNCTUATION}]")
_NEEDS_NO_SPACE = regex.compile(rf"[{scripts.CHINESE_JAPANESE}{scripts.CJK_PUNCTUATION}]")
_WORD_AND_NEXT = regex.compile(r"(\p{L}+) (\w\S*) ?")
_LAST_WORD_CHARACTER = regex.compile(r"(?r)[\p{L}\p{M}\p{N}}]")  # The brace is a marker's.


class Insertion(NamedTuple):
    """Text that was removed from a sentence, to be put into its translation."""

    offset: int  # In the sentence without it.
    text: str
    roles: tuple[Role, ...]  # Of each span in it.
    space_before: bool
    space_after: bool
    follows_word: bool  # Whether it stood right after a word, before any punctuation.


def remove(text: str, spans: Sequence[Span]) -> tuple[str, list[Insertion]]:
    """Returns the text without its spans, and what to put back where."""
    pieces, insertions, length, done = list[str](), [], 0, 0
    for start, end, group in _runs(text, spans):
        before, after = text[start - 1 : start], text[end : end + 1]
        roles = tuple(span.role for span in group)
        piece = text[done:start] if length else text[done:start].lstrip()
        if not after.strip() or _STARTS_WITH_PAUSE.match(after):
            piece = piece.rstrip()
        parts_words = len(group) > 1 or roles[0] in (Role.WORD, Role.SYMBOL) or group[0].text.startswith("<br")
        if parts_words and before.isalnum() and after.isalnum() and not _UNSPACED.match(after):
            piece += " "
        pieces.append(piece)
        length, done = length + len(piece), end
        inside = [span._replace(start=span.start - start, end=span.end - start) for span in group]
        run = placeholders.replace_spans(text[start:end], inside, [span.text for span in group])
        spaces = _wants_space(before, roles[0], Role.OPENING), _wants_space(after, roles[-1], Role.CLOSING)
        follows_word = piece.rstrip()[-1:].isalnum() and (roles[0] is Role.CLOSING or not after.isspace())
        insertions.append(Insertion(length, run, roles, *spaces, follows_word and not after.isalnum()))
    rest = text[done:] if length else text[done:].lstrip()
    return "".join([*pieces, rest]).rstrip(), insertions


def needs_alignment(source: str, insertions: Sequence[Insertion]) -> bool:
    """Returns whether any insertion belongs between two words. The place of one at an edge is known."""
    words_end = _words_end(source) if insertions else 0
    return any(0 < insertion.offset < words_end for insertion in insertions)


def without_initial_capital(source: str, target: str, insertions: Sequence[Insertion], target_lang: str) -> str:
    """Takes back the capital that a model gave to the first word, if a removed word is to stand before it."""
    follows_word = any(insertion.offset == 0 and Role.WORD in insertion.roles for insertion in insertions)
    word = next(iter(target.split(maxsplit=1)), "")
    if not (follows_word and source[:1].islower() and word.istitle()) or word.strip(".,") in (*source.split(), "I"):
        return target
    if casing.capitalises_nouns(target_lang) and word.lower() not in word_lists.function_words(target_lang):
        return target
    return casing.lower(target[0], target_lang) + target[1:]


def target_offsets(
    source: str,
    target: str,
    links: Alignment,
    insertions: Sequence[Insertion],
    languages: tuple[str, str],
    origins: Sequence[float] = (),
) -> list[int]:
    """Returns where each insertion goes in `target`, the translation of `source`. They keep their order."""
    last_word_end = punctuation.start() if (punctuation := _END_PUNCTUATION.match(target)) else len(target)
    words_end = _words_end(source)
    offsets = [
        0 if not insertion.offset else last_word_end if insertion.offset < len(source) else len(target)
        for insertion in insertions
    ]
    if not needs_alignment(source, insertions):
        return offsets
    projector = TagProjector(source, target, links, (), origins=origins)
    for index, insertion in enumerate(insertions):
        if 0 < insertion.offset < words_end:
            offsets[index] = min(projector(insertion.offset), last_word_end)
    for opening, closing in _pairs(insertions):
        start, end = insertions[opening].offset, insertions[closing].offset
        if (start or end < words_end) and (words := projector.words(start, end)):
            words = _without_article(source[start:end], target, words, languages)
            offsets[opening] = min(words[0], last_word_end)
            if not (end == len(source) > words_end and words[1] == len(target)):  # Else it encloses the final stop.
                offsets[closing] = min(words[1], last_word_end)
    for index, insertion in enumerate(insertions):
        if insertion.follows_word and 0 < offsets[index] < last_word_end:
            offsets[index] = _PAUSE.match(target, 0, offsets[index]).start()
    offsets = [0, *itertools.accumulate(offsets, max), len(target)]
    # Marks that enclosed words get at least one, since an empty link could not be clicked.
    for index, (first, second) in enumerate(itertools.pairwise(insertions), 1):
        if _enclose(first, second) and not target[offsets[index] : min(offsets[index + 1], last_word_end)].strip():
            middle = (first.offset + second.offset) // 2
            if word := projector.word(middle, offsets[index - 1], min(offsets[index + 2], last_word_end)):
                offsets[index : index + 2] = word[0], max(word[0] + 1, _PAUSE.match(target, 0, word[1]).start())
    return _fill_empty_pairs(target[:last_word_end], offsets[1:-1], insertions)


def _enclose(first: Insertion, second: Insertion) -> bool:
    """Returns whether two neighbouring insertions open and close a stretch of words."""
    return first.roles[-1] is Role.OPENING and second.roles[0] is Role.CLOSING


def _fill_empty_pairs(target: str, offsets: Sequence[int], insertions: Sequence[Insertion]) -> list[int]:
    """Gives each pair of marks that is still empty a word, by moving its neighbours: forwards, or else backwards."""
    starts, offsets = [*word_starts(target), len(target)], list(offsets)
    pairs = [index for index, neighbours in enumerate(itertools.pairwise(insertions)) if _enclose(*neighbours)]

    def is_empty(index: int) -> bool:
        return not target[offsets[index] : offsets[index + 1]].strip()

    for index in filter(is_empty, pairs):
        end = next((start for start in starts if target[offsets[index] : start].strip()), offsets[index + 1])
        offsets[index + 1 :] = [max(offset, end) for offset in offsets[index + 1 :]]
    for index in filter(is_empty, reversed(pairs)):
        start = next(
            (start for start in reversed(starts) if target[start : offsets[index + 1]].strip()), offsets[index]
        )
        offsets[: index + 1] = [min(offset, start) for offset in offsets[: index + 1]]
    return offsets


def insert(target: str, offsets: Sequence[int], insertions: Sequence[Insertion]) -> str:
    """Returns `target` with each insertion at its offset."""
    pieces, done, wants_space = list[str](), 0, False
    for offset, insertion in zip(offsets, insertions, strict=True):
        between = target[done:offset].strip()
        if between:
            pieces.append(_spaced(between) if pieces and wants_space else between)
        is_apart = not _NEEDS_NO_SPACE.match(between[-1]) if between else bool(pieces) and wants_space
        pieces.append(f" {insertion.text}" if insertion.space_before and is_apart else insertion.text)
        done, wants_space = offset, insertion.space_after
    rest = target[done:].strip()
    return "".join([*pieces, _spaced(rest) if rest and wants_space else rest])


def _spaced(text: str) -> str:
    """Returns a part of a translation with a space before it, unless it begins with a mark or its script uses none."""
    return text if _STARTS_WITH_PAUSE.match(text) or _NEEDS_NO_SPACE.match(text) else f" {text}"


def _runs(text: str, spans: Sequence[Span]) -> Iterator[tuple[int, int, list[Span]]]:
    """Groups the spans that have no word between them, and widens each group to the quotes or brackets around it.

    Punctuation after a mark stays in the sentence, since the model needs it.
    """
    groups: list[list[Span]] = []
    for span in spans:
        gap = text[groups[-1][-1].end : span.start] if groups else ""
        are_words = bool(groups) and span.role is groups[-1][-1].role is Role.WORD
        if groups and (not any(map(str.isalnum, gap)) if are_words else not gap.strip()):
            groups[-1].append(span)
        else:
            groups.append([span])
    done = 0
    for group, following in itertools.zip_longest(groups, groups[1:]):
        start, end = group[0].start, group[-1].end
        limit = following[0].start if following else len(text)
        while start > done and end < limit and all(map(_QUOTE_OR_BRACKET.match, (text[start - 1], text[end]))):
            start, end = start - 1, end + 1
        yield start, end, group
        done = end


def _wants_space(neighbour: str, role: Role, facing_outwards: Role) -> bool:
    """Returns whether one side of a span is spaced. A word is, and a mark's outside. Else it keeps what it had."""
    if neighbour.isspace() or role in (Role.WORD, facing_outwards):
        return True
    return role is Role.SYMBOL and bool(_UNSPACED.match(neighbour))


def _without_article(enclosed: str, target: str, words: tuple[int, int], languages: tuple[str, str]) -> tuple[int, int]:
    """Moves a range of `target` past its leading function words, if the `enclosed` source text begins with none.

    A model looks at a noun already as it writes the article, so the alignment links that to the noun.
    """
    in_source, in_target = map(word_lists.function_words, languages)
    if not in_source or next(iter(enclosed.lower().split()), "") in in_source:
        return words
    start, end = words
    while start < end and (word := _WORD_AND_NEXT.match(target, start)) and word[1].lower() in in_target:
        if word.start(2) >= end and start > words[0]:
            break
        start, end = word.start(2), end if word.start(2) < end else word.end()
    return start, end


def _words_end(text: str) -> int:
    return match.end() if (match := _LAST_WORD_CHARACTER.search(text)) else 0


def _pairs(insertions: Sequence[Insertion]) -> Iterator[tuple[int, int]]:
    """Yields the indices of the insertions that open and close each stretch of words, the inner ones first."""
    opened = []
    for index, insertion in enumerate(insertions):
        for role in insertion.roles:
            if role is Role.OPENING:
                opened.append(index)
            elif role is Role.CLOSING and opened and (opening := opened.pop()) != index:
                yield opening, index

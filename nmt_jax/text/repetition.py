"""Finds and collapses the repetition loops that a model falls into: `rojo rojo rojo`, `红色红色红色`, `Hundundundund`.

Languages repeat words of their own accord (`nous nous`, `anak-anak`, `谢谢`), and so do sources. So a repetition is a
loop only if it is longer than grammar explains, and the source has none like it.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import regex

from nmt_jax.text import scripts

_UNSPACED = rf"[{scripts.UNSPACED}{scripts.LONG_VOWEL_MARK}]"
_IS_UNSPACED = regex.compile(_UNSPACED).match
_WORD = rf"[[\p{{L}}\p{{M}}\p{{N}}\u200c\u200d]--{_UNSPACED}]+"
# A word, or one character of a script that has no spaces.
_TOKEN = regex.compile(rf"(?V1){_WORD}(?:[-'’.,]{_WORD})?|(?=\p{{L}}){_UNSPACED}\p{{M}}*")
_MAX_PERIOD = 24  # In tokens.
_MAX_SYLLABLE = 12  # In characters: the longest unit of a loop within a word.
_SYLLABLE_LOOP = regex.compile(rf"([^\s\d]{{1,{_MAX_SYLLABLE}}}?)\1{{2,}}+")
_LONG_CHUNK = regex.compile(r"\S{8,}")


class _Run(NamedTuple):
    """A range of tokens in which each equals the one `period` before it, once the first `period` have passed."""

    start: int
    length: int
    period: int

    @property
    def copies(self) -> int:
        return self.length // self.period


def loops(source: str, translation: str) -> bool:
    """Returns whether `translation` repeats a syllable, a word or a phrase in a way that `source` does not explain."""
    return any(_word_loops(source, translation)) or any(_syllable_loops(source, translation))


def collapse(source: str, translation: str) -> str:
    """Returns `translation` with one copy left of whatever loops in it. Without a loop, it is returned as it is."""
    # Collapsing a loop can reveal another around it, but not many levels deep.
    for find in (_word_loops, _syllable_loops, _word_loops, _word_loops):
        kept, position = [], 0
        for start, end in sorted(find(source, translation)):
            if start >= position:
                kept.append(translation[position:start])
                position = end
        translation = "".join([*kept, translation[position:]])
    return translation


def _word_loops(source: str, translation: str) -> Iterator[tuple[int, int]]:
    """Yields the character ranges of the surplus copies of words and phrases."""
    tokens = _tokens(translation)
    if len(set(tokens)) == len(tokens):
        return
    source_tokens = _tokens(source)
    runs = [run for run in _runs(tokens) if _is_too_long(run, tokens, len(source_tokens))]
    if not runs:
        return
    explained = _explained_copies(source)
    ends = [match.end() for match in _TOKEN.finditer(translation)]
    for run in runs:
        if run.copies > explained:
            # Cutting from a token's end to the end of its last copy keeps the first capital and the final mark.
            yield ends[run.start], ends[run.start + max(run.copies - 1, 1) * run.period]


def _explained_copies(source: str) -> int:
    """Returns how many copies of something a translation may have, because its source repeats something too."""
    runs = list(_runs(_tokens(source.replace("-", " "))))
    syllables = (len(match[0]) // len(match[1]) for match in _SYLLABLE_LOOP.finditer(source) if len(match[0]) >= 4)
    if (copies := max([1, *syllables, *(run.copies for run in runs)])) > 1:
        return 2 * copies
    # `If it is worth doing at all, it is worth doing well` may lose the words between its halves.
    return 2 if any(run.length - run.period >= 3 for run in runs) else 0


def _tokens(text: str) -> list[str]:
    return [token.lower() for token in _TOKEN.findall(text)]


def _runs(tokens: Sequence[str]) -> Iterator[_Run]:
    """Yields the maximal runs, each at its shortest period."""
    recent: dict[str, list[int]] = {}
    covered_until = 0
    checked_until = [0] * (_MAX_PERIOD + 1)
    for index, token in enumerate(tokens):
        earlier = recent.setdefault(token, [])
        for previous in reversed(earlier):
            if (period := index - previous) > _MAX_PERIOD:
                break
            if index < checked_until[period]:
                continue
            end = index + 1
            while end < len(tokens) and tokens[end] == tokens[end - period]:
                end += 1
            checked_until[period] = end
            if end > covered_until:
                yield _Run(previous, end - previous, period)
                covered_until = end
        earlier.append(index)


def _is_too_long(run: _Run, tokens: Sequence[str], source_length: int) -> bool:
    """Returns whether a run is more than a language's own doubling."""
    first = tokens[run.start]
    if first.isdecimal() and run.period == 1:  # As in `1 000 000 000`.
        return run.copies > 5
    if _IS_UNSPACED(first):
        return run.copies >= (4 if run.period == 1 else 3 if run.period < 6 else 2)
    repeated = tokens[run.start : run.start + min(run.period, run.length - run.period)]
    if source_length == 1 and run.period <= 3 and max(map(len, repeated)) >= 3:  # As in `rojo y rojo`.
        return True
    letters = sum(map(len, tokens[run.start : run.start + run.period]))
    may_double = run.period <= 3 and (source_length > 3 or letters < 5)  # As in `main dans la main dans la rue`.
    return run.copies >= (3 if may_double else 2)


def _syllable_loops(source: str, translation: str) -> Iterator[tuple[int, int]]:
    """Yields the character ranges of the surplus copies of a part of a word, or of a punctuation mark."""
    for chunk in _LONG_CHUNK.findall(translation):
        if len(chunk) - len(set(chunk)) >= 5 and _SYLLABLE_LOOP.search(chunk):
            break
    else:
        return
    explained = _explained_copies(source)
    for match in _SYLLABLE_LOOP.finditer(translation):
        period = len(match[1])
        # Reduplication and inflection can give three copies of a short syllable.
        if len(match[0]) >= (8 if period <= 2 else 9) and len(match[0]) // period > explained:
            yield match.start() + period, match.end()

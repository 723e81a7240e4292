"""The line breaks of an entry. One within a sentence is taken out for the model, and put back in the translation."""

import bisect
import itertools
from typing import NamedTuple

import regex

from nmt_jax.inference.tag_projection import openings
from nmt_jax.text.placeholders import STAND_IN, collapse, expand

_LONG = 50  # A line of this many characters may have been wrapped before any word, and not only a small one.
_BREAK = regex.compile(r"((?<![ \t])[ \t]*+\r?\n[ \t]*+)")


class Paragraph(NamedTuple):
    lines: list[str]
    breaks: list[str]  # The space after each line.

    @property
    def text(self) -> str:
        return " ".join(self.lines)

    def wrapped(self, translation: str) -> str:
        """With as many lines as the source, at like places."""
        if len(self.lines) == 1:
            return translation + self.breaks[0]
        hidden, spans = collapse(translation)
        words = [*openings(hidden), len(hidden)]
        *offsets, length = itertools.accumulate(len(collapse(line)[0]) + 1 for line in self.lines)
        places = (offset * (len(hidden) + 1) // length for offset in offsets)
        cuts = [0, *(words[bisect.bisect_right(words, place) - 1] for place in places), len(hidden)]
        lines = [hidden[start:end] for start, end in itertools.pairwise(cuts)]
        lines = expand([*map(str.rstrip, lines[:-1]), lines[-1]], spans)
        return "".join(line + end for line, end in zip(lines, self.breaks, strict=True))


def paragraphs(text: str) -> list[Paragraph]:
    """A break inside a tag or another placeholder is part of that."""
    hidden, spans = collapse(text)
    parts = _BREAK.split(hidden)
    lines, breaks, found = parts[::2], [*parts[1::2], ""], list[Paragraph]()
    for at, line in enumerate(expand(lines, spans)):
        if not (at and _goes_on(lines[at - 1], breaks[at - 1], lines[at])):
            found.append(Paragraph([], []))
        found[-1].lines.append(line)
        found[-1].breaks.append(breaks[at])
    return found


def _goes_on(before: str, gap: str, line: str) -> bool:
    is_full = len(before) >= _LONG and gap.endswith("\n") and (line[:1].isalpha() or line.startswith(STAND_IN))
    return len(before.split()) > 2 and before[-1] not in ".:!?" and (line[:1].islower() or is_full)

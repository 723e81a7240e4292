"""Unwraps a segment for the model, so that it sees whole sentences, and wraps the translation in the same way."""

import bisect
import itertools
from typing import NamedTuple

import regex

from nmt_jax.inference.tag_projection import word_starts
from nmt_jax.text import line_markup
from nmt_jax.text.placeholders import STAND_IN, collapse, expand

_FULL_LINE = 50  # A line of this many characters may have been wrapped before any word, not only a lower-case one.
_LINE_BREAK = regex.compile(r"((?<![ \t])[ \t]*+\r?\n[ \t]*+)")


class Paragraph(NamedTuple):
    """Lines of a segment whose breaks fall within sentences."""

    lines: list[str]
    breaks: list[str]  # The white space after each line.

    @property
    def text(self) -> str:
        return " ".join(self.lines)

    def wrap(self, translation: str) -> str:
        """Returns `translation` in as many lines as the source has, broken between words at proportional offsets."""
        if len(self.lines) == 1:
            return translation + self.breaks[0]
        masked, spans = collapse(translation)
        boundaries = [*word_starts(masked), len(masked)]
        *source_offsets, source_length = itertools.accumulate(len(collapse(line)[0]) + 1 for line in self.lines)
        offsets = (offset * (len(masked) + 1) // source_length for offset in source_offsets)
        cuts = [0, *(boundaries[bisect.bisect_right(boundaries, offset) - 1] for offset in offsets), len(masked)]
        lines = [masked[start:end] for start, end in itertools.pairwise(cuts)]
        lines = expand([*map(str.rstrip, lines[:-1]), lines[-1]], spans)
        return "".join(line + line_break for line, line_break in zip(lines, self.breaks, strict=True))


def split_paragraphs(text: str) -> list[Paragraph]:
    """Splits `text` at the line breaks that are neither within a sentence nor within a tag or another placeholder."""
    masked, spans = collapse(text)
    parts = _LINE_BREAK.split(masked)
    masked_lines, breaks = parts[::2], [*parts[1::2], ""]
    paragraphs: list[Paragraph] = []
    for index, line in enumerate(expand(masked_lines, spans)):
        if index == 0 or not _continues_sentence(masked_lines[index - 1], breaks[index - 1], masked_lines[index]):
            paragraphs.append(Paragraph([], []))
        paragraphs[-1].lines.append(line)
        paragraphs[-1].breaks.append(breaks[index])
    return paragraphs


def _continues_sentence(previous: str, line_break: str, line: str) -> bool:
    if len(previous.split()) <= 2 or previous[-1] in ".:!?" or line_markup.leading_marks(line):
        return False
    starts_with_word = line[:1].isalpha() or line.startswith(STAND_IN)
    is_wrapped = len(previous) >= _FULL_LINE and line_break.endswith("\n") and starts_with_word
    return line[:1].islower() or is_wrapped

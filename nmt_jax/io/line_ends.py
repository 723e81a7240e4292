"""Tells a file whose lines end in CR alone, as classic Mac OS wrote them, from an LF file with stray CRs in it."""

import io
import itertools
import re
from collections.abc import Iterator

_TABLE_SAMPLE_CHARACTERS = 2**16
_LONE_CR = re.compile(r"\r(?![\r\n])")


def with_lf_ends(chunks: Iterator[str], longest_line: int, separators: str, may_wait: bool) -> Iterator[str]:
    """Yields the text of `chunks`, with an LF for each CR if that is what ends its lines.

    `separators` are the characters that may part the cells of a table, and are empty for plain text.
    Unless `may_wait`, nothing is read beyond the chunk with the first LF, for its writer may await an answer.
    """
    start, is_whole = "", True
    for chunk in chunks:
        start += chunk
        if len(start) > longest_line or _is_enough(start, separators, may_wait):
            is_whole = False
            break
    if _rows_end_in_cr(start, separators) if separators else _lines_end_in_cr(start, is_whole):
        decoder = io.IncrementalNewlineDecoder(None, translate=True)
        yield from map(decoder.decode, itertools.chain([start], chunks))
        yield decoder.decode("", final=True)
    else:
        yield start
        yield from chunks


def _is_enough(start: str, separators: str, may_wait: bool) -> bool:
    """Whether the start of a file suffices to tell how its lines end."""
    if "\n" not in start:
        return False
    if separators:
        return len(start) > _TABLE_SAMPLE_CHARACTERS
    first_line, _, rest = start.partition("\n")
    return not may_wait or bool(rest.strip()) or "\r" not in first_line.rstrip("\r")


def _lines_end_in_cr(start: str, is_whole: bool) -> bool:
    """Whether plain text has CRs and no LF, or several CRs and only the LF that an editor adds at the end."""
    first_line, line_feed, rest = start.partition("\n")
    if not line_feed:
        return "\r" in first_line
    return is_whole and not rest.strip() and "\r" in first_line.rstrip("\r") and first_line.count("\r") > 1


def _rows_end_in_cr(start: str, separators: str) -> bool:
    """Whether a table's CRs stand between whole rows and outnumber its LFs, which may lie in quoted cells."""
    text = start.rstrip()
    if "\n" not in start or not any(separator in text for separator in separators):
        return _lines_end_in_cr(start, is_whole=True)
    if len(_LONE_CR.findall(text)) <= text.count("\n"):
        return False
    separator = "\t" if "\t" in text else max(separators, key=text.count)
    return any(sum(separator in part for part in line.split("\r")) > 1 for line in text.split("\n"))

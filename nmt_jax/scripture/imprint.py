"""Makes a drafted book say what it is: in its `\\id` line, and in a remark at the head of each drafted chapter."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from nmt_jax.scripture.usfm_writer import escape_text

_ID_NOTE = "Machine draft by nmt-jax, not checked"
_REMARK = "Machine draft of "
# A chapter's marker, with its other numbers, and any remark of an earlier draft that the team has imported.
_CHAPTER = re.compile(rf"(?m)^(?P<head>\\c (?P<number>\d+).*\n(?:\\c[ap] .*\n)*)(?P<earlier>(?:\\rem {_REMARK}.*\n)*)")


class Imprint(NamedTuple):
    """Where a book's draft comes from."""

    source: str
    model: str
    labels: Mapping[int, str]  # Of each chapter that has drafted text: green, yellow or red.

    def apply(self, usfm: str, book: str, own_start: str) -> str:
        """Returns the book with its lines. `own_start` begins the team's file, whose `\\id` line keeps its words."""
        rest, own_id = usfm.partition("\n")[2], re.match(r"\s*(\\id [^\\\n]*)", own_start)
        own = own_id[1].rstrip().removesuffix(_ID_NOTE).rstrip(" -") if own_id else f"\\id {book}"

        def with_remark(chapter: re.Match[str]) -> str:
            if not (label := self.labels.get(int(chapter["number"]))):
                return chapter[0]
            remark = escape_text(
                f"{_REMARK}{book} {chapter['number']} from {self.source}, by {self.model}. "
                f"Its predicted quality is {label}. Check every verse."
            )
            paragraph = "\\p\n" if rest.startswith("\\v ", chapter.end()) else ""  # Or the verse is in the remark.
            return f"{chapter['head']}\\rem {remark}\n{paragraph}"

        return f"{own} - {_ID_NOTE}\n{_CHAPTER.sub(with_remark, rest)}"

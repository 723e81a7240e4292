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

    def apply(self, usfm: str, book: str, keeps_id: bool) -> str:
        """Returns the book with its lines. With `keeps_id`, its `\\id` line is the team's, whose words stay."""
        first, _, rest = usfm.partition("\n")
        own = first.removesuffix(_ID_NOTE).rstrip(" -") if keeps_id else f"\\id {book}"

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

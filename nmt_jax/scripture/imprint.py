"""Makes a drafted book say what it is: in its `\\id` line, and in a remark at the head of each drafted chapter."""

import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

from nmt_jax.corpora.verses.usfm import DRAFT_REMARK
from nmt_jax.scripture.usfm_writer import escape_text

_ID_NOTE = "Machine draft by nmt-jax, not checked"
# A chapter's marker, with its other numbers, and any remark of an earlier draft that the team has imported.
_CHAPTER = re.compile(rf"(?m)^(?P<head>\\c (?P<number>\d+).*\n(?:\\c[ap] .*\n)*)(?:\\rem {DRAFT_REMARK}.*\n)*")


class Imprint(NamedTuple):
    """Where a book's draft comes from."""

    source: str
    model: str
    labels: Mapping[int, str]  # The predicted quality of each chapter that has drafted verses.
    has_headings: bool = False  # Whether any were drafted.

    def apply(self, usfm: str, book: str, own_start: str) -> str:
        """Returns the book with its lines. `own_start` begins the team's file, whose `\\id` line keeps its words."""
        rest, own_id = usfm.partition("\n")[2], re.match(r"\s*(\\id [^\\\n]*)", own_start)
        own = own_id[1].rstrip() if own_id else f"\\id {book}"
        if not self.labels and own_id:  # The verses are the team's.
            remark = escape_text(f"Some headings are machine drafts from {self.source}, by {self.model}. Check them.")
            start = re.match(r"(?:\\(?:usfm|ide) .*\n)*", rest)
            end = start.end() if start else 0
            return f"{own}\n{rest[:end]}" + f"\\rem {remark}\n" * self.has_headings + rest[end:]

        def with_remark(chapter: re.Match[str]) -> str:
            if not (label := self.labels.get(int(chapter["number"]))):
                return chapter[0]
            remark = escape_text(
                f"{DRAFT_REMARK}{book} {chapter['number']} from {self.source}, by {self.model}. "
                f"Its predicted quality is {label}. Check every verse, and then delete this line."
            )
            paragraph = "\\p\n" if rest.startswith("\\v ", chapter.end()) else ""  # Or the verse is in the remark.
            return f"{chapter['head']}\\rem {remark}\n{paragraph}"

        return f"{own.removesuffix(_ID_NOTE).rstrip(' -')} - {_ID_NOTE}\n{_CHAPTER.sub(with_remark, rest)}"


def with_earlier_chapters(usfm: str, earlier: str, begun: Collection[int]) -> str:
    """Returns a draft with the chapters that only an `earlier` draft has. Those that the team has `begun` stay its own.

    What precedes the first chapter, such as the book's title, goes with that chapter.
    """

    def chapters(text: str) -> dict[int, str]:
        starts = {0: text.find("\n") + 1} | {int(match["number"]): match.start() for match in _CHAPTER.finditer(text)}
        ends = [*sorted(starts.values())[1:], len(text)]
        return {n: text[starts[n] : end] for n, end in zip(sorted(starts, key=starts.__getitem__), ends, strict=True)}

    new, old = chapters(usfm), chapters(earlier)
    kept = {n for n in new.keys() & old.keys() if DRAFT_REMARK in old[n] and DRAFT_REMARK not in new[n]} - {0, *begun}
    if not kept or len(new) != 1 + len(_CHAPTER.findall(usfm)):  # A chapter that is there twice cannot be told apart.
        return usfm
    kept |= {0} if 1 in kept and 0 not in begun else set()
    return usfm[: usfm.find("\n") + 1] + "".join((old if number in kept else new)[number] for number in new)

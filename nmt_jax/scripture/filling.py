"""Puts translations between the markers of their source."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from nmt_jax.corpora.verses.passages import Passage, Piece
from nmt_jax.inference.tag_projection import TagProjector
from nmt_jax.scripture.drafting import Draft

ASIDES = ("aside", "note")
_ON_A_NEW_LINE = ("book", "chapter", "verse", "paragraph")
_LOOKALIKES = {"\\": "＼", "~": "∼", "//": "∕∕"}  # For what USFM would not read as text.


@dataclasses.dataclass(frozen=True)
class Filler:
    drafts: Mapping[Passage, Draft]
    notes: Mapping[str, Draft] | None  # With None, notes are dropped. One that is not here keeps its own words.
    keeps_styles: bool

    def __call__(self, pieces: Sequence[Piece], passages: Sequence[Passage]) -> str:
        """The USFM of `pieces`, in which no text of the source's `passages` is left."""
        written: list[str] = []
        styles: tuple[str, ...] = ()
        gap = ""  # The space after the last word, which a note or the end of a style precedes.
        for piece in self._translated(self._runs(pieces, passages), passages):
            kept = len(list(itertools.takewhile(bool, map(str.__eq__, styles, piece.styles))))
            written += _markers(styles, kept, "*")[::-1]
            if piece.role not in ASIDES:
                is_first = piece.role in _ON_A_NEW_LINE or piece.marker == "cp"
                written.append("\n" if is_first else " " if piece.role == "cell" and not gap else gap)
                gap = ""
            styles = piece.styles
            written += _markers(styles, kept, " ")
            written.append(piece.usfm.rstrip() if piece.role == "text" else piece.usfm)
            gap = piece.usfm[len(piece.usfm.rstrip()) :] if piece.role == "text" else gap
        written += _markers(styles, 0, "*")[::-1]
        return re.sub(r" +\n", "\n", re.sub(" {2,}", " ", "".join(written))).strip(" \n")

    def _runs(self, pieces: Sequence[Piece], passages: Sequence[Passage]) -> list[Piece]:
        """Those that are kept, with one piece for texts that nothing parts."""
        runs: list[Piece] = []
        for piece in pieces:
            is_drafted = piece.passage >= 0 and passages[piece.passage] in self.drafts
            is_idle = piece.passage >= 0 and passages[piece.passage].text and not is_drafted
            if piece.role in ASIDES and (self.notes is None or is_idle):
                continue
            if piece.role == "text":
                piece = piece if self.keeps_styles else piece._replace(styles=())
                last = runs[-1] if runs else None
                if not is_drafted or (last and last.role == "text" and last.styles == piece.styles):
                    continue
            runs.append(piece)
        return runs

    def _translated(self, runs: Sequence[Piece], passages: Sequence[Passage]) -> Iterator[Piece]:
        offsets: dict[int, list[int]] = collections.defaultdict(list)
        for piece in runs:
            offsets[piece.passage] += [piece.offset] * (piece.role == "text")
        parts = {number: self._parts(passages[number], own) for number, own in offsets.items() if own}
        for piece in runs:
            if piece.role == "text":
                if text := next(parts[piece.passage]):
                    yield piece._replace(usfm=as_text(text))
            elif piece.role == "note" and (draft := (self.notes or {}).get(piece.usfm.strip())):
                yield piece._replace(usfm=piece.usfm.replace(piece.usfm.strip(), as_text(draft.text).replace("|", "¦")))
            else:
                yield piece

    def _parts(self, passage: Passage, offsets: Sequence[int]) -> Iterator[str]:
        draft = self.drafts[passage]
        place = TagProjector(passage.text, draft.text, draft.links, passage.breaks, draft.cuts)
        cuts = itertools.accumulate([0, *map(place, offsets[1:]), len(draft.text)], max)
        return (draft.text[start:end] for start, end in itertools.pairwise(cuts))


def _markers(styles: Sequence[str], first: int, end: str) -> list[str]:
    return [f"\\{'+' * bool(depth)}{styles[depth]}{end}" for depth in range(first, len(styles))]


def as_text(text: str) -> str:
    return re.sub(r"\\|~|(?<!:)//|[\0-\x1f]", lambda found: _LOOKALIKES.get(found[0], " "), text)

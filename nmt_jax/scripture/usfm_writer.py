"""Writes USFM that has the markers of the source, with the translations between them."""

import collections
import dataclasses
import itertools
import re
from collections.abc import Iterator, Mapping, Sequence

from nmt_jax.corpora.verses.passages import Passage, Piece
from nmt_jax.inference.tag_projection import TagProjector
from nmt_jax.scripture.drafting import Draft

NOTE_ROLES = ("aside", "note")  # The pieces that notes, cross references and figures are made of.
_LINE_ROLES = ("book", "chapter", "verse", "paragraph")  # The pieces that begin a line.
_LOOKALIKES = {"\\": "＼", "~": "∼", "//": "∕∕"}  # For what USFM would not read as text.


@dataclasses.dataclass(frozen=True)
class UsfmWriter:
    """The drafts of a corpus, and what is to become of the notes and character styles of their sources."""

    drafts: Mapping[Passage, Draft]
    notes: Mapping[str, Draft] | None  # With None, notes are dropped. One that is not here keeps its own words.
    keeps_styles: bool

    def write(self, pieces: Sequence[Piece], passages: Sequence[Passage]) -> str:
        """Returns the USFM of `pieces`, with drafts in place of the text of their book's `passages`."""
        parts: list[str] = []
        open_styles: tuple[str, ...] = ()
        space = ""  # The space after the last word. It is held back, since a note or a style's end goes before it.
        for piece in self._translate(self._select(pieces, passages), passages):
            shared = _common_prefix_length(open_styles, piece.styles)
            parts += reversed(_style_markers(open_styles, shared, "*"))
            if piece.role not in NOTE_ROLES:
                parts.append(_separator(piece, space))
                space = ""
            open_styles = piece.styles
            parts += _style_markers(open_styles, shared, " ")
            if piece.role == "text":
                text = piece.usfm.rstrip()
                parts.append(text)
                space = piece.usfm[len(text) :]
            else:
                parts.append(piece.usfm)
        parts += reversed(_style_markers(open_styles, 0, "*"))
        return re.sub(r" +\n", "\n", re.sub(" {2,}", " ", "".join(parts))).strip(" \n")

    def _select(self, pieces: Sequence[Piece], passages: Sequence[Passage]) -> list[Piece]:
        """Returns the pieces to write. Of a run of texts in one style, the first stands for all."""
        selected: list[Piece] = []
        for piece in pieces:
            is_drafted = piece.passage >= 0 and passages[piece.passage] in self.drafts
            is_left_empty = piece.passage >= 0 and passages[piece.passage].text and not is_drafted
            if piece.role in NOTE_ROLES and (self.notes is None or is_left_empty):
                continue
            if piece.role == "text":
                if not self.keeps_styles:
                    piece = piece._replace(styles=())
                continues_run = selected and selected[-1].role == "text" and selected[-1].styles == piece.styles
                if not is_drafted or continues_run:
                    continue
            selected.append(piece)
        return selected

    def _translate(self, pieces: Sequence[Piece], passages: Sequence[Passage]) -> Iterator[Piece]:
        """Yields `pieces`, each text with its share of its passage's draft."""
        offsets: dict[int, list[int]] = collections.defaultdict(list)
        for piece in pieces:
            if piece.role == "text":
                offsets[piece.passage].append(piece.offset)
        shares = {index: self._split_draft(passages[index], starts) for index, starts in offsets.items()}
        for piece in pieces:
            if piece.role == "text":
                if text := next(shares[piece.passage]):
                    yield piece._replace(usfm=escape_text(text))
            elif piece.role == "note" and (draft := (self.notes or {}).get(piece.usfm.strip())):
                text = escape_text(draft.text).replace("|", "¦")  # In a figure, a bar begins the attributes.
                yield piece._replace(usfm=piece.usfm.replace(piece.usfm.strip(), text))
            else:
                yield piece

    def _split_draft(self, passage: Passage, offsets: Sequence[int]) -> Iterator[str]:
        """Splits the draft of `passage` at the places that are aligned with `offsets` in its source."""
        draft = self.drafts[passage]
        project = TagProjector(
            passage.text, draft.text, draft.alignment, passage.breaks, draft.line_starts, draft.origins
        )
        cuts = itertools.accumulate([0, *map(project, offsets[1:]), len(draft.text)], max)
        return (draft.text[start:end] for start, end in itertools.pairwise(cuts))


def escape_text(text: str) -> str:
    """Replaces what USFM would read as markup by lookalikes, and control characters by spaces."""
    return re.sub(r"\\|~|(?<!:)//|[\0-\x1f]", lambda match: _LOOKALIKES.get(match[0], " "), text)


def _separator(piece: Piece, space: str) -> str:
    """Returns the white space before `piece`, given the `space` that ended the last text."""
    if piece.role in _LINE_ROLES or piece.marker == "cp":
        return "\n"
    return " " if piece.role == "cell" and not space else space


def _common_prefix_length(first: Sequence[str], second: Sequence[str]) -> int:
    length = 0
    while length < min(len(first), len(second)) and first[length] == second[length]:
        length += 1
    return length


def _style_markers(styles: Sequence[str], first_depth: int, ending: str) -> list[str]:
    """Returns the markers of `styles[first_depth:]`: opening ones if `ending` is a space, and closing ones for `*`."""
    return [f"\\{'+' if depth else ''}{styles[depth]}{ending}" for depth in range(first_depth, len(styles))]

"""Splits a book into blocks, each with its position in the target's versification, so that two books can be merged."""

import collections
import dataclasses
import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from nmt_jax.corpora.verses.numbering import Renumbering
from nmt_jax.corpora.verses.passages import Book, Passage, Piece, Place

log = logging.getLogger(__name__)

CHAPTER, VERSE, GAP = range(3)  # A chapter's marker, a verse itself, and what lies between a verse and the next.


class Position(NamedTuple):
    """Where a block belongs. Positions sort in reading order."""

    book: int
    chapter: int  # 0 before the first.
    verse: int
    slot: int  # CHAPTER, VERSE or GAP.

    @classmethod
    def of(cls, place: Place, slot: int) -> "Position":
        return cls(place.book, place.chapter, place.verse, slot)


@dataclasses.dataclass(eq=False)
class Block:
    """A verse with the paragraph markers that open it, a chapter's marker, or a paragraph outside the verses."""

    pieces: list[Piece]
    book_passages: Sequence[Passage]  # All those of its book, which `Piece.passage` indexes.
    position: Position = Position(0, 0, 0, GAP)
    verse: Passage | None = None
    key: tuple[str, int] | None = None  # Outside the verses: its marker and count, which find it in the other book.
    first_paragraph: str = "p"  # The paragraph marker that is in force before a verse.
    last_paragraph: str = "p"  # And at its end.
    previous: "Block | None" = None

    @property
    def passages(self) -> list[Passage]:
        """The passages that have content in this block."""
        indices = {piece.passage for piece in self.pieces if _has_content(piece)} - {-1}
        return [self.book_passages[index] for index in indices]

    @property
    def has_content(self) -> bool:
        """Whether it has more than the markers of chapters, verses and paragraphs."""
        return any(map(_has_content, self.pieces))

    @property
    def verse_marker_index(self) -> int:
        return [piece.role for piece in self.pieces].index("verse")


def split_into_blocks(book: Book, book_number: int, renumber: Renumbering) -> list[Block]:
    """Returns the blocks of `book`, with the positions and the numbers that `renumber` gives them."""
    blocks = _split(book)
    _assign_positions(blocks, book_number, renumber)
    blocks = list(_rewrite_numbers(blocks, renumber))
    counts: collections.Counter[tuple[Position, str]] = collections.Counter()
    for block in blocks:
        if not block.verse:
            marker = "c" if block.pieces[0].role == "chapter" else block.pieces[0].marker.removesuffix("1")
            counts[block.position, marker] += 1
            block.key = marker, counts[block.position, marker]
    return blocks


def _has_content(piece: Piece) -> bool:
    return piece.role in ("text", "note", "aside", "mark") and bool(piece.usfm.strip())


def _split(book: Book) -> list[Block]:
    last_content = {piece.passage: index for index, piece in enumerate(book.pieces) if _has_content(piece)}
    blocks: list[Block] = []
    verse_end = -1  # The index of the last piece that has content of the current verse.
    for index, piece in enumerate(book.pieces):
        if piece.role == "verse":
            opening: list[Piece] = []  # The empty paragraph before the verse, and any blank lines before that.
            while blocks and _is_empty_paragraph(blocks[-1]) and (not opening or blocks[-1].pieces[0].marker == "b"):
                opening = blocks.pop().pieces + opening
            blocks.append(Block(opening, book.passages, verse=book.passages[piece.passage]))
            verse_end = last_content.get(piece.passage, index)
        elif not blocks or (piece.role in ("book", "chapter", "paragraph") and index > verse_end):
            blocks.append(Block([], book.passages))
        blocks[-1].pieces.append(piece)
    return blocks


def _is_empty_paragraph(block: Block) -> bool:
    return not (block.verse or block.has_content) and block.pieces[0].role == "paragraph"


def _assign_positions(blocks: Sequence[Block], book_number: int, renumber: Renumbering) -> None:
    """Sets each block's position, its predecessor, and the paragraph markers that are in force around it."""
    # The furthest position so far, in the book's own numbering. A verse that is out of order takes this position,
    # so that sorting leaves it where it is.
    reached = Position(book_number, 0, 0, GAP)
    paragraph = "p"
    for previous, block in zip([None, *blocks], blocks, strict=False):
        block.previous = previous
        first = block.pieces[0]
        may_be_psalm_title = first.marker == "d" and not block.verse and block.passages
        if may_be_psalm_title and not renumber(block.passages[0].places)[0].heading:  # The target counts it as a verse.
            block.verse = block.passages[0]
            block.pieces.insert(1, Piece("verse", ""))

        if block.verse:
            reached = max(reached, Position.of(block.verse.places[0], VERSE))
        elif first.role == "chapter":
            reached = max(reached, Position(book_number, int(first.marker), 0, CHAPTER))
        else:
            reached = reached._replace(slot=GAP)
        place = Place(reached.book, reached.chapter, reached.verse)
        if place.chapter:
            place = renumber([place])[0] if reached.slot == VERSE else renumber.gap(place)
        block.position = Position.of(place, reached.slot)

        if block.verse:
            reached = max(reached, Position.of(block.verse.places[-1], VERSE))
            block.first_paragraph = paragraph
            for piece in block.pieces:
                if piece.role == "paragraph" and piece.marker != "tr":
                    paragraph = piece.marker
            block.last_paragraph = paragraph


def _rewrite_numbers(blocks: Sequence[Block], renumber: Renumbering) -> Iterator[Block]:
    """Yields the blocks with the target's numbers in their chapter and verse markers."""
    last_old: Sequence[Place] = ()  # The places of the last verse, in the source's and in the target's numbering.
    last_new: Sequence[Place] = ()
    for block in blocks:
        first = block.pieces[0]
        if first.role == "chapter":
            if block.position.verse:
                continue  # In the target, the chapter before it goes on.
            if block.position.chapter != int(first.marker) and not renumber.is_same:
                block.pieces[0] = Piece("chapter", f"\\c {block.position.chapter} ")
        if not block.verse:
            yield block
            continue

        old, new = block.verse.places, renumber(block.verse.places)
        in_chapter = [place for place in new if (place.book, place.chapter) == (new[0].book, new[0].chapter)]
        index = block.verse_marker_index
        joins_last_verse = old != last_old and new == last_new
        if old != new or not block.pieces[index].usfm or joins_last_verse:
            if not in_chapter[-1].verse:  # The target has it as a psalm's title.
                block.pieces[: index + 1] = [Piece("paragraph", "\\d ", "d")]
                block.verse = None
                block.position = block.position._replace(slot=GAP)
            elif set(in_chapter) <= set(last_new):
                block.pieces[index] = Piece("mark", " ")
            else:
                unwritten = [place for place in in_chapter if place.verse and place not in last_new]
                block.pieces[index] = _verse_marker(unwritten)
        yield block

        if overflow := [place for place in new if place not in in_chapter]:
            log.warning("A range is %s to %s in the target. All of its text is in the first chapter.", new[0], new[-1])
            for place in overflow:
                yield Block([_verse_marker([place])], block.book_passages, Position.of(place, VERSE), block.verse)
        last_old, last_new = old, new


def _verse_marker(places: Sequence[Place]) -> Piece:
    numbers = sorted(place.verse for place in places)
    is_range = len(numbers) > 1 and numbers[-1] - numbers[0] == len(numbers) - 1
    label = f"{numbers[0]}-{numbers[-1]}" if is_range else ",".join(map(str, numbers))
    return Piece("verse", f"\\v {label} ", "v")

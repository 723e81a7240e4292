"""A book as a list of blocks, each with its position in the target's versification."""

import collections
import dataclasses
import logging
from collections.abc import Iterator, Sequence

from nmt_jax.corpora.verses.numbering import Renumbering
from nmt_jax.corpora.verses.passages import Book, Passage, Piece, Place

log = logging.getLogger(__name__)

CHAPTER, VERSE, GAP = range(3)
Position = tuple[int, int, int, int]  # The book, the chapter (0 before the first), the verse, and one of those three.


@dataclasses.dataclass(eq=False)
class Block:
    """A verse with the paragraph markers that open it, a chapter's marker, or a paragraph outside the verses."""

    pieces: list[Piece]
    passages: Sequence[Passage]  # All of its book.
    position: Position = (0, 0, 0, GAP)
    verse: Passage | None = None
    name: tuple[str, int] | None = None  # Its marker and count, by which the other book's block is found.
    paragraphs: tuple[str, str] = ("p", "p")  # The markers that it begins and ends under.
    previous: "Block | None" = None

    @property
    def own(self) -> list[Passage]:
        return [self.passages[number] for number in {piece.passage for piece in self.pieces if _says(piece)} - {-1}]

    @property
    def says_something(self) -> bool:
        return any(map(_says, self.pieces))


def blocks_of(book: Book, number: int, renumber: Renumbering) -> list[Block]:
    """A verse that is out of order takes the position of the one before it, so that sorting leaves it there."""
    blocks, reached, paragraph = list(_cut(book)), (number, 0, 0, GAP), "p"
    for previous, block in zip([None, *blocks], blocks, strict=False):
        first, block.previous = block.pieces[0], previous
        if first.marker == "d" and not block.verse and (own := block.own) and not renumber(own[0].places)[0].heading:
            block.verse = own[0]  # A psalm's title, which is a verse in the target.
            block.pieces.insert(1, Piece("verse", ""))
        if block.verse:
            reached = max(reached, (*block.verse.places[0][:3], VERSE))
        elif first.role == "chapter":
            reached = max(reached, (number, int(first.marker), 0, CHAPTER))
        else:
            reached = (*reached[:3], GAP)
        place, phase = Place(*reached[:3]), reached[3]
        if place.chapter:
            place = renumber([place])[0] if phase == VERSE else renumber.gap(place)
        block.position = (*place[:3], phase)
        if block.verse:
            reached = max(reached, (*block.verse.places[-1][:3], VERSE))
            markers = [piece.marker for piece in block.pieces if piece.role == "paragraph" and piece.marker != "tr"]
            block.paragraphs = paragraph, (paragraph := markers[-1] if markers else paragraph)
    kept = list(_renumbered(blocks, renumber))
    counts: collections.Counter[tuple[Position, str]] = collections.Counter()
    for block in (block for block in kept if not block.verse):
        marker = "c" if block.pieces[0].role == "chapter" else block.pieces[0].marker.removesuffix("1")
        counts[block.position, marker] += 1
        block.name = marker, counts[block.position, marker]
    return kept


def _says(piece: Piece) -> bool:
    return piece.role in ("text", "note", "aside", "mark") and bool(piece.usfm.strip())


def _cut(book: Book) -> Iterator[Block]:
    last = {piece.passage: at for at, piece in enumerate(book.pieces) if _says(piece)}
    blocks: list[Block] = []
    verse_end = -1
    for at, piece in enumerate(book.pieces):
        if piece.role == "verse":
            opening: list[Piece] = []
            while blocks and _is_break(blocks[-1]) and (not opening or blocks[-1].pieces[0].marker == "b"):
                opening = blocks.pop().pieces + opening
            blocks.append(Block(opening, book.passages, verse=book.passages[piece.passage]))
            verse_end = last.get(piece.passage, at)
        elif not blocks or (piece.role in ("book", "chapter", "paragraph") and at > verse_end):
            blocks.append(Block([], book.passages))
        blocks[-1].pieces.append(piece)
    return iter(blocks)


def _is_break(block: Block) -> bool:
    return not (block.verse or block.says_something) and block.pieces[0].role == "paragraph"


def _renumbered(blocks: Sequence[Block], renumber: Renumbering) -> Iterator[Block]:
    before: tuple[Sequence[Place], Sequence[Place]] = ((), ())  # The last verse's old and new places.
    for block in blocks:
        first = block.pieces[0]
        if first.role == "chapter":
            if block.position[2]:
                continue  # In the target, the chapter before it goes on.
            if block.position[1] != int(first.marker) and not renumber.is_same:
                block.pieces[0] = Piece("chapter", f"\\c {block.position[1]} ")
        if not block.verse:
            yield block
            continue
        old, new = block.verse.places, renumber(block.verse.places)
        at = next(at for at, piece in enumerate(block.pieces) if piece.role == "verse")
        here = [place for place in new if place[:2] == new[0][:2]]
        if old != new or not block.pieces[at].usfm or (old != before[0] and new == before[1]):
            if not here[-1].verse:  # A psalm's title.
                block.pieces[: at + 1], block.verse = [Piece("paragraph", "\\d ", "d")], None
                block.position = (*block.position[:3], GAP)
            elif set(here) <= set(before[1]):
                block.pieces[at] = Piece("mark", " ")
            else:
                block.pieces[at] = _marker([place for place in here if place.verse and place not in before[1]])
        yield block
        if others := [place for place in new if place not in here]:
            log.warning("A range is %s to %s in the target. All of its text is in the first chapter.", new[0], new[-1])
            yield from (Block([_marker([own])], block.passages, (*own[:3], VERSE), block.verse) for own in others)
        before = old, new


def _marker(places: Sequence[Place]) -> Piece:
    numbers = sorted(place.verse for place in places)
    is_range = len(numbers) > 1 and numbers[-1] - numbers[0] == len(numbers) - 1
    return Piece("verse", f"\\v {f'{numbers[0]}-{numbers[-1]}' if is_range else ','.join(map(str, numbers))} ", "v")

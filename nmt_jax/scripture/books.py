"""Makes a drafted book: the source's structure with its translations, around all that the target has already."""

import collections
import re
from collections.abc import Iterator, Sequence

from machine.scripture import book_number_to_id

from nmt_jax.corpora.verses.aligning import Row
from nmt_jax.corpora.verses.numbering import Renumbering
from nmt_jax.corpora.verses.passages import Bible, Passage
from nmt_jax.scripture.blocks import Block, Position, blocks_of
from nmt_jax.scripture.filling import ASIDES, Filler, as_text


def drafted_book(book: int, source: Bible, target: Bible, rows: Sequence[Row], fill: Filler) -> str:
    """`rows` pair the two, and `book` is the target's."""
    renumber = Renumbering(source.versification, target.versification)
    behind = (blocks_of(source.read(own), own, renumber) for own in renumber.books_behind([book], source.books))
    new = [block for own in behind for block in own if block.position[0] == book]
    old = blocks_of(target.read(book), book, Renumbering(target.versification, target.versification))
    texts = {block: fill(block.pieces, block.passages) for block in new} | {block: _as_it_is(block) for block in old}
    drafted = {block for block in new if any(passage in fill.drafts for passage in block.own)}
    finished = {block.position[1] for block in old if block.own} - {block.position[1] for block in drafted}
    replaced, idle = _beaten(rows, fill)
    _keep_contents(old, new, rows, replaced, texts)
    new = [block for block in new if block.verse not in idle and block.position[1] not in finished]
    old = list(_staying(old, replaced, finished))
    lines = list(_lines(_merged(old, new), texts))
    lines[:0] = [] if lines and lines[0].startswith("\\id ") else [f"\\id {book_number_to_id(book)}"]
    usfm = "".join(f"{line}\n" for line in lines if line)
    return re.sub(r"(?im)^\\ide (?!\s*(utf-?8|65001)).+", r"\\ide UTF-8", usfm)


def _as_it_is(block: Block) -> str:
    if raw := "".join(piece.raw for piece in block.pieces):
        return raw.replace("\r\n", "\n").strip(" \n")
    return (
        "".join(as_text(piece.usfm) if piece.role == "text" else f"\n{piece.usfm}" for piece in block.pieces)
        .replace(" \n", "\n")
        .strip(" \n")
    )


def _beaten(rows: Sequence[Row], fill: Filler) -> tuple[set[Passage], set[Passage]]:
    """The verses of the target, and those of the source, that give way. The target's do so only if they are empty."""
    replaced, idle = set[Passage](), set[Passage]()
    for row in (row for row in rows if row.sources and row.targets):
        if not row.target and (not row.source or any(passage in fill.drafts for passage in row.sources)):
            replaced.update(row.targets)
        else:
            idle.update(row.sources)
    return replaced, idle


def _staying(old: Sequence[Block], replaced: set[Passage], finished: set[int]) -> Iterator[Block]:
    """A book that Paratext made from a model has the empty lines of each verse, which go with it."""
    is_replaced = False
    for block in old:
        if block.verse or block.pieces[0].role == "chapter":
            is_replaced = block.verse in replaced and block.position[1] not in finished
        if not is_replaced or (block.says_something and not block.verse):
            yield block


def _keep_contents(
    old: Sequence[Block], new: Sequence[Block], rows: Sequence[Row], replaced: set[Passage], texts: dict[Block, str]
) -> None:
    """A verse that has no text yet may have a note, a heading or a second number."""
    of_verse = {block.verse: block for block in reversed(new)}
    heirs = {own: of_verse.get(row.sources[-1]) for row in rows if row.sources for own in row.targets}
    for block in old:
        if block.verse and block.verse in replaced and block.says_something and (heir := heirs[block.verse]):
            if heir.verse and not heir.verse.text:
                texts[heir] = texts[block]
                continue
            inner = block.pieces[[piece.role for piece in block.pieces].index("verse") + 1 :]
            count = next((at for at, piece in enumerate(inner) if piece.role not in ("mark", "text")), len(inner))
            first, rest = (_as_it_is(Block(own, ())) for own in (inner[:count], inner[count:]))
            if first not in texts[heir] and (marker := re.search(r"\\v \S+", texts[heir])):
                texts[heir] = f"{texts[heir][: marker.end()]} {first}{texts[heir][marker.end() :]}"
            if rest not in texts[heir]:
                texts[heir] += "\n" * (inner[count].role not in ASIDES) + rest


def _merged(old: Sequence[Block], new: Sequence[Block]) -> Iterator[Block]:
    """Where both have a paragraph, the target's stays unless it is empty."""
    places: dict[Position, tuple[list[Block], list[Block]]] = collections.defaultdict(lambda: ([], []))
    for side, blocks in enumerate((old, new)):
        for block in blocks:
            places[block.position][side].append(block)
    for _, (merged, others) in sorted(places.items()):
        named, at = {block.name: block for block in merged if block.name}, 0
        for block in others:
            if twin := named.get(block.name):  # type: ignore[arg-type]
                at = merged.index(twin)
                merged[at] = twin if twin.says_something else block
            else:
                merged.insert(at, block)
            at += 1
        yield from merged


def _lines(blocks: Iterator[Block], texts: dict[Block, str]) -> Iterator[str]:
    """Adds the markers that a block needs where it follows another than it did."""
    chapter = 0
    before: Block | None = None
    for block in blocks:
        first = block.pieces[0]
        if opens := block.position[1] != chapter and first.role != "chapter":
            yield f"\\c {block.position[1]}"
        if block.verse and first.role == "verse":
            is_inside = before and before.verse and not opens
            is_title = before and before.pieces[0].marker == "d" and not before.pieces[0].raw
            moved = opens or is_title or before is not block.previous
            if moved and not (is_inside and before and before.paragraphs[1] == block.paragraphs[0]):
                yield f"\\{block.paragraphs[0]}"
        yield texts[block]
        chapter, before = block.position[1], block

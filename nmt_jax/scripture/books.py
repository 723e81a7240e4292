"""Makes a drafted book: the source's structure with its translations, around all that the target has already."""

import collections
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from machine.scripture import book_number_to_id

from nmt_jax.corpora.verses.aligning import Row
from nmt_jax.corpora.verses.numbering import Renumbering
from nmt_jax.corpora.verses.passages import Bible, Passage, Piece, Place
from nmt_jax.corpora.verses.usfm import ELLIPSES, REFERENCE_LINES
from nmt_jax.scripture.blocks import VERSE, Block, Position, split_into_blocks
from nmt_jax.scripture.usfm_writer import NOTE_ROLES, UsfmWriter, escape_text


def assemble_book(
    book: int, source: Bible, target: Bible, rows: Sequence[Row], writer: UsfmWriter, completions: Mapping[Place, str]
) -> str:
    """Returns the USFM of the target's book number `book`. `rows` pair the two texts, and `writer` has the drafts.

    `completions` has the text for verses that the target lacks within a range of the source.
    """
    renumber = Renumbering(source.versification, target.versification)
    source_blocks = [
        block
        for source_book in renumber.books_behind([book], source.books)
        for block in split_into_blocks(source.read(source_book), source_book, renumber)
        if block.position.book == book
    ]
    target_blocks = split_into_blocks(target.read(book), book, Renumbering(target.versification, target.versification))
    usfm_by_block = {block: writer.write(block.pieces, block.book_passages) for block in source_blocks}
    usfm_by_block |= {block: _original_usfm(block.pieces) for block in target_blocks}
    _complete({place: text for place, text in completions.items() if place.book == book}, target_blocks, usfm_by_block)

    drafted_chapters = {
        block.position.chapter for block in source_blocks if any(passage in writer.drafts for passage in block.passages)
    }
    for block in source_blocks:
        if block.pieces[0].marker in REFERENCE_LINES and block.position.chapter not in drafted_chapters:
            usfm_by_block[block] = block.pieces[0].usfm.strip()
    # The chapters that the target has begun, and that get no draft, stay exactly as they are.
    kept_chapters = {block.position.chapter for block in target_blocks if block.passages} - drafted_chapters
    replaced, unused = _resolve_overlaps(rows, writer.drafts)
    _carry_over_contents(target_blocks, source_blocks, rows, replaced, usfm_by_block)
    source_blocks = [
        block for block in source_blocks if block.verse not in unused and block.position.chapter not in kept_chapters
    ]
    target_blocks = list(_drop_replaced(target_blocks, replaced, kept_chapters))

    lines = list(_lines(_interleave(target_blocks, source_blocks), usfm_by_block))
    if not (lines and lines[0].startswith("\\id ")):
        lines.insert(0, f"\\id {book_number_to_id(book)}")
    usfm = "".join(f"{line}\n" for line in lines if line)
    return re.sub(r"(?im)^\\ide (?!\s*(utf-?8|65001)).+", r"\\ide UTF-8", usfm)


def _original_usfm(pieces: Sequence[Piece]) -> str:
    """Returns `pieces` as the target's file has them. An extract has no USFM, so its pieces get a line a marker."""
    if raw := "".join(piece.raw for piece in pieces):
        return raw.replace("\r\n", "\n").strip(" \n")
    usfm = "".join(escape_text(piece.usfm) if piece.role == "text" else f"\n{piece.usfm}" for piece in pieces)
    return usfm.replace(" \n", "\n").strip(" \n")


def _complete(completions: Mapping[Place, str], target_blocks: list[Block], usfm_by_block: dict[Block, str]) -> None:
    """Puts each text after the marker of its empty verse, which it adds to `target_blocks` if they lack it."""
    for place, text in completions.items():
        block = next((block for block in target_blocks if block.verse and place in block.verse.places), None)
        if block is None:
            position = Position.of(place, VERSE)
            previous = next((block for block in reversed(target_blocks) if block.position < position), None)
            paragraph, verse = previous.last_paragraph if previous else "p", Passage((place,), text, "", 0)
            block = Block([Piece("verse", f"\\v {place.verse}", "v")], (), position, verse, None, paragraph, paragraph)
            target_blocks.append(block)
        usfm = usfm_by_block.get(block, block.pieces[0].usfm)
        marker = re.search(r"\\v \S+", usfm)
        end = marker.end() if marker else len(usfm)
        usfm_by_block[block] = f"{usfm[:end]} {escape_text(text)}{usfm[end:]}"


def _resolve_overlaps(rows: Sequence[Row], drafted: Collection[Passage]) -> tuple[set[Passage], set[Passage]]:
    """Of the verses that both sides have, returns the target's that are replaced, and the source's that go unused.

    A verse of the target is replaced only if it has no text.
    """
    replaced: set[Passage] = set()
    unused: set[Passage] = set()
    for row in rows:
        if not (row.sources and row.targets):
            continue
        if not row.target and (not row.source or any(passage in drafted for passage in row.sources)):
            replaced.update(row.targets)
        else:
            unused.update(row.sources)
    return replaced, unused


def _drop_replaced(target_blocks: Sequence[Block], replaced: set[Passage], kept_chapters: set[int]) -> Iterator[Block]:
    """Yields the target's blocks without the `replaced` verses and the empty lines that Paratext put after each."""
    is_replaced = False
    for block in target_blocks:
        if block.verse or block.pieces[0].role == "chapter":
            is_replaced = block.verse in replaced and block.position.chapter not in kept_chapters
        if not is_replaced or (block.has_content and not block.verse):
            yield block


def _carry_over_contents(
    target_blocks: Sequence[Block],
    source_blocks: Sequence[Block],
    rows: Sequence[Row],
    replaced: set[Passage],
    usfm_by_block: dict[Block, str],
) -> None:
    """Adds to the drafts in `usfm_by_block` what the verses that they replace have: notes, headings, second numbers."""
    block_of_verse = {block.verse: block for block in reversed(source_blocks)}
    replacements = {verse: block_of_verse.get(row.sources[-1]) for row in rows if row.sources for verse in row.targets}
    for block in target_blocks:
        if not (block.verse and block.verse in replaced and block.has_content):
            continue
        replacement = replacements[block.verse]
        if not replacement:
            continue
        if replacement.verse and not replacement.verse.text:
            usfm_by_block[replacement] = usfm_by_block[block]
            continue
        # Marks such as a second number go right after the draft's verse marker, and the rest at its end.
        contents = [
            piece for piece in block.pieces[block.verse_marker_index + 1 :] if piece.usfm.strip() not in ELLIPSES
        ]
        split = next((i for i, piece in enumerate(contents) if piece.role not in ("mark", "text")), len(contents))
        marks, rest = _original_usfm(contents[:split]), _original_usfm(contents[split:])
        usfm = usfm_by_block[replacement]
        if marks not in usfm and (marker := re.search(r"\\v \S+", usfm)):
            usfm = f"{usfm[: marker.end()]} {marks}{usfm[marker.end() :]}"
        if rest not in usfm:
            usfm += rest if contents[split].role in NOTE_ROLES else f"\n{rest}"
        usfm_by_block[replacement] = usfm


def _interleave(target_blocks: Sequence[Block], source_blocks: Sequence[Block]) -> Iterator[Block]:
    """Yields the blocks of both in reading order. Where both have a paragraph, the target's stays unless empty."""
    targets: dict[Position, list[Block]] = collections.defaultdict(list)
    sources: dict[Position, list[Block]] = collections.defaultdict(list)
    for block in target_blocks:
        targets[block.position].append(block)
    for block in source_blocks:
        sources[block.position].append(block)
    for position in sorted({*targets, *sources}):
        merged = targets[position]
        by_key = {block.key: block for block in merged if block.key}
        index = 0
        for block in sources[position]:
            if block.key and (counterpart := by_key.get(block.key)):
                index = merged.index(counterpart)
                if not counterpart.has_content:
                    merged[index] = block
            else:
                merged.insert(index, block)
            index += 1
        if all(block.verse and block.verse.segments for block in merged):  # Such as the team's 7a and a draft of 7b.
            merged.sort(key=lambda block: block.verse.segments if block.verse else ())
        yield from merged


def _lines(blocks: Iterable[Block], usfm_by_block: Mapping[Block, str]) -> Iterator[str]:
    """Yields the USFM of each block, after the chapter and paragraph markers that it needs in its new place."""
    previous: Block | None = None
    for block in blocks:
        chapter = previous.position.chapter if previous else 0
        opens_chapter = block.position.chapter != chapter and block.pieces[0].role != "chapter"
        if opens_chapter:
            yield f"\\c {block.position.chapter}"
        if block.verse and block.pieces[0].role == "verse" and (opens_chapter or _lacks_paragraph(block, previous)):
            yield f"\\{block.first_paragraph}"
        yield usfm_by_block[block]
        previous = block


def _lacks_paragraph(block: Block, previous: Block | None) -> bool:
    """Whether a verse that opens no paragraph would be in the wrong one if it came straight after `previous`."""
    if previous is None:
        return block.previous is not None
    if previous.verse and previous.last_paragraph == block.first_paragraph:
        return False
    has_become_title = previous.pieces[0].marker == "d" and not previous.pieces[0].raw
    return has_become_title or previous is not block.previous

"""The notes by which a filled XLIFF unit tells its reviewer where a translation came from, and what to check."""

from collections.abc import Iterator, Mapping, Sequence

from lxml import etree

from nmt_jax.corpora import xml
from nmt_jax.documents.review import AUTHOR
from nmt_jax.documents.text_editing import Edit
from nmt_jax.documents.xml_editing import XmlFile, escape_text, written_name


def notes_of(unit: xml.Element) -> list[xml.Element]:
    return [*unit.iterfind("{*}note"), *unit.iterfind("{*}notes/{*}note")]


def is_our_note(note: xml.Element) -> bool:
    return xml.name_of(note) == "note" and AUTHOR in (note.get("from"), note.get("category"))


def set_notes(
    file: XmlFile, unit: xml.Element, lines: Mapping[int, Sequence[str]], *, is_segmented: bool
) -> Iterator[Edit]:
    """Yields the edits that give some segments of a unit, by their numbers, a note in place of any from before."""
    if xml.name_of(unit) == "segment":  # Outside a <unit>, it has no place for a note.
        return
    labels = {number: f"Segment {number}: " if is_segmented else "" for number in lines if lines[number]}
    stale = [note for note in notes_of(unit) if is_our_note(note) and (note.text or "").startswith((*labels.values(),))]
    for note in stale:
        yield file.remove(note)

    is_version_1, name = xml.name_of(unit) == "trans-unit", written_name(unit, "note")
    attribute = "from" if is_version_1 else "category"
    texts = (escape_text(label + " ".join(lines[number])) for number, label in labels.items())
    markups = [f'<{name} {attribute}="{AUTHOR}">{text}</{name}>' for text in texts]
    if not markups:
        return
    if is_version_1:
        last = list(unit.iterchildren("{*}source", "{*}seg-source", "{*}target"))[-1]
        yield file.insert_after(last, "".join(file.indentation(last) + markup for markup in markups))
    elif (holder := unit.find("{*}notes")) is not None and (notes := list(holder.iterchildren(etree.Element))):
        yield file.insert_after(notes[-1], "".join(file.indentation(notes[-1]) + markup for markup in markups))
    elif holder is not None:
        yield file.set_content(holder, "".join(markups))
    else:
        first, holder_name = (
            next(unit.iterchildren("{*}originalData", "{*}segment", "{*}ignorable")),
            written_name(unit, "notes"),
        )
        start = file.extents[first].start
        yield Edit(start, start, f"<{holder_name}>{''.join(markups)}</{holder_name}>{file.indentation(first)}")

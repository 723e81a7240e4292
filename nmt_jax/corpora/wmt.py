"""The test sets of WMT: a file of SGML for each side, or one file of XML with both."""

import collections
import dataclasses
import html
import re
from collections.abc import Iterator, Sequence

from nmt_jax import streams
from nmt_jax.corpora import language_codes, xml
from nmt_jax.corpora.base import Format, ReadOptions
from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading
from nmt_jax.records import SOURCE, TARGET, Example

SGML_SUFFIXES = (".sgm", ".sgml", ".xml")
_TAG = re.compile(r"<(doc|refset|seg)\b([^<>]*)>", re.IGNORECASE)
_ID = re.compile(r"""\b(?:doc)?id\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s"']+?)(?=\s|/?$))""", re.IGNORECASE)
_END = re.compile(r"</seg\s*>", re.IGNORECASE)
_Key = tuple[str, str]  # The ids of a document and of its segment.


def segments(name: str, encoding: str) -> Iterator[tuple[_Key, int, str]]:
    """Yields the key, line and text of each <seg>. WMT's SGML has bare & and <, which no XML parser accepts."""
    document, count = "", 0
    unescape = html.unescape if paths.plain_name(name).suffix == ".xml" else str
    numbered_lines = enumerate(reading.read_lines(name, encoding), 1)
    for number, line in numbered_lines:
        position = 0
        while tag := _TAG.search(line, position):
            position, id_attribute = tag.end(), _ID.search(tag[2])
            tag_id = next(filter(None, id_attribute.groups()), "") if id_attribute else None
            if tag[1].lower() != "seg":
                document = tag_id or ""
                continue
            first_number, pieces, length = number, [], 0
            if not tag[2].endswith("/"):
                while not (end := _END.search(line, position)):
                    pieces.append(line[position:])
                    length += len(pieces[-1]) + 1
                    following = next(numbered_lines, None)
                    if following is None or length > reading.MAX_LINE_CHARACTERS or _TAG.match(following[1]):
                        raise UserError(f"{name}, line {first_number}: this <seg> has no </seg>. Add it.")
                    (number, line), position = following, 0
                pieces.append(line[position : end.start()])
                position = end.end()
            count += 1
            yield (document, str(count) if tag_id is None else tag_id), first_number, unescape(" ".join(pieces).strip())
    if not count:
        raise UserError(f"{name} has no <seg>. If it is plain text, give it another suffix.")


def lines(name: str, encoding: str) -> Iterator[str]:
    """Returns the lines of a text file, or the segments of an SGML file."""
    if paths.plain_name(name).suffix in (".sgm", ".sgml"):
        return (text for _, _, text in segments(name, encoding))
    return reading.read_lines(name, encoding)


def read_sgml_pairs(files: Sequence[str], options: ReadOptions) -> Iterator[Example]:
    """Pairs the segments of a source file with those of the others, by id. One file may hold several references."""
    references: dict[_Key, list[str]] = collections.defaultdict(list)
    for name in files[1:]:
        for key, _, text in segments(name, options.encoding):
            references[key].append(text)
    for key, line, text in segments(files[0], options.encoding):
        if key not in references:
            raise _unpaired_error(f"{files[0]}, line {line}", key)
        yield _make_example(text, references.pop(key), files[0], line)
    if references:
        raise _unpaired_error(files[1], next(iter(references)))


def _unpaired_error(place: str, key: _Key) -> UserError:
    document, segment = key
    return UserError(f"{place}: the other side has no segment {segment} of {document!r}. Give both sides of one set.")


def read_xml_pairs(name: str, options: ReadOptions) -> Iterator[Example]:
    """Yields each source segment of WMT's XML with all its references in the target language."""
    direction: tuple[str, str] | None = None
    for document in xml.records(name, "doc"):
        sides = [side for side in document if xml.name_of(side) in ("src", "ref")]
        if not sides:
            continue
        codes = [side.get("lang", "") for side in sides]
        if not direction and len(sides) > 1:
            direction = language_codes.choose_direction(name, codes, codes[0], options)
        chosen = [language_codes.closest_code(code, codes) for code in direction] if direction else [codes[0], None]
        sources, targets = ([side for side in sides if side.get("lang", "") == code] for code in chosen)
        target_texts = [{seg.get("id"): "".join(seg.itertext()) for seg in side.iter("{*}seg")} for side in targets]
        for seg in (sources or sides)[0].iter("{*}seg"):
            references = [texts[seg.get("id")] for texts in target_texts if seg.get("id") in texts]
            example = _make_example("".join(seg.itertext()), references or [""], name, seg.sourceline)
            yield example if sources and targets else dataclasses.replace(example, fault="no_language")


def _make_example(source: str, references: Sequence[str], file: str, line: int) -> Example:
    names = [TARGET, *streams.stream_names(TARGET, len(references))[1:]]
    return Example({SOURCE: source, **dict(zip(names, references, strict=True))}, file, line)


FORMAT = Format("WMT XML", (), read_xml_pairs, xml_root="dataset")

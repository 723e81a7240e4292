"""The test sets of WMT: a file of SGML for each side, or one file of XML with both."""

import collections
import dataclasses
import html
import re
from collections.abc import Iterator, Sequence

from nmt_jax import streams
from nmt_jax.corpora import choosing, xml
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading
from nmt_jax.records import SOURCE, TARGET, Example

SGML = (".sgm", ".sgml", ".xml")
_TAG = re.compile(r"<(doc|refset|seg)\b([^<>]*)>", re.IGNORECASE)
_ID = re.compile(r"""\b(?:doc)?id\s*=\s*(?:"([^"]*)"|'([^']*)'|([^\s"']+?)(?=\s|/?$))""", re.IGNORECASE)
_END = re.compile(r"</seg\s*>", re.IGNORECASE)
_Key = tuple[str, str]  # The ids of a document and of its segment.


def segments(name: str, encoding: str) -> Iterator[tuple[_Key, int, str]]:
    """The key, line and text of each <seg>. WMT's SGML has bare & and <, which no parser takes."""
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
    """Those of a text, or the segments of one side of a test set."""
    if paths.plain_name(name).suffix in (".sgm", ".sgml"):
        return (text for _, _, text in segments(name, encoding))
    return reading.read_lines(name, encoding)


@dataclasses.dataclass(frozen=True)
class Sgml:
    """Segments are paired by their ids. One file may have several references."""

    names: Sequence[str]
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        references: dict[_Key, list[str]] = collections.defaultdict(list)
        for name in self.names[1:]:
            for key, _, text in segments(name, self.options.encoding):
                references[key].append(text)
        for key, line, text in segments(self.names[0], self.options.encoding):
            if not (own := references.pop(key, None)):
                raise self._unpaired(f"{self.names[0]}, line {line}", key)
            yield _example(text, own, self.names[0], line)
        for key in references:
            raise self._unpaired(self.names[1], key)

    def _unpaired(self, place: str, key: _Key) -> UserError:
        return UserError(f"{place}: the other side has no segment {key[1]} of {key[0]!r}. Give both sides of one set.")


@dataclasses.dataclass(frozen=True)
class WmtXml:
    name: str
    options: ReadOptions

    def __iter__(self) -> Iterator[Example]:
        wanted: tuple[str, str] | None = None
        for document in xml.records(self.name, "doc"):
            sides = [side for side in document if xml.name_of(side) in ("src", "ref")]
            codes = [side.get("lang", "") for side in sides]
            if len(sides) > 1:
                wanted = wanted or choosing.choose(self.name, codes, codes[0], self.options)
            chosen = (
                [choosing.find(code, codes, ()) for code in wanted] if wanted else [codes[0] if codes else "", None]
            )
            sources, targets = ([side for side in sides if side.get("lang", "") == code] for code in chosen)
            texts = [{seg.get("id"): "".join(seg.itertext()) for seg in side.iter("{*}seg")} for side in targets]
            for seg in (sources or sides)[0].iter("{*}seg") if sides else ():
                own = [found[seg.get("id")] for found in texts if seg.get("id") in found] or [""]
                example = _example("".join(seg.itertext()), own, self.name, seg.sourceline)
                yield example if sources and targets else dataclasses.replace(example, fault="no_language")


def _example(source: str, references: Sequence[str], file: str, line: int) -> Example:
    names = [TARGET, *streams.stream_names(TARGET, len(references))[1:]]
    return Example({SOURCE: source, **dict(zip(names, references, strict=True))}, file, line)

"""Shows the inline codes of a segment to the translator as tags, and turns a translation back into XLIFF markup."""

import collections
from collections.abc import Hashable, Sequence

from nmt_jax.corpora import inline
from nmt_jax.corpora.xliff_segments import Segment
from nmt_jax.documents.tags import keeps_tags, split_at_tags
from nmt_jax.documents.xml_editing import XmlFile, escape_text


class TaggedSource:
    """A segment's source, with a tag for each code. The translator keeps each tag, and the nesting of pairs."""

    def __init__(self, segment: Segment) -> None:
        self._codes: dict[str, inline.Code] = {}
        pieces = []
        for part, tag in zip(segment.source_parts, _tags(segment.source_parts), strict=True):
            if isinstance(part, str):
                pieces.append(part)
            else:
                self._codes[tag] = part
                pieces.append(f" {tag} " if _is_space(part) else tag)
        self.text = segment.unwrap("".join(pieces))

    def keeps_codes(self, translation: str) -> bool:
        return keeps_tags(translation, list(self._codes))

    def markup(self, translation: str, file: XmlFile) -> str:
        """Returns the content of the <target>. Unless `translation` keeps the codes, they are in the source's order."""
        texts, tags = split_at_tags(translation, None if self.keeps_codes(translation) else list(self._codes))
        codes = [self._codes[tag] for tag in tags]
        for index, code in enumerate(codes):
            if _is_space(code):
                texts[index], texts[index + 1] = texts[index].rstrip(" "), texts[index + 1].lstrip(" ")
        pieces = [escape_text(texts[0])]
        for code, text in zip(codes, texts[1:], strict=True):
            pieces += [escape_text(piece) if isinstance(piece, str) else file.markup(*piece) for piece in code.pieces]
            pieces.append(escape_text(text))
        return "".join(pieces)


def _is_space(code: inline.Code) -> bool:
    """Whether the code itself separates two words, as Phrase's `{j}` does."""
    return code.key is None and code.text == " "


def _tags(parts: Sequence[inline.Part]) -> list[str]:
    """Returns the tag of each code, and "" for text. A code whose partner is in another segment gets an empty tag."""
    tags = [""] * len(parts)
    starts: dict[Hashable, list[tuple[int, int]]] = collections.defaultdict(list)  # By link: an index and a number.
    number = 0
    for index, part in enumerate(parts):
        if isinstance(part, str):
            continue
        if part.role == "end" and starts[part.link]:
            start_index, start_number = starts[part.link].pop()
            tags[start_index], tags[index] = f"<tag-{start_number}>", f"</tag-{start_number}>"
            continue
        if part.role == "start":
            starts[part.link].append((index, number))
        tags[index] = f"<tag-{number}/>"
        number += 1
    return tags

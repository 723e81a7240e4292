"""Keeps the links to the headings of a Markdown file working, since sites make an anchor from a heading's words."""

import collections
import html
import re
import unicodedata
import urllib.parse

_LINK = re.compile(r"""(?:\]\(|\]:[ \t]*+|\bhref=["'])<?#([^\s()<>"']++)""")
_STATED_ANCHOR = re.compile(r"""(?:\b(?:id|name)=["']?|\{:?\s?#)([^\s<>{}"']++)""")


class HeadingAnchors:
    """The anchors that a file links to, and that it does not state."""

    def __init__(self, markdown: str) -> None:
        stated = set(_STATED_ANCHOR.findall(markdown))
        self._by_key: dict[str, list[str]] = collections.defaultdict(list)
        for anchor in dict.fromkeys(map(urllib.parse.unquote, _LINK.findall(markdown))):
            if anchor not in stated:
                self._by_key[slug_key(anchor)].append(anchor)
        self._heading_counts = collections.Counter[str]()

    def markup_for(self, heading: str) -> str:
        """Returns the HTML that states the anchors of the file's next heading, or "" if no link points to it."""
        key = slug_key(heading)
        repeats = self._heading_counts[key]
        self._heading_counts[key] += 1
        anchors = self._by_key.pop(f"{key}{repeats or ''}", []) if key else []  # A second `usage` is `usage-1`.
        return "".join(f'<a id="{html.escape(anchor)}"></a>' for anchor in anchors)


def slug_key(text: str) -> str:
    """Returns what a heading and its anchor share on any site: their letters and digits, without case or accents."""
    return "".join(filter(str.isalnum, unicodedata.normalize("NFKD", text.casefold())))

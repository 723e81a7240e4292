"""HTML, as a page or a fragment. The text between two block tags is a segment, and so is an attribute for readers."""

import collections
import html
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple

import webencodings

from nmt_jax.documents.base import Segment
from nmt_jax.documents.markup.html_tokens import TEMPLATE, Token, UnclosedError, attributes_of, tokenize
from nmt_jax.documents.slots import Filling, Slot, SlotDocument, text_slot
from nmt_jax.documents.tags import Code, Kind, Part, TaggedText, find_partners
from nmt_jax.documents.text_editing import Edit, TextFile
from nmt_jax.records import Direction
from nmt_jax.text import languages


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


_BLOCKS = _names(
    "address article aside base blockquote body button caption center col colgroup datalist dd details dialog dir div "
    "dl dt fieldset figcaption figure footer form frame frameset h1 h2 h3 h4 h5 h6 head header hgroup hr html legend "
    "li link main menu meta nav noframes noscript ol optgroup option p pre search section select summary table tbody "
    "td template tfoot th thead title tr ul"
)
_VOID = _names("area base br col embed frame hr img input link meta param source track wbr")
_PICTURES = _names("img input svg textarea iframe embed")
_NOT_PROSE = _names("code kbd samp var tt pre xmp script style math svg textarea iframe rt rp")
# A font draws an icon for the word in such an element.
_ICON_TAGS = _names("mat-icon md-icon v-icon")
_ICON_CLASS = re.compile(r"(?<!\S)material-(?:icons|symbols)\b")
_FORMATTING = _names("b big del em font i ins mark q s small span strong sub sup u")
# A start tag ends the open elements of these names, when they are the innermost.
_IMPLIED_ENDS = {
    "li": _names("li"),
    "option": _names("option"),
    "optgroup": _names("option optgroup"),
    "body": _names("head"),
    **dict.fromkeys(("dt", "dd"), _names("dt dd")),
    **dict.fromkeys(("td", "th"), _names("td th")),
    "tr": _names("td th tr"),
    **dict.fromkeys(("tbody", "tfoot"), _names("td th tr thead tbody")),
}
_READ_ATTRIBUTES = _names(
    "alt title placeholder abbr aria-label aria-description aria-placeholder aria-roledescription aria-valuetext"
)
_READ_METADATA = _names(
    "description keywords og:title og:description og:image:alt twitter:title twitter:description twitter:image:alt"
)
_DECLARED_CHARSET = re.compile(rb"""(?i)<(?:meta\s[^<>]*?charset|\?xml\s[^<>]*?encoding)\s*=\s*["']?([\w-]+)""")
_VISIBLE = re.compile(r"\S")
_CHARSET_BYTES = 4096
_MAX_DEPTH = 2000


class HtmlDocument(SlotDocument):
    """An HTML file. The charset that it declares overrules `encoding`."""

    def __init__(
        self, name: str, content: bytes, encoding: str = "utf-8", *, ignored_tags: Collection[str] = ()
    ) -> None:
        """The elements of `ignored_tags` are kept as they are, like those with `translate="no"`."""
        declared = _DECLARED_CHARSET.search(content[:_CHARSET_BYTES])
        if declared and (known := webencodings.lookup(declared[1].decode())) and not known.name.startswith("utf-16"):
            encoding = known.codec_info.name
        self._html = file = TextFile(name, content, encoding, has_character_references=True)
        try:
            tokens = tokenize(file.text[file.start :], file.start)
        except UnclosedError as error:
            raise file.error(
                error.offset, "a tag, a comment or a script begins here and never ends. Close it."
            ) from None
        self._root = next((token for token in tokens if token.kind == "start" and token.name == "html"), None)
        language = self._root.attributes.get("lang", "") if self._root else ""
        self.direction = Direction(source_lang=language if languages.primary(language) else "")
        self._set_slots(file, HtmlReader(file, ignored_tags).slots(tokens))

    def _language_edits(self, target_lang: str) -> Iterator[Edit]:
        if not (root := self._root):
            return
        direction = "rtl" if languages.is_right_to_left(target_lang) else "ltr"
        for attribute in attributes_of(self._html, root):
            if TEMPLATE.search(self._html.text, attribute.start, attribute.end):
                continue
            if attribute.name in ("lang", "xml:lang"):
                yield Edit(attribute.start, attribute.end, f'"{html.escape(languages.standardize(target_lang))}"')
            elif attribute.name == "dir" and root.attributes.get("dir") != "auto":
                yield Edit(attribute.start, attribute.end, f'"{direction}"')
        if direction == "rtl" and "dir" not in root.attributes:
            yield Edit(root.start + len("<html"), root.start + len("<html"), ' dir="rtl"')


class _Element(NamedTuple):
    name: str
    translates: bool  # By `translate`, which it may inherit.
    is_prose: bool  # Whether it is in no element for code.


class HtmlReader:
    """Finds the slots of HTML. It remembers the open elements, since Markdown has its HTML in several blocks."""

    def __init__(self, file: TextFile, ignored_tags: Collection[str] = ()) -> None:
        self._file, self._ignored_tags = file, {name.lower() for name in ignored_tags}
        self._open = [_Element("", translates=True, is_prose=True)]
        self._open_counts = collections.Counter[str]()
        self._language = ""

    @property
    def is_in_prose(self) -> bool:
        """Whether text at this point is to be translated."""
        return self._open[-1].translates and self._open[-1].is_prose

    def slots(self, tokens: Iterable[Token]) -> Iterator[Slot]:
        run: list[tuple[Part, int, int]] = []  # The parts since the last block tag, each with its range.
        for token in tokens:
            was_in_prose = self.is_in_prose
            element = self._follow(token)
            if token.kind in ("start", "empty") and element.translates:
                yield from attribute_slots(self._file, token)
            if token.name in _BLOCKS or (not was_in_prose and token.kind == "start" and self.is_in_prose):
                yield from self._run_slots(run)
                run = []
            elif not was_in_prose:
                if run and isinstance(code := run[-1][0], Code):
                    run[-1] = code._replace(end=token.end), code.start, token.end
            elif token.kind == "text":
                for part, start, end in _text_parts(self._file, token.start, token.end):
                    if isinstance(part, Code) and part.kind is Kind.BREAK:
                        yield from self._run_slots(run)
                        run = []
                    else:
                        run.append((part, start, end))
            else:
                takes_content = token.kind == "start" and not self.is_in_prose
                if token.kind == "end" and not self.is_in_prose:  # It ends an element with translate="yes".
                    yield from self._run_slots(run)
                    run = []
                else:
                    run.append((inline_code(token, takes_content), token.start, token.end))
        yield from self._run_slots(run)

    def _follow(self, token: Token) -> _Element:
        """Opens and closes elements as a browser would, in the usual cases. Returns the element of a start tag."""
        if token.kind == "end":
            self._close(token.name)
        if token.kind not in ("start", "empty"):
            return self._open[-1]
        if token.name in _BLOCKS and token.name not in ("button", "select", "option", "optgroup", "noscript"):
            self._close("p")
        while self._open[-1].name in _IMPLIED_ENDS.get(token.name, ()):
            self._close(self._open[-1].name)
        parent, stated = self._open[-1], stated_translate(token)
        translates = token.name not in self._ignored_tags and (parent.translates if stated is None else stated)
        element = _Element(token.name, translates, parent.is_prose and self._holds_prose(token))
        if token.kind == "start" and token.name not in _VOID:
            if len(self._open) > _MAX_DEPTH:
                message = f"its elements are nested deeper than the limit of {_MAX_DEPTH}. Close those that have ended."
                raise self._file.error(token.start, message)
            self._open.append(element)
            self._open_counts[token.name] += 1
        return element

    def _holds_prose(self, tag: Token) -> bool:
        """A phrase that states another language than its page's, as in a menu of languages, is meant to stay."""
        language = languages.primary(tag.attributes.get("lang", ""))
        if tag.name == "html":
            self._language = language
        is_phrase = tag.name not in _BLOCKS or tag.name == "option"
        is_foreign = is_phrase and language and self._language and language != self._language
        return not (is_foreign or tag.name in _NOT_PROSE or _is_icon(tag))

    def _close(self, name: str) -> None:
        """Closes the innermost element of a name, if there is one, and all inside it."""
        while self._open_counts[name]:
            closed = self._open.pop().name
            self._open_counts[closed] -= 1
            if closed == name:
                return

    def _run_slots(self, run: Sequence[tuple[Part, int, int]]) -> Iterator[Slot]:
        parts = [part for part, _, _ in run]
        for first, last in _sentence_ranges(parts):
            start, end = run[first][1], run[last - 1][2]
            written = self._file.text[start:end]
            first_text = next((item for item in run[first:last] if isinstance(item[0], str) and item[0].strip()), None)
            first_word = _VISIBLE.search(self._file.text, first_text[1]) if first_text else None
            place = Segment("", self._file.line_of(first_word.start() if first_word else start))

            def write(parts: list[Part], filling: Filling, written: str = written) -> str:
                return filling.join(parts, lambda text: _escape(text, written))

            yield from text_slot(start, end, TaggedText(parts[first:last], collapses_space=True), place, write)


def stated_translate(tag: Token) -> bool | None:
    """Returns whether a start tag says that its content is to be translated, or None if it does not say."""
    stated = tag.attributes.get("translate", "-").lower()
    if stated == "no" or "notranslate" in tag.attributes.get("class", "").split():
        return False
    return True if stated in ("yes", "") else None


def is_kept_whole(tag: Token) -> bool:
    """Returns whether a start tag begins an element whose content is not to be translated."""
    has_content = tag.kind == "start" and tag.name not in _VOID
    return has_content and (tag.name in _NOT_PROSE or _is_icon(tag) or stated_translate(tag) is False)


def _is_icon(tag: Token) -> bool:
    return tag.name in _ICON_TAGS or bool(_ICON_CLASS.search(tag.attributes.get("class", "")))


def inline_code(token: Token, takes_content: bool = False) -> Code:
    """Returns the code for a tag or a comment within a sentence. With `takes_content`, it is for the whole element."""
    if token.name == "br":
        kind = Kind.BREAK
    elif (token.name in _PICTURES or _is_icon(token)) and token.kind != "end":
        kind = Kind.PICTURE
    elif token.kind in ("other", "empty") or token.name in _VOID or token.name in ("script", "style", "rt", "rp"):
        kind = Kind.MARK
    elif takes_content:
        kind = Kind.WORD
    else:
        kind = Kind.OPENING if token.kind == "start" else Kind.CLOSING
    return Code(kind, token.start, token.end, token.name)


def attribute_slots(file: TextFile, tag: Token) -> Iterator[Slot]:
    """Yields a slot for each attribute of a start tag that readers see."""
    names, values = set(_READ_ATTRIBUTES.intersection(tag.attributes)), tag.attributes
    if tag.name in ("link", "style"):  # Their title names a set of style sheets.
        return
    if tag.name == "meta" and (values.get("name") or values.get("property", "")).lower() in _READ_METADATA:
        names.add("content")
    elif tag.name in ("option", "optgroup", "track"):
        names.add("label")
    elif tag.name == "input" and values.get("type", "").lower() in ("submit", "button", "reset"):
        names |= set() if "name" in values else {"value"}  # The value of a named button is sent to the server.
    for name, start, end in attributes_of(file, tag) if names else ():
        if name not in names:
            continue
        written = file.text[start:end]
        is_quoted = written[0] in "\"'"
        quote = written[0] if is_quoted else '"'

        def write(parts: list[Part], filling: Filling, written: str = written, quote: str = quote) -> str:
            entity = html.escape(quote)
            return quote + filling.join(parts, lambda text: _escape(text, written).replace(quote, entity)) + quote

        parts = (part for part, _, _ in _text_parts(file, start + is_quoted, end - is_quoted))
        source = TaggedText(parts, collapses_space=True)
        yield from text_slot(start, end, source, Segment("", file.line_of(start), name), write)


def _text_parts(file: TextFile, start: int, end: int) -> Iterator[tuple[Part, int, int]]:
    """Yields text and the template code in it, each with its range. A statement such as `{% else %}` is a break."""
    for match in TEMPLATE.finditer(file.text, start, end):
        yield html.unescape(file.text[start : match.start()]), start, match.start()
        is_value = re.match(r"<[%?]=|<\?php\s+echo\b|\{\{(?!\s*(?:[#/^!>]|else\b))", match[0])
        yield Code(Kind.WORD if is_value else Kind.BREAK, *match.span()), *match.span()
        start = match.end()
    yield html.unescape(file.text[start:end]), start, end


def _sentence_ranges(parts: Sequence[Part]) -> Iterator[tuple[int, int]]:
    """Splits a run that has no words of its own into its elements, such as the links of a menu."""
    partners, pending = find_partners(parts), [(0, len(parts))] if parts else []
    while pending:
        first, last = pending.pop()
        children, has_words, index = [], False, first
        while index < last:
            if isinstance(part := parts[index], str):
                has_words |= any(map(str.isalpha, part))
            elif index in partners:
                children.append((index + 1, partners[index], part.name))
                index = partners[index]
            index += 1
        if has_words or (len(children) > 1 and any(name in _FORMATTING for _, _, name in children)):
            yield first, last
        else:
            pending += [(start, end) for start, end, _ in children if start < end]


def _escape(text: str, written_source: str) -> str:
    """Escapes text, and spells a no-break space as its source does."""
    escaped = html.escape(text, quote=False)
    return escaped.replace("\xa0", "&nbsp;") if "&nbsp;" in written_source else escaped

"""The inline syntax of Markdown, read into text and codes that know their offsets. markdown-it-py does the parsing."""

import functools
import re
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

from markdown_it import MarkdownIt, rules_inline
from markdown_it.rules_inline import StateInline
from markdown_it.token import Token

from nmt_jax.documents.markup import html, markdown_blocks
from nmt_jax.documents.markup.html_tokens import UnclosedError, tokenize
from nmt_jax.documents.tags import Code, Kind, Part

MAX_DEPTH = 100
_MAX_KEPT = 10_000  # Characters, within which the end tag of a `<code>` is sought.
EMPHASIS = ("em", "strong", "s")  # The names of the pairs that are written with delimiters, and in HTML.
LINK, IMAGE = "[link]", "[image]"  # Names of codes, which no HTML tag has.
Environment = MutableMapping[str, Any]  # Holds the link reference definitions of a file.
_Rule = Callable[[StateInline, bool], bool]
# Widespread additions to CommonMark, whose content is no prose.
_EXTENSIONS = {
    Kind.MARK: re.compile(r"\[\^[^\s\[\]]++\]|\{:?\s?[#.][^{}\n]{1,200}\}|\{%[^{}]{1,2000}%\}"),  # Notes, attributes.
    Kind.WORD: re.compile(
        r"\$\$[^$]++\$\$|(?<![\w$])\$(?![\s\d])[^$\n]{1,500}+(?<!\s)\$(?!\w)"  # Mathematics.
        r"|\\\((?=[^()\n]{0,100}?(?:[=+^]|\\[A-Za-z]|\w_\w))[^\n]{1,500}?\\\)"  # That of LaTeX, but no escaped aside.
        r"|(?<![\w+])\+\+[\w-]{1,20}+(?:\+[\w-]{1,20}+){0,5}+\+\+"  # Keys, as in `++ctrl+c++`.
        r"|\{\{[^{}]{1,2000}\}\}|\[\[[^\[\]\n]{1,500}\]\](?![(\[])|\{[\w:-]{1,40}\}`[^`]{1,500}`"  # Templates, roles.
    ),
}


@functools.cache
def parser() -> MarkdownIt:
    """Returns a parser of CommonMark with GitHub's tables. It leaves inline content to `read`."""
    markdown = MarkdownIt("commonmark", {"maxNesting": MAX_DEPTH}).enable(["table", "strikethrough"])
    markdown.disable(["inline", "text_join", "fragments_join"])
    markdown.validateLink = lambda url: True  # type: ignore[method-assign]  # No link is followed.
    interrupts = ["paragraph", "reference", "blockquote"]
    markdown.block.ruler.before("table", "container", markdown_blocks.container, {"alt": interrupts})
    rules: dict[str, _Rule] = {
        "newline": rules_inline.newline,
        "escape": rules_inline.escape,
        "backticks": rules_inline.backtick,
        "strikethrough": rules_inline.strikethrough.tokenize,
        "emphasis": rules_inline.emphasis.tokenize,
        "link": rules_inline.link,
        "image": rules_inline.image,
        "autolink": rules_inline.autolink,
        "html_inline": rules_inline.html_inline,
    }
    for name, rule in rules.items():
        markdown.inline.ruler.at(name, functools.partial(_with_ranges, rule))
    markdown.inline.ruler.before("newline", "extension", functools.partial(_with_ranges, _extension))
    return markdown


def read(text: str, offset: int, environment: Environment) -> Iterator[Part]:
    """Yields the parts of inline content that begins at `offset` of its file. A soft line break is white space."""
    tokens = iter(parser().inline.parse(text, parser(), environment, []))
    for token in tokens:
        if token.type in ("text", "text_special", "softbreak"):
            yield "\n" if token.type == "softbreak" else token.content
            continue
        start, end = (offset + position for position in token.meta["range"])
        if token.type == "html_inline":
            yield _html_code(token, tokens, text, offset)
        elif token.markup == "autolink":
            next(tokens), next(tokens)
            yield Code(Kind.WORD, start, end)
        elif token.nesting:
            # Each delimiter was a token, and `**` has become the inner one of its two.
            is_opening, extra = token.nesting > 0, int(token.tag == "strong")
            start, end = (start - extra, end) if is_opening else (start, end + extra)
            yield Code(
                Kind.OPENING if is_opening else Kind.CLOSING, start, end, LINK if token.tag == "a" else token.tag
            )
        elif token.type == "hardbreak":
            while start > offset and text[start - offset - 1] == " ":
                start -= 1
            yield Code(Kind.BREAK, start, end)
        elif token.type == "image":
            yield Code(Kind.PICTURE, start, end, IMAGE)
        else:
            yield Code(token.meta.get("kind", Kind.WORD), start, end)


def label_length(image: str) -> int:
    """Returns the length of the description in the markup of an image, which begins after `![`."""
    state = StateInline(image, parser(), {}, [])
    return max(0, parser().helpers.parseLinkLabel(state, 1, False) - len("!["))


def _html_code(token: Token, following: Iterator[Token], text: str, offset: int) -> Code:
    """Returns the code of an HTML tag. If its content is not for translating, it takes that from `following`."""
    start, end = (offset + position for position in token.meta["range"])
    try:
        tag = tokenize(token.content, start)[0]._replace(end=end)
    except UnclosedError:
        return Code(Kind.MARK, start, end)
    is_kept_whole = html.is_kept_whole(tag) and f"</{tag.name}" in text[end - offset : end - offset + _MAX_KEPT].lower()
    depth = int(is_kept_whole)
    while depth and (inner := next(following, None)):
        if inner.type == "html_inline" and (match := re.match(rf"(?i)<(/?){re.escape(tag.name)}[\s>]", inner.content)):
            depth, end = depth + (-1 if match[1] else 1), offset + inner.meta["range"][1]
    return html.inline_code(tag._replace(end=end), is_kept_whole)


def _extension(state: StateInline, silent: bool) -> bool:
    for kind, pattern in _EXTENSIONS.items():
        if match := pattern.match(state.src, state.pos, state.posMax):
            if not silent:
                state.push("extension", "", 0).meta["kind"] = kind
            state.pos = match.end()
            return True
    return False


def _with_ranges(rule: _Rule, state: StateInline, silent: bool) -> bool:
    """Runs an inline rule, and gives the tokens that it adds their ranges, which markdown-it does not keep."""
    start, count = state.pos, len(state.tokens)
    if not rule(state, silent):
        return False
    end, added = state.pos, state.tokens[count:]
    if silent or not added:
        return True
    last = added[-1]
    if last.type == "text":  # A run of delimiters, after any text that was pending.
        for token in reversed(added):
            if end > start:
                token.meta["range"] = end - len(token.content), end
                end -= len(token.content)
    elif last.type == "link_close":
        opening = next(token for token in added if token.type == "link_open")
        if last.markup == "autolink":
            opening.meta["range"] = start, end
        else:
            opening.meta["range"] = start, start + 1
            last.meta["range"] = state.md.helpers.parseLinkLabel(state, start, True), end
    else:
        last.meta["range"] = start, end
    return True

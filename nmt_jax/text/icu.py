"""Parses and writes ICU MessageFormat, such as `You have {n, plural, one {# file} other {# files}}.`

Every part of a parsed message knows its offset in the text, so that translations can be aligned with it.
"""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

_MAX_DEPTH = 8
_CHOICE_START = re.compile(r"\{\s*+[\w.-]{1,80}+\s*+,\s*+(?:plural|selectordinal|select)\s*+,")
_CHOICE_HEAD = re.compile(
    r"\{\s*+(?P<name>[\w.-]++)\s*+,\s*+(?P<kind>plural|selectordinal|select)\s*+,\s*+"
    r"(?:offset\s*+:\s*+(?P<offset>[0-9]{1,9})\s*+)?"
)
_KEY = re.compile(r"(?P<space>\s*+)(?P<key>=-?[0-9]{1,18}(?:\.[0-9]{1,18})?|[\w-]++)(?P<gap>\s*+)\{")
_CHOICE_END = re.compile(r"\s*+\}")
_ARGUMENT = re.compile(
    r"\{\s*+(?P<name>[\w.-]++)\s*+(?:,\s*+(?!plural|select)(?P<type>\w++)\s*+(?:,(?:'[^']*+'|[^{}'])*+)?)?\}"
)
# By whether `#` is syntax, which it is only in the branches of a plural.
_SYNTAX = {False: "{}", True: "{}#"}
_TEXT = {key: re.compile(rf"(?:[^{signs}']|'(?![{signs}']))++") for key, signs in _SYNTAX.items()}
_QUOTED = {key: re.compile(rf"'([{signs}](?:[^']|'')*+)'?") for key, signs in _SYNTAX.items()}
# FormatJS also takes an apostrophe before a tag for a quote.
_TO_ESCAPE = {key: re.compile(rf"('*+)([{signs}][{signs}']*+)|'{{2,}}|'(?=[<>|]|\Z)") for key, signs in _SYNTAX.items()}


class Text(NamedTuple):
    text: str  # As it is shown, with no escapes.
    start: int
    is_quoted: bool = False


class Argument(NamedTuple):
    """A value that is filled in: `{name}`, `{price, number, ::currency/USD}`, or `#`."""

    text: str  # As it is written.
    start: int
    name: str  # For `#`, that of its plural.
    offset: int = 0  # What `#` takes off its plural's value.
    is_in_select: bool = False  # Whether `#` was written in a select within its plural.


class Branch(NamedTuple):
    key: str
    message: "Message"


class Choice(NamedTuple):
    """A `plural`, `selectordinal` or `select`."""

    name: str
    kind: str
    offset: int
    branches: tuple[Branch, ...]
    start: int
    # How it is written: all before the first key, the white space before the other keys and after each, and the end.
    head: str
    space: str
    gap: str
    tail: str

    @property
    def is_plural(self) -> bool:
        return self.kind != "select"

    def branch(self, key: str) -> "Message":
        """Returns the message of a key, for which `other` stands in."""
        by_key = dict(reversed(self.branches))
        return by_key.get(key, by_key["other"])


Part = Text | Argument | Choice
Message = tuple[Part, ...]


class IcuSyntaxError(ValueError):
    """The text is no valid message."""


def has_choice(text: str) -> bool:
    """Returns whether `text` has the start of a choice, whether or not the rest is valid."""
    return "{" in text and bool(_CHOICE_START.search(text))


def parse(text: str) -> Message:
    """Returns the parts of a message, or raises IcuSyntaxError."""
    message, end = _parse_message(text, 0, None, 0)
    if end < len(text):
        raise IcuSyntaxError("a brace closes nothing")
    return message


def walk(message: Message) -> Iterator[Part]:
    """Yields all parts of a message, with those in its branches."""
    for part in message:
        yield part
        if isinstance(part, Choice):
            for branch in part.branches:
                yield from walk(branch.message)


def write(message: Sequence[Part], parent: Choice | None = None) -> str:
    """Returns the text of a message that is a branch of `parent`.

    A `#` that is no longer directly in its own plural becomes `{name, number}`, which is only right with no offset.
    """
    in_plural = parent is not None and parent.is_plural
    written, texts = list[str](), list[str]()
    for part in message:
        if isinstance(part, Text):
            texts.append(part.text)
            continue
        written.append(_escape("".join(texts), in_plural))
        texts = []
        if isinstance(part, Choice):
            branches = (f"{key}{part.gap}{{{write(branch, part)}}}" for key, branch in part.branches)
            written.append(part.head + part.space.join(branches) + part.tail)
        else:
            written.append(f"{{{part.name}, number}}" if is_stray_count(part, parent) else part.text)
    return "".join(written) + _escape("".join(texts), in_plural)


def is_stray_count(argument: Argument, parent: Choice | None) -> bool:
    """Returns whether `argument` is a `#` that would mean something else in a branch of `parent`."""
    if argument.text != "#" or (argument.is_in_select and parent and not parent.is_plural):
        return False
    return not (parent and parent.is_plural and (parent.name, parent.offset) == (argument.name, argument.offset))


def _escape(text: str, in_plural: bool) -> str:
    def escape(match: re.Match[str]) -> str:
        return 2 * match[1] + "'" + match[2].replace("'", "''") + "'" if match[2] else 2 * match[0]

    return _TO_ESCAPE[in_plural].sub(escape, text)


def _parse_message(text: str, position: int, plural: Argument | None, depth: int) -> tuple[Message, int]:
    """Parses up to a closing brace or the end. `plural` is what `#` means here, if anything."""
    parts: list[Part] = []
    while position < len(text) and text[position] != "}":
        if plural and text[position] == "#":
            parts.append(plural._replace(start=position))
            position += 1
        elif text.startswith("''", position):
            parts.append(Text("'", position))
            position += 2
        elif match := _CHOICE_HEAD.match(text, position):
            choice, position = _parse_choice(text, match, plural, depth + 1)
            parts.append(choice)
        else:
            if match := _TEXT[bool(plural)].match(text, position):
                parts.append(Text(match[0], position))
            elif match := _QUOTED[bool(plural)].match(text, position):
                parts.append(Text(match[1].replace("''", "'"), position, is_quoted=True))
            elif match := _ARGUMENT.match(text, position):
                parts.append(Argument(match[0], position, match["name"]))
            else:
                raise IcuSyntaxError("a brace opens no argument")
            position = match.end()
    return tuple(parts), position


def _parse_choice(text: str, head: re.Match[str], plural: Argument | None, depth: int) -> tuple[Choice, int]:
    name, kind, offset = head["name"], head["kind"], int(head["offset"] or 0)
    if depth > _MAX_DEPTH:
        raise IcuSyntaxError("its choices are nested too deeply")
    # Libraries differ on a `#` in a select within a plural. Whoever writes one there means the number.
    plural = plural and plural._replace(is_in_select=True) if kind == "select" else Argument("#", 0, name, offset)
    branches, position, space, gap = list[Branch](), head.end(), " ", " "
    while key := _KEY.match(text, position):
        space, gap = key["space"] if branches else space, key["gap"]
        message, position = _parse_message(text, key.end(), plural, depth)
        if position == len(text):
            raise IcuSyntaxError(f"a branch of {name} is not closed")
        branches.append(Branch(key["key"], message))
        position += 1
    if not (end := _CHOICE_END.match(text, position)):
        raise IcuSyntaxError(f"the {kind} of {name} is not closed")
    if all(branch.key != "other" for branch in branches):
        raise IcuSyntaxError(f"the {kind} of {name} has no branch `other`")
    return Choice(name, kind, offset, tuple(branches), head.start(), head[0], space, gap, end[0]), end.end()

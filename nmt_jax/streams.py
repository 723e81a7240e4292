"""The streams that may go with a pair: further sources, factors, an alignment and a prefix of the target."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from nmt_jax.errors import UserError, suggest
from nmt_jax.records import SOURCE, TARGET

SOURCE_FACTOR, TARGET_FACTOR = "source_factor", "target_factor"
ALIGNMENT, TARGET_PREFIX = "alignment", "target_prefix"
ROLES = (SOURCE, SOURCE_FACTOR, TARGET_FACTOR, ALIGNMENT, TARGET_PREFIX)

_MAX_STREAMS = 99  # Of one role.
_NAME = re.compile(rf"({SOURCE}|{SOURCE_FACTOR}|{TARGET_FACTOR})([1-9]\d?)?|{ALIGNMENT}|{TARGET_PREFIX}")
_LINK = re.compile(r"(\d{1,9})[-?p](\d{1,9})", re.ASCII)


def stream_names(role: str, count: int) -> list[str]:
    """Returns the names of the first `count` streams of a role. The first source has no number."""
    return [role if (role, number) == (SOURCE, 1) else f"{role}{number}" for number in range(1, count + 1)]


def role_of(name: str) -> str:
    """Returns a stream's name without its number."""
    return name.rstrip("0123456789")


def side_of(name: str) -> str:
    """Returns the side, source or target, that a stream belongs to."""
    return SOURCE if name.startswith(SOURCE) else TARGET


def extra_streams_of(streams: Mapping[str, str]) -> dict[str, str]:
    """Returns all of an example's streams but its source and its references."""
    return {name: text for name, text in streams.items() if name != SOURCE and role_of(name) != TARGET}


def stream_for_role(role: str, taken: Collection[str]) -> str:
    """Returns the stream that a user's `role` stands for. With no number, it is the first that is not `taken`."""
    if not (match := _NAME.fullmatch(role)):
        raise UserError(f"There is no stream {role}.{suggest(role, ROLES)} The streams are {', '.join(ROLES)}.")
    numbered_role, number = match.groups()
    if not numbered_role:
        names = [role]
    elif number:
        names = stream_names(numbered_role, int(number))[-1:]
    else:
        names = stream_names(role, _MAX_STREAMS)
    if not (free := [name for name in names if name not in taken]):
        raise UserError(f"The stream {role} is given twice. Give it once.")
    return free[0]


def assign_roles(parts: Sequence[str]) -> tuple[list[str], dict[str, str]]:
    """Sorts the comma-separated parts of a corpus into plain files and, for each `ROLE=FILE`, its stream's file."""
    plain, by_stream = [parts[0]], dict[str, str]()
    for part in parts[1:]:
        role, equals, file = (text.strip() for text in part.partition("="))
        role = role.replace("-", "_").lower()
        if equals and role.isidentifier() and (_NAME.fullmatch(role) or suggest(role, ROLES)):
            by_stream[stream_for_role(role, [SOURCE, *by_stream])] = file
        else:
            plain.append(part)
    for name in by_stream:
        if name[-1].isdecimal():
            before = stream_names(role_of(name), int(name.removeprefix(role_of(name))))
            if missing := [earlier for earlier in before if earlier not in (SOURCE, *by_stream)]:
                raise UserError(f"{','.join(parts)} has {name} but no {missing[0]}. Number the streams in order.")
    return plain, dict(sorted(by_stream.items()))


def parse_alignment(alignment: str) -> list[tuple[int, int]]:
    """Returns the source word and the target word of each link in a line of Pharaoh format."""
    return [(int(source), int(target)) for source, target in _LINK.findall(alignment)]


def mismatch_message(streams: Mapping[str, str], name: str) -> str:
    """Says how the stream `name` fails to fit its example's texts, and what to do, or returns "" if it fits."""
    text = streams[name]
    if role_of(name) in (SOURCE_FACTOR, TARGET_FACTOR):
        values, words = len(text.split()), len(streams.get(side_of(name), "").split())
        if values != words:
            return (
                f"{name} has {values} values, but the {side_of(name)} has {words} words. Give one value for each word, "
                "where only white space parts words."
            )
    elif name == ALIGNMENT:
        if malformed := [link for link in text.split() if not _LINK.fullmatch(link)]:
            return f"{malformed[0]!r:.40} is no link. Write each as SOURCE-TARGET, counting words from 0: 0-0 1-2."
        sources, targets = (len(streams.get(side, "").split()) for side in (SOURCE, TARGET))
        for source, target in parse_alignment(text):
            if source >= sources or target >= targets:
                return (
                    f"the link {source}-{target} is outside a pair of {sources} and {targets} words. Align this very "
                    "text, with the source first, counting words from 0."
                )
    return ""


def require_streams(
    names: Iterable[str], required: Collection[str], place: str, owner: str, optional_roles: Collection[str] = ()
) -> None:
    """Raises UserError unless the streams `names` at `place` are those that `owner` requires, or are optional."""
    present = [name for name in names if name in required or role_of(name) not in optional_roles]
    if missing := [name for name in required if name not in present]:
        raise UserError(f"{place} lacks {missing[0]}, which {owner} has. Add ,{missing[0]}=FILE to its files.")
    if unexpected := [name for name in present if name not in required]:
        raise UserError(f"{place} has {unexpected[0]}, which {owner} lacks. Leave it out.")

"""The streams that may go with a pair: further sources, factors, an alignment and a prefix of the target."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from nmt_jax.errors import UserError, suggest
from nmt_jax.records import SOURCE, TARGET

SOURCE_FACTOR, TARGET_FACTOR = "source_factor", "target_factor"
ALIGNMENT, TARGET_PREFIX = "alignment", "target_prefix"
ROLES = (SOURCE, SOURCE_FACTOR, TARGET_FACTOR, ALIGNMENT, TARGET_PREFIX)

_NAME = re.compile(rf"({SOURCE}|{SOURCE_FACTOR}|{TARGET_FACTOR})([1-9]\d?)?|{ALIGNMENT}|{TARGET_PREFIX}")
_LINK = re.compile(r"(\d{1,9})[-?p](\d{1,9})", re.ASCII)


def stream_names(role: str, count: int) -> list[str]:
    """The names of a role's streams. The first source has no number."""
    return [role if (role, number) == (SOURCE, 1) else f"{role}{number}" for number in range(1, count + 1)]


def role_of(name: str) -> str:
    return name.rstrip("0123456789")


def side_of(name: str) -> str:
    return SOURCE if name.startswith(SOURCE) else TARGET


def extra_streams_of(streams: Mapping[str, str]) -> dict[str, str]:
    """Without the source and the references."""
    return {name: text for name, text in streams.items() if name != SOURCE and role_of(name) != TARGET}


def stream_for_role(role: str, taken: Collection[str]) -> str:
    """The stream that a user's `role` stands for. With no number, it is the first that is not `taken`."""
    if not (parts := _NAME.fullmatch(role)):
        raise UserError(f"There is no stream {role}.{suggest(role, ROLES)} The streams are {', '.join(ROLES)}.")
    names = (
        [role] if not parts[1] else stream_names(parts[1], int(parts[2]))[-1:] if parts[2] else stream_names(role, 99)
    )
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
    """The source word and the target word of each link in a line of Pharaoh format."""
    return [(int(source), int(target)) for source, target in _LINK.findall(alignment)]


def mismatch_message(streams: Mapping[str, str], name: str) -> str:
    """How the stream `name` fails to fit the texts, with the remedy, or ""."""
    text = streams[name]
    if role_of(name) in (SOURCE_FACTOR, TARGET_FACTOR):
        found, words = len(text.split()), len(streams.get(side_of(name), "").split())
        if found != words:
            return (
                f"{name} has {found} values, but the {side_of(name)} has {words} words. Give one value for each word, "
                "where only white space parts words."
            )
    elif name == ALIGNMENT:
        if odd := [link for link in text.split() if not _LINK.fullmatch(link)]:
            return f"{odd[0]!r:.40} is no link. Write each as SOURCE-TARGET, counting words from 0: 0-0 1-2."
        sources, targets = (len(streams.get(side, "").split()) for side in (SOURCE, TARGET))
        for source, target in parse_alignment(text):
            if source >= sources or target >= targets:
                return (
                    f"the link {source}-{target} is outside a pair of {sources} and {targets} words. Align this very "
                    "text, with the source first, counting words from 0."
                )
    return ""


def require_streams(
    found: Iterable[str], needed: Collection[str], place: str, whose: str, free: Collection[str] = ()
) -> None:
    """Refuses streams other than those `needed`, but for the roles that are `free`. `whose` is what needs them."""
    given = [name for name in found if name in needed or role_of(name) not in free]
    if missing := [name for name in needed if name not in given]:
        raise UserError(f"{place} lacks {missing[0]}, which {whose} has. Add ,{missing[0]}=FILE to its files.")
    if idle := [name for name in given if name not in needed]:
        raise UserError(f"{place} has {idle[0]}, which {whose} lacks. Leave it out.")

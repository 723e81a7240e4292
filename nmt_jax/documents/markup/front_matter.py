"""The YAML or TOML at the top of a Markdown file. Only the values that readers see, such as the title, change."""

import json
import re
import tomllib
from collections.abc import Callable, Iterator

import yaml

from nmt_jax.documents.base import Segment
from nmt_jax.documents.slots import Filling, Slot, text_slot
from nmt_jax.documents.tags import Part, TaggedText
from nmt_jax.documents.text_editing import TextFile

_READ_KEYS = "title|subtitle|description|summary|excerpt|abstract|lead|linktitle|sidebar_label|short_?title"
_BLOCK = re.compile(
    r"""(?ms)(?P<fence>---|\+\+\+)[ \t]*\r?\n(?=(?:\s|#[^\n]*)*+["'\[]?[\w-]+[^\n]*[:=\]])(?P<content>.*?)"""
    r"^(?:(?P=fence)|\.\.\.)[ \t]*(?:\r?\n|\Z)"
)
_TOML_VALUE = re.compile(rf"""(?im)^({_READ_KEYS})[ \t]*=[ \t]*("(?:[^"\\\n]|\\.)+"|'[^'\n]+')""")


def read(file: TextFile) -> tuple[int, list[Slot]]:
    """Returns the offset at which the Markdown begins, and the slots before it."""
    if not (block := _BLOCK.match(re.sub(r"\r(?!\n)", "\n", file.text), file.start)):
        return file.start, []
    start, content = block.start("content"), block["content"]
    try:
        slots = list((_yaml_slots if block["fence"] == "---" else _toml_slots)(file, start, content))
    except (yaml.YAMLError, tomllib.TOMLDecodeError, RecursionError) as error:
        mark, cause = getattr(error, "problem_mark", None), getattr(error, "problem", None) or error
        message = f"its front matter cannot be read ({cause}). Correct it, or put the value in quotes."
        raise file.error(start + (mark.index if mark else 0), message) from None
    return block.end(), slots


def _yaml_slots(file: TextFile, start: int, content: str) -> Iterator[Slot]:
    root = yaml.compose(content, yaml.SafeLoader)
    for key, value in root.value if isinstance(root, yaml.MappingNode) else ():
        written = content[value.start_mark.index : value.end_mark.index].rstrip()
        is_text = value.tag == "tag:yaml.org,2002:str" and not written.startswith(("&", "!"))  # Aliases need an anchor.
        if is_text and isinstance(key.value, str) and re.fullmatch(_READ_KEYS, key.value.lower()):
            quote = _quoted if value.style else _plain_if_possible
            yield from _value_slot(file, start + value.start_mark.index, len(written), key.value, value.value, quote)


def _toml_slots(file: TextFile, start: int, content: str) -> Iterator[Slot]:
    values = tomllib.loads(content)
    for match in _TOML_VALUE.finditer(content):
        if (text := tomllib.loads(match[0])[match[1]]) == values.get(match[1]):  # Else it is in a table.
            yield from _value_slot(file, start + match.start(2), len(match[2]), match[1], text, _quoted)


def _value_slot(
    file: TextFile, start: int, length: int, key: str, text: str, quote: Callable[[str], str]
) -> list[Slot]:
    def write(parts: list[Part], filling: Filling) -> str:
        return quote(filling.join(parts, str))

    return text_slot(start, start + length, TaggedText([text]), Segment("", file.line_of(start), key), write)


def _quoted(text: str) -> str:
    """Returns a string in JSON's syntax, which YAML and TOML share."""
    return json.dumps(text, ensure_ascii=False)


def _plain_if_possible(text: str) -> str:
    is_plain = yaml.safe_dump([text], allow_unicode=True, width=len(text) + 10) == f"- {text}\n"
    return text if is_plain else _quoted(text)

"""JSON Lines with an example an object."""

import json
from collections.abc import Iterator, Sequence

from nmt_jax.corpora import naming
from nmt_jax.corpora.base import Record
from nmt_jax.errors import UserError
from nmt_jax.io import reading
from nmt_jax.records import is_text

_FORM = 'Each line must be one object, such as {"text": "Hello", "label": "en"}.'


def read(name: str, fields: Sequence[str], encoding: str) -> Iterator[Record]:
    for number, line in enumerate(reading.read_lines(name, encoding), 1):
        place = f"{name}, line {number}"
        yield Record(_cells(line, fields, place) if line.strip() else [""] * len(fields), name, number)


def _cells(line: str, fields: Sequence[str], place: str) -> list[str | list[str]]:
    try:
        record = json.loads(line, strict=False, parse_int=str, parse_float=str)
    except (ValueError, RecursionError) as error:
        raise UserError(f"{place}: not JSON ({getattr(error, 'msg', 'too deep')}). {_FORM}") from None
    if not isinstance(record, dict):
        raise UserError(f"{place}: not an object. {_FORM}")
    if not (columns := naming.by_name(fields, list(record))):
        raise UserError(
            f"{place}: it has {', '.join(list(record)[:20]) or 'no fields'}, and needs {' and '.join(fields)}. "
            "To read others, name them, as in --config.data.fields=sentence,topic."
        )
    values, cells = list(record.values()), []
    for field, value in zip(fields, (values[at] for at in columns), strict=True):
        value = "" if value is None else json.dumps(value) if isinstance(value, bool) else value
        if not all(map(is_text, value if isinstance(value, list) else [value])):
            raise UserError(f"{place}: `{field}` is neither text nor a list of words. Correct it.")
        cells.append(value)
    return cells

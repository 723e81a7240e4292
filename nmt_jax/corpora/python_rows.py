"""Corpora that come from Python: a list of pairs given to the API, and the rows that a problem's function yields.

A list is saved in the cache as a `.pairs` file, with a JSON array on each line, and is then a CORPUS like any other.
The rows of a DataFrame follow a line with its column titles, which are read as a table's are.
The file's folder is named by a hash of its content, so the same list gives the same CORPUS and a run can resume.
"""

import hashlib
import json
import os
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Any

from etils import epath

from nmt_jax.corpora import columns
from nmt_jax.corpora.base import PAIR_LAYOUT, Format, ReadOptions, Record, RecordLayout
from nmt_jax.errors import UserError, argument
from nmt_jax.io import cache, paths, reading, writing
from nmt_jax.records import SOURCE, TARGET, Example, is_text

RowGenerator = Callable[[], Iterable[Any]]
_Cell = str | list[str]
_SUFFIX = ".pairs"


def corpus_names(value: Any, parameter: str) -> list[str]:
    """Returns the CORPUS strings for an argument of the Python API, such as `train`, whose name is `parameter`.

    The argument is None, a CORPUS or a path, a list of those, or any iterable of pairs such as `("Hello", "Hola")`.
    """
    if value is None or isinstance(value, str | os.PathLike):
        return [os.fspath(value)] if value else []
    if isinstance(value, bytes | Mapping | Set) or not isinstance(value, Iterable):
        raise UserError(
            f'{parameter} is {value!r:.80}, which names no corpus. Give one file, two in one string ("a.en,a.de"), '
            "or a list of pairs."
        )
    if hasattr(value, "columns") and hasattr(value, "to_numpy"):
        items, titles = list(value.to_numpy()), list(map(str, value.columns))
    else:
        items, titles = list(value), None
    if not items and not isinstance(value, list | tuple):
        raise UserError(f"{parameter} has no pairs. An iterator, such as a zip, can be read only once: give a list.")
    if titles:
        # A column that will not be read may hold anything.
        rows = [[cell if _is_plain(cell) else None for cell in _without_numpy(item)] for item in items]
        return [_save([{"titles": titles}, *rows], parameter)]
    if all(isinstance(item, str | os.PathLike) for item in items):
        return [os.fspath(item) for item in items]
    rows = [_plain_row(item, f"{parameter}[{index}]") for index, item in enumerate(items)]
    if all(_is_file_name(cell) for row in rows for cell in row):
        raise UserError(
            f"{parameter}[0] is {items[0]!r:.80}, which names no corpus: a tuple is a pair of sentences. "
            'Give two files in one string: "a.en,a.de".'
        )
    return [_save(rows, parameter)]


def _save(lines: Sequence[Any], parameter: str) -> str:
    """Writes the JSON values `lines` to the cache, unless they are there, and returns the file's path."""
    content = b"".join(writing.json_bytes(line, indent=None) for line in lines)
    entry = cache.cache_folder() / "lists" / hashlib.sha256(content).hexdigest()[:32]
    file = entry / f"{parameter}{_SUFFIX}"
    cache.pin(entry)
    with cache.lock_of(entry):
        if not file.exists():  # Writing it again would change its time, and so the key of its prepared data.
            writing.write_bytes(epath.Path(file), content)
        cache.mark_used(entry)
    return os.fspath(file)


def _plain_row(item: Any, place: str) -> list[Any]:
    """Returns an item as a list that JSON can hold. Whether its fields fit the task is checked when it is read."""
    row = _without_numpy(item)
    if not isinstance(row, list) or not row:
        raise UserError(
            f'{place} is {item!r:.80}, which names no corpus and is no pair. Give pairs such as ("Hello", "Hola"), '
            'or else only corpora, such as "a.en,a.de".'
        )
    for cell in row:
        for value in cell if isinstance(cell, list) else [cell]:
            if isinstance(value, os.PathLike):
                raise UserError(f'{place} names no corpus. Give one file, or two in one string: "a.en,a.de".')
            if not (is_text(value) or isinstance(value, int)):
                raise UserError(f"{place} holds {value!r:.80}, which is not text. Correct it, or leave the item out.")
            if isinstance(value, str) and len(value) > reading.MAX_LINE_CHARACTERS:
                raise UserError(
                    f"{place} is longer than the limit of {reading.MAX_LINE_CHARACTERS:,} characters. Split it."
                )
    return row


def _is_plain(cell: Any) -> bool:
    """Whether a cell is a text, an integer or a list of those."""
    return all(is_text(value) or isinstance(value, int) for value in (cell if isinstance(cell, list) else [cell]))


def _without_numpy(value: Any, depth: int = 2) -> Any:
    """Returns `value` with lists for its tuples and arrays, and with Python's scalars for NumPy's."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if depth and isinstance(value, list | tuple):
        return [_without_numpy(item, depth - 1) for item in value]
    return value


def _is_file_name(cell: Any) -> bool:
    """Whether a cell looks like the path of a file that exists. A word may be a file's name by chance."""
    return isinstance(cell, str) and "." in cell and os.path.isfile(cell)  # noqa: PTH113 (this never raises)


def _read_records(name: str, options: ReadOptions, layout: RecordLayout) -> Iterator[Record]:
    """Yields the items of a saved list, each with its index for a line number. Options apply only to a DataFrame."""
    parameter = paths.plain_name(name).stem
    chosen_columns, index = None, 0
    with reading.open_bytes(name) as stream:
        for line in stream:
            try:
                row = json.loads(line)
            except (ValueError, RecursionError):
                raise UserError(f"{name} is damaged. Delete it, and give the list of pairs again.") from None
            if isinstance(row, dict):
                chosen_columns = _choose_columns(tuple(row["titles"]), options, layout, parameter)
                continue
            if chosen_columns:
                row = [row[column] for column in chosen_columns]
            if (cells := _cells(row, layout)) is None:
                raise UserError(f"{parameter}[{index}] is {row!r:.80}. Give {layout.description} in each item.")
            yield Record(cells, f"{parameter} list", index)
            index += 1


def _choose_columns(titles: tuple[str, ...], options: ReadOptions, layout: RecordLayout, name: str) -> Sequence[int]:
    """Returns the columns of a DataFrame to read: those asked for, or those that the titles show, or else all."""
    is_pair = layout is PAIR_LAYOUT
    stated = options.columns if is_pair else options.fields
    if stated:
        chosen: Sequence[int] | None = columns.by_number(stated) or columns.by_name(stated, titles)
    else:
        chosen = columns.find_sides(titles, options) if is_pair else columns.by_name(layout.default_fields, titles)
        if chosen is None and len(titles) in layout.field_counts:
            chosen = range(len(titles))
    if chosen is None or not columns.fit_width(chosen, len(titles)):
        remedy = argument("columns", "SOURCE,TARGET") if is_pair else "data.fields"
        raise UserError(f"{name} has the columns {', '.join(titles):.200}. Say which to read, with {remedy}.")
    return chosen


def _read_pairs(name: str, options: ReadOptions) -> Iterator[Example]:
    for (source, target), file, index, _ in _read_records(name, options, PAIR_LAYOUT):
        yield Example({SOURCE: str(source), TARGET: str(target)}, file, index)


SAVED_LIST = Format("list of pairs", (_SUFFIX,), _read_pairs, _read_records)


def generated_records(generator: RowGenerator, name: str, layout: RecordLayout) -> Iterator[Record]:
    """Yields a record for each row that a user's function yields. `name` stands for the function in messages."""
    for number, row in enumerate(_run(generator, name), 1):
        if (cells := _cells(row, layout)) is None:
            raise UserError(f"{name}, example {number}: it is {row!r:.80}. Yield {layout.description} at a time.")
        # Line ends are dropped, so that a function may yield the lines of an open file.
        yield Record([cell.rstrip("\r\n") if isinstance(cell, str) else cell for cell in cells], name, number)


def _run(generator: RowGenerator, name: str) -> Iterator[Any]:
    """Yields what `generator` does, and reports its failure as the user's error, with the line that raised it."""
    try:
        yield from generator()
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        place = f"{frames[1].filename}, line {frames[1].lineno}: " if len(frames) > 1 else ""
        raise UserError(f"{place}{type(error).__name__}: {error}. Correct the generator of {name}.") from None


def _cells(row: Any, layout: RecordLayout) -> list[_Cell] | None:
    """Returns the fields of a row, or None if they do not fit `layout`."""
    # Where a record has one field, a longer list is that field's words.
    is_single_field = not isinstance(row, list | tuple) or (layout.field_counts == (1,) and len(row) != 1)
    cells = [_cell(value, layout) for value in ([row] if is_single_field else row)]
    if len(cells) not in layout.field_counts or None in cells:
        return None
    return [cell or "" for cell in cells]


def _cell(value: Any, layout: RecordLayout) -> _Cell | None:
    value = _without_numpy(value, depth=0)
    if layout.allows_word_lists and isinstance(value, Sequence) and not isinstance(value, str):
        return list(map(str, value)) if all(is_text(word) or isinstance(word, int) for word in value) else None
    if layout.allows_integers and isinstance(value, int):
        return str(value)
    return value if is_text(value) else None

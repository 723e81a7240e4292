"""Makes sense of objects whose fields have names, whether they come from JSON or Parquet."""

import dataclasses
import itertools
import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from nmt_jax.corpora import cell_kinds
from nmt_jax.corpora.base import ReadOptions, Record
from nmt_jax.corpora.columns import (
    by_name,
    find_sides,
    is_numbering_title,
    is_side_title,
    language_columns,
    provenance_titles,
)
from nmt_jax.corpora.language_codes import language_arguments
from nmt_jax.corpora.tables import MAX_COLUMNS, SAMPLE_ROWS
from nmt_jax.errors import UserError, argument
from nmt_jax.io import reading
from nmt_jax.records import SIDES, Example, is_text

log = logging.getLogger(__name__)

NumberedObject = tuple[int, dict[str, Any] | None]  # Its line or row, and its fields. A blank line has None.


def to_pairs(name: str, objects: Iterator[NumberedObject], options: ReadOptions, unit: str) -> Iterator[Example]:
    """Yields an example for each object. `unit` is what their numbers count in messages: "line" or "row"."""
    flat_objects = ((number, None if item is None else _flatten(item, options)) for number, item in objects)
    head = list(itertools.islice(flat_objects, SAMPLE_ROWS))
    sample = [(number, item) for number, item in head if item is not None]
    for number, item in head:
        if item and len(item) > MAX_COLUMNS:
            raise UserError(
                f"{name}, {unit} {number}: it has more than the limit of {MAX_COLUMNS:,} fields. "
                "Give each pair a record of its own."
            )
    ignored = _misleading_fields([item for _, item in sample], options)

    def titles_of(item: Mapping[str, Any]) -> tuple[str, ...]:
        return tuple(title for title in item if title not in ignored) if ignored else tuple(item)

    layouts = [titles_of(item) for _, item in sample]
    if layouts and not any(find_sides(titles, options) for titles in layouts):
        if not (guessed := _guess_direction(name, layouts, options)):
            raise _no_sides_error(f"{name}, {unit} {sample[0][0]}", sample[0][1], options)
        options = guessed
    for number, item in itertools.chain(head, flat_objects):
        titles = titles_of(item) if item else ()
        if item is None or (columns := find_sides(titles, options)) is None:
            yield Example(dict.fromkeys(SIDES, ""), name, number, "" if item is None else "missing_field")
            continue
        texts = {}
        for side, column in zip(SIDES, columns, strict=True):
            value = item[titles[column]]
            texts[side] = "" if value is None else value
            if cause := _text_problem(texts[side]):
                raise UserError(
                    f"{name}, {unit} {number}: `{titles[column]}` {cause}. Give each side as one whole string."
                )
        yield Example(texts, name, number)


def _flatten(item: Mapping[str, Any], options: ReadOptions) -> Mapping[str, Any]:
    """Returns the fields inside Hugging Face's `translation`, if any. `options.columns` may name outer ones too."""
    inner = next(
        (value for key, value in item.items() if key.lower() == "translation" and isinstance(value, dict)), None
    )
    if inner and options.columns:
        return {**item, **inner, **{f"translation.{key}": value for key, value in inner.items()}}
    return inner or item


def _misleading_fields(sample: list[Mapping[str, Any]], options: ReadOptions) -> set[str]:
    """Returns the fields whose names only look like a side's: an `id` of numbers, or a `source` naming a corpus."""
    if options.columns:
        return set()
    titles = {title for item in sample for title in item if is_side_title(title, options) or is_numbering_title(title)}
    columns = {title: [str(item.get(title)) for item in sample] for title in sorted(titles)}
    numbering = {title for title in filter(is_numbering_title, titles) if cell_kinds.are_numbers(columns[title])}
    return numbering | provenance_titles(columns)


def _guess_direction(name: str, layouts: list[tuple[str, ...]], options: ReadOptions) -> ReadOptions | None:
    """Returns options that read the first language into the second, if there are just two and none is requested."""
    if options.columns or options.source_lang or options.target_lang:
        return None
    for titles in layouts:
        columns = language_columns(titles)
        if len(columns) > 2:
            return None
        if len(columns) == 2:
            pair = titles[columns[0]], titles[columns[1]]
            remedy = (
                "name the fields `source` and `target`" if options.is_glossary else f"give {argument('source_lang')}"
            )
            log.warning("%s: reading %s into %s. For the other way, %s.", name, *pair, remedy)
            return dataclasses.replace(options, columns=pair)
    return None


def _no_sides_error(place: str, item: Mapping[str, Any], options: ReadOptions) -> UserError:
    if options.is_glossary:
        remedy = "Name two of its fields `source` and `target`"
    else:
        remedy = (
            f"If these are languages, name two with {language_arguments()}. "
            f"Otherwise, name two with {argument('columns')}"
        )
    wanted = "` and `".join(options.columns or SIDES)
    return UserError(f"{place}: it has no `{wanted}`, but {_list_fields(item)}. {remedy}.")


def _list_fields(item: Mapping[str, Any]) -> str:
    return ", ".join(itertools.islice(item, 20))[:400] or "no fields"


def _text_problem(value: Any) -> str:
    """Says why `value` cannot be a side, or returns ""."""
    if isinstance(value, str) and len(value) > reading.MAX_LINE_CHARACTERS:
        return f"is longer than the limit of {reading.MAX_LINE_CHARACTERS:,} characters"
    if isinstance(value, str) and not is_text(value):
        return "has half of a character (a lone surrogate), as where an emoji was cut"
    return "" if is_text(value) else "is not text"


def to_records(name: str, objects: Iterator[NumberedObject], fields: Sequence[str], unit: str) -> Iterator[Record]:
    """Yields the `fields` of each object. One that lacks a field gets a fault, unless all of the first ones do."""
    head = list(itertools.islice(objects, SAMPLE_ROWS))
    sample = [(number, item) for number, item in head if item is not None]
    if sample and not any(by_name(fields, list(item)) for _, item in sample):
        number, first = sample[0]
        raise UserError(
            f"{name}, {unit} {number}: it has {_list_fields(first)}, and needs {' and '.join(fields)}. "
            f"To read others, name them, as in {argument('config.data.fields', 'sentence,topic')}."
        )
    for number, item in itertools.chain(head, objects):
        if item is None or not (indices := by_name(fields, list(item))):
            yield Record([""] * len(fields), name, number, "" if item is None else "missing_field")
            continue
        values, place = list(item.values()), f"{name}, {unit} {number}"
        cells = [_to_cell(values[index], field, place) for field, index in zip(fields, indices, strict=True)]
        yield Record(cells, name, number)


def _to_cell(value: Any, field: str, place: str) -> str | list[str]:
    if value is None:
        return ""
    if isinstance(value, bool):
        return json.dumps(value)
    texts = value if isinstance(value, list) else [value]
    if not all(map(is_text, texts)):
        raise UserError(f"{place}: `{field}` is neither text nor a list of words. Correct it.")
    if sum(map(len, texts)) > reading.MAX_LINE_CHARACTERS:
        raise UserError(
            f"{place}: `{field}` is longer than the limit of {reading.MAX_LINE_CHARACTERS:,} characters. Split it."
        )
    return value

"""Finds the pairs in records whose fields have names, as those of JSON and Parquet have."""

import dataclasses
import itertools
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from nmt_jax.corpora import cell_kinds
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.corpora.columns import find_columns, is_numbering_title, is_side_title, language_columns, provenance_titles
from nmt_jax.corpora.delimited import MOST_COLUMNS, SAMPLE
from nmt_jax.corpora.json_records import NumberedRecord
from nmt_jax.errors import UserError
from nmt_jax.io import reading
from nmt_jax.records import SIDES, Example, is_text

log = logging.getLogger(__name__)


def keyed_examples(name: str, records: Iterator[NumberedRecord], options: ReadOptions, unit: str) -> Iterator[Example]:
    """`unit` is what the records' numbers count, "line" or "row". One that lacks a side's field has that fault."""
    flat_records = ((number, None if record is None else _flat(record, options)) for number, record in records)
    head = list(itertools.islice(flat_records, SAMPLE))
    sample = [(number, record) for number, record in head if record is not None]
    for number, record in head:
        if record and len(record) > MOST_COLUMNS:
            raise UserError(
                f"{name}, {unit} {number}: it has more than the limit of {MOST_COLUMNS:,} fields. "
                "Give each pair a record of its own."
            )
    passed_over = _fields_passed_over([record for _, record in sample], options)

    def labels_of(record: Mapping[str, Any]) -> tuple[str, ...]:
        return tuple(label for label in record if label not in passed_over) if passed_over else tuple(record)

    layouts = [labels_of(record) for _, record in sample]
    if layouts and not any(find_columns(labels, options) for labels in layouts):
        if not (in_order := _in_order(name, layouts, options)):
            raise _no_sides(f"{name}, {unit} {sample[0][0]}", sample[0][1], options)
        options = in_order
    for number, record in itertools.chain(head, flat_records):
        labels = labels_of(record) if record else ()
        if record is None or (columns := find_columns(labels, options)) is None:
            yield Example(dict.fromkeys(SIDES, ""), name, number, "" if record is None else "missing_field")
            continue
        texts = {}
        for side, column in zip(SIDES, columns, strict=True):
            value = record[labels[column]]
            texts[side] = "" if value is None else value
            if cause := _why_no_text(texts[side]):
                raise UserError(f"{name}, {unit} {number}: `{labels[column]}` {cause}. Give each side as one string.")
        yield Example(texts, name, number)


def _flat(record: Mapping[str, Any], options: ReadOptions) -> Mapping[str, Any]:
    """The fields inside Hugging Face's `translation`, if there is one. --columns may name those outside it too."""
    inner = next(
        (value for key, value in record.items() if key.lower() == "translation" and isinstance(value, dict)), None
    )
    if inner and options.columns:
        return {**record, **inner, **{f"translation.{key}": value for key, value in inner.items()}}
    return inner or record


def _fields_passed_over(sample: list[Mapping[str, Any]], options: ReadOptions) -> set[str]:
    """The fields whose names only look like a side's: an `id` of numbers, and a `source` that names a corpus."""
    if options.columns:
        return set()
    labels = {
        label for record in sample for label in record if is_side_title(label, options) or is_numbering_title(label)
    }
    columns = {label: [str(record.get(label)) for record in sample] for label in sorted(labels)}
    numbering = {label for label in filter(is_numbering_title, labels) if cell_kinds.are_numbers(columns[label])}
    return numbering | provenance_titles(columns)


def _in_order(name: str, layouts: list[tuple[str, ...]], options: ReadOptions) -> ReadOptions | None:
    """With no languages asked for, records that have just two are read from the first into the second."""
    if options.columns or options.source_lang or options.target_lang:
        return None
    for labels in layouts:
        columns = language_columns(labels)
        if len(columns) > 2:
            return None
        if len(columns) == 2:
            pair = labels[columns[0]], labels[columns[1]]
            remedy = "name the fields `source` and `target`" if options.is_glossary else "give --source_lang"
            log.warning("%s: reading %s into %s. For the other way, %s.", name, *pair, remedy)
            return dataclasses.replace(options, columns=pair)
    return None


def _no_sides(place: str, record: Mapping[str, Any], options: ReadOptions) -> UserError:
    remedy = "If these are languages, name two with --source_lang and --target_lang. Otherwise, name two with --columns"
    return UserError(
        f"{place}: it has no `{'` and `'.join(options.columns or SIDES)}`, but "
        f"{', '.join(itertools.islice(record, 20)) or 'no fields':.400}. "
        f"{'Name two of its fields `source` and `target`' if options.is_glossary else remedy}."
    )


def _why_no_text(value: Any) -> str:
    if isinstance(value, str) and len(value) > reading.MAX_LINE_CHARACTERS:
        return f"is longer than the limit of {reading.MAX_LINE_CHARACTERS:,} characters"
    return "" if is_text(value) else "is not text"

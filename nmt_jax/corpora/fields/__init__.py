"""Readers of declared fields, for the tasks other than translation. One file a format."""

from collections.abc import Iterator

from nmt_jax.corpora import files, sheets, tfds
from nmt_jax.corpora.aligned import Aligned
from nmt_jax.corpora.base import ReadOptions, Record
from nmt_jax.corpora.fields import conll, jsonl, sentences, tables
from nmt_jax.errors import UserError
from nmt_jax.io import paths, pipes, reading

_USUAL = {"language_model": ("text",), "classification": ("text", "label"), "tagging": ("words", "tags")}
_TAB_SEPARATED, _JSON = (".tsv", ".tab"), (".jsonl", ".ndjson", ".json")
_TABLES = (".csv", *sheets.SUFFIXES, *_TAB_SEPARATED)


def read_records(name: str, options: ReadOptions) -> Iterator[Record]:
    """A file of no known suffix has a line a text for a language model, columns for a tagger, or else is a table."""
    fields = options.fields or _USUAL[options.task]
    if name.startswith(tfds.PREFIX):
        return tfds.Tfds(name, options).records(fields)
    if files.is_several_files(name):
        return _aligned(name, options)
    name = reading.with_only_member(name)
    suffix = files.format_suffix(name)
    if suffix in _JSON:
        return jsonl.read(name, fields, options.encoding)
    if suffix == ".parquet":
        return jsonl.read_parquet(name, fields)
    if options.task == "tagging":
        if _is_table_of_sentences(name, suffix, options):
            return sentences.read(name, fields, options.encoding)
        return conll.read(name, options.fields, options.encoding)
    if options.task == "language_model" and suffix not in _TABLES and not options.fields:
        lines = enumerate(reading.read_lines(name, options.encoding), 1)
        return (Record([line], name, number) for number, line in lines)
    return tables.read(name, fields, options.encoding)


def _is_table_of_sentences(name: str, suffix: str, options: ReadOptions) -> bool:
    """Whether a tagger's file is a table, and not CoNLL columns."""
    with pipes.previewing():
        if suffix in _TAB_SEPARATED:
            return not conll.has_word_rows(name, options.encoding)
        if suffix != paths.plain_name(name).suffix:  # A pipe, whose name says nothing.
            fields = options.fields or _USUAL["tagging"]
            return tables.has_header(name, fields, options.encoding) and not conll.has_word_rows(name, options.encoding)
    return suffix in _TABLES


def _aligned(name: str, options: ReadOptions) -> Iterator[Record]:
    files.check_parts(name)
    parts = files.split_files(name)[0]
    if options.task == "language_model":
        raise UserError(f"{name}: a language model reads one file. Give one, or, to train on several, repeat --train.")
    if len(parts) > (3 if options.task == "classification" else 2):
        raise UserError(f"{name}: give the file of texts, then a comma, then the file of labels or tags.")
    return (Record(list(row.streams.values()), row.file, row.line) for row in Aligned(parts, options))

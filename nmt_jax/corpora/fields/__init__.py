"""Readers of declared fields, for the tasks other than translation. One file a format."""

from collections.abc import Iterator

from nmt_jax.corpora import tfds
from nmt_jax.corpora.aligned import Aligned
from nmt_jax.corpora.base import ReadOptions, Record
from nmt_jax.corpora.fields import conll, jsonl, sentences, tables
from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading

_USUAL = {"language_model": ("text",), "classification": ("text", "label"), "tagging": ("words", "tags")}
_TABLES, _JSON = (".csv", ".tsv", ".tab"), (".jsonl", ".ndjson", ".json")


def read_records(name: str, options: ReadOptions) -> Iterator[Record]:
    """A file of no known suffix has a line a text for a language model, columns for a tagger, or else is a table."""
    suffix, fields = paths.plain_name(name).suffix, options.fields or _USUAL[options.task]
    if name.startswith(tfds.PREFIX):
        return tfds.Tfds(name, options).records(fields)
    if "," in name and (paths.is_url(name) or not paths.path(name).exists()):
        return _aligned(name, options)
    if suffix in _JSON:
        return jsonl.read(name, fields, options.encoding)
    if options.task == "tagging":
        if suffix == ".csv" or (suffix in _TABLES and not conll.has_word_rows(name, options.encoding)):
            return sentences.read(name, fields, options.encoding)
        return conll.read(name, options.fields, options.encoding)
    if options.task == "language_model" and suffix not in _TABLES and not options.fields:
        return (
            Record([line], name, number) for number, line in enumerate(reading.read_lines(name, options.encoding), 1)
        )
    return tables.read(name, fields, options.encoding)


def _aligned(name: str, options: ReadOptions) -> Iterator[Record]:
    parts = [part.strip() for part in name.split(",")]
    if options.task == "language_model":
        raise UserError(f"{name}: a language model reads one file. For several, repeat --train.")
    if len(parts) > (3 if options.task == "classification" else 2) or not all(parts):
        raise UserError(f"{name}: give the file of texts, then a comma, then the file of labels or tags.")
    return (Record(list(row.streams.values()), row.file, row.line) for row in Aligned(parts, options))

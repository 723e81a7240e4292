"""`.txt`, and any file of no known format. What it holds depends on who asks: a table, lines of text, or CoNLL."""

from collections.abc import Iterator

from nmt_jax.corpora import conll, delimited
from nmt_jax.corpora.base import Format, ReadOptions, Record, RecordLayout
from nmt_jax.io import pipes, reading


def read_records(name: str, options: ReadOptions, layout: RecordLayout) -> Iterator[Record]:
    """Reads the file as `layout.plain_file` says, unless the options or a pipe's header show it to be a table."""
    if layout.plain_file == "lines" and not options.fields:
        lines = enumerate(reading.read_lines(name, options.encoding), 1)
        return (Record([line], name, number) for number, line in lines)
    if layout.plain_file == "conll" and not _is_piped_table(name, options, layout):
        return conll.read_sentences(name, options.fields, options.encoding)
    return delimited.read_records(name, options, layout)


def _is_piped_table(name: str, options: ReadOptions, layout: RecordLayout) -> bool:
    """Whether `name` is a pipe with no suffix that begins as a table does."""
    if not pipes.is_anonymous(name):
        return False
    with pipes.previewing():
        has_header = delimited.has_header(name, layout.fields(options), options.encoding)
        return has_header and not conll.looks_like_conll(name, options.encoding)


FORMAT = Format("text", (".txt",), delimited.read_tsv_pairs, read_records)

"""Reads corpora. `CorpusSpec` parses a CORPUS, and `read_pairs` or `read_records` streams it.

Each format has one module, and `formats.FORMATS` lists them.
"""

from nmt_jax.corpora.base import PAIR_LAYOUT, Corpus, ReadOptions, Record, RecordLayout
from nmt_jax.corpora.checks import with_checked_labels
from nmt_jax.corpora.python_rows import RowGenerator, corpus_names, generated_records
from nmt_jax.corpora.readers import read_languages, read_pairs, read_records
from nmt_jax.corpora.spec import PROBLEM_PREFIX, CorpusSpec, is_direction

__all__ = [
    "PAIR_LAYOUT",
    "PROBLEM_PREFIX",
    "Corpus",
    "CorpusSpec",
    "ReadOptions",
    "Record",
    "RecordLayout",
    "RowGenerator",
    "corpus_names",
    "generated_records",
    "is_direction",
    "read_languages",
    "read_pairs",
    "read_records",
    "with_checked_labels",
]

"""From the corpora that a config names to a run's data: opens any CORPUS, prepares it once, and caches the result."""

from nmt_jax.preparation.cache_keys import corpus_files
from nmt_jax.preparation.corpora import READING_KEYS, config_for_corpus, open_corpus
from nmt_jax.preparation.prepare import describe_changed_data, load_dataset, prepare_data

__all__ = [
    "READING_KEYS",
    "config_for_corpus",
    "corpus_files",
    "describe_changed_data",
    "load_dataset",
    "open_corpus",
    "prepare_data",
]

"""TEMPORARY."""

from nmt_jax.corpora import CorpusSpec
from nmt_jax.preparation import corpus_files as files_of  # noqa: F401


def is_published(name: str) -> bool:
    return CorpusSpec.parse(name).is_published

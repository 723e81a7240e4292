"""TEMPORARY."""

from nmt_jax.preparation.corpus_records import same_training_files, stored  # noqa: F401

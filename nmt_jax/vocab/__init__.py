"""Text to token ids and back, with one module for each kind of vocabulary.

To add a kind, subclass `Vocabulary` with a new `kind`, and import its module here.
"""

from nmt_jax.vocab import factored, imported, labels, multilingual, prompted, separate, subwords, words  # noqa: F401
from nmt_jax.vocab.base import TokenizerSpec, Vocabulary, load_vocabulary

__all__ = ["TokenizerSpec", "Vocabulary", "load_vocabulary"]

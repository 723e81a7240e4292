"""Moved to `tasks`."""

from nmt_jax.tasks.word_tokenizers import BUILT_IN, find, whole_words

__all__ = ["BUILT_IN", "find", "whole_words"]

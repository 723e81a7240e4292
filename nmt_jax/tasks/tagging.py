"""Tagging: one tag for each word, as in named-entity recognition."""

from __future__ import annotations

from collections.abc import Callable
from types import MappingProxyType
from typing import TYPE_CHECKING

from nmt_jax.config.layers import PartialConfig
from nmt_jax.config.schema import DataConfig, VocabConfig
from nmt_jax.corpora import Record, RecordLayout
from nmt_jax.metrics import matches
from nmt_jax.records import SOURCE, TARGET, WORD_JOINER, Example, Stream
from nmt_jax.tasks import word_tokenizers
from nmt_jax.tasks.base import CellTokenizer, unset
from nmt_jax.tasks.codecs import TaggerCodec
from nmt_jax.tasks.labels import LabelTask
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.learning import TrainingText, learn_label_vocabulary

if TYPE_CHECKING:
    from jaxtyping import Array, Float, Int


class Tagging(LabelTask):
    """Writes the tag of word i at target position i. In an encoded source, `WORD_JOINER` joins a word's tokens."""

    name = "tagging"
    required_settings = MappingProxyType(
        {**LabelTask.required_settings, **unset("data.cut_long"), "model.writes": "tags", "decode.length_ratio": 1.0}
    )
    default_epochs = 12
    record_layout = RecordLayout(("words", "tags"), (2,), "a list of words and a list of tags", plain_file="conll")
    codec_class = TaggerCodec
    metric_overrides = matches.TAG_METRICS

    def _check_model(self, config: PartialConfig) -> None:
        super()._check_model(config)
        self._require_of_architecture(config, "supports_tagging")

    def _example(self, record: Record, tokenizer: CellTokenizer) -> Example:
        words, tag_cell = tokenizer.words(record.cells[0]), record.cells[-1]
        tags = tag_cell.split() if isinstance(tag_cell, str) else word_tokenizers.whole_words(tag_cell)
        fault = record.fault
        if not fault and words and tags and (len(words) != len(tags) or "" in words or "" in tags):
            fault = "tag_count"
        return Example({SOURCE: " ".join(words), TARGET: " ".join(tags)}, record.file, record.line, fault)

    def learn_vocabulary(self, config: VocabConfig, text: TrainingText, data: DataConfig) -> Vocabulary:
        return learn_label_vocabulary(config, text, per_word=True)

    @property
    def decoder_input(self) -> Callable[[Array, Stream, Stream], Array]:
        return mean_word_encodings

    def labels_of(self, output: str) -> list[str]:
        return output.split()

    def _label_counts(self, source: Stream) -> Array:
        return (word_indices(source) * source.segments).max(axis=1)


def word_indices(source: Stream) -> Int[Array, "rows length"]:
    """Returns the index of each token's word, from 0 in each example. EOS counts as one more word."""
    import jax.numpy as jnp

    tokens = jnp.asarray(source.tokens)
    starts_word = (tokens != WORD_JOINER) & (jnp.roll(tokens, 1, axis=1) != WORD_JOINER) & (source.positions > 0)
    words_in_row = jnp.cumsum(starts_word, axis=1)
    example_starts = jnp.arange(tokens.shape[1]) - source.positions
    return words_in_row - jnp.take_along_axis(words_in_row, example_starts, axis=1)


def mean_word_encodings(
    encoded: Float[Array, "rows source embed"], source: Stream, target: Stream
) -> Float[Array, "rows target embed"]:
    """Returns, for each target position, the mean of the encoder's output over the word that is tagged there."""
    import jax.numpy as jnp

    from nmt_jax.models import ops

    in_word = jnp.equal(target.positions[:, :, None], word_indices(source)[:, None])
    in_word &= jnp.equal(target.segments[:, :, None], source.segments[:, None])
    in_word &= (source.tokens != WORD_JOINER)[:, None]
    return ops.dot(in_word / jnp.maximum(1, in_word.sum(-1, keepdims=True)), encoded, 0)

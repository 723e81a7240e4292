"""Language modelling: a decoder with no encoder learns running text, and completes prompts."""

from __future__ import annotations

from collections.abc import Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING

from nmt_jax.config.layers import PartialConfig
from nmt_jax.config.schema import Config, DataConfig, VocabConfig
from nmt_jax.corpora import Record, RecordLayout
from nmt_jax.data.tokens import Sequences
from nmt_jax.records import TARGET, Example
from nmt_jax.tasks.base import NO_TRANSLATION_OPTIONS, SHARED_VOCABULARY, CellTokenizer, Task, unset
from nmt_jax.tasks.codecs import LanguageModelCodec
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.learning import TrainingText, learn_monolingual_vocabulary

if TYPE_CHECKING:
    from jax import Array


class LanguageModel(Task):
    """Predicts each token of a text from those before it. An example has only a target."""

    name = "language_model"
    default_settings = MappingProxyType(
        {
            "train.metrics": ("perplexity", "word_perplexity"),
            "train.label_smoothing": 0.0,
            "decode.length_ratio": 0.0,
            "decode.length_margin": 128,
            "decode.temperature": 1.0,
        }
    )
    required_settings = MappingProxyType(
        {
            **NO_TRANSLATION_OPTIONS,
            **SHARED_VOCABULARY,
            **unset("model.writes", "data.cut_long"),
            "model.encoder_layers": 0,
        }
    )
    default_epochs = 12
    sides = (TARGET,)
    record_layout = RecordLayout(("text",), (1,), "one string", plain_file="lines")
    codec_class = LanguageModelCodec
    splits_long_text = True
    min_output_tokens = 0  # A prompt may be complete.
    metric_names = ("perplexity", "word_perplexity", "cross_entropy", "token_accuracy", "top5_accuracy")
    test_metrics = ("perplexity", "word_perplexity")
    has_reference_outputs = False

    def _check_model(self, config: PartialConfig) -> None:
        self._require_of_architecture(config, "supports_decoder_only")

    def _example(self, record: Record, tokenizer: CellTokenizer) -> Example:
        return Example({TARGET: tokenizer.text(record.cells[-1])}, record.file, record.line, record.fault)

    def learn_vocabulary(self, config: VocabConfig, text: TrainingText, data: DataConfig) -> Vocabulary:
        return learn_monolingual_vocabulary(config, text)

    def model_streams(self, encoded: Mapping[str, Sequences], config: Config) -> dict[str, Sequences]:
        """Splits the text into chunks of at most `data.max_length`, after joining its lines if `data.join_lines`."""
        text = encoded[TARGET].joined() if config.data.join_lines else encoded[TARGET]
        return {TARGET: text.in_chunks(config.data.max_length)}

    def prompt_lengths(self, config: Config, source_lengths: Array) -> Array:
        """Leaves out each prompt's EOS, since the model is to continue it."""
        return (source_lengths - 1).clip(0)

"""Translation, and any other task from text to text. With `model.prepend_input`, the decoder reads the source too."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from nmt_jax import streams
from nmt_jax.config.layers import PartialConfig
from nmt_jax.config.schema import Config, DataConfig, VocabConfig
from nmt_jax.corpora import PAIR_LAYOUT, Corpus, CorpusSpec, Record, read_pairs
from nmt_jax.data.tokens import Concatenated, Sequences
from nmt_jax.errors import UserError
from nmt_jax.metrics import COMMAND
from nmt_jax.records import SIDES, SOURCE, TARGET, Example, Stream
from nmt_jax.tasks.base import SHARED_VOCABULARY, CellTokenizer, Task, unset
from nmt_jax.text import placeholders
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.learning import TrainingText, learn_parallel_vocabulary

if TYPE_CHECKING:
    from jax import Array


class Translation(Task):
    """Writes a target text for a source text."""

    name = "translation"
    required_settings = unset("model.writes", "data.tokenizer", "data.join_lines")
    default_epochs = 40
    has_language_pair = True
    fits_length_ratio = True
    reads_fields = False
    record_layout = PAIR_LAYOUT
    uses_text_stages = True
    metric_names = (
        *("bleu", "chrf", "ter", "rouge2", "rougel", "accuracy"),
        *("perplexity", "word_perplexity", "cross_entropy", "token_accuracy", "top5_accuracy", COMMAND),
    )
    test_metrics = ("bleu", "chrf")
    is_scored_by_sacrebleu = True

    def _check_model(self, config: PartialConfig) -> None:
        if config.reads_prompt and config.data.cut_long:
            raise UserError("data.cut_long would cut the end off a prompt. Leave it out, and raise data.max_length.")
        if config.reads_prompt or config.stated("model.prepend_input"):
            setting = "model.name=prompted" if config.reads_prompt else "model.prepend_input"
            for name, required in SHARED_VOCABULARY.items():
                if config.stated(name, required) != required:
                    raise UserError(f"{setting} needs one vocabulary for both sides. Leave out {name}.")
        elif config.stated("model.encoder_layers") == 0:
            raise UserError("With model.encoder_layers=0, nothing reads the source. Set model.prepend_input=true too.")

    def is_symbolic(self, sources: Sequence[str]) -> bool:
        """Returns whether most `sources` have no words, as sums have none. The text stages would copy such lines."""
        return 2 * sum(map(placeholders.has_words, sources)) < len(sources)

    def read_examples(self, spec: CorpusSpec) -> Corpus:
        return read_pairs(spec)

    def _example(self, record: Record, tokenizer: CellTokenizer) -> Example:
        return Example(dict(zip(SIDES, map(str, record.cells), strict=True)), record.file, record.line, record.fault)

    def training_example(self, example: Example, config: DataConfig) -> Example:
        """With `data.placeholders`, puts `{0}`, `{1}` and so on in place of the example's placeholders and tags."""
        if not (config.placeholders and (spans := placeholders.find(example.source))):
            return example
        if streams.extra_streams_of(example.streams):  # Factors and alignments count the words as they are given.
            return example
        names = [SOURCE, *(name for name in example.streams if name != SOURCE)]
        texts = placeholders.mask(example.source, example.references)
        return dataclasses.replace(
            example, streams=dict(zip(names, texts, strict=True)), placeholders=[span.text for span in spans]
        )

    def learn_vocabulary(self, config: VocabConfig, text: TrainingText, data: DataConfig) -> Vocabulary:
        return learn_parallel_vocabulary(config, text, data.directions)

    def model_streams(self, encoded: Mapping[str, Sequences], config: Config) -> dict[str, Sequences]:
        sequences = super().model_streams(encoded, config)
        if config.model.prepend_input:
            sequences[TARGET] = Concatenated.from_parts(encoded[SOURCE], encoded[TARGET])
        return sequences if config.model.encoder_layers or config.model.reads_prompt else {TARGET: sequences[TARGET]}

    def longest_lengths(self, config: Config) -> tuple[int, int]:
        source, target = super().longest_lengths(config)
        return source, source + target if config.model.prepend_input else target

    def loss_mask(self, target: Stream, config: Config, eos: int, *, validation: bool) -> np.ndarray:
        """Marks the target tokens. The model also learns to predict a prepended source, but is not validated on it."""
        mask = super().loss_mask(target, config, eos, validation=validation)
        if not (validation and config.model.prepend_input):
            return mask
        # Sources and targets alternate in a row, and EOS closes each.
        is_eos = np.asarray(target.tokens) == eos
        return mask & ((np.cumsum(is_eos, axis=1) - is_eos) % 2 == 1)

    def prompt_lengths(self, config: Config, source_lengths: Array) -> Array | None:
        return source_lengths if config.model.prepend_input else None

    def can_align(self, config: Config) -> bool:
        return not (config.model.prepend_input or config.model.reads_prompt)

    def check_glossary(self) -> None:
        pass

    def check_shortlist(self, config: Config) -> None:
        if config.model.prepend_input:
            raise UserError("A shortlist does not work with model.prepend_input, which this model has.")
        if config.model.reads_prompt:
            raise UserError("A shortlist does not work with a decoder-only model, which this is. Leave it out.")

    def check_export(self, export_format: str) -> None:
        pass

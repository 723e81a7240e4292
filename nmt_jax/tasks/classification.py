"""Classification: one label for a text, or for a pair of texts."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from types import MappingProxyType
from typing import TYPE_CHECKING

import numpy as np

from nmt_jax.config.schema import DataConfig, VocabConfig
from nmt_jax.corpora import Record, RecordLayout, with_checked_labels
from nmt_jax.data.batches import BatchShape, batch_shape
from nmt_jax.data.tokens import Sequences
from nmt_jax.errors import UserError
from nmt_jax.records import SOURCE, TARGET, Example, Stream
from nmt_jax.tasks.base import CellTokenizer
from nmt_jax.tasks.codecs import ClassifierCodec
from nmt_jax.tasks.labels import LabelTask
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.learning import TrainingText, learn_label_vocabulary

if TYPE_CHECKING:
    from jax import Array


class Classification(LabelTask):
    """Writes one label. In an example's source, a tab separates the two texts of a pair."""

    name = "classification"
    default_settings = MappingProxyType({**LabelTask.default_settings, "data.cut_long": True, "decode.beam": 1})
    required_settings = MappingProxyType(
        {**LabelTask.required_settings, "model.writes": "label", "decode.length_ratio": 0.0}
    )
    default_epochs = 8
    record_layout = RecordLayout(("text", "label"), (2, 3), "one or two strings and a label", allows_integers=True)
    codec_class = ClassifierCodec
    batch_side = SOURCE

    def _check_records(self, records: Iterable[Record]) -> Iterable[Record]:
        return with_checked_labels(records)

    def _example(self, record: Record, tokenizer: CellTokenizer) -> Example:
        *cells, label = record.cells
        if isinstance(label, list):
            raise UserError(f"{record.file}, line {record.line}: the label is a list. Give each text one label.")
        texts = [tokenizer.text(cell).replace("\t", " ").strip() for cell in cells]
        source = "\t".join(texts) if all(texts) else ""
        return Example({SOURCE: source, TARGET: " ".join(label.split())}, record.file, record.line, record.fault)

    def learn_vocabulary(self, config: VocabConfig, text: TrainingText, data: DataConfig) -> Vocabulary:
        return learn_label_vocabulary(config, text, per_word=False)

    def cut_inputs(self, encoded: Mapping[str, Sequences], max_length: int, eos: int) -> dict[str, Sequences]:
        return {**encoded, SOURCE: encoded[SOURCE].cut(max_length, eos)}

    def batch_shape(self, lengths: np.ndarray, batch_tokens: int) -> BatchShape:
        """Gives the source the `batch_tokens`, and the target room for the labels of a row of short sources."""
        rows, (target_length, source_length) = batch_shape(lengths[:, ::-1], batch_tokens)
        return BatchShape(rows, (source_length, 2 * math.ceil(0.7 * target_length + 1)))

    def labels_of(self, output: str) -> list[str]:
        return [" ".join(output.split())]

    def _label_counts(self, source: Stream) -> Array:
        import jax.numpy as jnp

        return jnp.ones(len(source.tokens), jnp.int32)

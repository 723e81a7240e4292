"""What classification and tagging share: the decoder writes labels, each of which is one token."""

from __future__ import annotations

import abc
import logging
from collections.abc import Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING

from nmt_jax.config.layers import PartialConfig
from nmt_jax.config.schema import Config
from nmt_jax.data.tokens import Sequences
from nmt_jax.errors import UserError, argument
from nmt_jax.metrics import COMMAND
from nmt_jax.records import SOURCE, TARGET, Example, SpecialIds, Stream
from nmt_jax.tasks.base import NO_TARGET_VOCABULARY, NO_TRANSLATION_OPTIONS, Task, unset

if TYPE_CHECKING:
    from jax import Array

    from nmt_jax.data.store import PreparedData
    from nmt_jax.search.scorer import Scorer

log = logging.getLogger(__name__)


class LabelTask(Task):
    """A task whose target vocabulary is a set of labels, and whose source fixes how many labels an output has."""

    default_settings = MappingProxyType(
        {"train.metrics": ("accuracy", "f1"), "train.label_smoothing": 0.0, "model.decoder_layers": 1}
    )
    required_settings = MappingProxyType(
        {
            **NO_TRANSLATION_OPTIONS,
            **unset("data.join_lines"),
            **NO_TARGET_VOCABULARY,
            "decode.length_penalty": 0.0,
            "decode.length_margin": 2,
        }
    )
    sizing_side = SOURCE
    writes_free_text = False
    metric_names = ("accuracy", "f1", "cross_entropy", COMMAND)
    test_metrics = ("accuracy", "f1")

    @abc.abstractmethod
    def _label_counts(self, source: Stream) -> Array:
        """Returns how many labels to write for each row of a batch that has one example a row."""

    def has_source_table(self, config: Config | PartialConfig) -> bool:
        return True

    def check_sizable_without_data(self) -> None:
        raise UserError(f"`compile` reads no data, so it cannot size data.task={self.name}, whose labels it lacks.")

    def check_targets(self, prepared: PreparedData, dev_targets: Sequences, dev: Sequence[Example]) -> None:
        unknown = prepared.vocab.special.unknown
        assert unknown is not None
        if place := prepared.first_place_of(unknown, TARGET):
            raise UserError(
                f"{place} has a label that {argument('init')} or the prepared folder lacks. Train a new model for it."
            )
        if unseen := [example for example, ids in zip(dev, dev_targets, strict=True) if unknown in ids]:
            log.warning(
                "Validation data: %d examples have a label that the training data lacks; the first is at %s.",
                len(unseen),
                unseen[0].place,
            )

    def wrap_scorer(self, scorer: Scorer, special: SpecialIds, source: Stream) -> Scorer:
        from nmt_jax.search.processors import FixedLength

        return FixedLength(scorer, special, self._label_counts(source))

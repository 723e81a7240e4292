"""What this package needs to know of a task. `tasks.Task` implements it, and documents each member."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, ClassVar, Protocol

if TYPE_CHECKING:
    from nmt_jax.config.schema import Config, DataConfig, VocabConfig
    from nmt_jax.data.store import PreparedData
    from nmt_jax.data.tokens import Sequences
    from nmt_jax.records import Example
    from nmt_jax.vocab import Vocabulary
    from nmt_jax.vocab.learning import TrainingText


class DataTask(Protocol):
    name: ClassVar[str]
    sides: ClassVar[tuple[str, ...]]
    sizing_side: ClassVar[str]
    has_language_pair: ClassVar[bool]
    splits_long_text: ClassVar[bool]

    def learn_vocabulary(self, config: VocabConfig, text: TrainingText, data: DataConfig) -> Vocabulary: ...

    def check_targets(self, prepared: PreparedData, dev_targets: Sequences, dev: Sequence[Example]) -> None: ...

    def cut_inputs(self, encoded: Mapping[str, Sequences], max_length: int, eos: int) -> dict[str, Sequences]: ...

    def model_streams(self, encoded: Mapping[str, Sequences], config: Config) -> dict[str, Sequences]: ...

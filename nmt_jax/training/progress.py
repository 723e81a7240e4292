"""How far a run has come, and which of its models is the best by each metric."""

import dataclasses
from collections.abc import Mapping, Sequence

from nmt_jax.metrics import METRICS


@dataclasses.dataclass
class Progress:
    """The counts that each checkpoint saves, under the names of these fields."""

    step: int = 0
    best_step: int = 0  # By the first metric. With `best_scores`, 0 means the parent of a fine-tuning run.
    best_scores: dict[str, float] = dataclasses.field(default_factory=dict)
    best_loss: float = 0.0
    stale: int = 0  # Validations since the best of the trained models.
    skipped: int = 0  # Steps whose loss or gradient was not finite.
    skipped_in_a_row: int = 0
    plateaus: int = 0  # How often a `plateau` schedule has lowered the rate.
    records: dict[str, list[float]] = dataclasses.field(default_factory=dict)  # The other metrics' best `_rank_key`.
    parent_scores: dict[str, float] = dataclasses.field(default_factory=dict)  # Those of step 0, in fine-tuning.
    runner_up: list[float] = dataclasses.field(default_factory=list)  # The best `_rank_key` behind the parent's.

    @property
    def parent_is_best(self) -> bool:
        """Whether this run fine-tunes a model, and no step has beaten that yet."""
        return bool(self.parent_scores) and self.best_step == 0

    def add_validation(
        self, metric_names: Sequence[str], scores: dict[str, float], loss: float, plateau_patience: int
    ) -> list[str]:
        """Records the validation of this step, and returns the metrics by which it is the best so far."""
        first, *rest = metric_names
        improved, rank = [], _rank_key(first, scores, loss)
        if self.step == 0:
            self.parent_scores = scores
        if not self.best_scores or rank > _rank_key(first, self.best_scores, self.best_loss):
            self.best_step, self.best_scores, self.best_loss, self.stale = self.step, scores, loss, 0
            improved.append(first)
        elif self.parent_is_best and rank > self.runner_up:  # Scores often dip at first. A run that recovers goes on.
            self.runner_up, self.stale = rank, 0
        else:
            self.stale += 1
            if self.stale % plateau_patience == 0:
                self.plateaus += 1
        for name in rest:
            if name not in self.records or _rank_key(name, scores, loss) > self.records[name]:
                self.records[name] = _rank_key(name, scores, loss)
                improved.append(name)
        return improved

    def out_of_patience(self, patience: int) -> bool:
        """Returns whether early stopping ends the run. A `patience` of 0 never does."""
        return 0 < patience <= self.stale


def _rank_key(metric_name: str, scores: Mapping[str, float], loss: float) -> list[float]:
    """Returns a value that is greater for a better model. A lower loss breaks a tie."""
    score = scores[metric_name]
    return [-score if METRICS[metric_name].lower_is_better else score, -loss]

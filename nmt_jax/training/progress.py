"""How far a run has come, and which of its models is the best by each score."""

import dataclasses
from collections.abc import Sequence

from nmt_jax.config.schema import LOWER_IS_BETTER


@dataclasses.dataclass
class Progress:
    """Saved with each checkpoint."""

    step: int = 0
    best_step: int = 0  # By the first metric.
    best_scores: dict[str, float] = dataclasses.field(default_factory=dict)
    best_loss: float = 0.0
    stale: int = 0  # Validations since the best.
    skipped: int = 0  # Steps whose loss or gradient was not finite.
    skipped_in_a_row: int = 0
    plateaus: int = 0
    records: dict[str, list[float]] = dataclasses.field(default_factory=dict)  # The other metrics' best `_merit`.

    def consider(self, names: Sequence[str], scores: dict[str, float], loss: float, plateau: int) -> list[str]:
        """Takes this step's validation, and returns the metrics by which it is the best. A lower loss breaks a tie.

        Each `plateau` validations that are no better by the first count as one plateau.
        """
        first, *others = names
        found = [name for name in others if name not in self.records or _merit(name, scores, loss) > self.records[name]]
        self.records |= {name: _merit(name, scores, loss) for name in found}
        if not self.best_step or _merit(first, scores, loss) > _merit(first, self.best_scores, self.best_loss):
            self.best_step, self.best_scores, self.best_loss, self.stale = self.step, scores, loss, 0
            return [first, *found]
        self.stale += 1
        self.plateaus += self.stale % plateau == 0
        return found

    def out_of_patience(self, patience: int) -> bool:
        return 0 < patience <= self.stale


def _merit(name: str, scores: dict[str, float], loss: float) -> list[float]:
    return [-scores[name] if name in LOWER_IS_BETTER else scores[name], -loss]

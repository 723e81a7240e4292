"""How far a run has come, and which of its models is the best."""

import dataclasses

from nmt_jax.config.schema import PERPLEXITIES


@dataclasses.dataclass
class Progress:
    """Saved with each checkpoint."""

    step: int = 0
    best_step: int = 0
    best_scores: dict[str, float] = dataclasses.field(default_factory=dict)
    best_loss: float = 0.0
    stale: int = 0  # Validations since the best.
    skipped: int = 0  # Steps whose loss or gradient was not finite.
    skipped_in_a_row: int = 0

    def consider(self, scores: dict[str, float], loss: float) -> bool:
        """Takes this step's validation, and says whether it is the best by the first score, then the loss."""
        first = next(iter(scores))
        sign = -1 if first in PERPLEXITIES else 1
        best = not self.best_step or (sign * scores[first], -loss) > (sign * self.best_scores[first], -self.best_loss)
        if best:
            self.best_step, self.best_scores, self.best_loss = self.step, scores, loss
        self.stale = 0 if best else self.stale + 1
        return best

    def out_of_patience(self, patience: int) -> bool:
        return 0 < patience <= self.stale

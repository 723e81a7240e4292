"""How far a run has come, and which of its models is the best."""

import dataclasses


@dataclasses.dataclass
class Progress:
    """Saved with each checkpoint."""

    step: int = 0
    best_step: int = 0
    best_bleu: float = 0.0
    best_loss: float = 0.0
    stale: int = 0  # Validations since the best.
    skipped: int = 0  # Steps whose loss or gradient was not finite.
    skipped_in_a_row: int = 0

    def consider(self, bleu: float, loss: float) -> bool:
        """Takes the validation of the present step, and says whether it is the best. The loss breaks a tie."""
        best = not self.best_step or (bleu, -loss) > (self.best_bleu, -self.best_loss)
        if best:
            self.best_step, self.best_bleu, self.best_loss = self.step, bleu, loss
        self.stale = 0 if best else self.stale + 1
        return best

    def out_of_patience(self, patience: int) -> bool:
        return 0 < patience <= self.stale

"""Tells of training in a team's terms. The trainer's own account, with its config keys, stays in train.log."""

import logging
import re
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from nmt_jax.errors import argument
from nmt_jax.training.callback import Callback, Record

if TYPE_CHECKING:
    from nmt_jax.training.trainer import Trainer

log = logging.getLogger(__name__)

_TECHNICAL = tuple(f"nmt_jax.{name}" for name in ("training", "preparation", "data", "vocab", "corpora.tally"))
_WHERE_TEXT_IS_KEPT = "nmt_jax.preparation.cache"
_SECONDS_BETWEEN_LINES = 60


class PlainMessages(logging.Filter):
    """For a console: drops the trainer's notes, among them scores of a quicker search, and rewords its warnings."""

    def __init__(self, reword: Callable[[str], str]) -> None:
        super().__init__()
        self._reword = reword

    def filter(self, record: logging.LogRecord) -> bool:
        if not record.name.startswith(_TECHNICAL) or record.name == _WHERE_TEXT_IS_KEPT:
            return True
        if record.levelno >= logging.WARNING:
            record.msg, record.args = self._reword(record.getMessage()), None
        return record.levelno >= logging.WARNING


class ProgressLines(Callback):
    """Says how far training has come."""

    def on_train_begin(self, trainer: "Trainer") -> None:
        self._last_line_time = time.monotonic()
        if trainer.step:
            log.info("Resuming at step %d of %d.", trainer.step, trainer.control.total_steps)
        else:
            log.info("Training has begun. If it is stopped, the same command goes on from where it was.")

    def on_log(self, trainer: "Trainer", record: Record) -> None:
        if time.monotonic() > self._last_line_time + _SECONDS_BETWEEN_LINES:
            log.info("Training is %d%% done.", 100 * trainer.step // trainer.control.total_steps)
            self._last_line_time = time.monotonic()


def reword(message: str, verse_at: Callable[[str, int], str]) -> str:
    """Returns a message of the trainer without config keys. `verse_at` names a line of `train` or of `dev`."""
    message = re.sub(r" \(see [a-z_.]+\)", "", message).replace("train.minutes", argument("minutes"))
    if message.startswith("No step scored better"):
        return "Training has not made the parent any better on your text, so the parent drafts as it is."
    message = message.replace("init.model", "the parent")
    message = message.replace("Training data: dropped", "Left out of training:").replace(
        " with a side", " verse(s) with a side"
    )
    line = r"(?<=\bat ).*?[/\\](train|dev)\.(?:src|trg)\.txt:(\d+)"
    return re.sub(line, lambda match: verse_at(match[1], int(match[2])) or match[0], message)

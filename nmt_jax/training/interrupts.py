"""Turns Ctrl-C and SIGTERM into a checkpoint, so that an interrupted run loses no step."""

import logging
import signal
import threading
from typing import Any

from nmt_jax.parallel import hosts
from nmt_jax.training.callback import Callback
from nmt_jax.training.trainer import Trainer

log = logging.getLogger(__name__)


class SaveOnSignal(Callback):
    """Interrupts the run on all hosts once any of them has had a signal.

    A second Ctrl-C acts at once. A second SIGTERM does not, because a scheduler may well send two. It is the first
    callback, so its handlers stay until the last save has ended.
    """

    def __init__(self) -> None:
        self._has_signal = False
        self._any_host_has_signal = hosts.SharedFlag()
        self._previous_handlers: dict[int, Any] = {}

    def on_train_begin(self, trainer: Trainer) -> None:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                self._previous_handlers[number] = signal.signal(number, self._handle)

    def on_step_begin(self, trainer: Trainer) -> None:
        if self._has_signal:
            self._any_host_has_signal.set()

    def on_step_end(self, trainer: Trainer) -> None:
        if self._has_signal or self._any_host_has_signal.is_set():
            log.info("Saving step %d. The same command goes on from there.", trainer.step)
            trainer.control.interrupt = True

    def on_train_end(self, trainer: Trainer) -> None:
        for number, handler in self._previous_handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _handle(self, number: int, _frame: object) -> None:
        if self._has_signal and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._has_signal = True

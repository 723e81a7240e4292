"""Holds back Ctrl-C and SIGTERM until the run has saved its state."""

import signal
import threading
from typing import Any

from nmt_jax.parallel import hosts


class Interrupts:
    """Notes a signal to any host. A second Ctrl-C acts at once; a scheduler may well send SIGTERM twice."""

    def __init__(self) -> None:
        self.obeyed = False  # Set by the loop when all hosts stop.
        self._asked, self._alarm = False, hosts.Alarm()
        self._before: dict[int, Any] = {}

    def pass_on(self) -> None:
        """Every host calls this at each step."""
        if self._asked:
            self._alarm.ring()

    def anywhere(self) -> bool:
        return self._alarm.has_rung()

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, kind: type[BaseException] | None = None, *_: object) -> None:
        self._restore()
        if self.obeyed and kind is None:
            raise KeyboardInterrupt

    def _note(self, number: int, _: object) -> None:
        if self._asked and number == signal.SIGINT:
            raise KeyboardInterrupt
        self._asked = True

    def _restore(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

"""Holds back Ctrl-C and SIGTERM until the run has saved its state."""

import signal
import threading
from typing import Any


class Interrupts:
    """`asked` turns true at the first signal. A second one acts at once."""

    def __init__(self) -> None:
        self.asked = False
        self._before: dict[int, Any] = {}

    def __enter__(self) -> "Interrupts":
        if threading.current_thread() is threading.main_thread():
            self._before = {number: signal.signal(number, self._note) for number in (signal.SIGINT, signal.SIGTERM)}
        return self

    def __exit__(self, kind: type[BaseException] | None = None, *_: object) -> None:
        self._restore()
        if self.asked and kind is None:
            raise KeyboardInterrupt

    def _note(self, *_: object) -> None:
        self.asked = True
        self._restore()

    def _restore(self) -> None:
        for number, handler in self._before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)

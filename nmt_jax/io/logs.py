"""Leaves a Python caller's logging as it was."""

import contextlib
import logging
from collections.abc import Iterator


@contextlib.contextmanager
def preserve_root_logger() -> Iterator[None]:
    """Orbax logs through absl, which configures the root logger if that has no handler."""
    if logging.root.handlers or not logging.lastResort:
        yield
        return
    logging.root.addHandler(logging.lastResort)
    try:
        yield
    finally:
        logging.root.removeHandler(logging.lastResort)

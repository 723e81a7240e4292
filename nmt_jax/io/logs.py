"""Leaves a Python caller's logging as it was."""

import contextlib
import logging
from collections.abc import Iterator


@contextlib.contextmanager
def preserve_root_logger() -> Iterator[None]:
    """Stops absl, through which Orbax logs, from configuring a root logger that has no handler."""
    if logging.root.handlers or not logging.lastResort:
        yield
        return
    logging.root.addHandler(logging.lastResort)
    try:
        yield
    finally:
        logging.root.removeHandler(logging.lastResort)

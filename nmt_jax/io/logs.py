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


@contextlib.contextmanager
def silenced_readers() -> Iterator[None]:
    """Keeps corpus readers from logging how they understand a file, for one that is only probed or is read again."""
    logger = logging.getLogger("nmt_jax.corpora")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)

"""Helpers for tests that register or read problems."""

import contextlib
import json

import pytest

from nmt_jax import problems
from nmt_jax.tasks import word_tokenizers


@contextlib.contextmanager
def isolated_problems(without=""):
    """Forgets the problems and tokenizers that the block registers. The block does not see the problem `without`."""
    with pytest.MonkeyPatch.context() as patch:
        for owner, attribute in ((problems.PROBLEMS, "_entries"), (word_tokenizers, "_PROBLEM_TOKENIZERS")):
            entries = {name: entry for name, entry in getattr(owner, attribute).items() if name != without}
            patch.setattr(owner, attribute, entries)
        yield


def read(cli, *arguments):
    """The texts of each example that `nmt-jax read` prints."""
    return [tuple(json.loads(line).values()) for line in cli("read", *arguments).out.splitlines()]

"""Named data sets, with their splits, task and settings. A split is read as the CORPUS `problem:NAME:SPLIT`."""

from nmt_jax.problems import generated, published
from nmt_jax.problems.registry import PROBLEMS, Problem, register, registered, require
from nmt_jax.problems.splits import (
    Split,
    config_layer,
    corpora_of,
    languages_of,
    standard_direction,
    with_direction,
)

__all__ = [
    "PROBLEMS",
    "Problem",
    "Split",
    "config_layer",
    "corpora_of",
    "languages_of",
    "register",
    "registered",
    "require",
    "standard_direction",
    "with_direction",
]

for _problem in (*published.PROBLEMS, *generated.PROBLEMS):
    register(_problem, __file__)

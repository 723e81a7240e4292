"""Named tasks: their corpora, splits and settings. A split is read as the CORPUS `problem:NAME:SPLIT`."""

from nmt_jax.problems import generated, published
from nmt_jax.problems.registry import Problem, register, registered
from nmt_jax.problems.splits import PREFIX, Split, corpora_of, languages_of, settings_of

__all__ = ["PREFIX", "Problem", "Split", "corpora_of", "languages_of", "register", "registered", "settings_of"]

for _problem in (*published.PROBLEMS, *generated.PROBLEMS):
    register(_problem)

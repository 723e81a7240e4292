"""Chooses the test sets of an evaluation: the user's, or else those of the model's run or of a problem."""

import logging
from collections.abc import Sequence

from nmt_jax import problems
from nmt_jax.checkpoints import pretrained
from nmt_jax.checkpoints.load import open_model
from nmt_jax.config.layers import Layers, PartialConfig
from nmt_jax.config.schema import ProblemConfig
from nmt_jax.corpora import CorpusSpec
from nmt_jax.errors import UserError, argument
from nmt_jax.evaluation.run_corpora import agrees
from nmt_jax.evaluation.runs import Run, runs_of
from nmt_jax.io import paths
from nmt_jax.records import Direction

log = logging.getLogger(__name__)


def choose_tests(tests: Sequence[str], models: Sequence[str], direction: Direction, layers: Layers) -> list[str]:
    """Returns a CORPUS for each test set. A problem's split gives one for each of its corpora.

    `tests`, `direction` and `layers` are what the user has stated, and each may be empty.
    """
    names = tests or _default_tests(models, layers)
    specs = list(dict.fromkeys(spec for name in names for spec in _each_corpus(CorpusSpec.parse(name))))
    matching = [spec for spec in specs if agrees(direction, Direction(*problems.languages_of(spec)))]
    if matching and not tests:  # The languages choose among the tests of a multilingual run.
        return list(map(str, matching))
    for spec in specs:
        if spec not in matching:
            log.warning(
                "%s is named for other languages than %s and %s say.",
                spec,
                argument("source_lang"),
                argument("target_lang"),
            )
    return list(map(str, specs))


def _default_tests(models: Sequence[str], layers: Layers) -> list[str]:
    """Returns the tests of the first run among `models` that has any, or else those of the user's problem."""
    for run in runs_of(models):
        if tests := _tests_of_run(run, layers):
            return tests
    problem = layers.partial().problem
    if problem.name and (tests := problems.corpora_of(problem, "test")):
        return tests
    for model in models:
        if not model.startswith(pretrained.PREFIX) and not paths.path(model).exists():
            open_model(model)  # It says what is wrong with the name, which is the likelier mistake.
    raise UserError(f"There is no test set. Give {argument('test', 'SOURCE,REFERENCE')}, or a problem that has one.")


def _tests_of_run(run: Run, layers: Layers) -> list[str]:
    """Returns the run's test corpora, its problem's test split or its held-out test, unless another problem is named.

    A config file may be given only to register a problem, so it counts for less than what overrides it.
    """
    trained, stated, overridden = run.config.problem, layers.partial().problem, PartialConfig(layers.flags).problem
    requested = overridden.name if trained.name else stated.name
    if requested and requested != trained.name:
        return []
    if run.tests and not (trained.name and overridden.path):
        return [run.locate(test) for test in run.tests]
    if trained.name:
        folder = stated.path if stated.name in ("", trained.name) else overridden.path
        if "problem.path" not in layers.flags and folder in ("", trained.path):
            folder = run.problem_folder()
        if tests := problems.corpora_of(ProblemConfig(trained.name, folder), "test"):
            return tests
    return run.held_out_tests()


def _each_corpus(spec: CorpusSpec) -> list[CorpusSpec]:
    if not spec.is_problem or spec.direction:
        return [spec]
    return [CorpusSpec(name) for name in problems.Split.from_spec(spec).corpus_names()] or [spec]

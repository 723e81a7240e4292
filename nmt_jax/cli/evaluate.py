"""`nmt-jax evaluate`."""

import argparse
import dataclasses
import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from nmt_jax import problems
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.cli import comparisons
from nmt_jax.cli import flags as shared
from nmt_jax.cli.output import json_line
from nmt_jax.cli.overwriting import refuse_overwriting
from nmt_jax.config.schema import METRICS, OUTPUT_METRICS, Config, DataConfig, Settings
from nmt_jax.corpora import is_several_files
from nmt_jax.errors import UserError
from nmt_jax.evaluation import run_corpora
from nmt_jax.evaluation.comparison import System
from nmt_jax.evaluation.evaluator import Evaluator
from nmt_jax.evaluation.run_corpora import ResolvedCorpus, Run
from nmt_jax.inference.backends.base import SearchOptions
from nmt_jax.inference.windows import in_windows
from nmt_jax.io import paths, url_secrets
from nmt_jax.parallel import hosts
from nmt_jax.records import Direction
from nmt_jax.tasks import kinds

if TYPE_CHECKING:
    from nmt_jax.inference.engine import Engine

log = logging.getLogger(__name__)

Row = dict[str, Any]
Evaluations = dict[str, Evaluator]  # By the name of the test set, as the first system read it.


def add_flags(parser: shared.Parser) -> None:
    shared.add_model(parser, required=False, all_steps=True)
    parser.add_argument(
        "--hypotheses",
        action="append",
        type=url_secrets.redact,
        metavar="FILE",
        help="translations to score, in place of a model's; repeat to compare",
    )
    parser.add_argument(
        "--compare", action="store_true", help="score each --model by itself, beside the settings in which they differ"
    )
    parser.add_argument(
        "--report", metavar="FILE.html", help="a page with scores by length, and the sentences that differ most"
    )
    parser.add_argument(
        "--test",
        action="append",
        type=url_secrets.redact,
        metavar="CORPUS",
        help=f"SOURCE,REF1,REF2 or {shared.CORPUS}; repeatable (default: the run's or the problem's)",
    )
    shared.add_problems(parser)
    parser.add_argument("--json", action="store_true", help="print a JSON object for each checkpoint and test set")
    shared.add_reading(parser)
    shared.add_decoding(parser)
    shared.add_ensemble(parser)
    shared.add_hosts(parser)


def run(flags: argparse.Namespace) -> None:
    if bool(flags.model) == bool(flags.hypotheses):
        raise UserError("Give either --model, to translate the test set, or --hypotheses, a file of translations.")
    settings = shared.load_problems(flags, (*shared.READING_KEYS, "problem.path", "train.metrics"))
    if flags.report and paths.plain_name(flags.report).suffix not in (".html", ".htm"):
        raise UserError(f"--report={flags.report} is a page. Give a name that ends in .html.")
    if flags.compare and flags.weights:
        raise UserError("--weights is for an ensemble, and --compare scores each model by itself. Give only one.")
    if flags.model:
        from nmt_jax.cli import engines

        engines.join_hosts(flags)
    tests = hosts.from_primary(lambda: _test_sets(flags, settings))
    if flags.report:
        inputs = *tests, *(flags.hypotheses or ())
        hosts.from_primary(lambda: refuse_overwriting(flags.report, *inputs, models=flags.model or (), flag="--report"))
    evaluations: Evaluations = {}
    systems = (_of_models if flags.model else _of_hypotheses)(flags, tests, settings, evaluations)
    if flags.compare or flags.report or len(flags.hypotheses or ()) > 1:
        comparisons.show(flags, list(systems), evaluations)
    elif flags.json:
        for system in systems:
            print(json_line(system.row), flush=True)
    else:
        _print_table((system.row for system in systems), len(tests))


def _print_table(rows: Iterator[Row], test_count: int) -> None:
    first_rows = list(itertools.islice(rows, test_count))
    titles = {name: f"{title:>6}" for name, title in METRICS.items() if name in first_rows[0]}
    if "signature" in first_rows[0]:
        for title, key in (("BLEU", "signature"), ("chrF", "chrf_signature")):
            print(*(f"{title}: {text}" for text in dict.fromkeys(row[key] for row in first_rows)), sep="\n")
        print()
    header = [f"{'step':>8}", *titles.values()]
    if test_count > 1:
        header.append(" test")
    print(*header)
    for row in itertools.chain(first_rows, rows):
        cells = [f"{row['step'] or '-':>8}", *(f"{row[name]:{len(title)}.1f}" for name, title in titles.items())]
        if test_count > 1:
            cells.append(" " + "  ".join(row[key] for key in ("direction", "test") if key in row))
        print(*cells, flush=True)


def _test_sets(flags: argparse.Namespace, settings: Settings) -> list[str]:
    """The name of each test set. A problem's split gives one for each of its corpora."""
    names = flags.test or _default_tests(flags, settings)
    tests = list(dict.fromkeys(test for name in names for test in _each_direction(name)))
    asked = shared.direction(flags)
    fitting = [test for test in tests if run_corpora.agrees(asked, Direction(*problems.languages_of(test)))]
    if fitting and not flags.test:  # The languages choose among the tests of a multilingual run.
        return fitting
    for test in tests:
        if test not in fitting:
            log.warning("%s is named for other languages than --source_lang and --target_lang say.", test)
    return tests


def _default_tests(flags: argparse.Namespace, settings: Settings) -> list[str]:
    """Those of the first run among the models that has any, or else those of the problem that the user names."""
    for run in run_corpora.runs_of(flags.model or ()):
        if tests := _tests_of_run(run, flags.overrides, settings):
            return tests
    if settings.get("problem.name") and (tests := problems.corpora_of(settings, "test")):
        return tests
    raise UserError("There is no test set. Give --test=SOURCE,REFERENCE, or a problem that has one.")


def _tests_of_run(run: Run, overrides: Settings, settings: Settings) -> list[str]:
    """The run's `--test`, its problem's test split or its held-out test, unless the user names another problem."""
    problem = run.settings.get("problem.name", "")
    if (overrides if problem else settings).get("problem.name", problem) != problem:
        return []
    if run.tests and not (problem and "problem.path" in overrides):
        return [run.locate(test) for test in run.tests]
    if problem:
        path_settings = settings if settings.get("problem.name", problem) == problem else overrides
        folder = path_settings.get("problem.path", "")
        if "problem.path" not in overrides and folder in ("", run.settings.get("problem.path")):
            folder = run.problem_folder()
        if tests := problems.corpora_of({"problem.name": problem, "problem.path": folder}, "test"):
            return tests
    return run.held_out_tests()


def _each_direction(name: str) -> list[str]:
    return (name.startswith(problems.PREFIX) and problems.Split.named(name).each()) or [name]


def _resolve(flags: argparse.Namespace, settings: Settings, test: str, models: Sequence[str]) -> ResolvedCorpus:
    defaults = shared.reading_settings(settings)
    return run_corpora.resolve(test, models, shared.direction(flags), shared.reading_flags(flags), defaults)


def _of_hypotheses(
    flags: argparse.Namespace, tests: list[str], settings: Settings, evaluations: Evaluations
) -> Iterator[System]:
    test = tests[0]
    if len(tests) > 1:
        raise UserError(f"--hypotheses is for one test set, and there are {len(tests)}. Give one, as in --test={test}.")
    if flags.glossary:
        raise UserError("--glossary steers a model's search, and --hypotheses are translated already. Leave it out.")
    if test.startswith(problems.PREFIX):
        settings = {**settings, "problem.name": problems.Split.named(test).problem}
    config = shared.with_problem(settings)
    if config.data.task == "language_model":
        raise UserError("A language model's perplexity needs the model itself. Give --model, and not --hypotheses.")
    configured = Direction(config.data.source_lang, config.data.target_lang)
    source_lang, target_lang, _ = (
        shared.direction(flags).with_defaults(Direction(*problems.languages_of(test))).with_defaults(configured)
    )
    data = dataclasses.replace(config.data, source_lang=source_lang, target_lang=target_lang)
    evaluation = evaluations[test] = Evaluator(_resolve(flags, settings, test, ()), data)
    for name in flags.hypotheses:
        outputs = evaluation.read_hypotheses(name)
        scores = evaluation.scores(name, outputs, _output_metrics(flags, config.train.metric_names))
        yield System(name, test, outputs, {**scores, "step": None})


def _of_models(
    flags: argparse.Namespace, tests: list[str], settings: Settings, evaluations: Evaluations
) -> Iterator[System]:
    for models in [[model] for model in flags.model] if flags.compare else [flags.model]:
        # A model with no data of its own, such as an export, reads a test set as the run that it is compared with.
        corpora = {test: _resolve(flags, settings, test, [*models, *flags.model]) for test in tests}
        yield from _of_model(argparse.Namespace(**vars(flags) | {"model": models}), corpora, settings, evaluations)


def _of_model(
    flags: argparse.Namespace, corpora: dict[str, ResolvedCorpus], settings: Settings, evaluations: Evaluations
) -> Iterator[System]:
    """The scores of one model or ensemble, for each of its steps and each test set."""
    from nmt_jax.cli import engines

    model_name = "+".join(flags.model)
    steps: list[Any] = hosts.from_primary(Workdir(flags.model[0]).steps) if flags.step == "all" else [flags.step]
    test_sets: dict[str, tuple[Evaluator, Row]] = {}
    for step, (test, corpus) in itertools.product(steps or [None], corpora.items()):
        engine = engines.open_engine(flags, step, corpus.name)
        data, metrics = engine.config.data, _metrics(flags, settings, engine.config)
        if test not in test_sets:
            evaluation = _read_test(corpus, data, evaluations.get(test), model_name)
            evaluations.setdefault(test, evaluation)
            if data.has_labels:
                evaluation.check_labels(engine.vocab.tokenizer_spec().tokens)
            test_sets[test] = evaluation, _training_overlap(evaluation, flags.model)
        evaluation, overlap = test_sets[test]
        name = f"{model_name}@{engine.step}" if flags.step == "all" else model_name
        outputs, scores = _scores(flags, name, engine, evaluation, metrics)
        row = {**scores, "step": engine.step, "test": test, **overlap}
        if data.directions:
            row["direction"] = f"{data.source_lang}-{data.target_lang}"
        yield System(name, test, outputs, row, _settings(flags.model[0], engine.config) if flags.compare else {})


def _metrics(flags: argparse.Namespace, settings: Settings, config: Config) -> list[str]:
    """The model's metrics, and those that the user adds."""
    for key, value in (("data.task", config.data.task), ("data.tokenizer", config.data.tokenizer)):
        if flags.overrides.get(key, value) != value:
            raise UserError(f"The model has {key}={value}, and keeps it. Leave out --config.{key}.")
    metrics = config.train.metric_names
    if "train.metrics" in settings:
        metrics += Config().updated({"train.metrics": settings["train.metrics"]}).train.metric_names
        kinds.check_metrics(config.data.task, metrics)
    return metrics


def _read_test(corpus: ResolvedCorpus, data: DataConfig, baseline: Evaluator | None, model: str) -> Evaluator:
    """The test set as `model` reads it. `baseline` is that of an earlier model, with which it is compared."""
    if not baseline:
        return Evaluator(corpus, data)
    options = corpus.options(data)
    if options.task != baseline.options.task:
        raise UserError(
            f"{model} is for {options.task}, and the first model for {baseline.options.task}. Give one task."
        )
    if is_several_files(corpus.name):  # Languages choose no side here, and a pipe can be read only once.
        languages = baseline.options.source_lang, baseline.options.target_lang
        options = dataclasses.replace(options, source_lang=languages[0], target_lang=languages[1])
    if options == baseline.options:
        return baseline
    evaluation = Evaluator(corpus, data)
    if not evaluation.translates:  # Each model has its own tokenizer and fields.
        return evaluation
    if (evaluation.sources, evaluation.references) != (baseline.sources, baseline.references):
        raise UserError(
            f"{model} and the first model read {corpus.name} differently, so their scores cannot be compared. "
            "Say how to read it, with --columns, or with --source_lang and --target_lang."
        )
    return baseline


def _training_overlap(evaluation: Evaluator, models: Sequence[str]) -> Row:
    return hosts.from_primary(lambda: evaluation.training_overlap(run_corpora.runs_of(models)))


def _settings(model: str, config: Config) -> Settings:
    """A run has all of its settings. Any other model has only those that translating needs."""
    if run := Run.of(model):
        return run.settings
    return {key: value for key, value in config.settings().items() if key.startswith(("model.", "decode.", "origin."))}


def _scores(
    flags: argparse.Namespace, name: str, engine: "Engine", evaluation: Evaluator, metrics: list[str]
) -> tuple[list[str], Row]:
    """The outputs of `engine` for the test set, and their scores. A language model has only scores."""
    from nmt_jax.inference.tasks import TextGenerator

    if isinstance(engine, TextGenerator):
        lines = [references[0] for references in evaluation.references]
        return [], {**engine.perplexities(lines, flags.batch_size), "sentences": len(lines)}
    metrics = _output_metrics(flags, metrics)
    defaults = dataclasses.replace(engine.config.decode, temperature=0.0)
    decoding = SearchOptions.choose(defaults, flags.beam, flags.length_penalty, 1, flags.batch_size)
    decoding = decoding.steered(flags.unknown, flags.no_repeat_ngram)
    windows = engine.translate(in_windows(evaluation.sources), decoding, flags.as_is or engine.config.data.has_labels)
    outputs = [translations[0].text for window in windows for _, translations in window]
    return outputs, evaluation.scores(name, outputs, metrics)


def _output_metrics(flags: argparse.Namespace, metrics: list[str]) -> list[str]:
    """Those of `metrics` that compare outputs with references. Only validation computes the others."""
    asked = Config().updated({"train.metrics": flags.overrides.get("train.metrics", "bleu")}).train.metric_names
    if refused := [name for name in asked if name not in OUTPUT_METRICS]:
        raise UserError(f"`evaluate` scores outputs, and {refused[0]} is for validation. `score` gives probabilities.")
    return [name for name in metrics if name in OUTPUT_METRICS]

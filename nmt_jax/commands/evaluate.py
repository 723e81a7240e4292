"""`nmt-jax evaluate`."""

import argparse
import dataclasses
import itertools
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from nmt_jax import hosts, problems
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.commands import comparisons
from nmt_jax.commands import flags as shared
from nmt_jax.commands.output import json_line
from nmt_jax.config.loading import from_record
from nmt_jax.config.schema import METRICS, OUTPUT_METRICS, Config, Settings
from nmt_jax.errors import UserError
from nmt_jax.inference.backend import Decoding
from nmt_jax.inference.comparing import System
from nmt_jax.inference.evaluation import Evaluation
from nmt_jax.inference.windows import in_windows
from nmt_jax.io import paths, reading, writing
from nmt_jax.problems import tasks

if TYPE_CHECKING:
    from nmt_jax.inference.engine import Engine

Row = dict[str, Any]


def add_flags(parser: shared.Parser) -> None:
    shared.add_model(parser, required=False, all_steps=True)
    parser.add_argument(
        "--hypotheses",
        action="append",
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
        metavar="CORPUS",
        help=f"SOURCE,REF1,REF2 or {shared.CORPUS}; repeatable (default: the problem's)",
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
    given = shared.load_problems(flags, (*shared.READING_KEYS, "problem.path", "train.metrics"))
    tests = [one for name in flags.test or _test_split(flags, given) for one in _each_direction(name)]
    if flags.report:
        if paths.plain_name(flags.report).suffix not in (".html", ".htm"):
            raise UserError(f"--report={flags.report} is a page. Give a name that ends in .html.")
        writing.check_writable(paths.path(flags.report).parent, "--report")
    if flags.compare and flags.weights:
        raise UserError("--weights is for an ensemble, and --compare scores each model by itself. Give only one.")
    evaluations: dict[str, Evaluation] = {}
    systems = (_of_models if flags.model else _of_hypotheses)(flags, tests, given, evaluations)
    if flags.compare or flags.report or len(flags.hypotheses or ()) > 1:
        comparisons.show(flags, list(systems), evaluations)
    elif flags.json:
        for system in systems:
            print(json_line(system.row), flush=True)
    else:
        _print_table((system.row for system in systems), len(tests))


def _print_table(rows: Iterator[Row], tests: int) -> None:
    first = list(itertools.islice(rows, tests))
    titles = {name: f"{title:>6}" for name, title in METRICS.items() if name in first[0]}
    if "signature" in first[0]:
        for title, key in (("BLEU", "signature"), ("chrF", "chrf_signature")):
            print(*(f"{title}: {text}" for text in dict.fromkeys(row[key] for row in first)), sep="\n")
        print()
    print(f"{'step':>8}", *titles.values(), *[" test"] * (tests > 1))
    for row in itertools.chain(first, rows):
        scores = (f"{row[name]:{len(title)}.1f}" for name, title in titles.items())
        name = [" " + "  ".join(row[key] for key in ("direction", "test") if key in row)] * (tests > 1)
        print(f"{row['step'] or '-':>8}", *scores, *name, flush=True)


def _test_split(flags: argparse.Namespace, given: dict[str, Any]) -> list[str]:
    """That of the problem that a flag names, or that the workdir was trained on, or that `--config` names."""
    if flags.model and (workdir := Workdir(flags.model[0])).holds_run():
        saved = from_record(reading.read_json(workdir.config))[0]
        own_tests = [str(workdir.test)] if workdir.test.exists() else saved.get("data.exclude")
        if own_tests and not (given.get("problem.name") or saved.get("problem.name")):
            return list(own_tests)
        if (own := saved.get("problem.name")) and flags.overrides.get("problem.name", own) == own:
            given = {**saved, **(given if given.get("problem.name", own) == own else flags.overrides)}
    if given.get("problem.name") and (corpora := problems.corpora_of(given, "test")):
        return corpora
    raise UserError("There is no test set. Give --test=SOURCE,REFERENCE, or a problem that has one.")


def _each_direction(name: str) -> list[str]:
    return (name.startswith(problems.PREFIX) and problems.Split.named(name).each()) or [name]


def _of_hypotheses(
    flags: argparse.Namespace, tests: list[str], given: dict[str, Any], evaluations: dict[str, Evaluation]
) -> Iterator[System]:
    if len(tests) > 1:
        raise UserError(
            f"--hypotheses is for one test set, and there are {len(tests)}. Give one, as in --test={tests[0]}."
        )
    if flags.glossary:
        raise UserError("--glossary steers a model's search, and --hypotheses are translated already. Leave it out.")
    if tests[0].startswith(problems.PREFIX):
        given = {**given, "problem.name": problems.Split.named(tests[0]).problem}
    config = shared.with_problem(given)
    if config.data.task == "language_model":
        raise UserError("A language model's perplexity needs the model itself. Give --model, and not --hypotheses.")
    named = dict(zip(("data.source_lang", "data.target_lang"), problems.languages_of(tests[0]), strict=False))
    evaluation = evaluations[tests[0]] = Evaluation(tests[0], shared.read_options(flags, config.updated(named).data))
    for name in flags.hypotheses:
        outputs = evaluation.read_hypotheses(name)
        scores = evaluation.scores(outputs, _of_outputs(flags, config.train.metric_names))
        yield System(name, tests[0], outputs, {**scores, "step": None})


def _of_models(
    flags: argparse.Namespace, tests: list[str], given: dict[str, Any], evaluations: dict[str, Evaluation]
) -> Iterator[System]:
    from nmt_jax.commands import engines

    engines.join_hosts(flags)
    for names in [[name] for name in flags.model] if flags.compare else [flags.model]:
        yield from _of_model(argparse.Namespace(**vars(flags) | {"model": names}), tests, given, evaluations)


def _of_model(
    flags: argparse.Namespace, tests: list[str], given: dict[str, Any], evaluations: dict[str, Evaluation]
) -> Iterator[System]:
    from nmt_jax.commands import engines

    steps: list[Any] = hosts.from_lead(Workdir(flags.model[0]).steps) if flags.step == "all" else [flags.step]
    for step, test in itertools.product(steps or [None], tests):
        engine = engines.open_engine(flags, step, test)
        data, metrics = engine.config.data, engine.config.train.metric_names
        for key, own in (("data.task", data.task), ("data.tokenizer", data.tokenizer)):
            if flags.overrides.get(key, own) != own:
                raise UserError(f"The model has {key}={own}, and keeps it. Leave out --config.{key}.")
        if "train.metrics" in given:
            metrics += Config().updated({"train.metrics": given["train.metrics"]}).train.metric_names
            tasks.check_metrics(data.task, metrics)
        if test not in evaluations:
            evaluations[test] = Evaluation(test, shared.read_options(flags, data))
            if data.has_labels:
                evaluations[test].check_labels(engine.vocab.spelling().tokens)
        direction = {"direction": f"{data.source_lang}-{data.target_lang}"} if data.directions else {}
        outputs, scores = _scores(flags, engine, evaluations[test], metrics)
        name = "+".join(flags.model) + f"@{engine.step}" * (flags.step == "all")
        row = {**scores, "step": engine.step, "test": test, **direction}
        yield System(name, test, outputs, row, _settings(flags.model[0], engine.config) if flags.compare else {})


def _settings(model: str, config: Config) -> Settings:
    """A workdir has all of its run's. Any other model has only those that translating needs."""
    if (workdir := Workdir(model)).holds_run():
        return from_record(reading.read_json(workdir.config))[0]
    return {key: value for key, value in config.settings().items() if key.startswith(("model.", "decode.", "origin."))}


def _scores(
    flags: argparse.Namespace, engine: "Engine", evaluation: Evaluation, metrics: list[str]
) -> tuple[list[str], Row]:
    from nmt_jax.inference.tasks import Continuer

    if isinstance(engine, Continuer):
        lines = [references[0] for references in evaluation.references]
        return [], {**engine.perplexities(lines, flags.batch_size), "sentences": len(lines)}
    defaults = dataclasses.replace(engine.config.decode, temperature=0.0)
    decoding = Decoding.choose(defaults, flags.beam, flags.length_penalty, 1, flags.batch_size)
    decoding = decoding.steered(flags.unknown, flags.no_repeat_ngram)
    windows = engine.translate(in_windows(evaluation.sources), decoding, flags.as_is or engine.config.data.has_labels)
    outputs = [found[0].text for window in windows for _, found in window]
    return outputs, evaluation.scores(outputs, _of_outputs(flags, metrics))


def _of_outputs(flags: argparse.Namespace, metrics: list[str]) -> list[str]:
    """A model or a config may name others, which only validation computes."""
    asked = Config().updated({"train.metrics": flags.overrides.get("train.metrics", "bleu")}).train.metric_names
    if others := [name for name in asked if name not in OUTPUT_METRICS]:
        raise UserError(f"`evaluate` scores outputs, and {others[0]} is for validation. `score` gives probabilities.")
    return [name for name in metrics if name in OUTPUT_METRICS]

"""`nmt-jax evaluate`."""

import argparse
from collections.abc import Iterator
from typing import Any

from nmt_jax import files, hosts, problems
from nmt_jax.commands import flags as shared
from nmt_jax.commands.output import json_line
from nmt_jax.config.loading import from_record
from nmt_jax.config.schema import METRICS, Config
from nmt_jax.corpora import named_languages
from nmt_jax.errors import UserError
from nmt_jax.inference.backend import Decoding
from nmt_jax.inference.evaluation import Evaluation
from nmt_jax.inference.windows import in_windows
from nmt_jax.workdir import Workdir


def add_flags(parser: shared.Parser) -> None:
    shared.add_model(parser, required=False, all_steps=True)
    parser.add_argument("--hypotheses", metavar="FILE", help="translations to score, in place of a model's")
    parser.add_argument(
        "--test", metavar="CORPUS", help=f"SOURCE,REF1,REF2 or {shared.CORPUS} (default: the problem's)"
    )
    shared.add_problems(parser)
    parser.add_argument("--json", action="store_true", help="print a JSON object for each checkpoint")
    shared.add_reading(parser)
    shared.add_decoding(parser)
    shared.add_hosts(parser)


def run(flags: argparse.Namespace) -> None:
    if bool(flags.model) == bool(flags.hypotheses):
        raise UserError("Give either --model, to translate the test set, or --hypotheses, a file of translations.")
    given = shared.load_problems(flags, ("problem.name", "problem.path", "train.metrics"))
    flags.test = flags.test or _test_split(flags.model, given)
    of_problem = problems.settings_of(given) if given.get("problem.name") else {}
    metrics = Config().updated({**of_problem, **given}).train.metric_names
    rows = _of_model(flags, metrics) if flags.model else _of_hypotheses(flags, metrics)
    for number, row in enumerate(rows):
        if flags.json:
            print(json_line(row), flush=True)
            continue
        titles = {name: f"{title:>6}" for name, title in METRICS.items() if name in row}
        if number == 0:
            print(f"BLEU: {row['signature']}\nchrF: {row['chrf_signature']}\n\n{'step':>8}", *titles.values())
        print(f"{row['step'] or '-':>8}", *(f"{row[name]:{len(titles[name])}.1f}" for name in titles), flush=True)


def _test_split(model: str | None, given: dict[str, Any]) -> str:
    """That of the problem that is given, or else of the one that the workdir was trained on."""
    if model and (workdir := Workdir(model)).holds_run():
        saved = from_record(files.read_json(workdir.config))[0]
        given = {**saved, **given} if given.get("problem.name") in (None, saved.get("problem.name")) else given
    if given.get("problem.name") and (corpora := problems.corpora_of(given, "test")):
        return corpora[0]
    raise UserError("There is no test set. Give --test=SOURCE,REFERENCE, or a problem that has one.")


def _of_hypotheses(flags: argparse.Namespace, metrics: list[str]) -> Iterator[dict[str, Any]]:
    evaluation = Evaluation(flags.test, shared.read_options(flags, *named_languages(flags.test)))
    yield {**evaluation.scores(evaluation.read_hypotheses(flags.hypotheses), metrics), "step": None}


def _of_model(flags: argparse.Namespace, metrics: list[str]) -> Iterator[dict[str, Any]]:
    from nmt_jax.commands import engines

    engines.join_hosts(flags)
    evaluation = None
    steps: list[Any] = hosts.from_lead(Workdir(flags.model).steps) if flags.step == "all" else [flags.step]
    for step in steps or [None]:
        engine = engines.open_engine(flags, step, flags.test)
        data = engine.config.data
        evaluation = evaluation or Evaluation(
            flags.test, shared.read_options(flags, data.source_lang, data.target_lang)
        )
        decoding = Decoding.choose(engine.config.decode, flags.beam, flags.length_penalty, 1, flags.batch_size)
        windows = engine.translate(in_windows(evaluation.sources), decoding, flags.as_is)
        translations = [found[0].text for window in windows for _, found in window]
        yield {**evaluation.scores(translations, metrics + engine.config.train.metric_names), "step": engine.step}

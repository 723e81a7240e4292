"""`nmt-jax evaluate`."""

import argparse
from collections.abc import Iterator
from typing import Any

from nmt_jax import hosts
from nmt_jax.commands import flags as shared
from nmt_jax.commands.output import json_line
from nmt_jax.corpora import named_languages
from nmt_jax.errors import UserError
from nmt_jax.inference.backend import Decoding
from nmt_jax.inference.evaluation import Evaluation
from nmt_jax.inference.windows import in_windows
from nmt_jax.workdir import Workdir


def add_flags(parser: shared.Parser) -> None:
    shared.add_model(parser, required=False, all_steps=True)
    parser.add_argument("--hypotheses", metavar="FILE", help="translations to score, in place of a model's")
    parser.add_argument("--test", required=True, metavar="CORPUS", help=f"SOURCE,REF1,REF2 or {shared.CORPUS}")
    parser.add_argument("--json", action="store_true", help="print a JSON object for each checkpoint")
    shared.add_reading(parser)
    shared.add_decoding(parser)
    shared.add_hosts(parser)


def run(flags: argparse.Namespace) -> None:
    if bool(flags.model) == bool(flags.hypotheses):
        raise UserError("Give either --model, to translate the test set, or --hypotheses, a file of translations.")
    rows = _of_model(flags) if flags.model else _of_hypotheses(flags)
    for number, row in enumerate(rows):
        if flags.json:
            print(json_line(row), flush=True)
            continue
        if number == 0:
            print(f"BLEU: {row['signature']}\nchrF: {row['chrf_signature']}\n\n{'step':>8} {'BLEU':>6} {'chrF':>6}")
        print(f"{row['step'] or '-':>8} {row['bleu']:6.1f} {row['chrf']:6.1f}", flush=True)


def _of_hypotheses(flags: argparse.Namespace) -> Iterator[dict[str, Any]]:
    evaluation = Evaluation(flags.test, shared.read_options(flags, *named_languages(flags.test)))
    yield {**evaluation.scores(evaluation.read_hypotheses(flags.hypotheses)), "step": None}


def _of_model(flags: argparse.Namespace) -> Iterator[dict[str, Any]]:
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
        yield {**evaluation.scores([found[0].text for window in windows for _, found in window]), "step": engine.step}

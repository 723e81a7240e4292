"""`nmt-jax read`."""

import argparse
import dataclasses

from nmt_jax import problems, streams
from nmt_jax.cli import flags as shared
from nmt_jax.cli.output import json_line
from nmt_jax.corpora.tally import DropCounts
from nmt_jax.data.store import open_any
from nmt_jax.io import url_secrets


def add_flags(parser: shared.Parser) -> None:
    parser.add_argument("corpus", metavar="CORPUS", type=url_secrets.redact, help=shared.CORPUS)
    shared.add_reading(parser)
    shared.add_problems(parser)


def run(flags: argparse.Namespace) -> None:
    settings = shared.load_problems(flags, shared.READING_KEYS)
    if flags.corpus.startswith(problems.PREFIX):
        settings = {**flags.overrides, "problem.name": problems.Split.named(flags.corpus).problem}
    tally, options = DropCounts(), shared.read_options(flags, shared.with_problem(settings).data)
    if not settings.keys() & {"data.task", "problem.name"}:  # A prepared folder knows its own.
        options = dataclasses.replace(options, task="")
    for example in tally.usable(open_any(flags.corpus, options)):
        print(
            json_line({"source": example.source, "target": example.target, **streams.extra_streams_of(example.streams)})
        )
    tally.report(flags.corpus)

"""`nmt-jax shortlist`."""

import argparse
import logging

from nmt_jax.cli import flags as shared
from nmt_jax.errors import UserError
from nmt_jax.evaluation.overwriting import refuse_overwriting

log = logging.getLogger(__name__)


def add_flags(parser: shared.Parser) -> None:
    parser.add_argument("--model", required=True, help=shared.MODEL)
    parser.add_argument(
        "--train", action="append", default=[], metavar="CORPUS", help="repeatable (default: the workdir's data)"
    )
    parser.add_argument("--output", required=True, metavar="FILE", help="the table, in Marian's format; may end in .gz")
    shared.add_reading(parser)
    shared.add_prefix(parser)


def run(flags: argparse.Namespace) -> None:
    from nmt_jax.data.store import PreparedData
    from nmt_jax.evaluation import run_corpora
    from nmt_jax.evaluation.runs import Run
    from nmt_jax.inference.shortlist import OpenCorpus, make_table

    if flags.output == "-":
        raise UserError("A table is read from a file, so --output=- is of no use. Give a name, such as lex.s2t.")
    refuse_overwriting(flags.output, *flags.train, models=[flags.model])
    direction, reading_flags = shared.direction(flags), shared.reading_flags(flags)
    data: list[OpenCorpus] | PreparedData | None = None
    if flags.train:
        data = [run_corpora.resolve(corpus, [flags.model], direction, reading_flags).open for corpus in flags.train]
    elif trained_run := Run.of(flags.model):
        data = PreparedData.open(trained_run.workdir.prepared)
    count = make_table(flags.model, data, flags.output, direction)
    log.info("Wrote %s entries. To use them, add --shortlist=%s to `translate`.", f"{count:,}", flags.output)

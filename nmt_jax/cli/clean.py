"""`nmt-jax clean`."""

import argparse
import logging

from nmt_jax.cli import flags as shared
from nmt_jax.io import url_secrets

log = logging.getLogger(__name__)

_MODEL_FLAGS = ("prefix", "step", "average", "dtype", "devices")


def add_flags(parser: shared.Parser) -> None:
    parser.add_argument("corpus", metavar="CORPUS", type=url_secrets.redact, help=shared.CORPUS)
    parser.add_argument("--output", required=True, metavar="FILE.tsv", help="the pairs that are kept; or FILE.jsonl")
    parser.add_argument("--rejected", required=True, metavar="FILE.tsv", help="the others, with place and reason")
    parser.add_argument(
        "--report", metavar="FILE.html", help="the pairs near each threshold (default: beside --rejected)"
    )
    parser.add_argument(
        "--threshold",
        type=float,
        metavar="X",
        help="the probability of noise from which a pair is rejected (default: 0.2)",
    )
    shared.add_reading(parser)
    shared.add_model(parser, required=False)
    shared.add_hosts(parser)


def run(flags: argparse.Namespace) -> None:
    from nmt_jax.cli import translators
    from nmt_jax.workflows.cleaning import clean
    from nmt_jax.workflows.cleaning.page import DESCRIPTIONS

    if flags.model:
        translators.join_hosts(flags)
    names = ("report", "threshold", "source_lang", "target_lang", "columns", "encoding", "model", *_MODEL_FLAGS)
    options = {name: value for name in names if (value := getattr(flags, name)) not in (None, ())}
    result = clean(flags.corpus, flags.output, flags.rejected, **options)
    total = result.kept + sum(result.rejected.values())
    log.info(f"Kept {result.kept:,} of {total:,} pairs ({result.kept / total:.1%}), in {flags.output}.")
    for reason, count in result.rejected.items():
        log.info(f"Rejected {count:,} with {DESCRIPTIONS[reason]} ({reason}).")
    if result.report:
        log.info("%s shows the pairs near each threshold.", result.report)

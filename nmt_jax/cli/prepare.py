"""`nmt-jax prepare`."""

import argparse
import shlex

from nmt_jax.cli import flags as shared
from nmt_jax.cli import train
from nmt_jax.io import paths


def add_flags(parser: shared.Parser) -> None:
    train.add_settings(parser)
    parser.add_argument("--output", required=True, metavar="FOLDER", help="local or gs://; new, empty or prepared")
    parser.add_argument("--overwrite", action="store_true", help="replace the prepared data of other corpora")


def run(flags: argparse.Namespace) -> None:
    given = train.settings(flags)
    from nmt_jax.training.run_setup import write_prepared

    dataset = write_prepared(given, paths.path(flags.output), flags.overwrite)
    pieces = dataset.vocab.source_size or dataset.vocab.size
    pairs = sum(corpus["pairs"] for corpus in dataset.record["corpora"])
    print(f"Prepared {pairs:,} training pairs and a vocabulary of {pieces:,} pieces. To use them:")
    print(f"  nmt-jax train --train={shlex.quote(flags.output)}")

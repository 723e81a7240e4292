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
    layers = train.layers_of(flags)
    from nmt_jax.training.prepare import write_prepared

    result = write_prepared(layers, paths.path(flags.output), flags.overwrite)
    print(f"Prepared {result.pairs:,} training pairs and a vocabulary of {result.vocab_size:,} pieces. To use them:")
    print(f"  nmt-jax train --train={shlex.quote(flags.output)}")

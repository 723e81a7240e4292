"""`nmt-jax export`."""

import argparse
import logging

from nmt_jax.checkpoints.workdir import run_that_owns
from nmt_jax.cli import flags as shared
from nmt_jax.errors import UserError
from nmt_jax.io import paths, writing
from nmt_jax.records import Direction

log = logging.getLogger(__name__)


def add_flags(parser: shared.Parser) -> None:
    shared.add_model(parser)
    shared.add_languages(parser)
    parser.add_argument("--output", required=True, metavar="FOLDER", help="new, empty or an earlier export")
    parser.add_argument(
        "--format",
        choices=("jax", "model", "ctranslate2"),
        default="jax",
        help="jax (the default) and ctranslate2 also run without nmt-jax; model is the weights, vocabulary and config",
    )


def run(flags: argparse.Namespace) -> None:
    from nmt_jax.checkpoints.load import open_model, with_direction
    from nmt_jax.exporters import export

    folder = paths.path(flags.output)
    is_source = writing.destination(folder) == writing.destination(paths.path(flags.model[0]))
    if is_source or run_that_owns(folder):
        raise UserError(f"--output={flags.output} would replace a model or a part of its run. Give another folder.")
    writing.check_writable(folder, "--output")
    model = open_model(flags.model[0], flags.step, average=flags.average)
    if (direction := shared.direction(flags)) != Direction() or flags.format == "jax":  # Its functions fix the target.
        model = with_direction(model, direction)
    export(model, folder, flags.format, flags.dtype)
    log.info("Exported the model of step %d to %s.", model.step, folder)

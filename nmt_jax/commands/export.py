"""`nmt-jax export`."""

import argparse
import logging

from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.commands import flags as shared
from nmt_jax.errors import UserError
from nmt_jax.io import paths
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
    from nmt_jax.export import export
    from nmt_jax.inference.opening import directed, open_model

    folder = paths.path(flags.output)
    model = open_model(flags.model[0], flags.step, average=flags.average)
    if (direction := shared.direction(flags)) != Direction() or flags.format == "jax":  # Its functions fix the target.
        model = directed(model, direction)
    runs_around = (run for run in map(Workdir, folder.resolve().parents[:2]) if run.holds_run())
    if folder.resolve() in [
        paths.path(flags.model[0]).resolve(),
        *(own for run in runs_around for own in run.models()),
    ]:
        raise UserError(f"--output={flags.output} would replace a trained model. Give another folder.")
    export(model, folder, flags.format, flags.dtype)
    log.info("Exported the model of step %d to %s.", model.step, folder)

"""`nmt-jax export`."""

import argparse

from nmt_jax.cli import flags as shared


def add_flags(parser: shared.Parser) -> None:
    shared.add_model(parser)
    shared.add_languages(parser)
    parser.add_argument(
        "--output", required=True, metavar="FOLDER", help="new, empty or an earlier export; for argos, FILE.argosmodel"
    )
    parser.add_argument(
        "--format",
        choices=("jax", "model", "ctranslate2", "hf", "argos"),
        default="jax",
        help="jax (the default), ctranslate2 and argos run without nmt-jax; hf is for transformers; model is a plain "
        "model folder",
    )


def run(flags: argparse.Namespace) -> None:
    from nmt_jax.exporters import export

    export(
        flags.model[0],
        flags.output,
        format=flags.format,
        dtype=flags.dtype,
        step=flags.step,
        average=flags.average,
        **shared.direction(flags)._asdict(),
    )

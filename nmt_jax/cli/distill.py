"""`nmt-jax distill`."""

import argparse
import shlex

from nmt_jax import api
from nmt_jax.cli import flags as shared
from nmt_jax.cli import train

_TEACHER_FLAGS = ("beam", "dtype", "weights", "ensemble", "glossary")


def add_flags(parser: shared.Parser) -> None:
    parser.add_argument(
        "--teacher", action="append", required=True, metavar="MODEL", help=f"{shared.MODEL}; repeat it for an ensemble"
    )
    train.add_mono(parser, "text in the source language")
    train.add_settings(parser)
    train.add_workdir(parser)
    parser.add_argument("--beam", type=int, metavar="N", help="the teacher's (default: its own)")
    parser.add_argument(
        "--glossary", metavar="FILE", help="terms for the teacher's translations, which the student then learns"
    )
    shared.add_dtype(parser)
    shared.add_ensemble(parser, "--teacher")
    shared.add_hosts(parser)


def run(flags: argparse.Namespace) -> None:
    layers = train.layers_of(flags)
    shared.join_hosts(flags, layers.partial().mesh.devices)
    options = {name: value for name in _TEACHER_FLAGS if (value := getattr(flags, name)) is not None}
    result = api.distill_from_layers(
        layers, flags.workdir, flags.teacher, flags.mono, options, overwrite=flags.overwrite, started=flags.started
    )
    train.print_next_steps(result, flags.config)
    export = [f"--model={result.workdir}", "--format=ctranslate2", "--dtype=int8", "--output=FOLDER"]
    print(" ", shlex.join(["nmt-jax", "export", *export]))

"""`nmt-jax compile`."""

import argparse
import dataclasses
from typing import TYPE_CHECKING

from nmt_jax.cli import flags as shared
from nmt_jax.cli import train
from nmt_jax.cli.output import json_line
from nmt_jax.evaluation.overwriting import refuse_overwriting
from nmt_jax.io import writing

if TYPE_CHECKING:
    from nmt_jax.training.compile_report import CompileReport


def add_flags(parser: shared.Parser) -> None:
    train.add_flags(parser)
    parser.add_argument("--topology", required=True, metavar="NAME", help="such as h100-8, a100-1, v4-32 or v6e-256")
    parser.add_argument("--hlo", metavar="FILE", help="write the train step's optimised HLO there")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(flags: argparse.Namespace) -> None:
    layers = train.layers_of(flags)
    if flags.hlo:
        data = layers.partial().data
        refuse_overwriting(flags.hlo, flags.config or "", *data.train, *data.dev, *data.exclude, name="hlo")
    from nmt_jax import runtime
    from nmt_jax.training import compile_report, topologies

    runtime.configure_for_compiling()
    config = compile_report.config_without_data(layers)
    report = compile_report.measure(config, topologies.devices(flags.topology))
    _print_report(report, flags)
    if flags.hlo:
        writing.write_packed(flags.hlo, report.hlo.encode())


def _print_report(report: "CompileReport", flags: argparse.Namespace) -> None:
    if flags.json:
        fields = {name: value for name, value in dataclasses.asdict(report).items() if name != "hlo"}
        print(json_line({"topology": flags.topology, **fields}))
        return
    source, target = report.row_lengths
    parts = f"train step {_gib(report.step_bytes)}, search {_gib(report.search_bytes)}"
    lines = {
        "topology": flags.topology,
        "mesh": ", ".join(f"{axis} {size}" for axis, size in report.mesh.items()),
        "model": f"{report.weights:,} weights, {report.dtype}",
        "batch": f"{report.rows} rows of {source}+{target} tokens, {report.padding_rows} more of padding",
        "flops_per_step": f"{report.flops_per_step:.3g}",
        "bytes_per_device": f"{_gib(report.bytes_per_device)} of {_gib(report.device_bytes)} ({parts})",
        "fits": "yes" if report.fits else "no",
    }
    if report.step_seconds and report.utilisation:
        lines["step_seconds"] = f"{report.step_seconds:.3g} (an estimate)"
        lines["utilisation"] = f"{report.utilisation:.0%} (an estimate)"
    print(*(f"{name:<17} {value}" for name, value in lines.items()), *report.advice, sep="\n")


def _gib(count: int | None) -> str:
    return "unknown" if count is None else f"{count / 2**30:.2f} GiB"

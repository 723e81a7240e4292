"""`nmt-jax compile`."""

import argparse
import dataclasses

from nmt_jax.cli import flags as shared
from nmt_jax.cli import train
from nmt_jax.cli.output import json_line


def add_flags(parser: shared.Parser) -> None:
    train.add_flags(parser)
    parser.add_argument("--topology", required=True, metavar="SLICE", help="such as v4-32, v5e-16, v5p-128 or v6e-256")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(flags: argparse.Namespace) -> None:
    layers = train.layers_of(flags)
    from nmt_jax import runtime
    from nmt_jax.training import compile_report, topologies

    runtime.configure_for_tpu_compiler()
    config = compile_report.config_without_data(layers)
    report = compile_report.measure(config, topologies.devices(flags.topology))
    if flags.json:
        print(json_line({"topology": flags.topology, **dataclasses.asdict(report)}))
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
    print(*(f"{name:<17} {value}" for name, value in lines.items()), *report.advice, sep="\n")


def _gib(count: int | None) -> str:
    return "unknown" if count is None else f"{count / 2**30:.2f} GiB"

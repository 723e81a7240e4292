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
    given = train.settings(flags)
    from nmt_jax.training import compile_report, topologies

    needs = compile_report.measure(compile_report.config_without_data(given), topologies.devices(flags.topology))
    if flags.json:
        print(json_line({"topology": flags.topology, **dataclasses.asdict(needs)}))
        return
    source, target = needs.row_lengths
    parts = f"train step {_gib(needs.step_bytes)}, search {_gib(needs.search_bytes)}"
    lines = {
        "topology": flags.topology,
        "mesh": ", ".join(f"{axis} {size}" for axis, size in needs.mesh.items()),
        "model": f"{needs.weights:,} weights, {needs.dtype}",
        "batch": f"{needs.rows} rows of {source}+{target} tokens, {needs.padding_rows} more of padding",
        "flops_per_step": f"{needs.flops_per_step:.3g}",
        "bytes_per_device": f"{_gib(needs.bytes_per_device)} of {_gib(needs.device_bytes)} ({parts})",
        "fits": "yes" if needs.fits else "no",
    }
    print(*(f"{name:<17} {value}" for name, value in lines.items()), *needs.advice, sep="\n")


def _gib(count: int | None) -> str:
    return "unknown" if count is None else f"{count / 2**30:.2f} GiB"

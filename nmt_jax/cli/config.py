"""`nmt-jax config`."""

import argparse
import json

from nmt_jax.cli import train

add_flags = train.add_flags


def run(flags: argparse.Namespace) -> None:
    layers = train.layers_of(flags)
    from nmt_jax.training.run_setup import preview_config

    print(json.dumps(preview_config(layers), indent=2, ensure_ascii=False))

"""`nmt-jax config`."""

import argparse
import json

from nmt_jax.cli import train

add_flags = train.add_flags


def run(flags: argparse.Namespace) -> None:
    given = train.settings(flags)
    from nmt_jax.training.run_setup import resolve

    print(json.dumps(resolve(given), indent=2, ensure_ascii=False))

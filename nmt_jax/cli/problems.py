"""`nmt-jax problems`."""

import argparse

from nmt_jax import problems
from nmt_jax.cli import flags as shared

add_flags = shared.add_config


def run(flags: argparse.Namespace) -> None:
    width = max(len(problem.name) for problem in problems.registered())
    for problem in problems.registered():
        print(f"{problem.name:<{width}}  {' '.join(problem.description.split())}".rstrip())

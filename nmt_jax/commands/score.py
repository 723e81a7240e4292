"""`nmt-jax score`."""

import argparse
import itertools

from nmt_jax.commands import flags as shared
from nmt_jax.data.store import open_any
from nmt_jax.inference.notices import Notices
from nmt_jax.inference.windows import examples_from_lead
from nmt_jax.records import SIDES


def add_flags(parser: shared.Parser) -> None:
    shared.add_model(parser)
    parser.add_argument("--input", required=True, metavar="CORPUS", help=shared.CORPUS)
    shared.add_reading(parser)
    shared.add_problems(parser)
    shared.add_batch_size(parser)
    shared.add_ensemble(parser)
    shared.add_hosts(parser)


def run(flags: argparse.Namespace) -> None:
    from nmt_jax.commands import engines

    shared.load_problems(flags, ["data.fields"])
    engines.join_hosts(flags)
    engine = engines.open_engine(flags, flags.step, flags.input)
    options = shared.read_options(flags, engine.config.data)
    windows, again = itertools.tee(examples_from_lead(lambda: open_any(flags.input, options)))
    scored = engine.score(
        (
            [(pair.streams if pair.streams.keys() > {*SIDES} else pair.source, pair.target) for pair in window]
            for window in again
        ),
        flags.batch_size,
    )
    notices = Notices()
    for window in windows:
        scores = zip(window, next(scored), strict=True)
        print("\n".join("-inf" if example.unusable else f"{score:.4f}" for example, score in scores), flush=True)
        for example in window:
            if example.unusable:
                notices.add(example.line, "it is not a pair of two non-empty sides, so its score is -inf.")
    next(scored, None)  # The engine sums up its warnings as it ends.
    notices.close()

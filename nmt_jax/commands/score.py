"""`nmt-jax score`."""

import argparse

from nmt_jax.commands import flags as shared
from nmt_jax.corpora import open_corpus
from nmt_jax.inference.windows import in_windows


def add_flags(parser: shared.Parser) -> None:
    shared.add_model(parser)
    parser.add_argument("--input", required=True, metavar="CORPUS", help=shared.CORPUS)
    shared.add_reading(parser)
    shared.add_batch_size(parser)


def run(flags: argparse.Namespace) -> None:
    from nmt_jax.inference.opening import open_model
    from nmt_jax.inference.translator import Engine

    engine = Engine(open_model(flags.model, flags.step, flags.dtype))
    options = shared.read_options(flags, engine.config.data.source_lang, engine.config.data.target_lang)
    pairs = ((example.source, example.target) for example in open_corpus(flags.input, options))
    for scores in engine.score(in_windows(pairs), flags.batch_size):
        print("\n".join(f"{score:.4f}" for score in scores), flush=True)

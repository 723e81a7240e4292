"""`nmt-jax score`."""

import argparse
import itertools
from collections.abc import Iterator

from nmt_jax.cli import flags as shared
from nmt_jax.config.schema import DataConfig
from nmt_jax.corpora import Corpus
from nmt_jax.errors import UserError
from nmt_jax.evaluation import run_corpora
from nmt_jax.inference.notices import Notices
from nmt_jax.inference.windows import examples_from_primary
from nmt_jax.io import url_secrets
from nmt_jax.records import SIDES, Example


def add_flags(parser: shared.Parser) -> None:
    shared.add_model(parser)
    parser.add_argument("--input", required=True, type=url_secrets.redact, metavar="CORPUS", help=shared.CORPUS)
    shared.add_reading(parser)
    shared.add_problems(parser)
    shared.add_batch_size(parser)
    shared.add_ensemble(parser)
    shared.add_hosts(parser)


def run(flags: argparse.Namespace) -> None:
    from nmt_jax.cli import engines

    settings = shared.load_problems(flags, ["data.fields", "data.columns", "data.encoding"])
    engines.join_hosts(flags)
    corpus = run_corpora.resolve(
        flags.input,
        flags.model,
        shared.direction(flags),
        shared.reading_flags(flags),
        shared.reading_settings(settings),
    )
    engine = engines.open_engine(flags, flags.step, corpus.name)
    data = engine.config.data
    windows, again = itertools.tee(examples_from_primary(lambda: _in_one_direction(corpus.open(data), data)))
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
        print("\n".join("-inf" if example.drop_reason else f"{score:.4f}" for example, score in scores), flush=True)
        for example in window:
            if example.drop_reason:
                notices.add(example.line, "it is not a pair of two non-empty sides, so its score is -inf.")
    next(scored, None)  # The engine sums up its warnings as it ends.
    notices.close()


def _in_one_direction(corpus: Corpus, data: DataConfig) -> Iterator[Example]:
    """A multilingual prepared folder or problem mixes directions, and the model is opened for one."""
    for example in corpus:
        if not run_corpora.is_for(example, data):
            raise UserError(
                f"{example.place} is for {example.direction}, and the model is scoring {data.source_lang}:"
                f"{data.target_lang}. Give the corpus of one direction at a time."
            )
        yield example

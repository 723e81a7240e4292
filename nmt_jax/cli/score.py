"""`nmt-jax score`."""

import argparse
import itertools
from collections.abc import Iterable, Iterator

from nmt_jax.cli import flags as shared
from nmt_jax.config.layers import Layers
from nmt_jax.config.schema import DataConfig
from nmt_jax.corpora import Corpus
from nmt_jax.errors import UserError
from nmt_jax.evaluation import run_corpora
from nmt_jax.inference.notices import Notices
from nmt_jax.inference.request import Request
from nmt_jax.inference.windows import examples_from_primary
from nmt_jax.io import url_secrets
from nmt_jax.records import Example
from nmt_jax.streams import extra_streams_of


def add_flags(parser: shared.Parser) -> None:
    shared.add_model(parser)
    parser.add_argument("--input", required=True, type=url_secrets.redact, metavar="CORPUS", help=shared.CORPUS)
    shared.add_reading(parser)
    shared.add_config(parser, ["data.fields", "data.columns", "data.encoding"])
    parser.add_argument(
        "--per_token", action="store_true", help="divide each score by the number of its target's tokens"
    )
    shared.add_batch_size(parser)
    shared.add_ensemble(parser)
    shared.add_hosts(parser)


def run(flags: argparse.Namespace) -> None:
    from nmt_jax.cli import translators

    translators.join_hosts(flags)
    corpus = run_corpora.resolve(
        flags.input,
        flags.model,
        shared.direction(flags),
        shared.reading_flags(flags),
        shared.reading_settings(Layers(file=flags.file_settings, flags=flags.overrides).merged()),
    )
    translator = translators.open_translator(flags, flags.step, corpus.name)
    data, notices = translator.config.data, Notices()
    windows, to_score = itertools.tee(examples_from_primary(lambda: _in_one_direction(corpus.open(data), data)))
    all_scores = translator.score_batches(_pairs(to_score), flags.batch_size, flags.per_token)
    for scores, window in zip(all_scores, windows, strict=True):
        scored = zip(window, scores, strict=True)
        print("\n".join("-inf" if example.drop_reason else f"{score:.4f}" for example, score in scored), flush=True)
        for example in window:
            if example.drop_reason:
                notices.add(example.line, "it is not a pair of two non-empty sides, so its score is -inf.")
    notices.close()


def _pairs(windows: Iterable[list[Example]]) -> Iterator[list[tuple[Request, str]]]:
    """Yields each window as requests, numbered from 1, and their targets."""
    numbers = itertools.count(1)
    for window in windows:
        yield [
            (Request(next(numbers), example.source, streams=extra_streams_of(example.streams)), example.target)
            for example in window
        ]


def _in_one_direction(corpus: Corpus, data: DataConfig) -> Iterator[Example]:
    """Refuses an example of another direction than the model's. A multilingual prepared folder mixes them."""
    for example in corpus:
        if not run_corpora.is_for(example, data):
            raise UserError(
                f"{example.place} is for {example.direction}, and the model is scoring {data.source_lang}:"
                f"{data.target_lang}. Give the corpus of one direction at a time."
            )
        yield example

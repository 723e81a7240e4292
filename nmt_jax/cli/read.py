"""`nmt-jax read`: prints the examples of a corpus as JSON Lines."""

import argparse
import dataclasses

from nmt_jax import preparation, streams
from nmt_jax.cli import flags as shared
from nmt_jax.cli.output import json_line
from nmt_jax.config.layers import Layers, file_layer
from nmt_jax.corpora import CorpusSpec
from nmt_jax.corpora.tally import DropCounts
from nmt_jax.io import url_secrets


def add_flags(parser: shared.Parser) -> None:
    parser.add_argument("corpus", metavar="CORPUS", type=url_secrets.redact, help=shared.CORPUS)
    shared.add_reading(parser)
    shared.add_config(parser, preparation.READING_KEYS)


def run(flags: argparse.Namespace) -> None:
    from_file = file_layer(flags.file_settings, preparation.READING_KEYS)
    spec = CorpusSpec.parse(flags.corpus)
    # For a problem's split, a config file only registers the problem.
    layers = Layers(file={} if spec.is_problem else from_file, flags=flags.overrides)
    options = shared.read_options(flags, preparation.config_for_corpus(spec, layers).data)
    states_task = layers.merged().keys() & {"data.task", "problem.name"}
    if not (spec.is_problem or states_task):  # A prepared folder knows its own task.
        options = dataclasses.replace(options, task="")
    drop_counts = DropCounts()
    for example in drop_counts.usable(preparation.open_corpus(CorpusSpec.parse(flags.corpus, options))):
        extra_streams = streams.extra_streams_of(example.streams)
        print(json_line({"source": example.source, "target": example.target, **extra_streams}))
    drop_counts.report(flags.corpus)

"""Encodes further sources, factors and alignments, and derives the keys of a model that reads them."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from nmt_jax import streams
from nmt_jax.config.layers import PartialConfig
from nmt_jax.data.tokens import Sequences
from nmt_jax.errors import UserError, argument
from nmt_jax.records import FIRST_FACTOR, SOURCE
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.factored import factors_of
from nmt_jax.vocab.multilingual import DirectedVocabulary
from nmt_jax.vocab.word_annotations import WordAnnotator

_DEFAULT_ALIGNMENT_WEIGHT = 0.1


def encode_extra_streams(
    vocabs: DirectedVocabulary, examples: Sequence[Mapping[str, str]], directions: Sequence[str], names: Sequence[str]
) -> dict[str, Sequences]:
    """Returns the ids of the streams `names`, given the texts and the direction of each example."""
    if not names:
        return {}
    encoded: dict[str, list[Sequence[int]]] = {name: [] for name in names}
    annotators = {direction: WordAnnotator(vocabs[direction]) for direction in set(directions)}
    for direction, indices in itertools.groupby(range(len(examples)), directions.__getitem__):
        for name, ids in annotators[direction].encode([examples[index] for index in indices], names).items():
            encoded[name] += ids
    return {name: Sequences.of(ids) for name, ids in encoded.items()}


def model_settings(vocab: Vocabulary, names: Sequence[str], config: PartialConfig) -> dict[str, Any]:
    """Returns the config layer that follows from the extra streams `names`. Raises UserError if `config` disagrees."""
    roles, factor_values = list(map(streams.role_of, names)), factors_of(vocab)
    layer: dict[str, Any] = {"model.sources": 1 + roles.count(SOURCE)}
    for role in (streams.SOURCE_FACTOR, streams.TARGET_FACTOR):
        counts = (len(factor_values[name]) for name in streams.stream_names(role, roles.count(role)))
        # A factor with no values of its own shares the words' table, which a size of 0 stands for.
        layer[f"model.{role}s"] = tuple(FIRST_FACTOR + count if count else 0 for count in counts)
    for key, value in layer.items():
        if (stated := config.stated(key, value)) != value:
            raise UserError(
                f"{key} is {stated}, but the training data makes it {value}. Give the same streams as the config or "
                f"{argument('init')} has, as in {argument('train', 'a.en,a.de,source2=a.fr,source_factor=a.pos')}."
            )
    has_alignment = streams.ALIGNMENT in names
    weight = config.stated("model.alignment_weight", _DEFAULT_ALIGNMENT_WEIGHT if has_alignment else 0.0)
    if weight and not has_alignment:
        raise UserError(f"model.alignment_weight has nothing to guide by. Add ,alignment=FILE to {argument('train')}.")
    return {**layer, "model.alignment_weight": weight}

"""Encodes further sources, factors and alignments, and derives the keys of a model that reads them."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from nmt_jax import streams
from nmt_jax.config.layers import Layers, PartialConfig
from nmt_jax.data.tokens import Sequences
from nmt_jax.errors import UserError, argument
from nmt_jax.records import FIRST_FACTOR, SOURCE
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.factored import factors_of
from nmt_jax.vocab.multilingual import DirectedVocabulary
from nmt_jax.vocab.word_annotations import WordAnnotator

_WEIGHT_OF_ONE_HEAD, _WEIGHT_OF_GUIDED_ATTENTION = 0.1, 0.3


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
    return layer


def with_alignment_weight(layers: Layers, names: Sequence[str] | None = None) -> Layers:
    """Derives `model.alignment_weight` from `train.guided_attention` and, if the data is read, its streams `names`.

    With nothing to guide by, a run keeps its parent's weight, which tells that the model has a guided head.
    """
    config, has_alignment = layers.replace(parent={}).partial(), streams.ALIGNMENT in (names or ())
    default = _WEIGHT_OF_ONE_HEAD if has_alignment else layers.parent.get("model.alignment_weight", 0.0)
    if config.stated("train.guided_attention"):
        default = _WEIGHT_OF_GUIDED_ATTENTION
    weight = config.stated("model.alignment_weight", default)
    if weight and not default and names is not None:
        raise UserError(
            f"model.alignment_weight has nothing to guide by. Add ,alignment=FILE to {argument('train')}, "
            "or set train.guided_attention=true."
        )
    return layers.replace(derived={**layers.derived, "model.alignment_weight": weight})

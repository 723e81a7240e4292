"""The streams beside the source and the target of prepared data, and what they settle in a model."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from nmt_jax import streams
from nmt_jax.data.tokens import Sequences
from nmt_jax.errors import UserError
from nmt_jax.records import FIRST_FACTOR, SOURCE
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.factored import factors_of
from nmt_jax.vocab.multilingual import DirectedVocabulary
from nmt_jax.vocab.word_annotations import WordAnnotator

_ALIGNMENT_WEIGHT = 0.1


def encode_others(
    vocabs: DirectedVocabulary, rows: Sequence[Mapping[str, str]], directions: Sequence[str], names: Sequence[str]
) -> dict[str, Sequences]:
    encoded: dict[str, list[Sequence[int]]] = {name: [] for name in names}
    annotators = {direction: WordAnnotator(vocabs[direction]) for direction in set(directions) if names}
    for direction, places in itertools.groupby(range(len(rows)) if names else (), directions.__getitem__):
        for name, ids in annotators[direction].encode([rows[at] for at in places], names).items():
            encoded[name] += ids
    return {name: Sequences.of(ids) for name, ids in encoded.items()}


def model_settings(vocab: Vocabulary, names: Sequence[str], given: Mapping[str, Any]) -> dict[str, Any]:
    """The keys that data with those streams settles. Raises UserError if `given` has other values."""
    roles, values = list(map(streams.role_of, names)), factors_of(vocab)
    settled: dict[str, Any] = {"model.sources": 1 + roles.count(SOURCE)}
    for role in (streams.SOURCE_FACTOR, streams.TARGET_FACTOR):
        sizes = (len(values[name]) for name in streams.stream_names(role, roles.count(role)))
        settled[f"model.{role}s"] = tuple(size and size + FIRST_FACTOR for size in sizes)
    for key, value in settled.items():
        if given.get(key, value) != value:
            raise UserError(
                f"{key} is {given[key]}, but the training data makes it {value}. Give the same streams as the "
                "config or --init has, as in --train=a.en,a.de,source2=a.fr,source_factor=a.pos."
            )
    is_aligned = streams.ALIGNMENT in names
    if given.get("model.alignment_weight") and not is_aligned:
        raise UserError("model.alignment_weight has nothing to guide by. Add ,alignment=FILE to --train.")
    return {**settled, "model.alignment_weight": given.get("model.alignment_weight", _ALIGNMENT_WEIGHT * is_aligned)}

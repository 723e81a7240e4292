"""The pure functions that are compiled for translating, scoring and exporting."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from nmt_jax.config.schema import MAX_SOURCE_TOKENS, DecodeConfig, ModelConfig
from nmt_jax.inference.backends.base import PULL, RIVALS, TERMS, Sampling, length_limit
from nmt_jax.models.base import shift_right
from nmt_jax.models.network import Model
from nmt_jax.models.words import word_numbers
from nmt_jax.records import SOURCE, TARGET, Batch, SpecialIds, Stream
from nmt_jax.search import narrowing
from nmt_jax.search.beam import Hypotheses, beam_search
from nmt_jax.search.constraints import LexicalConstraints
from nmt_jax.search.ensemble import Ensemble, Mixing
from nmt_jax.search.processors import FixedLength, ForcedPrefix, NoRepeatNgram, PromptPrefill, Sampler
from nmt_jax.search.scorer import ModelScorer, Scorer
from nmt_jax.streams import TARGET_PREFIX

# A batch is padded to the first of these that holds its longest sentence.
BUCKETS = tuple(2**power for power in range(4, MAX_SOURCE_TOKENS.bit_length()))
SEEDS, SHORTLIST = "seeds", "shortlist"  # Beside its streams, a sentence may have seeds, and its list of tokens.
_SEEDS_PER_SENTENCE = 4  # The user's seed, the line's number, the sentence's index in it, and the sample's index.
Padded = tuple[Int[Array, "batch length"], Int[Array, " batch"]]  # Tokens and lengths. A length of 0 is an empty row.
Others = Mapping[str, Padded]
_NO_OTHERS: Others = MappingProxyType({})


class ModelEnsemble(NamedTuple):
    """Models that read the same streams, and write the same tokens."""

    models: Sequence[Model]
    mixing: Mixing = Mixing()


def search(
    model: Model | ModelEnsemble,
    special: SpecialIds,
    config: DecodeConfig,
    source: Padded,
    others: Others = _NO_OTHERS,
    *,
    beam: int,
    n_best: int,
    length_penalty: float | Array,
    rows: int | None = None,
    sampling: Sampling | None = None,
    no_repeat: int = 0,
    openers: Bool[np.ndarray, " vocab"] | None = None,
    in_word: Bool[np.ndarray, " vocab"] | None = None,
) -> Hypotheses:
    """`sampling` needs `SEEDS` among the `others`, a prefix the `openers` of a word, and `TERMS` those `in_word`."""
    team, (tokens, lengths) = _team(model), source
    kind, batch = team.models[0].config, _batch(team, source, others)
    limits = np.array([0, *(length_limit(length, config) for length in range(1, tokens.shape[1] + 1))], np.int32)
    longest = jnp.stack([lengths, *(others[name][1] for name in kind.source_streams[1:])]).max(0)
    own_limits, length, given = jnp.asarray(limits)[longest], int(limits[-1]), jnp.zeros_like(lengths)

    lists = others.get(SHORTLIST)
    members = [
        narrowing.ShortlistScorer(one, batch, *lists) if lists else ModelScorer(one, batch) for one in team.models
    ]
    scorer: Scorer = Ensemble(members, team.mixing) if members[1:] else members[0]
    special = narrowing.by_place(special) if lists else special
    if (prompts := _prompt_lengths(kind, lengths)) is not None:
        scorer = PromptPrefill(scorer, special, tokens, prompts)
    if kind.writes != "text":
        words = (word_numbers(batch.source) * batch.source.segments).max(axis=1)
        scorer = FixedLength(scorer, special, words if kind.writes == "tags" else jnp.ones_like(words))
    if TERMS in others:
        terms, counts = others[TERMS]
        pulls = others[PULL][0][:, 0].astype(jnp.float32)
        scorer = LexicalConstraints(scorer, special, terms, others[RIVALS][0], counts, pulls, jnp.asarray(in_word))
        own_limits, length = own_limits + counts, length + terms.shape[1]
    if TARGET_PREFIX in others:
        scorer = _prefixed(scorer, special, others[TARGET_PREFIX], jnp.asarray(openers), lists)
        prefixes, given = others[TARGET_PREFIX]
        own_limits, length = own_limits + given, length + prefixes.shape[1]
    if no_repeat:
        scorer = NoRepeatNgram(scorer, no_repeat, given)
    shortest = int(bool(kind.encoder_layers or kind.prepend_input))  # A prompt may be complete.
    if sampling:
        seeds = others[SEEDS][0][:, :_SEEDS_PER_SENTENCE]
        scorer = Sampler(scorer, special, seeds, own_limits, shortest, *sampling)
    found = beam_search(
        scorer,
        own_limits,
        special,
        length=length,
        beams=beam,
        rows=rows,
        n_best=n_best,
        length_penalty=length_penalty,
        length_offset=config.length_offset,
        shortest=shortest,
    )
    return found._replace(tokens=jnp.take_along_axis(lists[0][:, None], found.tokens, axis=2)) if lists else found


def score(
    model: Model | ModelEnsemble, special: SpecialIds, source: Padded, target: Padded, others: Others = _NO_OTHERS
) -> Float[Array, " batch"]:
    team = _team(model)
    given: Array | int = len(special.forced_prefix)
    if (prompts := _prompt_lengths(team.models[0].config, source[1])) is not None:
        places, both = jnp.arange(2 * target[0].shape[1]), jnp.hstack([source[0], target[0]])
        given = prompts[:, None]
        places = jnp.where(places < given, places, places - given + source[0].shape[1])
        target = jnp.take_along_axis(both, places, axis=1, mode="clip"), prompts + target[1]
    batch = _batch(team, source, others).with_streams({TARGET: _stream(target)})
    log_probs = []
    for one in team.models:
        names = one.config.factor_streams(TARGET)
        factors = {name: _stream(others[name]) for name in names if name in others} or _factors(one, special, batch)
        log_probs.append(jax.nn.log_softmax(one.output(one.features(batch.with_streams(factors)))))
    chosen = jnp.take_along_axis(team.mixing(log_probs), target[0][..., None], axis=-1)[..., 0]
    return (chosen * batch.target.segments * (batch.target.positions >= given)).sum(-1)


def explain(
    model: Model | ModelEnsemble, special: SpecialIds, source: Padded, target: Padded, others: Others = _NO_OTHERS
) -> tuple[Float[Array, "batch target source"], list[Int[Array, "batch target"]]]:
    """The first model's alignment of each target, and the factors that it gave that target in search."""
    team = _team(model)
    batch = _batch(team, source, others).with_streams({TARGET: _stream(target)})
    factors = _factors(team.models[0], special, batch)
    attention = team.models[0].read(batch.with_streams(factors), aligns=True).attention
    assert attention is not None
    return attention, [jnp.asarray(stream.tokens) for stream in factors.values()]


def _factors(model: Model, special: SpecialIds, batch: Batch) -> dict[str, Stream]:
    """Those that the model predicts as it is made to write the target."""
    if not (names := model.config.factor_streams(TARGET)):
        return {}

    def step(state: Any, given: tuple[Array, Array]) -> tuple[Any, list[Array]]:
        state = model.step_features(state, given[0][:, None], given[1][None])[1]
        return state, [ids[:, 0] for ids in state.factors]

    previous = shift_right(batch.target, 1, special.bos).T
    found = lax.scan(step, model.prefill(batch, 1, len(previous)), (previous, jnp.arange(len(previous))))[1]
    return {name: batch.target._replace(tokens=jnp.roll(ids.T, -1, 1)) for name, ids in zip(names, found, strict=True)}


def _prefixed(scorer: Scorer, special: SpecialIds, prefixes: Padded, openers: Array, lists: Padded | None) -> Scorer:
    ids, lengths = prefixes
    if lists:
        ids = jnp.where(ids < 0, ids, (ids[..., None] == lists[0][:, None]).argmax(-1))
    return ForcedPrefix(
        scorer, special, ids, lengths, (openers[lists[0]] if lists else openers[None]).at[:, special.eos].set(True)
    )


def _team(model: Model | ModelEnsemble) -> ModelEnsemble:
    return model if isinstance(model, ModelEnsemble) else ModelEnsemble([model])


def _batch(team: ModelEnsemble, source: Padded, others: Others) -> Batch:
    extra = {name: _stream(others[name]) for name in team.models[0].config.other_inputs}
    return Batch({SOURCE: _stream(source), **extra})


def _prompt_lengths(config: ModelConfig, lengths: Array) -> Array | None:
    """How much of each source the decoder reads before its target. A language model goes on before the end token."""
    if config.prepend_input:
        return lengths
    return None if config.encoder_layers else jnp.maximum(lengths - 1, 0)


def _stream(padded: Padded) -> Stream:
    tokens, lengths = padded
    positions = jnp.broadcast_to(jnp.arange(tokens.shape[1]), tokens.shape)
    return Stream(tokens, (positions < lengths[:, None]).astype(jnp.int32), positions)

"""The pure functions that are compiled for search, scoring and alignment. Validation and `jax` exports use them too."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from nmt_jax import tasks
from nmt_jax.config.schema import MAX_SOURCE_TOKENS, Config
from nmt_jax.inference.backends.base import SearchOptions, length_limit
from nmt_jax.models.base import Model, shift_right
from nmt_jax.records import SHARED_PREFIX, SOURCE, TARGET, Batch, SpecialIds, Stream
from nmt_jax.search.beam import BeamSearch, Hypotheses
from nmt_jax.search.constraints import LexicalConstraints, TermTable
from nmt_jax.search.processors import ForcedPrefix, NoRepeatNgram, PromptPrefill, Sampler, SeveralEos
from nmt_jax.search.scorer import Ensemble, Mixture, ModelScorer, Scorer
from nmt_jax.search.shortlist import ShortlistScorer, special_indices

# A batch is padded to the first of these lengths that holds its longest sentence.
BUCKETS = tuple(2**power for power in range(4, MAX_SOURCE_TOKENS.bit_length()))
# A language model's padding costs more, so it also has the lengths halfway between.
PROMPT_BUCKETS = tuple(sorted({*BUCKETS, *(3 * length // 2 for length in BUCKETS[:-1])}))
Padded = tuple[Int[Array, "batch length"], Int[Array, " batch"]]  # Tokens and lengths. A length of 0 is an empty row.


class Prefixes(NamedTuple):
    tokens: Int[Array, "batch length"]
    lengths: Int[Array, " batch"]
    ends_word: Bool[Array, " batch"]


class SearchInputs(NamedTuple):
    """A batch of `EncodedRequest`s as arrays. A part that is None adds nothing to the compiled program."""

    source: Padded
    streams: Mapping[str, Padded] | None = None
    prefixes: Prefixes | None = None
    terms: TermTable | None = None
    seeds: Int[Array, "batch seeds"] | None = None  # Needed for sampling.
    shortlists: Padded | None = None
    shared_prefix_lengths: Int[Array, " batch"] | None = (
        None  # How much of `SpecialIds.shared_prefix` goes before each source.
    )


class WordBoundaries(NamedTuple):
    """What each target token does to the word before it. Prefixes and terms need to know."""

    starts_word: Bool[np.ndarray, " vocab"]
    continues_word: Bool[np.ndarray, " vocab"]


def search(
    models: Sequence[Model],
    special: SpecialIds,
    config: Config,
    inputs: SearchInputs,
    options: SearchOptions,
    *,
    length_penalty: Array | None = None,
    rows: int | None = None,
    mixture: Mixture = Mixture(),  # noqa: B008
    boundaries: WordBoundaries | None = None,
) -> Hypotheses:
    """Builds the scorer that `inputs` and `options` call for, and runs beam search with it.

    Several models are an ensemble. A traced `length_penalty` replaces that of `options`, so that one program serves
    all values. `rows` is as in `BeamSearch.run`.
    """
    task, (tokens, lengths), streams = tasks.get(config.data.task), inputs.source, inputs.streams or {}
    batch, shortlists = _batch(config, inputs.source, streams), inputs.shortlists
    longest_source = jnp.stack([lengths, *(streams[name][1] for name in config.model.source_streams[1:])]).max(0)
    most_tokens = tokens.shape[1]
    if inputs.shared_prefix_lengths is not None:
        batch = _with_shared_prefix(batch, special, inputs.shared_prefix_lengths)
        longest_source, most_tokens = (
            longest_source + inputs.shared_prefix_lengths,
            most_tokens + len(special.shared_prefix),
        )
    limit_table = np.array([0, *(length_limit(n, config.decode) for n in range(1, most_tokens + 1))], np.int32)
    limits, max_length = jnp.asarray(limit_table)[longest_source], int(limit_table[-1])

    special = options.special_ids(special)
    members: list[Scorer] = [ModelScorer(model, batch) for model in models]
    if shortlists:
        members, special = [ShortlistScorer(model, batch, *shortlists) for model in models], special_indices(special)
    scorer = Ensemble(members, mixture) if len(members) > 1 else members[0]
    if (prompt_lengths := task.prompt_lengths(config, lengths)) is not None:
        scorer = PromptPrefill(scorer, special, tokens, prompt_lengths)
    if special.other_eos:
        scorer = SeveralEos(scorer, special)
    scorer = task.wrap_scorer(scorer, special, batch.source)

    # A prefix and terms raise the limits as `EncodedRequest.extra_length` says.
    if terms := inputs.terms:
        assert boundaries
        assert not shortlists
        scorer = LexicalConstraints(scorer, special, terms, jnp.asarray(boundaries.continues_word))
        limits, max_length = limits + terms.lengths + terms.is_last.sum(1), max_length + terms.tokens.shape[1]
    prefix_lengths = jnp.zeros_like(lengths)
    if prefixes := inputs.prefixes:
        assert boundaries
        scorer = _force_prefixes(scorer, special, prefixes, jnp.asarray(boundaries.starts_word), shortlists)
        prefix_lengths = prefixes.lengths + prefixes.ends_word
        limits, max_length = limits + prefix_lengths, max_length + prefixes.tokens.shape[1]
    if options.no_repeat_ngram:
        scorer = NoRepeatNgram(scorer, options.no_repeat_ngram, prefix_lengths)
    if options.sampling:
        assert inputs.seeds is not None
        scorer = Sampler(scorer, special, inputs.seeds, limits, task.min_output_tokens, *options.sampling)

    hypotheses = BeamSearch(
        scorer,
        limits,
        special,
        max_length=max_length,
        beams=options.beam,
        n_best=options.n_best,
        length_penalty=options.length_penalty if length_penalty is None else length_penalty,
        length_offset=config.decode.length_offset,
        min_tokens=task.min_output_tokens,
    ).run(rows)
    if shortlists:
        return hypotheses._replace(tokens=jnp.take_along_axis(shortlists[0][:, None], hypotheses.tokens, axis=2))
    return hypotheses


def token_scores(
    models: Sequence[Model],
    special: SpecialIds,
    config: Config,
    source: Padded,
    target: Padded,
    streams: Mapping[str, Padded] | None = None,
    shared_prefix_lengths: Int[Array, " batch"] | None = None,
    *,
    mixture: Mixture = Mixture(),  # noqa: B008
) -> Float[Array, "batch target"]:
    """Returns the log-probability of each target token, or 0 for a forced one and for padding.

    Without target factors in `streams`, a model reads those that it predicts.
    """
    streams, positions = streams or {}, jnp.arange(target[0].shape[1])[None]
    unscored: Array | int = len(special.forced_prefix)
    if (prompt_lengths := tasks.get(config.data.task).prompt_lengths(config, source[1])) is not None:
        target, unscored = _prepend(source[0], prompt_lengths, target), prompt_lengths[:, None]
        positions = positions + unscored
    batch = _batch(config, source, streams).with_streams({TARGET: _stream(target)})
    if shared_prefix_lengths is not None:
        batch = _with_shared_prefix(batch, special, shared_prefix_lengths)
    log_probs = []
    for model in models:
        factors = {name: _stream(streams[name]) for name in model.config.factor_streams(TARGET) if name in streams}
        features = model.features(batch.with_streams(factors or _predict_factors(model, special, batch)))
        log_probs.append(jax.nn.log_softmax(model.output(features)))
    chosen = jnp.take_along_axis(mixture(log_probs), target[0][..., None], axis=-1)[..., 0]
    scores = chosen * batch.target.segments * (batch.target.positions >= unscored)
    return jnp.take_along_axis(scores, positions, axis=1, mode="fill", fill_value=0)


def align(
    model: Model, special: SpecialIds, config: Config, source: Padded, target: Padded, streams: Mapping[str, Padded]
) -> tuple[Float[Array, "batch target source"], list[Int[Array, "batch target"]]]:
    """Returns the model's attention over each source as it writes the target, and the factors that it predicts."""
    batch = _batch(config, source, streams).with_streams({TARGET: _stream(target)})
    factors = _predict_factors(model, special, batch)
    attention = model.forward(batch.with_streams(factors), align=True).attention
    assert attention is not None
    return attention, [jnp.asarray(stream.tokens) for stream in factors.values()]


def _predict_factors(model: Model, special: SpecialIds, batch: Batch) -> dict[str, Stream]:
    """Returns the target factors that the model predicts, step by step, as it is forced to write the target."""
    if not (names := model.config.factor_streams(TARGET)):
        return {}

    def step(state: Any, inputs: tuple[Array, Array]) -> tuple[Any, list[Array]]:
        tokens, position = inputs
        _, state = model.step_features(state, tokens[:, None], position[None])
        return state, [ids[:, 0] for ids in state.factors]

    previous = shift_right(batch.target, 1, special.bos).T
    _, factors = lax.scan(step, model.prefill(batch, 1, len(previous)), (previous, jnp.arange(len(previous))))
    return {
        name: batch.target._replace(tokens=jnp.roll(ids.T, -1, 1)) for name, ids in zip(names, factors, strict=True)
    }


def _force_prefixes(
    scorer: Scorer, special: SpecialIds, prefixes: Prefixes, starts_word: Array, shortlists: Padded | None
) -> Scorer:
    if shortlists:
        tokens = (prefixes.tokens[..., None] == shortlists[0][:, None]).argmax(-1)
        starts_word = starts_word[shortlists[0]]
    else:
        tokens, starts_word = prefixes.tokens, starts_word[None]
    may_follow_word = starts_word.at[:, special.eos].set(True)
    return ForcedPrefix(scorer, special, tokens, prefixes.lengths, prefixes.ends_word, may_follow_word)


def _prepend(prompts: Array, prompt_lengths: Array, target: Padded) -> Padded:
    """Returns each prompt followed by its target, in rows of twice the target's length."""
    (tokens, lengths), ends = target, prompt_lengths[:, None]
    positions = jnp.arange(2 * tokens.shape[1])
    columns = jnp.where(positions < ends, positions, positions - ends + prompts.shape[1])
    return jnp.take_along_axis(jnp.hstack([prompts, tokens]), columns, axis=1, mode="clip"), prompt_lengths + lengths


def _batch(config: Config, source: Padded, streams: Mapping[str, Padded]) -> Batch:
    return Batch({SOURCE: _stream(source), **{name: _stream(streams[name]) for name in config.model.other_inputs}})


def _with_shared_prefix(batch: Batch, special: SpecialIds, lengths: Array) -> Batch:
    tokens = jnp.broadcast_to(jnp.array(special.shared_prefix), (len(lengths), len(special.shared_prefix)))
    return batch.with_streams({SHARED_PREFIX: _stream((tokens, lengths))})


def _stream(padded: Padded) -> Stream:
    tokens, lengths = padded
    positions = jnp.broadcast_to(jnp.arange(tokens.shape[1]), tokens.shape)
    return Stream(tokens, (positions < lengths[:, None]).astype(jnp.int32), positions)

"""The pairs that only the first phase of a run trains on. The run then ends on the real pairs, as they are.

- Back-translated pairs, whose sources are tagged (Caswell and others, 2019).
- The real pairs in both directions (Ding and others, 2021).
- The real pairs with some subwords split, much as in BPE-dropout (Provilkov and others, 2020).
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from nmt_jax.config.schema import Config
from nmt_jax.data.mixture import CorpusShare
from nmt_jax.data.tokens import Chained, Concatenated, Sequences
from nmt_jax.errors import UserError
from nmt_jax.records import SIDES, SOURCE, TARGET
from nmt_jax.vocab import Vocabulary

Pairs = Mapping[str, Sequences]
_MAX_SAMPLINGS, _MAX_SAMPLED_TOKENS = 16, 4_000_000  # A pair has that many segmentations, if the corpus is small.
_SPLIT_ROUNDS = 3  # The halves of a subword may be split again.


class Addition(NamedTuple):
    """A further corpus of the first phase."""

    pairs: Pairs
    share: float  # Of the places of the real pairs, which it takes.
    is_new_text: bool  # If so, an epoch includes it, and the rows of a batch are made to hold it.


def additions(real: Pairs, synthetic: Pairs | None, vocab: Vocabulary, config: Config) -> list[Addition]:
    """Returns what the first phase adds to the `real` pairs, which is nothing if the run has no such phase."""
    data, added, real_share = config.data, [], 1.0
    if synthetic:
        count = len(real[TARGET])
        real_share = max(data.real_share, count / (count + len(synthetic[TARGET])))
        added.append(Addition(_tagged(synthetic, vocab.special.eos), 1 - real_share, is_new_text=True))
    if data.both_directions or data.subword_dropout:
        added.append(Addition(_copies(real, vocab, config), real_share, is_new_text=False))
    return added


def shares_of_first_phase(
    final: Sequence[CorpusShare], real_corpora: int, added: Sequence[Addition]
) -> list[CorpusShare]:
    """Returns the shares of the final phase's corpora and then of `added`. Those after the real ones keep theirs."""
    real_total, kept = sum(share for _, share in final[:real_corpora]), 1 - sum(addition.share for addition in added)
    real = [CorpusShare(pairs, share * max(0, round(kept, 9))) for pairs, share in final[:real_corpora]]
    new = [CorpusShare(len(addition.pairs[TARGET]), addition.share * real_total) for addition in added]
    return [*real, *final[real_corpora:], *new]


def _tagged(pairs: Pairs, eos: int) -> Pairs:
    """Begins each source with EOS. Every vocabulary has that token, and no real source has it there."""
    count = len(pairs[SOURCE])
    tags = Sequences([np.array([eos])], np.zeros(count, np.int64), np.ones(count, np.int32))
    return {SOURCE: Concatenated.from_parts(tags, pairs[SOURCE]), TARGET: pairs[TARGET]}


def _copies(real: Pairs, vocab: Vocabulary, config: Config) -> Pairs:
    """Returns the pairs that stand in for the real ones. None is longer than the longest of those."""
    data, spec = config.data, vocab.tokenizer_spec()
    versions = [real]
    if data.both_directions:
        if vocab.source_size or spec.source_prefix or vocab.special.forced_prefix:
            raise UserError(
                "data.both_directions needs one vocabulary for both sides, with no language token or prefix."
            )
        versions.append({SOURCE: real[TARGET], TARGET: real[SOURCE]})
    if data.subword_dropout:
        if not spec.source_model:
            raise UserError("data.subword_dropout needs a vocabulary of subwords. Leave it out.")
        rng, tokens = np.random.default_rng(config.seed), sum(int(pairs[TARGET].lengths.sum()) for pairs in versions)
        halves = {side: halves_of(spec.tokens_by_side[side], spec.control_ids) for side in SIDES}
        versions = [
            {side: split_subwords(pairs[side], halves[side], data.subword_dropout, rng) for side in SIDES}
            for pairs in map(_in_memory, versions)
            for _ in range(int(np.clip(_MAX_SAMPLED_TOKENS // tokens, 1, _MAX_SAMPLINGS)))
        ]
    longest = {side: real[side].lengths.max() for side in SIDES}
    fits = [np.all([pairs[side].lengths <= longest[side] for side in SIDES], axis=0) for pairs in versions]
    if not any(map(np.any, fits)):
        return real
    return {
        side: Chained.from_parts([pairs[side].select(kept) for pairs, kept in zip(versions, fits, strict=True)])
        for side in SIDES
    }


def _in_memory(pairs: Pairs) -> Pairs:
    return {side: Sequences.end_to_end([np.concatenate(list(ids))], ids.lengths) for side, ids in pairs.items()}


def halves_of(tokens: Sequence[str], control_ids: Sequence[int]) -> np.ndarray:
    """Returns the commonest two tokens that spell each token, or -1 twice if there are none."""
    controls = set(control_ids)
    ids = {token: index for index, token in enumerate(tokens) if index not in controls and not token.startswith("<0x")}
    halves = np.full((len(tokens), 2), -1, np.int32)
    for token, index in ids.items():
        splits = ((token[:cut], token[cut:]) for cut in range(1, len(token)))
        if known := [split for split in splits if all(half in ids for half in split)]:
            # SentencePiece numbers its subwords by falling frequency, and puts single characters last.
            best = min(known, key=lambda split: max(ids[half] if len(half) > 1 else 0 for half in split))
            halves[index] = [ids[half] for half in best]
    return halves


def split_subwords(sequences: Sequences, halves: np.ndarray, rate: float, rng: np.random.Generator) -> Sequences:
    """Returns sequences that spell the same texts. They must lie end to end in one shard."""
    ids, ends = sequences.shards[0].astype(np.int32), np.cumsum(sequences.lengths)
    may_split = np.ones(len(ids), bool)
    for _ in range(_SPLIT_ROUNDS):
        is_split = may_split & (halves[ids, 0] >= 0) & (rng.random(len(ids), np.float32) < rate)
        counts, split_ids = 1 + is_split, ids[is_split]
        ids, may_split, ends = np.repeat(ids, counts), np.repeat(is_split, counts), np.cumsum(counts)[ends - 1]
        ids[may_split] = halves[split_ids].ravel()
    return Sequences.end_to_end([ids], np.diff(ends, prepend=0).astype(np.int32))

"""Makes a run's pool of variants, which are edited copies of its pairs.

The pool follows from the data and the seed. Batches draw on it as on a further corpus, so each epoch has other
variants, rows stay full, and the feed does no extra work.
"""

import dataclasses
import math
import random
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from nmt_jax.config.schema import Config
from nmt_jax.data.augmentation.edits import EDITS, Editor, Pair
from nmt_jax.data.augmentation.phrases import align_pairs
from nmt_jax.data.mixture import CorpusShare
from nmt_jax.data.text_sample import SampledPairs, TextSample
from nmt_jax.data.tokens import Sequences
from nmt_jax.records import SIDES, Direction
from nmt_jax.text import placeholders
from nmt_jax.text.profile import TextProfile
from nmt_jax.vocab import Vocabulary
from nmt_jax.vocab.multilingual import DirectedVocabulary

_MAX_EPOCHS = 16  # The pool of a small corpus lasts this long before a variant comes again.
_USUAL_POOL = 20_000
_MAX_POOL = 200_000  # An epoch takes each variant at most once, so a larger corpus gets a lower rate.
_BLOCK_CELLS = 8_000_000  # Pairs are aligned in blocks of about this many pairs of tokens, which bounds the memory.
_MAX_PAIR_TOKENS = 160  # Of both sides. Longer pairs are slow to align, and no better as variants.
_ENOUGH_TO_LEARN, _ENOUGH_IF_PRETRAINED = 1000, 300  # Variants of one edit.
_TRIES = 8  # Pairs on which an edit is tried, for one variant.
_KINDS = (*EDITS, "guides")
_MAX_GUIDED = 50_000  # Pairs whose close matches are sought.
_Row = tuple[list[int], list[int], int]  # An encoded source and target, and their kind.


@dataclasses.dataclass(frozen=True)
class Variants:
    """The encoded pool."""

    pairs: Mapping[str, Sequences]
    edits: np.ndarray  # The place in `_KINDS` of the edit that made each.
    per_epoch: float  # How many an epoch takes.

    def taught(self, profile: TextProfile, epochs: float, *, is_pretrained: bool = False) -> TextProfile:
        """Returns `profile` with what a model has seen enough of, after that many epochs, to be given it."""
        enough = _ENOUGH_IF_PRETRAINED if is_pretrained else _ENOUGH_TO_LEARN

        def is_learnt(edit: str) -> bool:
            return bool(epochs * self.per_epoch * np.mean(self.edits == _KINDS.index(edit)) >= enough)

        return dataclasses.replace(
            profile,
            knows_markers=profile.knows_markers or is_learnt("markers"),
            knows_phrases=profile.knows_phrases or is_learnt("phrases"),
            knows_term_hints=profile.knows_term_hints or is_learnt("term_hints"),
            knows_guides=profile.knows_guides or is_learnt("guides"),
        )

    def shares_after(self, corpora: Sequence[CorpusShare]) -> list[CorpusShare]:
        """Returns the shares of `corpora` and then the pool, by which an epoch has all their pairs and its variants."""
        originals = sum(corpus.pairs for corpus in corpora)
        total = originals + len(self.edits)
        scaled = [CorpusShare(pairs, share * originals / total) for pairs, share in corpora]
        return [*scaled, CorpusShare(len(self.edits), self.per_epoch / total)]

    def to_arrays(self) -> list[np.ndarray]:
        sides = [array for side in SIDES for array in (self.pairs[side].shards[0], self.pairs[side].lengths)]
        return [*sides, self.edits, np.array(self.per_epoch)]

    @classmethod
    def from_arrays(cls, arrays: Sequence[np.ndarray]) -> "Variants":
        source, source_lengths, target, target_lengths, edits, per_epoch = arrays
        sides = Sequences.end_to_end([source], source_lengths), Sequences.end_to_end([target], target_lengths)
        return cls(dict(zip(SIDES, sides, strict=True)), edits, float(per_epoch))


def make_variants(text: TextSample, shares: Sequence[CorpusShare], config: Config) -> Variants:
    """Returns the pool for the pairs of `text`, which draws on each corpus by its share.

    No variant is longer than the longest pair, so the shape of a batch is the same with and without them.
    """
    count = len(text.pairs[SIDES[0]])
    per_epoch = min(config.data.augment_rate * count, _MAX_POOL)
    size = math.ceil(max(per_epoch, min(_MAX_EPOCHS * per_epoch, _USUAL_POOL)))
    shares = shares or [CorpusShare(count, 1)]
    weights = np.concatenate([np.full(pairs, share / max(1, pairs)) for pairs, share in shares])
    total_weight = sum(weights[sampled.indices].sum() for sampled in text.by_direction.values())
    source_lengths, target_lengths = (text.pairs[side].lengths for side in SIDES)
    longest = source_lengths.max(), target_lengths.max()

    rng, vocabs = random.Random(config.seed), DirectedVocabulary(text.vocab)
    rows: list[_Row] = []
    for name, sampled in text.by_direction.items():
        direction = Direction.parse(name) if name else Direction(config.data.source_lang, config.data.target_lang)
        pair_weights, lengths = weights[sampled.indices], (source_lengths + target_lengths)[sampled.indices]
        wanted = round(size * pair_weights.sum() / total_weight) if pair_weights.any() else 0
        usable = np.flatnonzero((pair_weights > 0) & (lengths <= _MAX_PAIR_TOKENS)).tolist()
        chosen = rng.sample(usable, min(len(usable), wanted))
        blocks = math.ceil((lengths[chosen].astype(np.int64) ** 2).sum() / 4 / _BLOCK_CELLS)
        for block in (chosen[start::blocks] for start in range(blocks)):
            pairs = [(sampled.sources[index], sampled.targets[index]) for index in block]
            edited = list(_edit(pairs, pair_weights[block].tolist(), wanted // blocks, vocabs[name], direction, rng))
            rows += _encode(edited, vocabs[name], longest)
        if config.data.guide_rate:
            # The pool lasts several epochs, so it has as many more of these too.
            epochs, most = size / per_epoch, round(wanted * config.data.guide_rate / config.data.augment_rate)
            guided = _encode(_guided(sampled, rng.sample(usable, min(len(usable), _MAX_GUIDED))), vocabs[name], longest)
            guided *= math.ceil(epochs)
            rows += rng.sample(guided, min(len(guided), most))
    sources, targets = Sequences.of([row[0] for row in rows]), Sequences.of([row[1] for row in rows])
    sides = dict(zip(SIDES, (sources, targets), strict=True))
    return Variants(sides, np.array([row[2] for row in rows], np.int8), per_epoch * len(rows) / max(1, size))


def _encode(variants: Sequence[tuple[Pair, int]], vocab: Vocabulary, longest: tuple[int, int]) -> list[_Row]:
    """Encodes variants, and leaves out those that are too long or have an unknown token."""
    encoded = (vocab.encode([pair[index] for pair, _ in variants], side) for index, side in enumerate(SIDES))
    return [
        (source, target, edit)
        for source, target, (_, edit) in zip(*encoded, variants, strict=True)
        if len(source) <= longest[0] and len(target) <= longest[1]
        if vocab.special.unknown not in source + target
    ]


def _guided(sampled: SampledPairs, chosen: Sequence[int]) -> list[tuple[Pair, int]]:
    from nmt_jax.data.augmentation.guided import guided_pairs  # Its libraries are slow to import.

    return [(pair, _KINDS.index("guides")) for pair in guided_pairs(sampled.sources, sampled.targets, chosen)]


def _edit(
    pairs: Sequence[Pair],
    weights: Sequence[float],
    count: int,
    vocab: Vocabulary,
    direction: Direction,
    rng: random.Random,
) -> Iterator[tuple[Pair, int]]:
    """Yields up to `count` variants of `pairs`, each with the number of its edit."""
    tokens = {token for side in vocab.tokenizer_spec().pieces_by_side.values() for token in side}
    aligned = align_pairs(pairs, tokens)
    editor, edits = Editor(aligned, direction, rng), list(EDITS.values())
    # An edit could break a placeholder, or number a marker twice.
    weights = [
        0 if placeholders.find(pair.source + pair.target) else w for pair, w in zip(aligned, weights, strict=True)
    ]
    if not any(weights):
        return
    cumulative = np.cumsum(weights).tolist()
    for number in rng.choices(range(len(edits)), [edit.weight for edit in edits], k=count):
        for _ in range(_TRIES):
            if variant := edits[number].apply(editor, rng.choices(aligned, cum_weights=cumulative)[0]):
                yield variant, number
                break

"""A table of how likely each source token is to be translated by each target token: learning, reading and writing."""

import array
import logging
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from nmt_jax.data.tokens import Sequences
from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading, writing
from nmt_jax.records import SIDES, SOURCE, TARGET
from nmt_jax.vocab import Vocabulary

log = logging.getLogger(__name__)

NULL = -1  # The source of the target tokens that translate nothing.
MOST_CELLS = 200_000_000  # Pairs of a source and a target token that are learnt from. Each takes 4 bytes.
_NULL_NAMES = ("NULL", "<eps>")  # Marian's and fast_align's.
_CHUNK_CELLS, _ROUNDS, _LEAST = 2_000_000, 5, 1e-4
_NULL_SHARE, _TENSION = 0.08, 2.0  # A lower tension than fast_align's 4 suits languages that reorder.


class Lexicon(NamedTuple):
    sources: np.ndarray
    targets: np.ndarray
    odds: np.ndarray  # Of the target, given the source.


def learn(sources: Sequences, targets: Sequences, size: int) -> Lexicon:
    """IBM Model 2 with a prior that favours the diagonal (Dyer and others, 2013). Target ids are below `size`."""
    cells = sources.lengths.astype(np.int64) * targets.lengths
    chosen = np.unique(np.linspace(0, len(cells) - 1, int(len(cells) * min(1, MOST_CELLS / cells.sum()))).astype(int))
    log.info("Learning from %s of the %s pairs.", f"{len(chosen):,}", f"{len(cells):,}")
    parts = np.array_split(chosen, min(len(chosen), math.ceil(cells[chosen].sum() / _CHUNK_CELLS)))
    chunks = [(own, places.astype(np.int32)) for own, places in _each_unique(sources, targets, parts, size)]
    keys = np.unique(np.concatenate([own for own, _ in chunks]))
    chunks = [(np.searchsorted(keys, own), places) for own, places in chunks]
    rows, odds = keys // size, np.ones(len(keys))
    for _ in range(_ROUNDS):
        counts = np.zeros(len(keys))
        for part, (own, places) in zip(parts, chunks, strict=True):
            owners, prior = _prior(sources.lengths[part], targets.lengths[part])
            joint = odds[own][places] * prior
            counts[own] += np.bincount(places, joint / np.bincount(owners, joint)[owners], len(own))
        odds = counts / np.bincount(rows, counts)[rows] + 1e-12
    kept = odds >= _LEAST
    return Lexicon(rows[kept] + NULL, keys[kept] % size, odds[kept])


def _each_unique(
    sources: Sequences, targets: Sequences, parts: Sequence[np.ndarray], size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """For each part, the keys of its cells, and which of them each cell has. `NULL` replaces a source's end token."""
    for part in parts:
        pairs = zip(sources.take(part), targets.take(part), strict=True)
        keys = [(np.append(source[:-1].astype(int), NULL) - NULL) * size + target[:, None] for source, target in pairs]
        yield np.unique(np.concatenate([own.ravel() for own in keys]), return_inverse=True)


def _prior(source_lengths: np.ndarray, target_lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each cell, the number of its target token, and how likely that is to come from its source place."""

    def places(lengths: np.ndarray) -> np.ndarray:
        return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)

    widths = np.repeat(source_lengths, target_lengths)
    owners, columns = np.repeat(np.arange(len(widths)), widths), places(widths)
    along = (places(target_lengths) + 1) / np.repeat(target_lengths, target_lengths)
    is_null = columns == widths[owners] - 1
    near = np.exp(-_TENSION * np.abs((columns + 1) / widths[owners] - along[owners])) * ~is_null
    return owners, np.where(
        is_null, _NULL_SHARE, (1 - _NULL_SHARE) * near / (np.bincount(owners, near)[owners] + 1e-12)
    )


def write(name: str, lexicon: Lexicon, vocab: Vocabulary) -> int:
    """In Marian's format: a target, a source and a probability a line. Returns the number of lines."""
    sources, targets = vocab.tokenizer_spec().tokens_by_side.values()
    order, count = np.lexsort((-lexicon.odds, lexicon.sources)), 0
    with writing.open_for_lines(name) as stream:
        for source, target, odds in zip(*(column[order].tolist() for column in lexicon), strict=True):
            pair = targets[target], _NULL_NAMES[0] if source == NULL else sources[source]
            if not re.search(r"[ \t\r\n]", "".join(pair)):
                stream.write(f"{pair[0]} {pair[1]} {odds:.4g}\n")
                count += 1
    return count


def read(name: str, vocab: Vocabulary) -> Lexicon:
    """Marian's table, or fast_align's, which has the source first and logarithms. It may be of tokens or of words."""
    if paths.plain_name(name).suffix == ".bin":
        raise UserError(f"{name} is a binary shortlist. Give the text table that it was made from, such as lex.s2t.")
    names, columns, values = dict[str, int](), (array.array("i"), array.array("i")), array.array("f")
    for number, line in enumerate(reading.read_lines(name), 1):
        if cells := [cell for cell in line.replace("\t", " ").split(" ") if cell]:
            try:
                first, second, value = cells
                values.append(float(value))
            except ValueError:
                raise UserError(
                    f"{name}, line {number}: {line!r:.80} is not two tokens and a number. "
                    "Give a text table of Marian, of fast_align, or of `nmt-jax shortlist`."
                ) from None
            columns[0].append(names.setdefault(first, len(names)))
            columns[1].append(names.setdefault(second, len(names)))
    odds, (targets, sources) = np.nan_to_num(np.asarray(values)), map(np.asarray, columns)
    nulls = [names[null] for null in _NULL_NAMES if null in names]
    if (odds < 0).any():
        odds, sources, targets = np.exp(np.minimum(odds, 0)), targets, sources
    if np.isin(targets, nulls).any() and not np.isin(sources, nulls).any():  # Only a source can be empty.
        sources, targets = targets, sources
    spelt = _spellings(list(names), vocab)
    found = _expanded(_expanded(Lexicon(sources, targets, odds), SOURCE, spelt[SOURCE]), TARGET, spelt[TARGET])
    known = (spelt[SOURCE].lengths[sources] > 0) & (spelt[TARGET].lengths[targets] > 0)
    if not known.any():
        raise UserError(f"{name} has no entry in this model's vocabulary. Make a table with `nmt-jax shortlist`.")
    if not known.all():
        log.warning("%s: %d of its %d entries are not in the model's vocabulary.", name, (~known).sum(), len(known))
    return found


def _spellings(names: list[str], vocab: Vocabulary) -> dict[str, Sequences]:
    """The ids of each name on each side. A table of tokens shows itself by SentencePiece's mark for a space."""
    of_tokens, found = any(name.startswith("\u2581") for name in names), {}
    for side, tokens in vocab.tokenizer_spec().tokens_by_side.items():
        if of_tokens:
            ids = {token: [index] for index, token in enumerate(tokens)}
            spelt = [ids.get(name, []) for name in names]
        else:
            lead, unknown = len(vocab.encode([""], side)[0]) - 1, vocab.special.unknown
            spelt = [[index for index in own[lead:-1] if index != unknown] for own in vocab.encode(names, side)]
        shifted = [[index - NULL for index in own] for own in spelt]
        found[side] = Sequences.of(
            [[0] if side == SOURCE and name in _NULL_NAMES else own for name, own in zip(names, shifted, strict=True)]
        )
    return found


def _expanded(lexicon: Lexicon, side: str, spelt: Sequences) -> Lexicon:
    """With an entry for each token of that side's name."""
    place = SIDES.index(side)
    counts, starts = spelt.lengths[lexicon[place]], spelt.starts[lexicon[place]]
    columns = [np.repeat(column, counts) for column in lexicon]
    within = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
    columns[place] = spelt.shards[0][np.repeat(starts, counts) + within].astype(int) + NULL
    return Lexicon(*columns)

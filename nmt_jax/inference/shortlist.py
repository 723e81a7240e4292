"""Vocabulary shortlists: learning, writing and reading a lexical table, and choosing each sentence's tokens from it.

`search.shortlist` searches within the lists.
"""

import array
import logging
import math
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from nmt_jax import tasks
from nmt_jax.checkpoints import model_folder
from nmt_jax.checkpoints.load import describe_model, with_direction
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.config.schema import DataConfig, check_argument
from nmt_jax.corpora.tally import DropCounts
from nmt_jax.data.store import PreparedData
from nmt_jax.data.tokens import Sequences, positions_within
from nmt_jax.errors import UserError, argument
from nmt_jax.inference.windows import in_windows
from nmt_jax.io import paths, reading, writing
from nmt_jax.records import SIDES, SOURCE, TARGET, Direction, Example
from nmt_jax.vocab import Vocabulary

log = logging.getLogger(__name__)

OWN = "own"  # In place of a file, it names the table that a model has in its folder.
NULL = -1  # The source of the target tokens that translate nothing.
_SEPARATOR = re.compile(r"[ \t\r\n]")  # A token that has one cannot be in a table.
_NULL_NAMES = ("NULL", "<eps>")  # Marian's and fast_align's.

_CANDIDATES_PER_TOKEN = 16  # By default, for each source token.
_CANDIDATES_PER_SENTENCE = 256
_COPY_PROBABILITY = 0.05  # That a token stands for itself, as a name does.
_STORED_PER_TOKEN, _MIN_STORED_PROBABILITY = 32, 1e-3  # Of a model's own table.
_MIN_TOKENS_TO_CHECK = 30  # Distinct tokens, by which to tell whether a table fits a text.

# A cell is a source token and a target token of one sentence pair.
_MAX_CELLS = 200_000_000  # To learn from. Each takes 4 bytes.
_CHUNK_CELLS = 2_000_000
_MAX_SENTENCE_TOKENS = 256  # A pair costs the product of its lengths.
_EM_ITERATIONS = 5
_MIN_PROBABILITY = 1e-4
_NULL_PROBABILITY = 0.08
_DIAGONAL_TENSION = 2.0  # Lower than fast_align's 4, which suits languages that reorder.

OpenCorpus = Callable[[DataConfig], Iterable[Example]]  # Reads a corpus as a model with that config would.


class LexicalTable(NamedTuple):
    """The entries of a table of p(target token | source token), as three columns."""

    sources: np.ndarray
    targets: np.ndarray
    probabilities: np.ndarray


class Shortlist:
    """Chooses the tokens that a sentence's translation may use.

    A target token ranks by the sum of its probabilities given each source token, and given none.
    """

    def __init__(self, table: LexicalTable, vocab: Vocabulary, per_token: int = _CANDIDATES_PER_TOKEN) -> None:
        self._per_token, self._vocab_size, source_size = per_token, vocab.size, vocab.source_size or vocab.size
        self._source_tokens, self._target_tokens, self._is_checked = np.unique(table.sources), np.empty(0, int), False
        if not vocab.source_size:  # The two sides share their ids.
            self._target_tokens, every_token = np.unique(table.targets), np.arange(vocab.size)
            copies = LexicalTable(every_token, every_token, np.full(vocab.size, _COPY_PROBABILITY))
            table = LexicalTable(*map(np.append, table, copies))
        order = np.lexsort((-table.probabilities, table.sources))
        self._targets, self._probabilities = table.targets[order], table.probabilities[order]
        # The range of each source token's likeliest entries.
        starts = np.searchsorted(table.sources[order], np.arange(source_size + 1))
        self._ranges = np.stack([starts[:-1], np.minimum(starts[1:], starts[:-1] + self.size(8))], axis=1)
        # A token that follows from many sources, or from none, is likely in any sentence.
        weights = np.where(table.sources == NULL, 1.0, 1 / source_size)
        self._prior = np.bincount(table.targets, table.probabilities * weights, vocab.size)
        self._by_prior = np.argsort(-self._prior, kind="stable")

    @classmethod
    def read(cls, name: str, vocab: Vocabulary, per_token: int | None = None, own: bytes = b"") -> "Shortlist":
        """Reads the file `name`, or if that is `OWN`, the model's `own` table."""
        per_token = _CANDIDATES_PER_TOKEN if per_token is None else per_token
        per_token = check_argument("shortlist_size", per_token, "vocab.size")
        return cls(_own_table(own, vocab) if name == OWN else read_table(name, vocab), vocab, per_token)

    def size(self, source_tokens: int) -> int:
        """Returns the size of the list for a source of that length."""
        return min(self._vocab_size, _CANDIDATES_PER_SENTENCE + self._per_token * source_tokens)

    def choose(
        self, source: Sequence[int], required: Sequence[int], suppressed: Collection[int], size: int
    ) -> np.ndarray:
        """Returns at most `size` tokens: those `required`, and then the best that are not `suppressed`."""
        ranges = [slice(start, end) for start, end in self._ranges[list(set(source[:-1]))].tolist()]
        ids = np.concatenate([self._by_prior[:size], *(self._targets[entries] for entries in ranges)])
        probabilities = np.concatenate([np.zeros(size), *(self._probabilities[entries] for entries in ranges)])
        ids, inverse = np.unique(ids, return_inverse=True)
        scores = np.bincount(inverse, probabilities) + self._prior[ids]
        eligible = ~np.isin(ids, [*required, *suppressed], kind="table")
        best = np.argsort(-scores[eligible], kind="stable")[: size - len(required)]
        return np.concatenate([required, ids[eligible][best]])

    def by_source_token(self) -> tuple[np.ndarray, list[np.ndarray]]:
        """Returns the candidates of any sentence, and those that each source token adds."""
        entries = (slice(start, min(end, start + 2 * self._per_token)) for start, end in self._ranges.tolist())
        return self._by_prior[:_CANDIDATES_PER_SENTENCE], [self._targets[own] for own in entries]

    def check(self, sources: Sequence[Sequence[int]]) -> None:
        """Warns if the table would ruin the translation of these sources. Only the first long text is checked."""
        tokens = [] if self._is_checked else list({token for source in sources for token in source[:-1]})
        if len(tokens) < _MIN_TOKENS_TO_CHECK:
            return
        self._is_checked = True
        as_sources, as_targets = (np.isin(tokens, side).mean() for side in (self._source_tokens, self._target_tokens))
        if as_sources < max(0.5, as_targets):
            cause = "the other direction" if as_targets > as_sources else "another vocabulary or language"
            log.warning(
                f"The shortlist has only {as_sources:.0%} of this text's tokens as sources, so translations will "
                f"suffer. It may be for {cause}. Make one with `nmt-jax shortlist`."
            )


# Learning.


def make_table(
    model_name: str, data: Sequence[OpenCorpus] | PreparedData | None, output: str, direction: Direction
) -> int:
    """Learns a model's table from corpora or from its prepared data, and writes it. Returns the number of entries."""
    model = describe_model(model_name)
    tasks.get(model.config.data.task).check_shortlist(model.config)
    if data is None:
        raise UserError(
            f"{model_name} is no workdir, so it has no data of its own. Give {argument('train', 'CORPUS')}."
        )
    if isinstance(data, PreparedData):
        sources, targets = (data.sequences()[side] for side in SIDES)
    else:
        sources, targets = _encode_corpora(with_direction(model, direction), data)
    return write_table(output, _learn_from_short_pairs(sources, targets, model.vocab), model.vocab)


def compact_table(sources: Sequences, targets: Sequences, vocab: Vocabulary) -> bytes:
    """Learns a model's own table, which has only the likeliest translations of each token."""
    table = _learn_from_short_pairs(sources, targets, vocab)
    table = LexicalTable(*(column[np.lexsort((-table.probabilities, table.sources))] for column in table))
    ranks = positions_within(np.unique(table.sources, return_counts=True)[1])
    is_likely = (ranks < _STORED_PER_TOKEN) & (table.probabilities >= _MIN_STORED_PROBABILITY)
    kept = LexicalTable(*(column[is_likely | (table.sources == NULL)] for column in table))
    return "".join(_table_lines(kept, vocab)).encode()


def _learn_from_short_pairs(sources: Sequences, targets: Sequences, vocab: Vocabulary) -> LexicalTable:
    is_short = np.maximum(sources.lengths, targets.lengths) <= _MAX_SENTENCE_TOKENS
    if not is_short.any():
        raise UserError(
            f"There is no pair of at most {_MAX_SENTENCE_TOKENS} tokens a side to learn from. "
            f"Give another {argument('train')}."
        )
    return learn_table(sources.select(is_short), targets.select(is_short), vocab.size)


def _encode_corpora(model: StoredModel, corpora: Sequence[OpenCorpus]) -> list[Sequences]:
    """Returns the sources and the targets of the corpora, as the model would be trained on them."""
    data, drops, task = model.config.data, DropCounts(), tasks.get(model.config.data.task)
    pairs = (task.training_example(pair, data) for open_corpus in corpora for pair in open_corpus(data))
    parts = {side: [Sequences.of([])] for side in SIDES}
    for window in in_windows(drops.usable(pairs)):
        for side in SIDES:
            parts[side].append(Sequences.of(model.vocab.encode([pair.streams[side] for pair in window], side)))
    drops.report("Training data")
    return [
        Sequences.end_to_end([part.shards[0] for part in side], np.concatenate([part.lengths for part in side]))
        for side in (parts[name][1:] or parts[name] for name in SIDES)
    ]


def learn_table(sources: Sequences, targets: Sequences, vocab_size: int) -> LexicalTable:
    """Trains IBM Model 2 with a prior that favours the diagonal, as fast_align does (Dyer and others, 2013)."""
    cells = sources.lengths.astype(np.int64) * targets.lengths
    sample_size = int(len(cells) * min(1, _MAX_CELLS / cells.sum()))
    sample = np.unique(np.linspace(0, len(cells) - 1, sample_size).astype(int))
    log.info("Learning a shortlist from %s of the %s pairs.", f"{len(sample):,}", f"{len(cells):,}")
    chunks = np.array_split(sample, min(len(sample), math.ceil(cells[sample].sum() / _CHUNK_CELLS)))
    indexed = list(_index_cells(sources, targets, chunks, vocab_size))
    keys = np.unique(np.concatenate([chunk_keys for chunk_keys, _ in indexed]))
    indexed = [(np.searchsorted(keys, chunk_keys), cell_entries) for chunk_keys, cell_entries in indexed]
    source_of, probabilities = keys // vocab_size, np.ones(len(keys))
    for _ in range(_EM_ITERATIONS):
        counts = np.zeros(len(keys))
        for chunk, (entries, cell_entries) in zip(chunks, indexed, strict=True):
            target_of, prior = _alignment_prior(sources.lengths[chunk], targets.lengths[chunk])
            joint = probabilities[entries][cell_entries] * prior
            posterior = joint / np.bincount(target_of, joint)[target_of]
            counts[entries] += np.bincount(cell_entries, posterior, len(entries))
        probabilities = counts / np.bincount(source_of, counts)[source_of] + 1e-12
    kept = probabilities >= _MIN_PROBABILITY
    return LexicalTable(source_of[kept] + NULL, keys[kept] % vocab_size, probabilities[kept])


def _index_cells(
    sources: Sequences, targets: Sequences, chunks: Sequence[np.ndarray], vocab_size: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yields each chunk's distinct token pairs as keys, and the index of each cell's key. `NULL` replaces EOS."""
    for chunk in chunks:
        keys = [
            ((np.append(source[:-1].astype(int), NULL) - NULL) * vocab_size + target[:, None]).ravel()
            for source, target in zip(sources.take(chunk), targets.take(chunk), strict=True)
        ]
        distinct, inverse = np.unique(np.concatenate(keys), return_inverse=True)
        yield distinct, inverse.astype(np.int32)


def _alignment_prior(source_lengths: np.ndarray, target_lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns, for each cell, the index of its target token and the prior that it aligns to the cell's source token."""
    widths = np.repeat(source_lengths, target_lengths)
    target_of, columns = np.repeat(np.arange(len(widths)), widths), positions_within(widths)
    target_progress = (positions_within(target_lengths) + 1) / np.repeat(target_lengths, target_lengths)
    is_null = columns == widths[target_of] - 1
    distance = np.abs((columns + 1) / widths[target_of] - target_progress[target_of])
    closeness = np.where(is_null, 0, np.exp(-_DIAGONAL_TENSION * distance))
    prior = (1 - _NULL_PROBABILITY) * closeness / (np.bincount(target_of, closeness)[target_of] + 1e-12)
    return target_of, np.where(is_null, _NULL_PROBABILITY, prior)


# Files.


def write_table(name: str, table: LexicalTable, vocab: Vocabulary) -> int:
    """Writes Marian's format, which has a target, a source and a probability a line. Returns the number of lines."""
    lines = list(_table_lines(table, vocab))
    with writing.open_for_lines(name) as stream:
        stream.writelines(lines)
    return len(lines)


def _table_lines(table: LexicalTable, vocab: Vocabulary) -> Iterator[str]:
    source_tokens, target_tokens = vocab.tokenizer_spec().tokens_by_side.values()
    order = np.lexsort((-table.probabilities, table.sources))
    for source, target, probability in zip(*(column[order].tolist() for column in table), strict=True):
        tokens = target_tokens[target], _NULL_NAMES[0] if source == NULL else source_tokens[source]
        if not _SEPARATOR.search("".join(tokens)):
            yield f"{tokens[0]} {tokens[1]} {probability:.4g}\n"


def vocabulary_map(model: StoredModel) -> bytes:
    """Returns a model's own shortlist as CTranslate2's `vmap.txt`. The row with no source serves every sentence."""
    source_tokens, target_tokens = model.vocab.tokenizer_spec().tokens_by_side.values()
    common, by_source = Shortlist.read(OWN, model.vocab, own=model.shortlist).by_source_token()
    rows: list[tuple[str, Any]] = [
        ("", [*model.vocab.special.forced_prefix, *common]),
        *zip(source_tokens, by_source, strict=True),
    ]
    lines = []
    for source, ids in rows:
        targets = [target_tokens[index] for index in ids if not _SEPARATOR.search(target_tokens[index])]
        if targets and not _SEPARATOR.search(source):
            lines.append(f"{source}\t{' '.join(targets)}\n")
    return "".join(lines).encode()


def require_own(table: bytes) -> None:
    if not table:
        raise UserError(
            f"{argument('shortlist', OWN)} is for a model that has one, as a student does. Make a table with "
            "`nmt-jax shortlist`, and give its file."
        )


def _own_table(content: bytes, vocab: Vocabulary) -> LexicalTable:
    require_own(content)
    return _table_of_lines(model_folder.SHORTLIST, content.decode().split("\n"), vocab)


def read_table(name: str, vocab: Vocabulary) -> LexicalTable:
    """Reads Marian's table, or fast_align's, which has the source first and logarithms."""
    if paths.plain_name(name).suffix == ".bin":
        raise UserError(f"{name} is a binary shortlist. Give the text table that it was made from, such as lex.s2t.")
    return _table_of_lines(name, reading.read_lines(name), vocab)


def _table_of_lines(name: str, lines: Iterable[str], vocab: Vocabulary) -> LexicalTable:
    strings, table = _parse_table(name, lines)
    source_ids, target_ids = (_encode_strings(strings, vocab, side) for side in SIDES)
    is_known = (source_ids.lengths[table.sources] > 0) & (target_ids.lengths[table.targets] > 0)
    if not is_known.any():
        raise UserError(f"{name} has no entry in this model's vocabulary. Make a table with `nmt-jax shortlist`.")
    if not is_known.all():
        log.warning(
            "%s: %d of its %d entries are not in the model's vocabulary.", name, (~is_known).sum(), len(is_known)
        )
    return _expand(_expand(table, SOURCE, source_ids), TARGET, target_ids)


def _parse_table(name: str, lines: Iterable[str]) -> tuple[list[str], LexicalTable]:
    """Returns the distinct strings of a file, and its entries as indices of those."""
    index_of, columns, values = dict[str, int](), (array.array("i"), array.array("i")), array.array("f")
    for number, line in enumerate(lines, 1):
        if cells := [cell for cell in line.replace("\t", " ").split(" ") if cell]:
            try:
                first, second, value = cells
                values.append(float(value))
            except ValueError:
                raise UserError(
                    f"{name}, line {number}: {line!r:.80} is not two tokens and a number. "
                    "Give a text table of Marian, of fast_align, or of `nmt-jax shortlist`."
                ) from None
            columns[0].append(index_of.setdefault(first, len(index_of)))
            columns[1].append(index_of.setdefault(second, len(index_of)))
    probabilities, (targets, sources) = np.nan_to_num(np.asarray(values)), map(np.asarray, columns)
    if (probabilities < 0).any():
        probabilities, sources, targets = np.exp(np.minimum(probabilities, 0)), targets, sources
    nulls = [index_of[null] for null in _NULL_NAMES if null in index_of]
    if np.isin(targets, nulls).any() and not np.isin(sources, nulls).any():  # Only a source can be NULL.
        sources, targets = targets, sources
    return list(index_of), LexicalTable(sources, targets, probabilities)


def _encode_strings(strings: list[str], vocab: Vocabulary, side: str) -> Sequences:
    """Returns the ids of each string, minus `NULL` so that none is negative."""
    if any(string.startswith("\u2581") for string in strings):  # SentencePiece's space shows a table of tokens.
        id_of = {token: [index] for index, token in enumerate(vocab.tokenizer_spec().tokens_by_side[side])}
        encoded = [id_of.get(string, []) for string in strings]
    else:
        start, unknown = len(vocab.encode([""], side)[0]) - 1, vocab.special.unknown
        encoded = [[token for token in ids[start:-1] if token != unknown] for ids in vocab.encode(strings, side)]
    if side == SOURCE:
        encoded = [[NULL] if string in _NULL_NAMES else ids for string, ids in zip(strings, encoded, strict=True)]
    return Sequences.of([[token - NULL for token in ids] for ids in encoded])


def _expand(table: LexicalTable, side: str, string_ids: Sequences) -> LexicalTable:
    """Replaces each entry by one for each token of its string on `side`."""
    column = SIDES.index(side)
    counts, starts = string_ids.lengths[table[column]], string_ids.starts[table[column]]
    columns = [np.repeat(values, counts) for values in table]
    columns[column] = string_ids.shards[0][np.repeat(starts, counts) + positions_within(counts)].astype(int) + NULL
    return LexicalTable(*columns)

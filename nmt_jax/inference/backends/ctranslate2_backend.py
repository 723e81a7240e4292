"""Runs an export with CTranslate2, and without JAX."""

import hashlib
import itertools
import logging
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from etils import epath

from nmt_jax.checkpoints import model_folder, quantization
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.config.schema import DecodeConfig
from nmt_jax.errors import UserError, check_format
from nmt_jax.inference.backends.base import (
    NO_OTHERS,
    Backend,
    Candidate,
    Explanation,
    Ids,
    Others,
    SearchOptions,
    length_limit,
)
from nmt_jax.io import paths, reading
from nmt_jax.parallel.cpu import cores
from nmt_jax.records import SOURCE, TARGET

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST = "ctranslate2.json"
_MODEL_FILES = ("model.bin", "config.json")
_ONE_VOCABULARY, _TWO_VOCABULARIES = ("shared_vocabulary.json",), ("source_vocabulary.json", "target_vocabulary.json")
OWN_FILES = (*_MODEL_FILES, *_ONE_VOCABULARY, *_TWO_VOCABULARIES)  # All that CTranslate2 may read.
# CTranslate2 stops once this many beams' worth of hypotheses have ended. At 1, it often stops before our search would.
PATIENCE = 1.5
_HYPOTHESES_A_WORKER = {"cpu": 128, "cuda": 512}
_SCORED_AS_BEAM = 8  # Scoring holds the logits of every position at once.
_FULL_BATCH_LENGTH = 64  # Longer sentences get fewer rows, so that memory stays level.
_BARRED = -1e9  # A beam wider than the choices is filled with hypotheses that score below this.


def is_export(folder: epath.Path) -> bool:
    return (folder / MANIFEST).exists()


def own_files(model: StoredModel) -> tuple[str, ...]:
    tokens = model.vocab.tokenizer_spec().tokens_by_side
    return _MODEL_FILES + (_ONE_VOCABULARY if tokens[SOURCE] == tokens[TARGET] else _TWO_VOCABULARIES)


def step_of(folder: epath.Path) -> int:
    manifest = _manifest(folder)
    with model_folder.reporting_damage(folder / MANIFEST):
        return int(manifest["step"])


def library() -> Any:
    try:
        import ctranslate2
    except ImportError as error:
        raise UserError(f'CTranslate2 cannot be imported ({error}). Run pip install "nmt-jax[ctranslate2]".') from None
    return ctranslate2


def check_search(config: DecodeConfig) -> None:
    if config.length_offset:
        raise UserError(
            f"This model has decode.length_offset={config.length_offset}, which CTranslate2's search lacks. To search "
            f"without it, set it to 0 in the {model_folder.MANIFEST} of a copy made by `export --format=model`."
        )


def start(folder: epath.Path, model: StoredModel, dtype: str | None, devices: Sequence[str] = ()) -> Backend:
    """`model` has the config and the directed vocabulary, and no weights."""
    ctranslate2, manifest = library(), _manifest(folder)
    check_search(model.config.decode)
    names = own_files(model)
    with model_folder.reporting_damage(folder / MANIFEST):
        stored_dtype, checksums = manifest["dtype"], {name: manifest["sha256"][name] for name in names}
    dtype = dtype or stored_dtype
    gpus = _gpus(ctranslate2.get_cuda_device_count(), devices)
    device = "cuda" if gpus else "cpu"
    offered = [name for name in quantization.DTYPES if name in ctranslate2.get_supported_compute_types(device)]
    if dtype not in offered:
        raise UserError(f"dtype is {dtype!r}, but CTranslate2 on this {device} takes {' or '.join(offered)}.")
    if dtype == "int8" and stored_dtype != "int8":
        log.warning(
            "%s is in %s, so CTranslate2 rounds it on loading, which is less accurate than `export --dtype=int8`.",
            folder,
            stored_dtype,
        )
    contents = {name: _verified(folder / name, checksum) for name, checksum in checksums.items()}
    # On a CPU, the workers share the weights, and many of one thread are faster than one of many.
    workers = {"device_index": gpus} if gpus else {"inter_threads": cores(), "intra_threads": 1}
    translator = ctranslate2.Translator(
        os.fspath(folder), device, compute_type=dtype, files=contents if paths.in_bucket(folder) else None, **workers
    )
    return CTranslate2Backend(translator, model)


def _gpus(count: int, names: Sequence[str]) -> list[int]:
    known = list(map(str, range(count)))
    if [name.lower() for name in names] == ["cpu"]:
        return []
    if unknown := [name for name in names if name not in known]:
        raise UserError(
            f"There is no GPU {unknown[0]}: CTranslate2 finds {count}. Give --devices=cpu, or leave it out."
        )
    return list(map(int, names or known))


class CTranslate2Backend:
    """Implements `Backend`."""

    explains = takes_terms = False

    def __init__(self, translator: Any, model: StoredModel) -> None:
        self._translator, self._special, self._config = translator, model.vocab.special, model.config.decode
        self._tokens = model.vocab.tokenizer_spec().tokens_by_side
        self._ids = {token: index for index, token in enumerate(self._tokens[TARGET])}

    def search(
        self, sources: Sequence[Ids], decoding: SearchOptions, others: Others = NO_OTHERS
    ) -> list[list[Candidate]]:
        """CTranslate2 has one length limit for a batch, so a sentence that passes its own is searched again with it."""
        if others:
            raise UserError(f"A CTranslate2 export takes no {min(others)} here. Give the model that it was made from.")
        if decoding.sampling:
            raise UserError(
                "A CTranslate2 export does not sample here. Give --beam, or the model that it was made from."
            )
        longest = [length_limit(len(source), self._config) - 1 for source in sources]
        lengths, found = list(map(len, sources)), {}

        def run(groups: Iterable[Iterable[int]]) -> Iterator[tuple[int, list[Candidate], bool]]:
            batches = [batch for group in groups for batch in self._plan(group, lengths, decoding)]
            running = [self._submit([sources[at] for at in batch], longest[batch[0]], decoding) for batch in batches]
            for batch, results in zip(batches, running, strict=True):
                for at, result in zip(batch, results, strict=True):
                    yield at, self._candidates(result.result()), longest[at] == longest[batch[0]]

        if decoding.length_penalty:  # With none, a search may run on past the longest hypothesis that it returns.
            for at, candidates, own_limit in run([range(len(sources))]):
                if own_limit or all(len(ids) + 1 < longest[at] for ids, _ in candidates):
                    found[at] = candidates
        again = sorted(set(range(len(sources))) - found.keys(), key=longest.__getitem__)
        found |= {at: new for at, new, _ in run(group for _, group in itertools.groupby(again, longest.__getitem__))}
        self._close_cut(found, sources, longest, decoding)
        return [sorted(found[at], key=lambda one: -one.score)[: decoding.n_best] for at in range(len(sources))]

    def score(
        self, sources: Sequence[Ids], targets: Sequence[Ids], batch_size: int | None = None, others: Others = NO_OTHERS
    ) -> list[float]:
        lengths = [max(map(len, pair)) for pair in zip(sources, targets, strict=True)]
        running: dict[int, Any] = {}
        for batch in self._plan(range(len(sources)), lengths, SearchOptions(_SCORED_AS_BEAM, 0, batch_size=batch_size)):
            results = self._translator.score_batch(
                [self._spelt(sources[at], SOURCE) for at in batch],
                [self._spelt(targets[at][:-1]) for at in batch],  # It adds the end token.
                max_input_length=0,
                asynchronous=True,
            )
            running |= dict(zip(batch, results, strict=True))
        return [
            math.fsum(running[at].result().log_probs[len(self._special.forced_prefix) :]) for at in range(len(sources))
        ]

    def explain(
        self, sources: Sequence[Ids], targets: Sequence[Ids], batch_size: int | None, others: Others
    ) -> Iterable[Explanation]:
        raise UserError("A CTranslate2 export gives no alignments here. Give the model that it was made from.")

    def _submit(self, sources: Sequence[Ids], longest: int, decoding: SearchOptions) -> list[Any]:
        forced = self._spelt(self._special.forced_prefix)
        ended = math.ceil(PATIENCE * decoding.beam) if decoding.beam > 1 else 1
        return self._translator.translate_batch(
            [self._spelt(source, SOURCE) for source in sources],
            [forced] * len(sources) if forced else None,
            beam_size=decoding.beam,
            patience=ended / decoding.beam,
            num_hypotheses=ended,  # The longest of them tells how far the search went.
            length_penalty=decoding.length_penalty,
            suppress_sequences=[[token] for token in self._spelt(decoding.special(self._special).suppressed)],
            no_repeat_ngram_size=decoding.no_repeat,
            max_input_length=0,
            min_decoding_length=len(forced) + 1,
            max_decoding_length=longest,
            return_scores=True,
            asynchronous=True,
        )

    def _candidates(self, result: Any) -> list[Candidate]:
        """For a source of only the end token, CTranslate2 runs no search, and repeats an empty translation."""
        scored = zip(result.hypotheses, result.scores, strict=True)
        scores = {tuple(tokens): score for tokens, score in scored if score > _BARRED}
        return [Candidate([self._ids[token] for token in tokens], score) for tokens, score in scores.items()]

    def _close_cut(
        self, found: dict[int, list[Candidate]], sources: Sequence[Ids], longest: Sequence[int], decoding: SearchOptions
    ) -> None:
        """A hypothesis that CTranslate2 stops at the limit has not paid for its end token, as ours do."""
        cut = [(at, rank) for at in found for rank, one in enumerate(found[at]) if len(one.ids) == longest[at]]
        targets = [[*found[at][rank].ids, self._special.eos] for at, rank in cut]
        totals = self.score([sources[at] for at, _ in cut], targets, decoding.batch_size)
        for (at, rank), ids, total in zip(cut, targets, totals, strict=True):
            found[at][rank] = Candidate(ids[:-1], total / len(ids) ** decoding.length_penalty)

    def _plan(self, indices: Iterable[int], lengths: Sequence[int], decoding: SearchOptions) -> Iterator[list[int]]:
        """The longest come first, so that the workers finish together. A few sentences are spread over all of them."""
        order = sorted(indices, key=lambda at: -lengths[at])
        full = decoding.batch_size or min(
            _HYPOTHESES_A_WORKER[self._translator.device] // decoding.beam,
            -(-len(order) // self._translator.num_translators),
        )
        first = 0
        while first < len(order):
            rows = max(1, min(full, full * _FULL_BATCH_LENGTH // lengths[order[first]]))
            yield order[first : first + rows]
            first += rows

    def _spelt(self, ids: Ids, side: str = TARGET) -> list[str]:
        return [self._tokens[side][index] for index in ids]


def _manifest(folder: epath.Path) -> dict[str, Any]:
    manifest = reading.read_json(folder / MANIFEST)
    check_format(folder, manifest.get("format_version"), FORMAT_VERSION)
    return manifest


def _verified(file: epath.Path, checksum: str) -> bytes:
    """The content of a file in a bucket, which CTranslate2 cannot open. A local one is not kept in memory."""
    digest, kept = hashlib.sha256(), []
    with model_folder.reporting_damage(file), file.open("rb") as stream:
        while part := stream.read(1 << 24):
            digest.update(part)
            kept += [part] if paths.in_bucket(file) else []
        if digest.hexdigest() != checksum:
            raise ValueError("its checksum is wrong")
    return b"".join(kept)

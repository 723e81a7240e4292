"""The CTranslate2 backend, which runs an export without importing JAX."""

import copy
import hashlib
import itertools
import logging
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from types import MappingProxyType
from typing import Any

import numpy as np
from etils import epath

from nmt_jax.checkpoints import model_folder, quantization
from nmt_jax.checkpoints.inventory import VOCABULARY_MAP
from nmt_jax.checkpoints.model_folder import StoredModel
from nmt_jax.config.schema import DecodeConfig
from nmt_jax.errors import UserError, argument, check_format
from nmt_jax.inference.backends.base import (
    Backend,
    EncodedRequest,
    Hypothesis,
    Ids,
    SearchOptions,
    TokenAlignment,
    length_limit,
)
from nmt_jax.io import paths, reading
from nmt_jax.parallel.cpu import cores
from nmt_jax.records import SOURCE, TARGET, SpecialIds

log = logging.getLogger(__name__)

FORMAT_VERSION = 1
MANIFEST = "ctranslate2.json"
_MODEL_FILES = ("model.bin", "config.json")
_ONE_VOCABULARY, _TWO_VOCABULARIES = ("shared_vocabulary.json",), ("source_vocabulary.json", "target_vocabulary.json")
# CTranslate2 stops once this many beams' worth of hypotheses have ended. At 1, it often stops before our search would.
PATIENCE = 1.5
_HYPOTHESES_PER_WORKER = {"cpu": 128, "cuda": 512}
SCORING_BEAM = 8  # Scoring holds the logits of every position at once.
_FULL_BATCH_LENGTH = 64  # Longer sentences get fewer rows, so that memory stays level.
MASKED_SCORE = -1e9  # A beam wider than the choices is filled with hypotheses that score below this.


def own_files(model: StoredModel) -> tuple[str, ...]:
    """Returns the names of the files that CTranslate2 reads from an export of `model`."""
    tokens = model.vocab.tokenizer_spec().tokens_by_side
    vocabularies = _ONE_VOCABULARY if tokens[SOURCE] == tokens[TARGET] else _TWO_VOCABULARIES
    if model.config.model.reads_prompt:
        vocabularies = ("vocabulary.json",)
    return (*_MODEL_FILES, *vocabularies, *([VOCABULARY_MAP] if model.shortlist else []))


def step_of(folder: epath.Path) -> int:
    manifest = _manifest(folder)
    with model_folder.reporting_damage(folder / MANIFEST):
        return int(manifest["step"])


def library() -> Any:
    """Imports and returns `ctranslate2`, which is an optional dependency."""
    try:
        import ctranslate2
    except ImportError as error:
        raise UserError(f'CTranslate2 cannot be imported ({error}). Run pip install "nmt-jax[ctranslate2]".') from None
    return ctranslate2


def check_search(config: DecodeConfig) -> None:
    """Refuses search settings that CTranslate2 cannot follow."""
    if config.length_offset:
        raise UserError(
            f"This model has decode.length_offset={config.length_offset}, which CTranslate2's search lacks. To search "
            f"without it, set it to 0 in the {model_folder.MANIFEST} of a copy, "
            f"exported with {argument('format', 'model')}."
        )


def search_arguments(options: SearchOptions) -> dict[str, Any]:
    """Returns the arguments of a search that CTranslate2's `Translator` and `Generator` have in common."""
    finished = math.ceil(PATIENCE * options.beam) if options.beam > 1 else 1
    return {
        "beam_size": options.beam,
        "patience": finished / options.beam,
        "num_hypotheses": finished,  # The longest of them tells how far the search went.
        "length_penalty": options.length_penalty,
        "no_repeat_ngram_size": options.no_repeat_ngram,
        "return_scores": True,
        "asynchronous": True,
    }


def open_runtime(folder: epath.Path, model: StoredModel, dtype: str | None, devices: Sequence[str] = ()) -> Any:
    """Returns CTranslate2's `Translator` or `Generator` for the export in `folder`, which `model` describes."""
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
            "%s is in %s, so CTranslate2 rounds it on loading, which is less accurate than an export with %s.",
            folder,
            stored_dtype,
            argument("dtype", "int8"),
        )
    contents = {name: _read_verified(folder / name, checksum) for name, checksum in checksums.items()}
    # On a CPU, the workers share the weights, and many of one thread are faster than one of many.
    workers = {"device_index": gpus} if gpus else {"inter_threads": cores(), "intra_threads": 1}
    runtime_class = ctranslate2.Generator if model.config.model.reads_prompt else ctranslate2.Translator
    return runtime_class(
        os.fspath(folder), device, compute_type=dtype, files=contents if paths.in_bucket(folder) else None, **workers
    )


def _gpus(count: int, names: Sequence[str]) -> list[int]:
    known = list(map(str, range(count)))
    if [name.lower() for name in names] == ["cpu"]:
        return []
    if unknown := [name for name in names if name not in known]:
        raise UserError(
            f"There is no GPU {unknown[0]}: CTranslate2 finds {count}. Give {argument('devices', 'cpu')}, "
            "or leave it out."
        )
    return list(map(int, names or known))


class CTranslate2Backend(Backend):
    """Runs an export with CTranslate2's own beam search."""

    description = "A CTranslate2 export"
    export_format = "ctranslate2"
    features = frozenset()
    weights = MappingProxyType({})

    def __init__(self, runtime: Any, model: StoredModel, uses_shortlist: bool = False) -> None:
        """With `uses_shortlist`, a sentence chooses among the candidates of its whole batch, and so depends on it."""
        self._uses_shortlist = uses_shortlist
        self._runtime, self._special, self._config = runtime, model.vocab.special, model.config.decode
        self._tokens = model.vocab.tokenizer_spec().tokens_by_side
        self._ids = {token: index for index, token in enumerate(self._tokens[TARGET])}

    @property
    def _workers(self) -> int:
        return int(self._runtime.num_translators)

    def with_special_ids(self, special: SpecialIds) -> "CTranslate2Backend":
        backend = copy.copy(self)
        backend._special = special
        return backend

    def batch_rows(self, batch_size: int | None, beam: int) -> int:
        per_worker = batch_size or max(1, _HYPOTHESES_PER_WORKER[self._runtime.device] // beam)
        return int(per_worker * self._workers)

    def _search(self, requests: Sequence[EncodedRequest], options: SearchOptions) -> list[list[Hypothesis]]:
        """CTranslate2 has one length limit for a batch, so a sentence that reaches its own is searched again."""
        sources = [request.source for request in requests]
        limits = [length_limit(len(source), self._config) - 1 for source in sources]  # CTranslate2 does not count EOS.
        lengths, results = list(map(len, sources)), dict[int, list[Hypothesis]]()

        def run(groups: Iterable[Iterable[int]]) -> Iterator[tuple[int, list[Hypothesis], int]]:
            """Yields each sentence's index, its hypotheses and the limit that its batch had."""
            batches = [batch for group in groups for batch in self._plan(group, lengths, options)]
            running = [self._submit([sources[i] for i in batch], limits[batch[0]], options) for batch in batches]
            for batch, futures in zip(batches, running, strict=True):
                for index, future in zip(batch, futures, strict=True):
                    yield index, self._hypotheses(future.result()), limits[batch[0]]

        if options.length_penalty:  # With none, a search may run on past the longest hypothesis that it returns.
            for index, hypotheses, batch_limit in run([range(len(sources))]):
                if limits[index] == batch_limit or all(len(ids) + 1 < limits[index] for ids, _ in hypotheses):
                    results[index] = hypotheses
        remaining = sorted(set(range(len(sources))) - results.keys(), key=limits.__getitem__)
        for index, hypotheses, _ in run(group for _, group in itertools.groupby(remaining, limits.__getitem__)):
            results[index] = hypotheses
        self._rescore_truncated(results, requests, limits, options)
        return [
            sorted(results[index], key=lambda hypothesis: -hypothesis.score)[: options.n_best]
            for index in range(len(sources))
        ]

    def _token_scores(
        self, requests: Sequence[EncodedRequest], targets: Sequence[Ids], batch_size: int | None
    ) -> list[list[float]]:
        lengths = [max(len(request.source), len(target)) for request, target in zip(requests, targets, strict=True)]
        running: dict[int, Any] = {}
        for batch in self._plan(range(len(requests)), lengths, SearchOptions(SCORING_BEAM, 0, batch_size=batch_size)):
            futures = self._runtime.score_batch(
                [self._to_tokens(requests[index].source, SOURCE) for index in batch],
                [self._to_tokens(targets[index][:-1]) for index in batch],  # CTranslate2 adds EOS.
                max_input_length=0,
                asynchronous=True,
            )
            running |= dict(zip(batch, futures, strict=True))
        unscored = len(self._special.forced_prefix)
        return [[0.0] * unscored + running[index].result().log_probs[unscored:] for index in range(len(requests))]

    def _align(
        self, requests: Sequence[EncodedRequest], targets: Sequence[Ids], batch_size: int | None
    ) -> Iterator[TokenAlignment]:
        """Forces each target as a prefix, since only translation returns attention. The export fixes the heads."""
        lengths = [max(len(request.source), len(target)) for request, target in zip(requests, targets, strict=True)]
        running: dict[int, Any] = {}
        for batch in self._plan(range(len(requests)), lengths, SearchOptions(1, 0, batch_size=batch_size)):
            futures = self._runtime.translate_batch(
                [self._to_tokens(requests[index].source, SOURCE) for index in batch],
                [self._to_tokens(targets[index][:-1]) for index in batch],
                beam_size=1,
                max_input_length=0,
                max_decoding_length=max(len(targets[index]) for index in batch),
                return_attention=True,
                asynchronous=True,
            )
            running |= dict(zip(batch, futures, strict=True))
        for index, (request, target) in enumerate(zip(requests, targets, strict=True)):
            attention = np.zeros((len(target), len(request.source)), np.float32)
            for position, weights in enumerate(running.pop(index).result().attention[0][: len(target)]):
                attention[position, : len(weights)] = weights[: len(request.source)]
            yield TokenAlignment(attention, {})

    def _submit(self, sources: Sequence[Ids], limit: int, options: SearchOptions) -> list[Any]:
        forced = self._to_tokens(self._special.forced_prefix)
        return self._runtime.translate_batch(
            [self._to_tokens(source, SOURCE) for source in sources],
            [forced] * len(sources) if forced else None,
            suppress_sequences=[[token] for token in self._to_tokens(options.special_ids(self._special).suppressed)],
            max_input_length=0,
            min_decoding_length=len(forced) + 1,
            max_decoding_length=limit,
            use_vmap=self._uses_shortlist,
            **search_arguments(options),
        )

    def _hypotheses(self, result: Any) -> list[Hypothesis]:
        """Returns the distinct hypotheses. For a source of EOS alone, CTranslate2 repeats an empty one."""
        scored = zip(result.hypotheses, result.scores, strict=True)
        scores = {tuple(tokens): score for tokens, score in scored if score > MASKED_SCORE}
        return [Hypothesis([self._ids[token] for token in tokens], score) for tokens, score in scores.items()]

    def _rescore_truncated(
        self,
        results: dict[int, list[Hypothesis]],
        requests: Sequence[EncodedRequest],
        limits: Sequence[int],
        options: SearchOptions,
    ) -> None:
        """Adds the cost of EOS to each hypothesis that CTranslate2 stopped at the limit, as our search does."""
        truncated = [
            (index, rank)
            for index, hypotheses in results.items()
            for rank, hypothesis in enumerate(hypotheses)
            if len(hypothesis.ids) == limits[index]
        ]
        targets = [[*results[index][rank].ids, self._special.eos] for index, rank in truncated]
        totals = self.score([requests[index] for index, _ in truncated], targets, options.batch_size)
        for (index, rank), ids, total in zip(truncated, targets, totals, strict=True):
            results[index][rank] = Hypothesis(ids[:-1], total / len(ids) ** options.length_penalty)

    def _plan(self, indices: Iterable[int], lengths: Sequence[int], options: SearchOptions) -> Iterator[list[int]]:
        """Yields batches, longest first so that the workers finish together. A few sentences are spread over all."""
        order = sorted(indices, key=lambda index: -lengths[index])
        full_rows = options.batch_size or min(
            _HYPOTHESES_PER_WORKER[self._runtime.device] // options.beam,
            -(-len(order) // self._workers),
        )
        start = 0
        while start < len(order):
            rows = max(1, min(full_rows, full_rows * _FULL_BATCH_LENGTH // lengths[order[start]]))
            yield order[start : start + rows]
            start += rows

    def _to_tokens(self, ids: Ids, side: str = TARGET) -> list[str]:
        return [self._tokens[side][index] for index in ids]


def _manifest(folder: epath.Path) -> dict[str, Any]:
    manifest = reading.read_json(folder / MANIFEST)
    check_format(folder, manifest.get("format_version"), FORMAT_VERSION)
    return manifest


def _read_verified(file: epath.Path, checksum: str) -> bytes:
    """Checks a file's checksum. Returns its content if it is in a bucket, which CTranslate2 cannot open."""
    digest, kept = hashlib.sha256(), []
    with model_folder.reporting_damage(file), file.open("rb") as stream:
        while part := stream.read(1 << 24):
            digest.update(part)
            if paths.in_bucket(file):
                kept.append(part)
        if digest.hexdigest() != checksum:
            raise ValueError("its checksum is wrong")
    return b"".join(kept)

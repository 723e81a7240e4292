"""Runs a model with JAX, on batches of a few fixed shapes."""

import bisect
import concurrent.futures
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from nmt_jax import runtime
from nmt_jax.config.schema import DecodeConfig
from nmt_jax.inference.backends import jax_programs
from nmt_jax.inference.backends.base import (
    MOST_BATCH_SIZE,
    NO_OTHERS,
    TERMS,
    Candidate,
    Explanation,
    Ids,
    Others,
    SearchOptions,
    length_limit,
)
from nmt_jax.inference.backends.jax_programs import SEEDS, SHORTLIST
from nmt_jax.inference.shortlist import Shortlist
from nmt_jax.models.network import Network, Weights
from nmt_jax.parallel import mesh as meshes
from nmt_jax.parallel.cpu import cores
from nmt_jax.records import SOURCE, TARGET, Batch, SpecialIds, Stream
from nmt_jax.search import narrowing
from nmt_jax.search.ensemble import Mixing
from nmt_jax.streams import TARGET_PREFIX

_HYPOTHESES_A_DEVICE = {"cpu": 64, "gpu": 1024, "tpu": 1024}
_TURNS_ON_A_CPU = 32  # The sentences that a row may take in one call. An accelerator would stall to encode each.
_SCORED_AS_BEAM = 4  # A pair to score takes about the memory of a beam this wide.
_FULL_BATCH_LENGTH = 64  # Longer buckets get fewer rows, so that memory stays level.
_CACHE_SHARE = 1 / 8  # Of a device's memory. A TPU may pad the cache to twice its size, and training needs room too.
_Size = tuple[int, int]  # The rows of a batch, and the sentences that each may take in turn.
_EXPLAINED_AT_ONCE = 512  # Each sentence's attention comes to the host.


class Extras(NamedTuple):
    """What a search may have beside its first model."""

    partners: Sequence[tuple[Network, Weights]] = ()  # The rest of an ensemble, with its weights whole on each device.
    mixing: Mixing = Mixing()
    shortlist: Shortlist | None = None
    openers: Callable[[], Sequence[bool]] = list  # Whether each token begins a word.
    in_word: Callable[[], Sequence[bool]] = list  # Whether it goes on with one.


class JaxBackend:
    """Implements `Backend`. Set `weights` before a call; others of the same shapes need no new compilation.

    The weights may be split over the mesh. Each device then holds all of them only while a batch runs, in the
    network's dtype.

    If the mesh spans several processes, all make the same calls with the same sentences, and all get every result.
    """

    weights: Weights
    explains = takes_terms = True

    def __init__(
        self,
        network: Network,
        special: SpecialIds,
        config: DecodeConfig,
        mesh: Mesh,
        buckets: Sequence[int] = jax_programs.BUCKETS,
        extras: Extras | None = None,
    ) -> None:
        self._extras = extras or Extras()
        self._network, self._special, self._config, self._mesh, self._buckets = network, special, config, mesh, buckets
        self._rows = NamedSharding(mesh, PartitionSpec(meshes.AXES))
        self._turns = _TURNS_ON_A_CPU if runtime.device_kind(mesh) == "cpu" else 1
        self._searches, self._cache_bytes = functools.cache(self._make_search), functools.cache(self._measure_cache)
        self._score, self._explain = (
            self._by_rows(lambda team, rows, run=run: run(team, special, rows[SOURCE], rows[TARGET], rows))
            for run in (jax_programs.score, jax_programs.explain)
        )

    def search(
        self, sources: Sequence[Ids], decoding: SearchOptions, others: Others = NO_OTHERS
    ) -> list[list[Candidate]]:
        if not decoding.sampling:
            return self._candidates(sources, decoding, others)
        # Each sample is a greedy search of its own, on a copy of its source.
        count = decoding.n_best
        origins = decoding.origins or [(number, 0) for number in range(1, len(sources) + 1)]
        copies = {name: [ids for ids in rows for _ in range(count)] for name, rows in others.items()}
        copies[SEEDS] = [
            (decoding.seed, line % 2**31, part, sample) for line, part in origins for sample in range(count)
        ]
        single = dataclasses.replace(decoding, n_best=1)
        samples = self._candidates([ids for ids in sources for _ in range(count)], single, copies)
        return [
            sorted(itertools.chain(*samples[start : start + count]), key=lambda candidate: -candidate.score)
            for start in range(0, len(samples), count)
        ]

    def _candidates(self, sources: Sequence[Ids], decoding: SearchOptions, others: Others) -> list[list[Candidate]]:
        return [
            [
                Candidate(ids[: ids.index(self._special.eos)], score)
                for ids, score in zip(tokens.tolist(), scores.tolist(), strict=True)
                if score > -np.inf
            ]
            for tokens, scores in self._run(*self._search_call(sources, decoding, others))
        ]

    def score(
        self, sources: Sequence[Ids], targets: Sequence[Ids], batch_size: int | None = None, others: Others = NO_OTHERS
    ) -> list[float]:
        sides, rows = {SOURCE: sources, TARGET: targets, **others}, self.batch_rows(batch_size, _SCORED_AS_BEAM)
        return [float(score) for (score,) in self._run(self._score, (self._all_weights,), sides, (rows, 1))]

    def explain(
        self, sources: Sequence[Ids], targets: Sequence[Ids], batch_size: int | None, others: Others
    ) -> Iterable[Explanation]:
        sides, rows = {SOURCE: sources, TARGET: targets, **others}, self.batch_rows(batch_size, _SCORED_AS_BEAM)
        names = self._network.config.factor_streams(TARGET)
        for start in range(0, len(sources), _EXPLAINED_AT_ONCE):
            part = {name: own[start : start + _EXPLAINED_AT_ONCE] for name, own in sides.items()}
            for attention, *factors in self._run(self._explain, (self._all_weights,), part, (rows, 1)):
                yield Explanation(attention, {name: ids.tolist() for name, ids in zip(names, factors, strict=True)})

    def compile_search(self, sources: Sequence[Ids], decoding: SearchOptions, others: Others = NO_OTHERS) -> None:
        """Compiles what `search` would need. The weights may be abstract."""
        self._batches(*self._search_call(sources, decoding, others))

    def lower_search(self, length: int, decoding: SearchOptions) -> jax.stages.Lowered:
        """The search of a full batch of sources of `length` tokens, with nothing put on a device."""
        function, shared, _, size = self._search_call([], decoding, NO_OTHERS)
        _, shape = next(self._plan([length] * (size[0] + 2 * self._mesh.size), *size))
        source = tuple(jax.ShapeDtypeStruct(size, np.int32, sharding=self._rows) for size in (shape, shape[:1]))
        return function.lower(shared, dict.fromkeys([SOURCE, *self._network.config.other_inputs], source))

    def batch_rows(self, batch_size: int | None, beam: int) -> int:
        if batch_size:
            return batch_size
        a_device = _HYPOTHESES_A_DEVICE.get(runtime.device_kind(self._mesh), 256) // beam
        if memory := meshes.device_memory(self._mesh.devices.flat[0]):
            a_device = min(a_device, int(_CACHE_SHARE * memory / self._cache_bytes(beam)))
        # On a pod, full batches would put a whole test set on the first few devices.
        return max(1, min(a_device, MOST_BATCH_SIZE // self._mesh.size)) * self._mesh.size

    @property
    def _networks(self) -> list[Network]:
        return [self._network, *(network for network, _ in self._extras.partners)]

    @property
    def _all_weights(self) -> list[Weights]:
        return [self.weights, *(weights for _, weights in self._extras.partners)]

    def _measure_cache(self, beam: int) -> int:
        """The bytes of decoding state for one sentence of a full batch."""

        def start(each: list[Weights], row: jax.Array) -> Any:
            length = length_limit(_FULL_BATCH_LENGTH, self._config)
            batch = Batch(dict.fromkeys([SOURCE, *self._network.config.other_inputs], Stream(row, row, row)))
            return [model.prefill(batch, beam, length) for model in map(Network.bind, self._networks, each)]

        weights = jax.tree.map(lambda weight: jax.ShapeDtypeStruct(weight.shape, weight.dtype), self._all_weights)
        state = jax.eval_shape(start, weights, np.zeros((1, _FULL_BATCH_LENGTH), np.int32))
        return sum(math.prod(part.shape) * part.dtype.itemsize for part in jax.tree.leaves(state))

    def _search_call(
        self, sources: Sequence[Ids], decoding: SearchOptions, others: Others
    ) -> tuple[Any, Any, Others, _Size]:
        """One place for the arguments, so that what is compiled ahead is what later runs."""
        shared = self._all_weights, np.float32(decoding.length_penalty)
        rows = self.batch_rows(decoding.batch_size, decoding.beam)
        sides = {SOURCE: sources, **others}
        if decoding.sampling:
            sides.setdefault(SEEDS, [()] * len(sources))  # For compiling ahead, which needs only their shape.
        if self._extras.shortlist and TERMS not in sides:
            sides[SHORTLIST] = list(self._lists(self._extras.shortlist, decoding.special(self._special), sides))
        compiled = dataclasses.replace(decoding, length_penalty=0, batch_size=None, seed=0, origins=(), explains=False)
        return self._searches(compiled), shared, sides, (rows, self._turns)

    def _lists(self, shortlist: Shortlist, special: SpecialIds, sides: Others) -> Iterator[Any]:
        """A sentence's list depends on it alone. It holds its prefix."""
        shortlist.check(sides[SOURCE])
        for at, source in enumerate(sides[SOURCE]):
            prefix = [token for token in sides[TARGET_PREFIX][at] if token >= 0] if TARGET_PREFIX in sides else []
            first = list(dict.fromkeys([*narrowing.leading(special), *prefix]))
            yield shortlist.choose(source, first, special.suppressed, shortlist.size(max(len(source), len(prefix))))

    def _make_search(self, decoding: SearchOptions) -> Callable[..., Any]:
        def search(team: jax_programs.ModelEnsemble, sides: jax_programs.Others, penalty: jax.Array) -> Any:
            places = len(sides[SOURCE][0])
            return jax_programs.search(
                team,
                decoding.special(self._special),
                self._config,
                sides[SOURCE],
                sides,
                beam=decoding.beam,
                n_best=decoding.n_best,
                length_penalty=penalty,
                rows=places // self._turns if places >= self._turns > 1 else None,
                sampling=decoding.sampling,
                no_repeat=decoding.no_repeat,
                openers=np.array(self._extras.openers()) if TARGET_PREFIX in sides else None,
                in_word=np.array(self._extras.in_word()) if TERMS in sides else None,
            )

        return self._by_rows(search)

    def _by_rows(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Each device runs a loop of its own on its own rows, and so never waits for another."""
        mesh, network, split = self._mesh, self._network, self._rows.spec

        @functools.partial(
            jax.shard_map, mesh=mesh, in_specs=(PartitionSpec(), split), out_specs=split, check_vma=False
        )
        def on_device(shared: tuple[Any, ...], rows: Any) -> Any:
            team = jax_programs.ModelEnsemble(list(map(Network.bind, self._networks, shared[0])), self._extras.mixing)
            return function(team, rows, *shared[1:])

        def run(shared: tuple[Any, ...], rows: Any) -> Any:
            weights, *partners = shared[0]
            if meshes.shards_weights(mesh):  # Rounded while they are still split, they take half of the room.
                stored = meshes.weight_shardings(mesh, network.axes, network.shapes)
                weights = jax.lax.with_sharding_constraint(network.rounded(weights), stored)
            return on_device(([weights, *partners], *shared[1:]), rows)

        results = meshes.replicated(mesh) if mesh.is_multi_process else None
        return jax.jit(run, out_shardings=results, compiler_options=runtime.compiler_options(mesh))

    def _batches(
        self, function: Any, shared: Any, sides: Others, size: _Size
    ) -> list[tuple[dict[int, int], jax_programs.Others]]:
        """Each batch's arrays, and the sentence in each of their rows. Their shapes are compiled side by side."""

        def arrays(name: str, chosen: dict[int, int], rows: int, length: int) -> jax_programs.Padded:
            length = shortlist.size(length) if name == SHORTLIST and (shortlist := self._extras.shortlist) else length
            return self._place(_pad({row: sides[name][index] for row, index in chosen.items()}, (rows, length)))

        lengths = [
            max(map(len, row)) for row in zip(*(sides[name] for name in sides if name != SHORTLIST), strict=True)
        ]
        batches: list[tuple[dict[int, int], jax_programs.Others]] = [
            (chosen, {name: arrays(name, chosen, *shape) for name in sides})
            for chosen, shape in self._plan(lengths, *size)
        ]
        one_of_each_shape = {arrays[SOURCE][0].shape: arrays for _, arrays in batches}
        with concurrent.futures.ThreadPoolExecutor(cores()) as pool:
            compiled = pool.map(lambda arrays: function.lower(shared, arrays).compile(), one_of_each_shape.values())
            for program in compiled:
                self._check_host_memory(program)
        return batches

    def _check_host_memory(self, program: jax.stages.Compiled) -> None:
        """Raises MemoryError for a CPU program that cannot fit. Linux may grant the memory and then kill us."""
        if runtime.device_kind(self._mesh) != "cpu" or not (analysis := program.memory_analysis()):
            return
        needed, available = analysis.temp_size_in_bytes * len(self._mesh.local_devices), psutil.virtual_memory().total
        if needed > available:
            raise MemoryError(f"a batch needs {needed / 1e9:,.1f} GB, and this machine has {available / 1e9:,.1f} GB")

    def _run(self, function: Any, shared: Any, sides: Others, size: _Size) -> list[tuple[np.ndarray, ...]]:
        batches = self._batches(function, shared, sides, size)
        results: list[Any] = [None] * len(sides[SOURCE])
        running = [(chosen, function(shared, arrays)) for chosen, arrays in batches]
        for chosen, outputs in running:
            outputs = jax.device_get(jax.tree.leaves(outputs))
            for row, index in chosen.items():
                results[index] = tuple(output[row] for output in outputs)
        return results

    def _place(self, arrays: Any) -> Any:
        """Each process gives its devices their own rows."""
        return jax.tree.map(lambda rows: jax.make_array_from_callback(rows.shape, self._rows, rows.__getitem__), arrays)

    def _plan(
        self, lengths: list[int], batch_size: int, turns: int
    ) -> Iterator[tuple[dict[int, int], tuple[int, int]]]:
        """Sorts by length, longest first. Shorter sentences fill the rows that a bucket would leave empty."""
        shards, order, start = self._mesh.size, sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True), 0
        buckets = [self._buckets[bisect.bisect_left(self._buckets, lengths[index])] for index in order]
        while start < len(order):
            bucket = buckets[start]
            rows = max(1, min(batch_size, batch_size * _FULL_BATCH_LENGTH // bucket))
            rows, turns = (min(rows, shards), 1) if len(order) <= 2 * shards else (rows, turns)
            chosen = order[start : start + max(rows, buckets[start : start + rows * turns].count(bucket))]
            share = -(-rows // shards) * turns
            # Dealt out in turn, they give each device as much to do. Side by side, they end together.
            places = (at % shards * share + at // shards if turns > 1 else at for at in range(len(chosen)))
            yield dict(zip(places, chosen, strict=True)), (share * shards, bucket)
            start += len(chosen)


def _pad(sequences: Mapping[int, Ids], shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    tokens, lengths = np.zeros(shape, np.int32), np.zeros(shape[0], np.int32)
    for row, ids in sequences.items():
        tokens[row, : len(ids)], lengths[row] = ids, len(ids)
    return tokens, lengths

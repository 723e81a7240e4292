"""The JAX backend, which sorts requests into batches of a few fixed shapes and runs `jax_programs` on them."""

import bisect
import collections
import concurrent.futures
import dataclasses
import functools
import heapq
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import numpy as np
import psutil
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from nmt_jax import runtime
from nmt_jax.config.schema import Config
from nmt_jax.data.tokens import common_prefix_length
from nmt_jax.inference.backends import jax_programs
from nmt_jax.inference.backends.base import (
    MAX_BATCH_SIZE,
    Backend,
    BatchShape,
    EncodedRequest,
    EncodedTerm,
    Feature,
    Hypothesis,
    Ids,
    SearchOptions,
    TokenAlignment,
    length_limit,
)
from nmt_jax.inference.backends.jax_programs import Padded, Prefixes, SearchInputs, WordBoundaries
from nmt_jax.models.base import Model
from nmt_jax.models.network import Network
from nmt_jax.models.params import Weights
from nmt_jax.parallel import mesh as meshes
from nmt_jax.parallel.cpu import cores
from nmt_jax.records import SOURCE, TARGET, Batch, SpecialIds, Stream
from nmt_jax.search.constraints import TermTable
from nmt_jax.search.scorer import Mixture
from nmt_jax.search.shortlist import leading_tokens

if TYPE_CHECKING:
    from nmt_jax.inference.shortlist import Shortlist

_HYPOTHESES_PER_DEVICE = {"cpu": 64, "gpu": 1024, "tpu": 1024}
_LANGUAGE_MODEL_HYPOTHESES_PER_CPU = 32  # Its products are large enough with these, and an idle row costs much.
_SENTENCES_PER_CPU_ROW = 32  # In one call, with continuous batching. An accelerator would stall to encode each.
_SCORING_BEAM = 4  # A pair to score takes about the memory of a beam this wide.
_MIN_CONSTRAINED_BEAM = 4  # With nothing to compare, a greedy search puts its terms at the start or the end.
_FULL_BATCH_LENGTH = 64  # Longer buckets get fewer rows, so that memory stays level.
_TOKENS_WORTH_A_COMPILATION = 4000  # Of padding in prompts. It was measured with a small language model on a CPU.
_KV_CACHE_SHARE = 1 / 8  # Of a device's memory. A TPU may pad the cache to twice its size, and training needs room too.
_GATHERED_SHARE = 1 / 4  # Of a device's memory, the most that sharded weights may take once they are gathered.
_MAX_BATCHES_IN_FLIGHT = 8  # With dozens, CPU devices can deadlock in a program that gathers weights or results.
_ALIGNED_AT_ONCE = 512  # Each sentence's attention is copied to the host.


class _Layout(NamedTuple):
    """Where the requests of one batch go in its arrays."""

    requests: dict[int, int]  # The index of the request in each row that has one.
    rows: int
    length: int

    def pad(self, sequence_of: Callable[[int], Sequence[Any]], dtype: Any = np.int32) -> Any:
        """Returns `sequence_of(index)` for each request, padded with zeros, and the lengths."""
        values, lengths = np.zeros((self.rows, self.length), dtype), np.zeros(self.rows, np.int32)
        for row, index in self.requests.items():
            sequence = sequence_of(index)
            values[row, : len(sequence)], lengths[row] = sequence, len(sequence)
        return values, lengths

    def column(self, value_of: Callable[[int], Any], dtype: Any) -> Any:
        """Returns `value_of(index)` for each request, and zeros in the empty rows."""
        values = np.array([value_of(index) for index in self.requests.values()], dtype)
        column = np.zeros((self.rows, *values.shape[1:]), dtype)
        column[list(self.requests)] = values
        return column


class _Job(NamedTuple):
    """A jitted program and the batches to run it on, as `program(shared, arrays)`."""

    program: Any
    shared: tuple[Any, ...]  # The weights of each model, and then any scalars.
    batches: list[tuple[_Layout, Any]]


class JaxBackend(Backend):
    """Runs a network with JAX. Set `weights` before a call; others of the same shapes need no new compilation.

    The weights may be sharded. Each device then holds all of them only while a batch runs, in the network's dtype. If
    it has no room for that, they stay sharded, and the devices search together.
    If the mesh spans several hosts, all make the same calls with the same requests, and all get every result.

    `ensemble` has the other models of an ensemble, with their weights. `word_boundaries` is called only for
    prefixes and terms. A request with terms has a beam of at least 4, and no shortlist.
    """

    description = "The JAX backend"
    export_format = "model"
    features = frozenset(Feature)
    weights: Weights

    def __init__(
        self,
        network: Network,
        special: SpecialIds,
        config: Config,
        mesh: Mesh,
        buckets: Sequence[int] = (),
        *,
        ensemble: Sequence[tuple[Network, Weights]] = (),
        mixture: Mixture = Mixture(),  # noqa: B008
        shortlist: "Shortlist | None" = None,
        word_boundaries: Callable[[], WordBoundaries] | None = None,
    ) -> None:
        self._network, self._special, self._config, self._mesh = network, special, config, mesh
        self._buckets = buckets or (jax_programs.PROMPT_BUCKETS if config.model.reads_prompt else jax_programs.BUCKETS)
        self._ensemble, self._mixture = ensemble, mixture
        self._shortlist, self._word_boundaries = shortlist, word_boundaries
        self._networks = [network, *(member for member, _ in ensemble)]
        self._row_sharding = NamedSharding(mesh, PartitionSpec(meshes.AXES))
        room = _GATHERED_SHARE * (meshes.device_memory(mesh.devices.flat[0]) or math.inf)
        self._stays_sharded = meshes.shards_weights(mesh) and network.num_bytes > room
        refills_rows = runtime.device_kind(mesh) == "cpu" and not self._stays_sharded
        self._sentences_per_row = _SENTENCES_PER_CPU_ROW if refills_rows else 1
        self._fixed_shapes: Sequence[BatchShape] = ()  # If any, all that it runs is compiled already.
        self._search_programs = functools.cache(self._make_search_program)
        self._cache_bytes = functools.cache(self._measure_cache_bytes)
        self._score_program = self._jit(
            lambda models, pairs: jax_programs.token_scores(models, special, config, *pairs, mixture=mixture)
        )
        self._align_program = self._jit(
            lambda models, pairs: jax_programs.align(models[0], special, config, *pairs[:3])
        )

    def with_special_ids(self, special: SpecialIds) -> "JaxBackend":
        backend = JaxBackend(
            self._network,
            special,
            self._config,
            self._mesh,
            self._buckets,
            ensemble=self._ensemble,
            mixture=self._mixture,
            word_boundaries=self._word_boundaries,  # A shortlist is for one direction, so it stays behind.
        )
        backend.weights = self.weights
        return backend

    def precompiled(
        self,
        shapes: Sequence[BatchShape],
        searches: Sequence[SearchOptions],
        *,
        with_terms: Sequence[SearchOptions] = (),
        aligns: bool = False,
    ) -> "JaxBackend":
        backend, devices = self.with_special_ids(self._special), self._mesh.size
        backend._shortlist, backend._sentences_per_row = self._shortlist, 1
        all_shapes = [*shapes, BatchShape(1, self._buckets[-1])]
        backend._fixed_shapes = sorted(
            {BatchShape(max(1, -(-rows // devices)) * devices, self._bucket(length)) for rows, length in all_shapes}
        )
        jobs, eos = [], self._special.eos
        for rows, length in backend._fixed_shapes:
            plain = [EncodedRequest([eos] * length)] * rows
            constrained = [dataclasses.replace(request, terms=[EncodedTerm([eos])]) for request in plain]
            for requests, all_options in ((plain, searches), (constrained, with_terms)):
                jobs += [job for options in all_options for _, job in backend._search_jobs(requests, options)]
            if aligns:
                jobs.append(backend._pairs_job(backend._align_program, plain, [[eos]] * rows, None))
        backend._compile(*jobs)
        return backend

    def compile_search(self, requests: Sequence[EncodedRequest], options: SearchOptions) -> None:
        """Compiles what `search` would need for these requests. The weights may be abstract."""
        for _, job in self._search_jobs(requests, options):
            self._compile(job)

    def lower_search(self, length: int, options: SearchOptions) -> jax.stages.Lowered:
        """Lowers the search of a full batch of sources of `length` tokens, with nothing put on a device."""
        rows = self.batch_rows(options.batch_size, options.beam)
        layout = next(self._plan([length] * (rows + 2 * self._mesh.size), rows, self._sentences_per_row))

        def abstract(*shape: int) -> Any:
            return jax.ShapeDtypeStruct((layout.rows, *shape), np.int32, sharding=self._row_sharding)

        source = abstract(layout.length), abstract()
        streams = dict.fromkeys(self._config.model.other_inputs, source)
        inputs = SearchInputs(source, streams, seeds=abstract(4) if options.sampling else None)
        return self._search_program(options).lower((self._all_weights, np.float32(options.length_penalty)), inputs)

    def batch_rows(self, batch_size: int | None, beam: int) -> int:
        if batch_size:
            return batch_size
        per_device = _HYPOTHESES_PER_DEVICE.get(runtime.device_kind(self._mesh), 256) // beam
        memory = meshes.device_memory(self._mesh.devices.flat[0])
        if not memory and self._config.model.reads_prompt:  # Only a language model's cache can fill a host's memory.
            per_device = _LANGUAGE_MODEL_HYPOTHESES_PER_CPU // beam
            memory = psutil.virtual_memory().total // len(self._mesh.local_devices)
        if memory:
            per_device = min(per_device, int(_KV_CACHE_SHARE * memory / self._cache_bytes(beam)))
        # On a pod, full batches would put a whole test set on the first few devices.
        return max(1, min(per_device, MAX_BATCH_SIZE // self._mesh.size)) * self._mesh.size

    @property
    def _all_weights(self) -> list[Weights]:
        return [self.weights, *(weights for _, weights in self._ensemble)]

    def _measure_cache_bytes(self, beam: int) -> int:
        """Returns the size of the decoding state for one sentence of a full batch."""

        def prefill(all_weights: list[Weights], row: jax.Array) -> Any:
            shared_prefix = len(self._special.shared_prefix)
            length = shared_prefix + length_limit(shared_prefix + _FULL_BATCH_LENGTH, self._config.decode)
            batch = Batch(dict.fromkeys([SOURCE, *self._config.model.other_inputs], Stream(row, row, row)))
            return [model.prefill(batch, beam, length) for model in self._bind(all_weights)]

        weights = jax.tree.map(lambda weight: jax.ShapeDtypeStruct(weight.shape, weight.dtype), self._all_weights)
        state = jax.eval_shape(prefill, weights, np.zeros((1, _FULL_BATCH_LENGTH), np.int32))
        return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(state))

    # Search.

    def _search(self, requests: Sequence[EncodedRequest], options: SearchOptions) -> list[list[Hypothesis]]:
        results: list[list[Hypothesis]] = [[] for _ in requests]
        for owners, job in self._search_jobs(requests, options):
            for owner, (tokens, scores) in zip(owners, self._run(job), strict=True):
                for ids, score in zip(tokens.tolist(), scores.tolist(), strict=True):
                    if score > -np.inf:
                        results[owner].append(Hypothesis(ids[: ids.index(self._special.eos)], score))
        return [sorted(hypotheses, key=lambda hypothesis: -hypothesis.score) for hypotheses in results]

    def _search_jobs(
        self, requests: Sequence[EncodedRequest], options: SearchOptions
    ) -> Iterator[tuple[list[int], _Job]]:
        """Yields a job for the requests without terms and one for those with, each with the request of every search.

        Compiling ahead and running both come here, so that what is compiled is what later runs.
        """
        samples = options.n_best if options.sampling else 1  # Each sample is a greedy search of its own.
        for has_terms in (False, True):
            owners = [index for index, request in enumerate(requests) if bool(request.terms) == has_terms]
            owners = [index for index in owners for _ in range(samples)]
            if not owners:
                continue
            group_options = options
            if options.sampling:
                group_options = dataclasses.replace(options, n_best=1)
            elif has_terms:
                group_options = dataclasses.replace(options, beam=max(options.beam, _MIN_CONSTRAINED_BEAM))
            yield owners, self._search_job([requests[index] for index in owners], group_options, samples)

    def _search_job(self, requests: Sequence[EncodedRequest], options: SearchOptions, samples: int) -> _Job:
        has_prefixes, has_terms = any(request.prefix_length for request in requests), bool(requests[0].terms)
        requests, shared_prefix_lengths = self._without_shared_prefix(requests)
        shortlist, special = None if has_terms else self._shortlist, options.special_ids(self._special)
        if shortlist:
            shortlist.check([request.source for request in requests])

        def inputs(layout: _Layout) -> SearchInputs:
            arrays = SearchInputs(*_sources(layout, requests), shared_prefix_lengths=shared_prefix_lengths(layout))
            if has_prefixes:
                ends_word = layout.column(lambda index: requests[index].prefix_ends_word, bool)
                prefixes = Prefixes(*layout.pad(lambda index: requests[index].prefix), ends_word)  # type: ignore[call-arg]
                arrays = arrays._replace(prefixes=prefixes)
            if has_terms:
                arrays = arrays._replace(terms=_term_table(layout, requests))
            if options.sampling:
                seeds = layout.column(lambda index: (*requests[index].seed, index % samples), np.int32)
                arrays = arrays._replace(seeds=seeds)
            if shortlist:
                arrays = arrays._replace(shortlists=_shortlists(layout, requests, shortlist, special))
            return arrays

        rows = self.batch_rows(options.batch_size, options.beam)
        layouts = self._plan(list(map(_padded_length, requests)), rows, self._sentences_per_row)
        shared = self._all_weights, np.float32(options.length_penalty)
        return _Job(self._search_program(options), shared, [(layout, self._put(inputs(layout))) for layout in layouts])

    def _without_shared_prefix(
        self, requests: Sequence[EncodedRequest]
    ) -> tuple[Sequence[EncodedRequest], Callable[[_Layout], Any]]:
        """Cuts from each source as much of the shared prefix as it has. The function gives a batch's counts."""
        if not (shared_prefix := self._special.shared_prefix):
            return requests, lambda _: None
        counts = [common_prefix_length(request.source[:-1], shared_prefix) for request in requests]
        rests = [
            dataclasses.replace(request, source=request.source[count:])
            for request, count in zip(requests, counts, strict=True)
        ]
        return rests, lambda layout: layout.column(counts.__getitem__, np.int32)

    def _search_program(self, options: SearchOptions) -> Any:
        """Returns the jitted search. Options that differ only in what the program does not fix share one."""
        return self._search_programs(dataclasses.replace(options, length_penalty=0, batch_size=None))

    def _make_search_program(self, options: SearchOptions) -> Any:
        def search(models: Sequence[Model], inputs: SearchInputs, length_penalty: jax.Array) -> Any:
            sentences, per_row = len(inputs.source[0]), self._sentences_per_row
            needs_boundaries = inputs.prefixes or inputs.terms
            return jax_programs.search(
                models,
                self._special,
                self._config,
                inputs,
                options,
                length_penalty=length_penalty,
                rows=sentences // per_row if sentences >= per_row > 1 else None,
                mixture=self._mixture,
                boundaries=self._word_boundaries() if needs_boundaries and self._word_boundaries else None,
            )

        return self._jit(search)

    # Scoring and alignment.

    def _token_scores(
        self, requests: Sequence[EncodedRequest], targets: Sequence[Ids], batch_size: int | None
    ) -> list[list[float]]:
        job = self._pairs_job(self._score_program, requests, targets, batch_size)
        return [scores[: len(target)].tolist() for (scores,), target in zip(self._run(job), targets, strict=True)]

    def _align(
        self, requests: Sequence[EncodedRequest], targets: Sequence[Ids], batch_size: int | None
    ) -> Iterable[TokenAlignment]:
        names = self._config.model.factor_streams(TARGET)
        for start in range(0, len(requests), _ALIGNED_AT_ONCE):
            part = slice(start, start + _ALIGNED_AT_ONCE)
            job = self._pairs_job(self._align_program, requests[part], targets[part], batch_size)
            for attention, *factors in self._run(job):
                yield TokenAlignment(attention, {name: ids.tolist() for name, ids in zip(names, factors, strict=True)})

    def _pairs_job(
        self, program: Any, requests: Sequence[EncodedRequest], targets: Sequence[Ids], batch_size: int | None
    ) -> _Job:
        requests, shared_prefix_lengths = self._without_shared_prefix(requests)
        lengths = [max(_padded_length(request), len(target)) for request, target in zip(requests, targets, strict=True)]
        batches = []
        for layout in self._plan(lengths, self.batch_rows(batch_size, _SCORING_BEAM), 1):
            source, streams = _sources(layout, requests)
            arrays = source, layout.pad(targets.__getitem__), streams, shared_prefix_lengths(layout)
            batches.append((layout, self._put(arrays)))
        return _Job(program, (self._all_weights,), batches)

    # Batching, compiling and running.

    def _plan(self, lengths: list[int], batch_size: int, sentences_per_row: int) -> Iterator[_Layout]:
        """Sorts requests into batches, longest first. Shorter ones fill the rows that a bucket would leave empty."""
        devices, order = self._mesh.size, sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
        lengths = [lengths[index] for index in order]
        if self._fixed_shapes:
            yield from self._plan_in_fixed_shapes(order, lengths)
            return
        buckets = self._choose_buckets(lengths, batch_size)
        if len(order) <= 2 * devices:  # A few sentences get a small program, which compiles and answers sooner.
            max_rows, sentences_per_row = devices, 1
        else:
            max_rows = batch_size
        start = 0
        while start < len(order):
            bucket = buckets[start]
            rows = max(1, min(max_rows, batch_size, batch_size * _FULL_BATCH_LENGTH // bucket))
            window = slice(start, start + rows * sentences_per_row)
            count = _count_to_fill_rows(lengths[window], buckets[window].count(bucket), rows)
            chosen, per_device = order[start : start + count], -(-rows // devices) * sentences_per_row
            slots: Iterable[int] = range(len(chosen))  # Neighbours have like lengths, so they finish together.
            if sentences_per_row > 1:  # Dealing them out in turn gives each device as much to do.
                slots = [rank % devices * per_device + rank // devices for rank in slots]
            yield _Layout(dict(zip(slots, chosen, strict=True)), per_device * devices, bucket)
            start += len(chosen)

    def _choose_buckets(self, lengths: Sequence[int], batch_size: int) -> list[int]:
        """Returns the length to which each request may be padded. `lengths` are in falling order."""
        if self._config.model.reads_prompt:
            return _buckets_worth_compiling(list(map(self._bucket, lengths)))
        # A job of a batch or two, such as the retries of a file, would spend more on compiling than on padding.
        least = min(_FULL_BATCH_LENGTH, self._buckets[-1]) if len(lengths) <= 2 * batch_size else 0
        return [self._bucket(max(least, length)) for length in lengths]

    def _plan_in_fixed_shapes(self, order: Sequence[int], lengths: Sequence[int]) -> Iterator[_Layout]:
        """Gives each batch the shortest shape that holds its longest request, with as few empty rows as can be."""
        devices, start = self._mesh.size, 0
        while start < len(order):
            length = min(shape.length for shape in self._fixed_shapes if shape.length >= lengths[start])
            sizes = [shape.rows for shape in self._fixed_shapes if shape.length == length]
            rows = next((rows for rows in sizes if rows >= len(order) - start), sizes[-1])
            chosen = order[start : start + rows]
            slots = (rank % devices * (rows // devices) + rank // devices for rank in range(len(chosen)))
            yield _Layout(dict(zip(slots, chosen, strict=True)), rows, length)
            start += len(chosen)

    def _bucket(self, length: int) -> int:
        return self._buckets[bisect.bisect_left(self._buckets, length)]

    def _put(self, arrays: Any) -> Any:
        """Shards arrays by rows. Each host gives its own devices their rows."""
        return jax.tree.map(
            lambda array: jax.make_array_from_callback(array.shape, self._row_sharding, array.__getitem__), arrays
        )

    def _bind(self, all_weights: Sequence[Weights]) -> list[Model]:
        return [network.bind(weights) for network, weights in zip(self._networks, all_weights, strict=True)]

    def _jit(self, function: Callable[..., Any]) -> Any:
        """Jits `function(models, arrays, *scalars)`. Each device loops over its own rows, and waits for no other."""
        mesh, network, by_rows = self._mesh, self._network, self._row_sharding.spec

        @functools.partial(
            jax.shard_map, mesh=mesh, in_specs=(PartitionSpec(), by_rows), out_specs=by_rows, check_vma=False
        )
        def on_device(shared: tuple[Any, ...], arrays: Any) -> Any:
            all_weights, *scalars = shared
            return function(self._bind(all_weights), arrays, *scalars)

        def run(shared: tuple[Any, ...], arrays: Any) -> Any:
            (weights, *ensemble_weights), *scalars = shared
            if meshes.shards_weights(mesh):  # Cast while they are still sharded, they take half of the memory.
                shardings = meshes.weight_shardings(mesh, network.axes, network.shapes)
                weights = jax.lax.with_sharding_constraint(network.cast_matrices(weights), shardings)
            if self._stays_sharded:
                with meshes.partitioning(mesh):
                    return function(self._bind([weights, *ensemble_weights]), arrays, *scalars)
            return on_device(([weights, *ensemble_weights], *scalars), arrays)

        out_shardings = meshes.replicated(mesh) if mesh.is_multi_process else None
        return jax.jit(run, out_shardings=out_shardings, compiler_options=runtime.compiler_options(mesh))

    def _compile(self, *jobs: _Job) -> None:
        """Compiles the shapes of the jobs in parallel."""
        calls = [
            (job, arrays)
            for job in jobs
            for arrays in {(layout.rows, layout.length): arrays for layout, arrays in job.batches}.values()
        ]
        with concurrent.futures.ThreadPoolExecutor(cores()) as pool:
            for program in pool.map(lambda call: call[0].program.lower(call[0].shared, call[1]).compile(), calls):
                self._check_host_memory(program)

    def _check_host_memory(self, program: jax.stages.Compiled) -> None:
        """Raises MemoryError for a CPU program that cannot fit. Linux may grant the memory and then kill us."""
        if runtime.device_kind(self._mesh) != "cpu" or not (analysis := program.memory_analysis()):
            return
        needed, available = analysis.temp_size_in_bytes * len(self._mesh.local_devices), psutil.virtual_memory().total
        if needed > available:
            raise MemoryError(f"a batch needs {needed / 1e9:,.1f} GB, and this machine has {available / 1e9:,.1f} GB")

    def _run(self, job: _Job) -> list[tuple[np.ndarray, ...]]:
        """Returns each request's row of every output. Later batches run while an earlier one is awaited."""
        if not self._fixed_shapes:
            self._compile(job)
        dispatched = (job.program(job.shared, arrays) for _, arrays in job.batches)
        running, results = collections.deque(itertools.islice(dispatched, _MAX_BATCHES_IN_FLIGHT)), {}
        for layout, _ in job.batches:
            outputs = jax.device_get(jax.tree.leaves(running.popleft()))
            running.extend(itertools.islice(dispatched, 1))
            for row, index in layout.requests.items():
                results[index] = tuple(output[row] for output in outputs)
        return [results[index] for index in range(len(results))]


def _buckets_worth_compiling(buckets: Sequence[int]) -> list[int]:
    """Keeps only those of the falling `buckets` that spare more padding than a compilation costs."""
    chosen: list[int] = []
    for index, bucket in enumerate(buckets):
        pays = not chosen or (chosen[-1] - bucket) * (len(buckets) - index) >= _TOKENS_WORTH_A_COMPILATION
        chosen.append(bucket if pays else chosen[-1])
    return chosen


def _count_to_fill_rows(lengths: Sequence[int], at_least: int, rows: int) -> int:
    """Returns how many sentences keep `rows` busy until the first `at_least` are done. `lengths` are in falling order.

    Each takes the first row that is free, for a time in proportion to its length.
    """
    free_at, end = [0] * rows, 0
    for count, length in enumerate(lengths):
        if count < at_least:
            end = max(end, free_at[0] + length)
        elif free_at[0] + length / 2 > end:
            return count
        heapq.heapreplace(free_at, free_at[0] + length)
    return len(lengths)


def _padded_length(request: EncodedRequest) -> int:
    """Returns the length that a request's bucket must have."""
    term_length = request.extra_length - request.prefix_length
    return max(len(request.source), request.prefix_length, term_length, *map(len, request.streams.values()))


def _sources(layout: _Layout, requests: Sequence[EncodedRequest]) -> tuple[Padded, Mapping[str, Padded]]:
    """Returns the sources of a batch, and its further streams. All requests have the same streams."""

    def stream(name: str) -> Padded:
        return layout.pad(lambda index: requests[index].streams[name])

    return layout.pad(lambda index: requests[index].source), {name: stream(name) for name in requests[0].streams}


def _term_table(layout: _Layout, requests: Sequence[EncodedRequest]) -> TermTable:
    def end_to_end(values_of: Callable[[Any], Sequence[Any]], dtype: Any = np.int32) -> Any:
        return layout.pad(lambda index: list(itertools.chain(*map(values_of, requests[index].terms))), dtype)

    tokens, lengths = end_to_end(lambda term: term.ids)
    is_last, _ = end_to_end(lambda term: [False] * (len(term.ids) - 1) + [True], bool)
    ends_word, _ = end_to_end(lambda term: [term.ends_word] * len(term.ids), bool)
    rivals, _ = end_to_end(lambda term: [-1 if term.rival is None else term.rival] + [-1] * (len(term.ids) - 1))
    penalties = layout.column(lambda index: requests[index].term_penalty, np.float32)
    return TermTable(tokens, is_last, ends_word, rivals, lengths, penalties)


def _shortlists(
    layout: _Layout, requests: Sequence[EncodedRequest], shortlist: "Shortlist", special: SpecialIds
) -> Padded:
    """Returns each request's shortlist, which holds its prefix and depends on no other request."""

    def choose(index: int) -> Any:
        source, prefix = requests[index].source, requests[index].prefix
        required = list(dict.fromkeys([*leading_tokens(special), *prefix]))
        return shortlist.choose(source, required, special.suppressed, shortlist.size(max(len(source), len(prefix))))

    return layout._replace(length=shortlist.size(layout.length)).pad(choose)

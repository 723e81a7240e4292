"""Lets requests share batches. Each runs its own pipeline, and one thread makes all their calls of the backends.

A result depends on no other sentence of its batch, so a request gets what it would get alone.
"""

import contextvars
import dataclasses
import itertools
import threading
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, Self

from nmt_jax.inference.attempts import RETRY_NGRAMS
from nmt_jax.inference.backends.base import (
    Backend,
    BatchShape,
    EncodedRequest,
    Feature,
    Hypothesis,
    Ids,
    SearchOptions,
    TokenAlignment,
)
from nmt_jax.inference.load import LoadedModel
from nmt_jax.records import SpecialIds
from nmt_jax.server.limits import LARGE_CHARACTERS

_SHORT_SENTENCE = 32  # In tokens. Most sentences have no more.
_TURNS_OF_SHORT_REQUESTS = 8  # Batches in a row, after which a waiting large request gets one.


class AbandonedError(Exception):
    """The request's client has gone."""


@dataclasses.dataclass
class Caller:
    """The request on whose behalf a thread calls a backend."""

    characters: int = 0
    has_gone: bool = False

    @property
    def is_large(self) -> bool:
        return self.characters > LARGE_CHARACTERS


current_caller = contextvars.ContextVar[Caller]("current_caller")


@dataclasses.dataclass(eq=False)
class _Call:
    """One call of a backend, whose items may go into several batches."""

    kind: Hashable  # Calls of one kind can share a batch.
    run: Callable[[list[Any]], Iterable[Any]]
    batch_size: int
    items: Sequence[Any]
    caller: Caller
    results: list[Any] = dataclasses.field(default_factory=list)
    error: Exception | None = None
    done: threading.Event = dataclasses.field(default_factory=threading.Event)


class Scheduler:
    """Runs one batch at a time. Short requests go first, so that they wait for one batch of a large one at most."""

    def __init__(self, on_batch: Callable[[int], None] = lambda size: None) -> None:
        self._calls: list[_Call] = []  # Those that are not done, the oldest first.
        self._changed = threading.Condition()
        self._on_batch = on_batch
        self._short_turns = 0
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, name="batches", daemon=True)
        self._thread.start()

    def call(
        self, kind: Hashable, run: Callable[[list[Any]], Iterable[Any]], batch_size: int, items: Sequence[Any]
    ) -> list[Any]:
        """Returns what `run(items)` would, or raises AbandonedError if the current caller goes meanwhile."""
        if not items:
            return []
        call = _Call(kind, run, batch_size, items, current_caller.get(Caller()))
        with self._changed:
            self._calls.append(call)
            self._changed.notify()
        call.done.wait()
        if call.error:
            raise call.error
        return call.results

    def close(self) -> None:
        """Ends the thread, once all calls are done."""
        with self._changed:
            self._is_closed = True
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._calls or self._is_closed)
                if not self._calls:
                    return
                calls = list(self._calls)
            for call in calls:
                if call.caller.has_gone:
                    call.error = AbandonedError()
            if waiting := [call for call in calls if not call.error]:
                self._run(self._next_batch(waiting))
            finished = [call for call in calls if call.error or len(call.results) == len(call.items)]
            with self._changed:
                self._calls = [call for call in self._calls if call not in finished]
            for call in finished:
                call.done.set()
            del calls, waiting, finished, call  # An idle server holds nobody's text.

    def _next_batch(self, calls: Sequence[_Call]) -> dict[_Call, Sequence[Any]]:
        """Returns the next items of some calls: of the oldest whose turn it is, and of others of its kind."""
        short, large = ([call for call in calls if call.caller.is_large is is_large] for is_large in (False, True))
        is_short_turn = short and (not large or self._short_turns < _TURNS_OF_SHORT_REQUESTS)
        self._short_turns = self._short_turns + 1 if is_short_turn and large else 0
        # A call that has begun waits for the others, so that a sentence is not held up by a page of them.
        chosen = sorted(short if is_short_turn else large, key=lambda call: len(call.results))
        batch, room = {}, chosen[0].batch_size
        for call in chosen:
            if call.kind == chosen[0].kind and room:
                batch[call] = call.items[len(call.results) : len(call.results) + room]
                room -= len(batch[call])
        return batch

    def _run(self, batch: dict[_Call, Sequence[Any]]) -> None:
        items = [item for part in batch.values() for item in part]
        try:
            results = iter(list(next(iter(batch)).run(items)))
        except Exception as error:
            for call, part in batch.items():
                if len(batch) > 1:  # Only the call that is at fault is to fail.
                    self._run({call: part})
                else:
                    call.error = error
            return
        self._on_batch(len(items))
        for call, part in batch.items():
            call.results += itertools.islice(results, len(part))


class BatchingBackend(Backend):
    """Passes the calls of a backend through a scheduler. Creating it compiles all that they will need."""

    features = frozenset(Feature)  # For `require`, since the wrapped backend refuses what it lacks.

    def __init__(
        self, model: LoadedModel, scheduler: Scheduler, searches: Sequence[SearchOptions], *, has_glossary: bool
    ) -> None:
        """`searches` are all the options that the pipeline will be given, with the usual one first."""
        backend, self._usual_search, self._scheduler = model.backend, searches[0], scheduler
        self.weights = backend.weights
        self.features = backend.features  # type: ignore[misc]
        self._batch_size = backend.batch_rows(self._usual_search.batch_size, self._usual_search.beam)

        # Each shape of each search takes seconds to compile, so only the usual search gets several.
        full, longest = self._batch_size, max(_SHORT_SENTENCE, model.config.data.max_length)
        usual_shapes = [BatchShape(rows, _SHORT_SENTENCE) for rows in (1, full // 4, full // 2, full)]
        usual_shapes += [BatchShape(rows, longest) for rows in (1, full // 2)]
        self._usual = backend.precompiled(usual_shapes, [self._usual_search])
        retries = [dataclasses.replace(self._usual_search, no_repeat_ngram=ngram) for ngram in RETRY_NGRAMS]
        self._others = backend.precompiled(
            [BatchShape(full // 8, longest)],
            [*retries, *searches[1:]],
            with_terms=[*searches, *retries] if has_glossary and Feature.TERMS in backend.features else (),
            aligns=model.task.can_align(model.config),
        )

    def with_special_ids(self, special: SpecialIds) -> Self:
        raise NotImplementedError("Each direction that is served has a backend of its own.")

    def batch_rows(self, batch_size: int | None, beam: int) -> int:
        return self._batch_size

    def _search(self, requests: Sequence[EncodedRequest], options: SearchOptions) -> list[list[Hypothesis]]:
        results: dict[int, list[Hypothesis]] = {}
        by_length = sorted(range(len(requests)), key=lambda index: len(requests[index].source))
        for has_terms in (False, True):
            indices = [index for index in by_length if bool(requests[index].terms) == has_terms]
            backend = self._usual if options == self._usual_search and not has_terms else self._others
            found = self._scheduler.call(
                (id(backend), options, has_terms),
                lambda items, backend=backend: backend.search(items, options),  # type: ignore[misc]
                self._batch_size,
                [requests[index] for index in indices],
            )
            results |= dict(zip(indices, found, strict=True))
        return [results[index] for index in range(len(requests))]

    def _token_scores(
        self, requests: Sequence[EncodedRequest], targets: Sequence[Ids], batch_size: int | None
    ) -> list[list[float]]:
        raise NotImplementedError("No route scores a given translation.")

    def _align(
        self, requests: Sequence[EncodedRequest], targets: Sequence[Ids], batch_size: int | None
    ) -> Iterable[TokenAlignment]:
        def attend(pairs: list[tuple[EncodedRequest, Ids]]) -> Iterable[TokenAlignment]:
            return self._others.attend([request for request, _ in pairs], [target for _, target in pairs])

        pairs = list(zip(requests, targets, strict=True))
        return self._scheduler.call((id(self._others), "attend"), attend, self._batch_size, pairs)

"""The CTranslate2 backend for a decoder-only model, which that library's `Generator` runs."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from nmt_jax.inference.backends.base import EncodedRequest, Hypothesis, Ids, SearchOptions
from nmt_jax.inference.backends.ctranslate2_backend import (
    MASKED_SCORE,
    SCORING_BEAM,
    CTranslate2Backend,
    search_arguments,
)


class CTranslate2Generator(CTranslate2Backend):
    """Continues each prompt with CTranslate2's own search."""

    @property
    def _workers(self) -> int:
        return int(self._runtime.num_generators)

    def _plan(self, indices: Iterable[int], lengths: Sequence[int], options: SearchOptions) -> Iterator[list[int]]:
        """Batches only prompts of one length. CTranslate2 would read the rest of a longer one token by token."""
        order = sorted(indices, key=lambda index: -lengths[index])
        for _, group in itertools.groupby(order, lengths.__getitem__):
            yield from super()._plan(group, lengths, options)

    def _submit(self, sources: Sequence[Ids], limit: int, options: SearchOptions) -> list[Any]:
        futures: list[Any] = self._runtime.generate_batch(
            list(map(self._to_tokens, sources)),
            end_token=[self._special.eos, *self._special.other_eos],
            min_length=1,
            max_length=limit,
            include_prompt_in_result=False,
            **search_arguments(options),
        )
        return futures

    def _hypotheses(self, result: Any) -> list[Hypothesis]:
        scored = zip(map(tuple, result.sequences_ids), result.scores, strict=True)
        scores = {ids: score for ids, score in reversed(list(scored)) if score > MASKED_SCORE}
        return [Hypothesis(list(ids), score) for ids, score in scores.items()]

    def _token_scores(
        self, requests: Sequence[EncodedRequest], targets: Sequence[Ids], batch_size: int | None
    ) -> list[list[float]]:
        texts = [[*request.source, *target] for request, target in zip(requests, targets, strict=True)]
        options, running = SearchOptions(SCORING_BEAM, 0, batch_size=batch_size), dict[int, Any]()
        for batch in super()._plan(range(len(texts)), list(map(len, texts)), options):
            tokens = [self._to_tokens(texts[index]) for index in batch]
            futures = self._runtime.score_batch(tokens, max_input_length=0, asynchronous=True)
            running |= dict(zip(batch, futures, strict=True))
        return [running[index].result().log_probs[-len(target) :] for index, target in enumerate(targets)]

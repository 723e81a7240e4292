"""The encode stage: turns the text, the streams and the prefix of each request into token ids."""

from collections.abc import Sequence
from typing import NamedTuple

from nmt_jax.config.schema import MAX_SOURCE_TOKENS
from nmt_jax.errors import UserError
from nmt_jax.inference.backends.base import EncodedRequest, Ids
from nmt_jax.inference.load import LoadedModel
from nmt_jax.inference.request import Request
from nmt_jax.records import SOURCE, TARGET, Issue
from nmt_jax.vocab import Vocabulary


class Encoded(NamedTuple):
    """A request as the backend reads it, and the issues of encoding it."""

    request: EncodedRequest
    issues: tuple[Issue, ...]


class EncodedStreams(NamedTuple):
    ids: dict[str, Ids]
    issues: list[Issue]


def encode(requests: Sequence[Request], model: LoadedModel) -> list[Encoded]:
    sources, all_streams = model.codec.encode([request.text for request in requests]), encode_streams(requests, model)
    encoded = []
    for request, source, streams in zip(requests, sources, all_streams, strict=True):
        with_examples = model.vocab.encode_with_examples(request.text, request.examples) if request.examples else ()
        ids = EncodedRequest(
            with_examples if 0 < len(with_examples) <= MAX_SOURCE_TOKENS else source.ids,
            streams.ids,
            prefix=_encode_prefix(request, model.vocab),
            prefix_ends_word=request.prefix[-1:].isspace(),
            seed=(request.seed, request.id % 2**31, request.sentence),
        )
        encoded.append(Encoded(ids, (*source.issues, *streams.issues)))
    return encoded


def encode_streams(
    requests: Sequence[Request], model: LoadedModel, targets: Sequence[str] | None = None
) -> list[EncodedStreams]:
    """Encodes each request's further streams, and cuts them as their side is cut. Target factors need `targets`."""
    encoded = [EncodedStreams({}, []) for _ in requests]
    names, factors = (
        {name for request in requests for name in request.streams},
        model.config.model.factor_streams(TARGET),
    )
    if not all(name in request.streams for request in requests for name in factors):
        names -= set(factors)  # The model then reads the factors that it predicts.
    if not names:
        return encoded
    rows = [{SOURCE: request.text, **request.streams} for request in requests]
    if targets is not None:
        rows = [{**row, TARGET: target} for row, target in zip(rows, targets, strict=True)]
    for name, column in model.annotator.encode(rows, sorted(names)).items():
        for streams, ids in zip(encoded, column, strict=True):
            if model.annotator.has_unknown(name, ids):
                streams.issues.append(Issue("unknown_input", f"its {name} has something that the model does not know."))
            if len(ids) > MAX_SOURCE_TOKENS:
                message = f"its {name} is cut to {MAX_SOURCE_TOKENS} tokens, the most that a model takes."
                streams.issues.append(Issue("truncated", message))
                ids = [*ids[: MAX_SOURCE_TOKENS - 1], ids[-1]]
            streams.ids[name] = ids
    return encoded


def _encode_prefix(request: Request, vocab: Vocabulary) -> Ids:
    """Returns the ids of the prefix, without those that search could not write."""
    if not request.prefix:
        return ()
    special, (ids,) = vocab.special, vocab.encode([request.prefix.rstrip()], TARGET)
    if len(ids) > MAX_SOURCE_TOKENS:
        raise UserError(f"Line {request.id}: its prefix has more than {MAX_SOURCE_TOKENS - 1} tokens. Shorten it.")
    forced, unwritable = len(special.forced_prefix), {*special.suppressed, special.unknown}
    return [*ids[:forced], *(token for token in ids[forced:-1] if token not in unwritable)]

"""`Request` and `Translation`, the values that go into the pipeline and come out of it."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from numbers import Integral
from typing import Any, NamedTuple

from nmt_jax import streams
from nmt_jax.config.schema import Config
from nmt_jax.errors import UserError, suggest
from nmt_jax.records import SOURCE, TARGET, Issue, is_text
from nmt_jax.streams import TARGET_PREFIX

Line = str | Mapping[str, Any]  # A source, or its streams by name.
Alignment = tuple[tuple[int, int], ...]  # Links of a source word and a target word, each counted from 0.
Factors = tuple[tuple[str, ...], ...]  # For each target factor, the value of each word.


class Term(NamedTuple):
    """An entry of a glossary."""

    source: str
    target: str


class TokenScore(NamedTuple):
    """The log-probability of a token, and the characters of its text that it stands for. EOS has none."""

    start: int
    end: int
    log_probability: float


class MemoryMatch(NamedTuple):
    """An entry of a translation memory whose source is like a text."""

    source: str
    target: str
    similarity: float  # 1 if it differs in no more than its numbers and placeholders.
    file: str
    line: int


@dataclasses.dataclass(frozen=True, slots=True)
class Request:
    """A text to translate, with all that decides its translation besides the model and the options."""

    id: int  # Names the request in messages, as a line number does.
    text: str
    source_lang: str = ""  # An empty language is the one that the model was opened for.
    target_lang: str = ""
    streams: Mapping[str, str] = dataclasses.field(default_factory=dict)  # Further sources and factors, by name.
    prefix: str = ""  # What the translation begins with. A space at its end closes its last word.
    terms: tuple[Term, ...] = ()  # Where `text` has a source term, the translation must have its target term.
    seed: int = 0  # With `id` and `sentence`, it decides what sampling draws.
    sentence: int = 0  # For a part of a line, its index there.
    issues: tuple[Issue, ...] = ()  # Those noticed so far, which the translation will carry.
    context: str = ""  # Picks among a memory's translations of the text: a `msgctxt`, or a resource's key.
    guide: str = ""  # The translation of a similar text, for a model that was trained to read one.
    examples: tuple[Term, ...] = ()  # Translations for a language model to follow, which its prompt shows.

    @property
    def is_plain(self) -> bool:
        """Whether the text may be split and edited: no stream or prefix has to stay in step with it."""
        return not (self.streams or self.prefix)

    def with_issues(self, issues: Iterable[Issue]) -> "Request":
        return dataclasses.replace(self, issues=(*self.issues, *issues)) if issues else self


@dataclasses.dataclass(frozen=True)
class Translation:
    """One output of a model for a request."""

    text: str
    score: float  # The log-probability over the length penalty. A line that was split has the mean of its sentences.
    words: tuple[str, ...] = ()  # The words that a tagger has tagged.
    log_probability: float = 0.0
    alignment: Alignment | None = None  # If it was asked for.
    factors: Factors = ()  # Likewise.
    issues: tuple[Issue, ...] = ()
    # The geometric mean of its tokens' probabilities, in its least sure sentence. None if no model wrote any of it.
    confidence: float | None = None
    match: MemoryMatch | None = None  # The entry of the memory that it is, or else the closest to its source.
    # Where a script has no spaces, the source offset that each target word or letter aligns to. It places tags.
    origins: tuple[float, ...] = dataclasses.field(default=(), repr=False, compare=False)

    @property
    def is_from_memory(self) -> bool:
        return self.match is not None and self.match.similarity == 1 and self.confidence is None

    def with_text(self, text: str) -> "Translation":
        """Returns a copy with an edited text, for which the alignment no longer holds."""
        return dataclasses.replace(self, text=text, alignment=None, origins=())


def issues_of(parts: Sequence[Translation]) -> tuple[Issue, ...]:
    """Returns the issues of all `parts` in order, each once."""
    return tuple(dict.fromkeys(issue for part in parts for issue in part.issues))


def confidence_and_match(parts: Sequence[Translation]) -> dict[str, Any]:
    """Returns the `confidence` and the `match` of a translation that joins `parts`."""
    confidences = [part.confidence for part in parts if part.confidence is not None]
    matches = [part.match for part in parts if part.match and not (confidences and part.is_from_memory)]
    return {"confidence": min(confidences, default=None), "match": matches[0] if matches else None}


def requests_from(lines: Iterable[Line], *, start: int = 1, seed: int = 0, prefix: str = "") -> Iterator[Request]:
    """Yields a request for each line, numbered from `start`. `prefix` serves the lines that have none of their own."""
    for number, line in enumerate(lines, start):
        if isinstance(line, str):
            yield Request(number, line, prefix=prefix, seed=seed)
        elif not line:
            yield Request(number, "", seed=seed)
        else:
            texts, issues = _parse_streams(number, line)
            source, line_prefix = texts.pop(SOURCE), texts.pop(TARGET_PREFIX, "") or prefix
            yield Request(number, source, streams=texts, prefix=line_prefix, seed=seed, issues=issues)


def check_request(request: Request) -> Request:
    """Returns a caller's request, or raises UserError if a field has the wrong type."""
    if not isinstance(request, Request):
        raise UserError(f'{request!r:.80} is no Request. Give one such as Request(1, "Hello.").')
    terms, named = request.terms, request.streams
    problem = ""
    if not isinstance(request.id, int | Integral):
        problem = "id must be an integer"
    elif not (isinstance(request.seed, int | Integral) and 0 <= request.seed < 2**31):
        problem = f"seed must be an integer from 0 to {2**31 - 1}"
    elif not all(
        text == "" or is_text(text)
        for text in (request.text, request.prefix, request.source_lang, request.target_lang, request.context)
    ):
        problem = "text, prefix, context and languages must be strings"
    elif not (isinstance(named, dict | Mapping) and all(map(is_text, (*named, *named.values())))):
        problem = "streams must be a dict of strings"
    elif not (isinstance(terms, tuple | list) and all(map(_is_pair_of_texts, terms))):
        problem = "terms must be a list of (source, target) tuples"
    if problem:
        raise UserError(f"Request {request.id!r:.40}: its {problem}.")
    return request


def _is_pair_of_texts(value: object) -> bool:
    return isinstance(value, tuple) and len(value) == 2 and all(map(is_text, value))


def _parse_streams(number: int, line: Mapping[str, Any]) -> tuple[dict[str, str], tuple[Issue, ...]]:
    """Returns a line's texts by stream. A factor may be a list, and Sockeye's `text` and `factors` are read too."""
    items = [(str(key), value) for key, value in line.items() if value is not None]
    if SOURCE not in line and "text" in line:
        factors = line["factors"] if isinstance(line.get("factors"), list) else []
        items = [(SOURCE if key == "text" else key, value) for key, value in items if key != "factors" or not factors]
        items += [(streams.SOURCE_FACTOR, factor) for factor in factors]
    texts, issues = dict[str, str](), []
    for key, text in items:
        if (role := streams.role_of(key)) not in (TARGET, *streams.ROLES):
            issues.append(Issue("ignored_key", f"its key {key!r:.40} is not read.{suggest(key, streams.ROLES)}"))
            continue
        if role.endswith("_factor") and isinstance(text, list | tuple) and all(map(is_text, text)):
            text = " ".join(text)
        if not is_text(text):
            raise UserError(f"Line {number}: its {key} is {text!r:.80}, which is not text. Give a string.")
        try:
            texts[key if role == TARGET else streams.stream_for_role(key, texts)] = text
        except UserError as error:
            raise UserError(f"Line {number}: {error}") from None
    if SOURCE not in texts:
        raise UserError(f'Line {number} has no {SOURCE}. Write each line as {{"{SOURCE}": "Text."}}.')
    return texts, tuple(issues)


def fit_to_model(request: Request, config: Config, *, takes_prefix: bool, target: str | None = None) -> Request:
    """Returns the request with only the streams that the model reads, and refuses one that lacks or adds any.

    A request whose `target` is to be scored may also have that target's factors.
    """
    needed = list(config.model.other_inputs)
    if request.is_plain and not needed:
        return request
    if not any(text.strip() for text in (request.text, target or "", *request.streams.values())):
        return dataclasses.replace(request, streams=dict.fromkeys(needed, ""), prefix="")
    if missing := [name for name in needed if name not in request.streams]:
        raise UserError(
            f"Line {request.id} lacks {missing[0]}, which the model reads. Add ,{missing[0]}=FILE to the input's "
            "files, or give each line as an object with that key."
        )
    read = needed if target is None else [*needed, *config.model.factor_streams(TARGET)]
    ignored_roles = TARGET, streams.ALIGNMENT, streams.TARGET_FACTOR  # A line of a corpus has these too.
    unread = [name for name in request.streams if name not in read and streams.role_of(name) not in ignored_roles]
    if request.prefix and not takes_prefix:
        unread.append(TARGET_PREFIX)
    if unread:
        raise UserError(f"Line {request.id} has {unread[0]}, which this model or command does not take. Leave it out.")
    kept = {name: request.streams[name] for name in read if name in request.streams}
    for name in kept:
        if cause := streams.mismatch_message({SOURCE: request.text, TARGET: target or "", **kept}, name):
            raise UserError(f"Line {request.id}: {cause}")
    request = dataclasses.replace(request, streams=kept, prefix=request.prefix if request.prefix.strip() else "")
    if target is None and not request.text.strip():
        return request.with_issues([Issue("empty_source", "its first source is empty, so its translation is too.")])
    return request

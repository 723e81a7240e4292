"""What the routes of all APIs share: reading parameters, checking keys, and running a translation in a thread."""

import asyncio
import codecs
import concurrent.futures
import contextvars
import hmac
import json
import re
import urllib.parse
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Annotated, Any, TypeVar

import pydantic
from fastapi import Request

from nmt_jax.documents import Document
from nmt_jax.documents.markup.html import HtmlDocument
from nmt_jax.inference import notices
from nmt_jax.inference.request import Translation, confidence_and_match, issues_of
from nmt_jax.server import limits
from nmt_jax.server.batching import AbandonedError, Caller, current_caller
from nmt_jax.server.engines import AUTO, Engine, Engines
from nmt_jax.server.limits import RefusedError
from nmt_jax.server.metrics import Metrics
from nmt_jax.text import languages

Parameters = TypeVar("Parameters", bound=pydantic.BaseModel)
Result = TypeVar("Result")
LanguageCode = Annotated[str, pydantic.Field(max_length=35, pattern=r"^[\w@.-]*$")]

_KEY_PARAMETERS = ("api_key", "auth_key", "tokenCode")  # Of LibreTranslate, DeepL and OPUS-CAT.
_MAX_FIELDS = limits.MAX_TEXTS + 100
_LIST_INDEX = re.compile(r"\[\d*\]$")  # As in `q[]` or `q[0]`, by which PHP, Rails and jQuery send a list.


class Service:
    """The state of a running server."""

    def __init__(self, engines: Engines, keys: Sequence[str], metrics: Metrics) -> None:
        self.engines, self.metrics, self._keys = engines, metrics, [key.encode() for key in keys]
        self.characters = 0  # Translated since the start.
        self._short_threads = concurrent.futures.ThreadPoolExecutor(limits.MAX_REQUESTS)
        self._large_threads = concurrent.futures.ThreadPoolExecutor(limits.MAX_LARGE_RUNNING)
        self._large_requests = 0

    @property
    def has_keys(self) -> bool:
        return bool(self._keys)

    def close(self) -> None:
        self._short_threads.shutdown()
        self._large_threads.shutdown()

    async def read(self, request: Request, model: type[Parameters]) -> Parameters:
        """Checks a request's key, and returns its parameters from the query string and from a form or JSON."""
        values = _form_values(request.scope["query_string"]) | await _body_values(request)
        self.check_key(request, values)
        # A form sends the fields that are left blank too.
        blank = [
            name for name, field in model.model_fields.items() if values.get(name) == "" and not field.is_required()
        ]
        try:
            return model.model_validate({name: value for name, value in values.items() if name not in blank})
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            raise RefusedError(400, f"The parameter {first['loc'][0]} is wrong: {first['msg'].lower()}.") from None

    def check_key(self, request: Request, values: Mapping[str, Any]) -> None:
        offered = [request.headers.get("authorization", "").partition(" ")[2], *map(values.get, _KEY_PARAMETERS)]
        candidates = [key.strip().encode(errors="replace") for key in offered if isinstance(key, str)]
        if self._keys and not any(hmac.compare_digest(key, known) for key in candidates for known in self._keys):
            raise RefusedError(403, "The API key is missing or wrong.")

    async def translate(self, request: Request, texts: Sequence[str], work: Callable[[], Result]) -> Result:
        """Returns the result of `work`, which translates `texts`, if those are within the limits."""
        characters = sum(map(len, texts))
        if len(texts) > limits.MAX_TEXTS or characters > limits.MAX_CHARACTERS:
            raise RefusedError(
                413,
                f"A request may have {limits.MAX_TEXTS:,} texts and {limits.MAX_CHARACTERS:,} characters. "
                "Send it in parts.",
            )
        result = await self.run(request, Caller(characters), work)
        self.count(characters)
        return result

    def count(self, characters: int) -> None:
        self.characters += characters
        self.metrics.characters.inc(characters)

    async def run(self, request: Request, caller: Caller, work: Callable[[], Result]) -> Result:
        """Runs `work` in a thread. If the client goes, its sentences that still wait are dropped."""
        is_large = caller.is_large
        if is_large and self._large_requests >= limits.MAX_LARGE_REQUESTS:
            raise limits.busy()

        def as_caller() -> Result:
            if caller.has_gone:
                raise AbandonedError
            current_caller.set(caller)
            with notices.silenced():  # They quote the text.
                return work()

        async def watch() -> None:
            while (await request.receive())["type"] != "http.disconnect":
                pass
            caller.has_gone = True

        watcher = asyncio.create_task(watch())
        self._large_requests += is_large
        try:
            threads = self._large_threads if is_large else self._short_threads
            return await asyncio.wrap_future(threads.submit(contextvars.Context().run, as_caller))
        finally:
            self._large_requests -= is_large
            watcher.cancel()

    def sources_of(self, texts: Sequence[str], source_lang: str, target_lang: str) -> list[tuple[str, float]]:
        """Returns the language of each text and its probability: the one stated, or else the likeliest."""
        if source_lang and source_lang.lower() != AUTO:
            return [(source_lang, 1.0)] * len(texts)
        return [self.engines.detect(text, target_lang) for text in texts]

    def by_engine(
        self,
        texts: Sequence[str],
        source_langs: Sequence[str],
        target_lang: str,
        translate: Callable[[Engine, list[str]], list[Translation]],
    ) -> list[Translation]:
        """Translates the texts of each language together. Those that are in the target language come back as is."""
        results = [Translation(text, 0.0) for text in texts]
        for source_lang in dict.fromkeys(source_langs):
            if languages.fold(source_lang) != languages.fold(target_lang):
                indices = [index for index, language in enumerate(source_langs) if language == source_lang]
                engine = self.engines.find(source_lang, target_lang)
                for index, result in zip(indices, translate(engine, [texts[i] for i in indices]), strict=True):
                    results[index] = result
        return results


def translate_html(engine: Engine, texts: Sequence[str], ignored_tags: Sequence[str] = ()) -> list[Translation]:
    """Translates pieces of HTML or XML."""
    # The byte order mark overrules any charset that they declare.
    documents: list[Document] = [
        HtmlDocument(f"Text {number}", text.encode("utf-8-sig"), ignored_tags=ignored_tags)
        for number, text in enumerate(texts, 1)
    ]
    translations = []
    for filled, results in engine.fill(documents):
        parts = [translation for _, translation in results]
        text = filled.content.decode("utf-8-sig")
        translations.append(Translation(text, 0.0, issues=issues_of(parts), **confidence_and_match(parts)))
    return translations


def body_schema(model: type[pydantic.BaseModel], *media_types: str) -> dict[str, Any]:
    """Returns the OpenAPI description of a body that `Service.read` takes."""
    schema = {"schema": model.model_json_schema()}
    types = media_types or ("application/json", "application/x-www-form-urlencoded")
    return {"requestBody": {"content": dict.fromkeys(types, schema)}}


def query_schema(model: type[pydantic.BaseModel]) -> dict[str, Any]:
    """Returns the OpenAPI description of a query string that `Service.read` takes."""
    schema = model.model_json_schema()
    parameters = [
        {"name": name, "in": "query", "required": name in schema.get("required", ()), "schema": value}
        for name, value in schema["properties"].items()
    ]
    return {"parameters": parameters}


async def _body_values(request: Request) -> dict[str, Any]:
    media_type = request.headers.get("content-type", "").lower()
    body = (await request.body()).removeprefix(codecs.BOM_UTF8)
    if media_type.startswith("multipart/form-data"):
        form = await request.form(max_files=1, max_fields=_MAX_FIELDS, max_part_size=limits.MAX_BODY_BYTES)
        return _values_of(form.multi_items())
    if "json" not in media_type and not body.lstrip().startswith(b"{"):  # `curl -d` calls JSON a form.
        return _form_values(body)
    try:
        values = json.loads(body or "{}")
    except (ValueError, RecursionError):
        raise RefusedError(400, "The body is neither JSON nor a form, in UTF-8.") from None
    return {name: value for name, value in values.items() if value is not None} if isinstance(values, dict) else {}


def _form_values(encoded: bytes) -> dict[str, Any]:
    """Returns the fields of a form or a query string."""
    try:
        return _values_of(urllib.parse.parse_qsl(encoded.decode(), keep_blank_values=True, errors="strict"))
    except UnicodeDecodeError:
        raise RefusedError(400, "The parameters are not in UTF-8. Send them in that encoding.") from None


def _values_of(fields: Iterable[tuple[str, Any]]) -> dict[str, Any]:
    """Returns each field's value, or a list of them if it is repeated or its name has an index."""
    values: dict[str, list[Any]] = {}
    indexed = set()
    for written_name, value in fields:
        name = _LIST_INDEX.sub("", written_name)
        values.setdefault(name, []).append(value)
        if name != written_name:
            indexed.add(name)
    return {name: repeats if repeats[1:] or name in indexed else repeats[0] for name, repeats in values.items()}

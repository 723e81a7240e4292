"""LibreTranslate's API, which Weblate, Mastodon and the server's own page call."""

from typing import Any, Literal

import pydantic
from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from nmt_jax.documents import review
from nmt_jax.inference.request import Translation
from nmt_jax.server import limits
from nmt_jax.server.engines import AUTO, Engine
from nmt_jax.server.files import SUFFIXES
from nmt_jax.server.service import LanguageCode, Service, body_schema, translate_html
from nmt_jax.text import languages


class TranslateParameters(pydantic.BaseModel):
    q: str | list[str] = pydantic.Field(description="The text, or a list of texts.")
    source: LanguageCode = AUTO
    target: LanguageCode = pydantic.Field(min_length=1)
    format: Literal["text", "html"] = "text"
    alternatives: int = pydantic.Field(0, ge=0, description=f"Up to {limits.MAX_ALTERNATIVES} are given.")
    api_key: str = ""


class DetectParameters(pydantic.BaseModel):
    q: str
    api_key: str = ""


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["LibreTranslate"])

    @router.post("/translate", openapi_extra=body_schema(TranslateParameters))
    async def translate(request: Request) -> JSONResponse:
        """Gives `translatedText`, with its `confidence`, `issues` and `origin`. For a list, each of them is a list."""
        given = await service.read(request, TranslateParameters)
        texts = [given.q] if isinstance(given.q, str) else given.q
        columns = await service.translate(request, texts, lambda: _translate(service, texts, given))
        return JSONResponse(
            {name: column[0] for name, column in columns.items()} if isinstance(given.q, str) else columns
        )

    @router.post("/detect", openapi_extra=body_schema(DetectParameters))
    async def detect(request: Request) -> JSONResponse:
        """Gives the likeliest of the languages that are served."""
        given = await service.read(request, DetectParameters)
        return JSONResponse([_detection(*service.engines.detect(given.q))])

    @router.get("/languages")
    async def list_languages() -> JSONResponse:
        """Gives each language, with those into which it can be translated."""
        targets: dict[str, dict[str, None]] = {engine.source_lang: {} for engine in service.engines}
        for engine in service.engines:
            targets[engine.source_lang][engine.target_lang] = None
            targets.setdefault(engine.target_lang, {})
        return JSONResponse([{**_language(code), "targets": list(codes)} for code, codes in targets.items()])

    @router.get("/frontend/settings")
    async def settings() -> JSONResponse:
        """Gives what a page needs to know of this server."""
        first = next(iter(service.engines))
        return JSONResponse(
            {
                "apiKeys": service.has_keys,
                "keyRequired": service.has_keys,
                "charLimit": limits.MAX_CHARACTERS,
                "frontendTimeout": 300,
                "suggestions": False,
                "filesTranslation": True,
                "supportedFilesFormat": SUFFIXES,
                "language": {"source": _language(first.source_lang), "target": _language(first.target_lang)},
            }
        )

    return router


def _translate(service: Service, texts: list[str], given: TranslateParameters) -> dict[str, list[Any]]:
    sources = service.sources_of(texts, given.source, given.target)
    codes = [code for code, _ in sources]
    results = service.by_engine(
        texts, codes, given.target, translate_html if given.format == "html" else Engine.translate
    )
    columns: dict[str, list[Any]] = {
        "translatedText": [result.text for result in results],
        "confidence": [None if result.confidence is None else round(result.confidence, 4) for result in results],
        "issues": [[issue._asdict() for issue in result.issues] for result in results],
        "origin": list(map(review.origin, results)),
    }
    if given.source.lower() == AUTO:
        columns["detectedLanguage"] = [_detection(*source) for source in sources]

    def alternatives(text: str, code: str, result: Translation) -> list[str]:
        if given.format == "html" or result.confidence is None:  # No model has written it.
            return []
        return service.engines.find(code, given.target).alternatives(text, result, given.alternatives)

    if given.alternatives:
        columns["alternatives"] = list(map(alternatives, texts, codes, results))
    return columns


def _detection(code: str, probability: float) -> dict[str, Any]:
    return {"language": code, "confidence": round(100 * probability, 1)}


def _language(code: str) -> dict[str, str]:
    return {"code": code, "name": languages.display_name(code)}

"""The text routes of DeepL's API, version 2."""

import functools
from typing import Any, Literal

import pydantic
from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from nmt_jax.server.engines import Engine
from nmt_jax.server.limits import RefusedError
from nmt_jax.server.service import LanguageCode, Service, body_schema, query_schema, translate_html
from nmt_jax.text import languages

# DeepL's clients refuse these targets with no region.
_REGIONS = {"en": ("en-GB", "en-US"), "pt": ("pt-BR", "pt-PT")}
_NO_CHARACTER_LIMIT = 10**12  # As DeepL states it.


class TranslateParameters(pydantic.BaseModel):
    """Options that only refine a translation, such as `formality` and `context`, are taken and have no effect."""

    text: str | list[str]
    source_lang: LanguageCode = ""
    target_lang: LanguageCode = pydantic.Field(min_length=1)
    tag_handling: Literal["", "html", "xml"] = ""
    ignore_tags: str | list[str] = pydantic.Field("", description="Elements whose content is not translated.")
    glossary_id: str = pydantic.Field("", description="Not supported. A glossary is given when the server starts.")


class LanguagesParameters(pydantic.BaseModel):
    type: Literal["source", "target"] = "source"


class NoParameters(pydantic.BaseModel):
    pass


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix="/v2", tags=["DeepL"])

    @router.get("/translate", include_in_schema=False)
    @router.post("/translate", openapi_extra=body_schema(TranslateParameters))
    async def translate_text(request: Request) -> JSONResponse:
        """Gives `translations`, each with its `text`, `detected_source_language` and `billed_characters`."""
        given = await service.read(request, TranslateParameters)
        if given.glossary_id:
            raise RefusedError(400, "This server has no glossaries by id. One is given when it starts.")
        texts = _as_list(given.text)
        return JSONResponse(await service.translate(request, texts, lambda: _translate(service, texts, given)))

    @router.post("/languages", include_in_schema=False)
    @router.get("/languages", openapi_extra=query_schema(LanguagesParameters))
    async def source_or_target_languages(request: Request) -> JSONResponse:
        if (await service.read(request, LanguagesParameters)).type == "source":
            codes = [_without_subtags(engine.source_lang) for engine in service.engines]
        else:
            targets = (engine.target_lang for engine in service.engines)
            codes = [code for target in targets for code in _REGIONS.get(target, (target,))]
        return JSONResponse(
            [
                {"language": code.upper(), "name": languages.display_name(code), "supports_formality": False}
                for code in dict.fromkeys(codes)
            ]
        )

    @router.post("/usage", include_in_schema=False)
    @router.get("/usage")
    async def usage(request: Request) -> JSONResponse:
        """Gives the characters that have been translated since the server started."""
        await service.read(request, NoParameters)
        return JSONResponse({"character_count": service.characters, "character_limit": _NO_CHARACTER_LIMIT})

    @router.get("/glossary-language-pairs")
    async def glossary_language_pairs(request: Request) -> JSONResponse:
        """Gives none, so that a client does not try to upload a glossary."""
        await service.read(request, NoParameters)
        return JSONResponse({"supported_languages": []})

    return router


def _translate(service: Service, texts: list[str], given: TranslateParameters) -> dict[str, Any]:
    codes = [code for code, _ in service.sources_of(texts, given.source_lang, given.target_lang)]
    ignored_tags = [tag.strip() for tags in _as_list(given.ignore_tags) for tag in tags.split(",")]
    translate = functools.partial(translate_html, ignored_tags=ignored_tags) if given.tag_handling else Engine.translate
    results = service.by_engine(texts, codes, given.target_lang, translate)
    translations = [
        {
            "detected_source_language": _without_subtags(code).upper(),
            "text": result.text,
            "billed_characters": len(text),
        }
        for text, code, result in zip(texts, codes, results, strict=True)
    ]
    return {"translations": translations}


def _as_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value


def _without_subtags(code: str) -> str:
    return languages.primary(code) or code

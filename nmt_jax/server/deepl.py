"""The text routes of DeepL's API, version 2."""

import dataclasses
import functools
import re
from collections.abc import Sequence
from typing import Any, Literal

import pydantic
from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse

from nmt_jax.inference.request import Translation
from nmt_jax.server.engines import Engine, without_subtags
from nmt_jax.server.limits import RefusedError
from nmt_jax.server.service import LanguageCode, Service, body_schema, query_schema, translate_html
from nmt_jax.text import languages

# DeepL's clients refuse these targets with no region.
_REGIONS = {"en": ("en-GB", "en-US"), "pt": ("pt-BR", "pt-PT")}
_NO_CHARACTER_LIMIT = 10**12  # As DeepL states it.
_WRAPPED_LINE_END = re.compile(r"(?<=\S)[ \t]*+\r?\n[ \t]*+(?=\S)")
_TAG_OR_LINE_ENDS = re.compile(r"<[^<>]*+>|([\r\n]+)")
_LINE_ENDS_AS_TAG = re.compile(r'<br data-line-ends="([\r\n]+)">')


class TranslateParameters(pydantic.BaseModel):
    """Options that only refine a translation, such as `formality` and `context`, are taken and have no effect."""

    text: str | list[str]
    source_lang: LanguageCode = ""
    target_lang: LanguageCode = pydantic.Field(min_length=1)
    tag_handling: Literal["", "html", "xml"] = ""
    split_sentences: str | int = pydantic.Field("", description="With `nonewlines`, a sentence may span lines.")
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
            codes = [without_subtags(engine.source_lang) for engine in service.engines]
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
    results = service.by_engine(texts, codes, given.target_lang, functools.partial(_translate_texts, given=given))
    translations = [
        {
            "detected_source_language": without_subtags(code).upper(),
            "text": result.text,
            "billed_characters": len(text),
        }
        for text, code, result in zip(texts, codes, results, strict=True)
    ]
    return {"translations": translations}


def _translate_texts(engine: Engine, texts: Sequence[str], given: TranslateParameters) -> list[Translation]:
    """Translates text or markup. As at DeepL, a line end ends a sentence by default, except in HTML."""
    keeps_lines = given.split_sentences != "nonewlines" if given.split_sentences else given.tag_handling != "html"
    if not given.tag_handling:
        return engine.translate(texts if keeps_lines else [_WRAPPED_LINE_END.sub(" ", text) for text in texts])
    ignored_tags = [tag.strip() for tags in _as_list(given.ignore_tags) for tag in tags.split(",")]
    if not keeps_lines:
        return translate_html(engine, texts, ignored_tags)
    results = translate_html(engine, [_TAG_OR_LINE_ENDS.sub(_as_tag, text) for text in texts], ignored_tags)
    return [dataclasses.replace(result, text=_LINE_ENDS_AS_TAG.sub(r"\1", result.text)) for result in results]


def _as_tag(match: re.Match[str]) -> str:
    """Returns a tag that stands for line ends, which HTML would read as a space."""
    return f'<br data-line-ends="{match[1]}">' if match[1] else match[0]


def _as_list(value: str | list[str]) -> list[str]:
    return [value] if isinstance(value, str) else value

"""The API of the OPUS-CAT MT Engine, which its plugins for Trados, memoQ and OmegaT call."""

import collections
from collections.abc import Iterable
from typing import Any

import pydantic
from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse
from starlette.types import ASGIApp, Receive, Scope, Send

from nmt_jax.inference.request import Translation
from nmt_jax.server.engines import Engine, without_subtags
from nmt_jax.server.limits import RefusedError
from nmt_jax.server.service import LanguageCode, Service, query_schema

_PREFIX = "/MTRestService"
_WORD_START = "\u2581"
_SENTENCEPIECE = 1  # The engine's number for that way of marking words.


class Token(pydantic.BaseModel):
    tokenCode: str = pydantic.Field("", description="The API key, if the server has any.")


class PairParameters(Token):
    srcLangCode: LanguageCode = pydantic.Field(validation_alias=pydantic.AliasChoices("srcLangCode", "sourceCode"))
    trgLangCode: LanguageCode = pydantic.Field(validation_alias=pydantic.AliasChoices("trgLangCode", "targetCode"))
    modelTag: str = pydantic.Field("", description="The name of a model's folder, where two have the same languages.")


class TranslateParameters(PairParameters):
    input: str = ""


def routes(service: Service) -> APIRouter:
    router = APIRouter(prefix=_PREFIX, tags=["OPUS-CAT"])

    async def translated(request: Request, *, align: bool = False) -> tuple[str, Translation]:
        given = await service.read(request, TranslateParameters)
        engine = service.engines.find(given.srcLangCode, given.trgLangCode, given.modelTag)
        texts, align = [given.input], align and engine.can_align
        return given.input, (await service.translate(request, texts, lambda: engine.translate(texts, align=align)))[0]

    @router.get("/TranslateJson", openapi_extra=query_schema(TranslateParameters))
    async def translate_json(request: Request) -> JSONResponse:
        """Gives `translation`, and the word alignment by which the plugins put tags back."""
        return JSONResponse(_translation_pair(*await translated(request, align=True)))

    @router.get("/Translate", openapi_extra=query_schema(TranslateParameters))
    async def translate_string(request: Request) -> JSONResponse:
        return JSONResponse((await translated(request))[1].text)

    @router.post("/TranslatePost", openapi_extra=query_schema(TranslateParameters))
    async def translate_post(request: Request) -> JSONResponse:
        return JSONResponse({"translation": (await translated(request))[1].text})

    @router.get("/ListSupportedLanguagePairs", openapi_extra=query_schema(Token))
    async def language_pairs(request: Request) -> JSONResponse:
        await service.read(request, Token)
        return JSONResponse(list(dict.fromkeys(map(_pair_name, service.engines))))

    @router.get("/GetLanguagePairModelTags", openapi_extra=query_schema(PairParameters))
    async def model_tags(request: Request) -> JSONResponse:
        given = await service.read(request, PairParameters)
        wanted = "-".join(map(without_subtags, (given.srcLangCode, given.trgLangCode)))
        return JSONResponse([engine.name for engine in service.engines if _pair_name(engine) == wanted])

    @router.get("/CheckModelStatus", openapi_extra=query_schema(PairParameters))
    async def model_status(request: Request) -> JSONResponse:
        """Gives a sentence for the plugin to show."""
        given = await service.read(request, PairParameters)
        try:
            engine = service.engines.find(given.srcLangCode, given.trgLangCode, given.modelTag)
        except RefusedError as error:
            return JSONResponse(str(error))
        return JSONResponse(f"The model {engine.name} is ready for {_pair_name(engine)}.")

    @router.post("/PreOrderBatch", openapi_extra=query_schema(PairParameters))
    async def preorder(request: Request) -> JSONResponse:
        """Takes the notice of segments that a plugin will ask for. They are translated when it does."""
        await service.read(request, Token)
        return JSONResponse(None)

    return router


class AnyLetterCase:
    """ASGI middleware that finds a route of this API however a plugin spells it, as in `/MtRestService`."""

    def __init__(self, app: ASGIApp, paths: Iterable[str]) -> None:
        self._app, self._paths = app, {path.lower(): path for path in paths}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http":
            scope["path"] = self._paths.get(scope["path"].lower(), scope["path"])
        await self._app(scope, receive, send)


def _pair_name(engine: Engine) -> str:
    return "-".join(map(without_subtags, (engine.source_lang, engine.target_lang)))


def _translation_pair(source: str, translation: Translation) -> dict[str, Any]:
    """Returns the engine's record of a translation, with words for its subwords. With no alignment, it is diagonal."""
    source_words, target_words = ([_WORD_START + word for word in text.split()] for text in (source, translation.text))
    diagonal = [(word * len(source_words) // len(target_words), word) for word in range(len(target_words))]
    links = translation.alignment or diagonal
    forward, backward = collections.defaultdict(list), collections.defaultdict(list)
    for source_word, target_word in links:
        forward[source_word].append(target_word)
        backward[target_word].append(source_word)
    return {
        "translation": translation.text,
        "Translation": translation.text,
        "RawTranslation": " ".join(target_words),
        "SegmentedSourceSentence": source_words,
        "SegmentedTranslation": target_words,
        "SegmentedAlignmentSourceToTarget": forward,
        "SegmentedAlignmentTargetToSource": backward,
        "AlignmentString": " ".join(f"{source_word}-{target_word}" for source_word, target_word in links),
        "Segmentation": _SENTENCEPIECE,
    }

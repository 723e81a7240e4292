"""LibreTranslate's routes for files. A translated file waits in memory, under an address that cannot be guessed."""

import asyncio
import collections
import itertools
import re
import secrets
import urllib.parse
from collections.abc import Callable, Iterator
from typing import Annotated, Any, NamedTuple

import pydantic
from fastapi import APIRouter, Request
from fastapi.responses import JSONResponse, Response
from starlette.datastructures import UploadFile

from nmt_jax.documents import Document, Segment, formats, review
from nmt_jax.documents.base import BilingualDocument
from nmt_jax.documents.slots import Slot, SlotDocument, text_slot
from nmt_jax.documents.tags import TaggedText
from nmt_jax.documents.text_editing import TextFile
from nmt_jax.errors import UserError
from nmt_jax.server import limits
from nmt_jax.server.batching import Caller
from nmt_jax.server.engines import AUTO
from nmt_jax.server.limits import RefusedError
from nmt_jax.server.service import LanguageCode, Service, body_schema
from nmt_jax.text import languages

SUFFIXES = [".txt", *(suffix for known in formats.DOCUMENT_FORMATS.values() for suffix in known.suffixes)]
_SAMPLED_SEGMENTS = 50  # By which a file's language is told.


class FileParameters(pydantic.BaseModel, arbitrary_types_allowed=True):
    file: Annotated[UploadFile, pydantic.WithJsonSchema({"type": "string", "format": "binary"})]
    source: LanguageCode = AUTO
    target: LanguageCode = pydantic.Field(min_length=1)
    api_key: str = ""


class _TranslatedFile(NamedTuple):
    content: bytes
    report: bytes
    target_lang: str
    characters: int
    counts: dict[str, int]


class _Store:
    """Files by their tokens. The oldest give way when there are too many bytes of them."""

    def __init__(self) -> None:
        self._files: collections.OrderedDict[str, tuple[str, bytes]] = collections.OrderedDict()
        self._bytes = 0

    def add(self, name: str, content: bytes) -> str:
        token = secrets.token_urlsafe(24)
        self._files[token] = name, content
        self._bytes += len(content)
        while self._bytes > limits.MAX_STORED_BYTES and len(self._files) > 1:
            self._remove(next(iter(self._files)))
        asyncio.get_running_loop().call_later(limits.STORED_SECONDS, self._remove, token)
        return token

    def get(self, token: str) -> tuple[str, bytes]:
        if token not in self._files:
            raise RefusedError(404, f"A file is kept for {limits.STORED_SECONDS // 60} minutes at most. Send it again.")
        return self._files[token]

    def _remove(self, token: str) -> None:
        self._bytes -= len(self._files.pop(token, ("", b""))[1])


class _PlainText(SlotDocument):
    """Text whose lines are its segments."""

    def __init__(self, name: str, content: bytes, encoding: str = "utf-8") -> None:
        file = TextFile(name, content, encoding)
        self._set_slots(file, self._line_slots(file))

    @staticmethod
    def _line_slots(file: TextFile) -> Iterator[Slot]:
        for number, (start, end) in enumerate(itertools.pairwise(file.line_starts), 1):
            source = TaggedText([file.text[start:end]])
            yield from text_slot(
                start, end, source, Segment("", number), lambda parts, filling: filling.join(parts, str)
            )


def routes(service: Service) -> APIRouter:
    router, store = APIRouter(tags=["LibreTranslate"]), _Store()

    @router.post("/translate_file", openapi_extra=body_schema(FileParameters, "multipart/form-data"))
    async def translate_file(request: Request) -> JSONResponse:
        """Gives `translatedFileUrl`, and `reportUrl` for a page of the file's segments with the most doubtful first."""
        try:
            given = await service.read(request, FileParameters)
            name, content = re.split(r"[/\\]", given.file.filename or "file")[-1][-200:], await given.file.read()
        finally:
            await request.close()
        caller = Caller(limits.MAX_FILE_CHARACTERS)
        result = await service.run(request, caller, lambda: _translate(service, name, content, given))
        service.count(result.characters)
        stem, dot, suffix = name.rpartition(".") if "." in name else (name, "", "")
        output_name = f"{stem}.{result.target_lang}{dot}{'po' if suffix.lower() == 'pot' else suffix}"

        def address(name: str, content: bytes) -> str:
            token = store.add(name, content)
            return f"{request.url_for('download_file', token=token, name=urllib.parse.quote(name, safe=''))}"

        links: dict[str, Any] = {
            "translatedFileUrl": address(output_name, result.content),
            "reportUrl": address(f"{stem}.review.html", result.report),
        }
        return JSONResponse(links | result.counts)

    @router.get("/download_file/{token}/{name}")
    async def download_file(token: str, name: str) -> Response:
        """Gives a translated file, to be saved and never shown."""
        name, content = store.get(token)
        disposition = f"attachment; filename*=UTF-8''{urllib.parse.quote(name, safe='')}"
        return Response(content, headers={"Content-Disposition": disposition}, media_type="application/octet-stream")

    return router


def _translate(service: Service, name: str, content: bytes, given: FileParameters) -> _TranslatedFile:
    document = _parse(name, content)
    characters = sum(len(segment.text) for segment in document.segments)
    if characters > limits.MAX_FILE_CHARACTERS:
        raise RefusedError(
            413, f"{name} has more than {limits.MAX_FILE_CHARACTERS:,} characters to translate. Split it."
        )
    engine = service.engines.find(_source_language(service, document, given), given.target)
    if languages.differ(document.direction.target_lang, engine.target_lang):
        raise UserError(f"{name} is for {document.direction.target_lang}, and not {engine.target_lang}.")
    ((filled, results),) = engine.fill([document])
    counts = {"segments": len(results), "segmentsWithIssues": sum(bool(result.issues) for _, result in results)}
    return _TranslatedFile(filled.content, review.report_page(name, results), engine.target_lang, characters, counts)


def _source_language(service: Service, document: Document, given: FileParameters) -> str:
    """Returns the language that the request states, or else that of an XLIFF file, or else the likeliest."""
    # The `lang` of a page is too often that of its template.
    if given.source.lower() == AUTO and isinstance(document, BilingualDocument) and document.direction.source_lang:
        return document.direction.source_lang
    sample = " ".join(segment.text for segment in document.segments[:_SAMPLED_SEGMENTS])
    return service.sources_of([sample], given.source, given.target)[0][0]


def _parse(name: str, content: bytes) -> Document:
    """Parses a file. Its parser may log the name that it is given, so that is not the user's."""
    file_format = formats.format_for_name(name) or formats.recognise(name, content[: formats.HEAD_BYTES])
    document_class: Callable[[str, bytes], Document] = _PlainText
    if isinstance(file_format, formats.DocumentFormat):
        document_class = file_format.document_class
    elif file_format:
        raise UserError(f"{name} is {file_format.name}. Convert it to one of {', '.join(SUFFIXES)}.")
    try:
        return document_class("The file", content)
    except UserError as error:
        raise UserError(str(error).replace("The file", name)) from None

"""Translates a document from one file into another, and keeps what reviewers have done in an earlier output."""

import contextlib
import dataclasses
import hashlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from nmt_jax.corpora import memoq_zip, xliff
from nmt_jax.documents import formats, review
from nmt_jax.documents.base import MAX_DOCUMENT_BYTES, BilingualDocument, Document, MergeReport, Segment
from nmt_jax.documents.formats import DocumentFormat
from nmt_jax.documents.segments import translate_segments, with_issues_of_filling
from nmt_jax.errors import UserError, argument
from nmt_jax.inference.notices import Notices
from nmt_jax.inference.request import Translation
from nmt_jax.io import cache, paths, reading, writing
from nmt_jax.parallel import hosts
from nmt_jax.records import Direction
from nmt_jax.text import languages, placeholders

if TYPE_CHECKING:
    from nmt_jax.inference.pipeline import TranslateOptions
    from nmt_jax.inference.translator import Translator

log = logging.getLogger(__name__)

_SCRIPT_SAMPLE = 1000  # The translations whose script is checked, since a model may not say which it writes.


@dataclasses.dataclass(frozen=True)
class DocumentResult:
    """What translating a document did. With several hosts, only the primary host's result is complete."""

    translations: Sequence[tuple[Segment, Translation]] = ()  # Each with the issues of the model and of the format.
    filled: int = 0  # The entries that were filled.
    kept: int = 0  # The entries that were taken over from an earlier output.


def translate_document(
    translator: "Translator",
    input: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    encoding: str = "utf-8",
    seed: int = 0,
    format: str | None = None,
    report: str | os.PathLike[str] | None = None,
    **options: Any,
) -> DocumentResult:
    """Translates the document `input` into `output`, in its own format. Only its text changes.

    PO and XLIFF have their missing translations filled and marked for review. If such an `output` exists and may hold
    corrections, they are kept, and it may be the input itself.

    `format`, such as `html`, overrules the file's name and content. `report` is a page to write, of the segments with
    the most doubtful first. `options` are those of `Translator.options`, such as `beam`.
    """
    from nmt_jax.inference.translator import check_seed

    for name, path in (("input", input), ("output", output), ("report", report or "")):
        if not isinstance(path, str | os.PathLike):
            raise UserError(f"{argument(name)} is {path!r:.80}. Give the path of a file.")
    if format is not None and format not in formats.DOCUMENT_FORMATS:
        raise UserError(
            f"{argument('format', format)} is no format. Give one of {', '.join(formats.DOCUMENT_FORMATS)}."
        )
    document_format = formats.DOCUMENT_FORMATS.get(format or "")
    job = DocumentJob(
        os.fspath(input), os.fspath(output), document_format, encoding=encoding, report=os.fspath(report or "")
    )
    return job.run(translator, translator.options(**options), check_seed(seed))


class DocumentJob:
    """The translation of one document. Creating it reads both files, so a refusal need not wait for a model to load.

    With several hosts, all call its methods, and only the primary host reads and writes.

    Attributes:
        direction: The languages that the files state.
    """

    def __init__(
        self,
        input: str | BinaryIO,
        output: str | BinaryIO,
        document_format: DocumentFormat | None = None,
        *,
        name: str = "",
        encoding: str = "utf-8",
        target_lang: str = "",
        report: str = "",
    ) -> None:
        """`name` is what messages call `input`. `target_lang` overrules the file's language, but not its script.

        With no `document_format`, the input's name or content must show it.
        """
        self._input, self._output = input, output
        self._name = name or (input if isinstance(input, str) else "the input")
        self._target_lang, self._report = target_lang, report
        self._check_suffixes()
        self._check_report()
        self.direction = Direction(*hosts.from_primary(lambda: self._read(document_format, encoding)))

    def run(self, translator: "Translator", options: "TranslateOptions", seed: int = 0) -> DocumentResult:
        """Translates the segments, and writes the output."""
        model_lang = translator.config.data.target_lang
        hosts.from_primary(lambda: self._check_language(model_lang))
        segments = [Segment(*fields) for fields in hosts.from_primary(lambda: self._document.segments)]
        translations = translate_segments(translator, segments, options, seed)
        self._result = DocumentResult(list(zip(segments, translations, strict=True)))
        hosts.from_primary(lambda: self._fill_and_write(translations, model_lang))
        return self._result

    def _check_suffixes(self) -> None:
        if not (isinstance(self._input, str) and isinstance(self._output, str)):
            return
        suffixes = [paths.plain_name(name).suffix for name in (self._input, self._output)]
        if suffixes.count(memoq_zip.SUFFIX) == 1 and set(suffixes) <= set(xliff.SUFFIXES):
            raise UserError(
                f"{self._name} is filled in its own format, and .mqxlz is a zip where other XLIFF is not. "
                f"Give an {argument('output')} that ends in {suffixes[0]}."
            )

    def _check_report(self) -> None:
        files = [writing.destination(paths.path(name)) for name in (self._input, self._output) if isinstance(name, str)]
        if self._report and writing.destination(paths.path(self._report)) in files:
            raise UserError(f"{argument('report', self._report)} is also the input or the output. Give another file.")

    def _read(self, document_format: DocumentFormat | None, encoding: str) -> Direction:
        """Parses the input, and merges an earlier output into it if that may hold reviews."""
        self._output_digest = _digest(self._output)
        content = _read_content(self._input, self._name)
        document_format = document_format or recognise_document(self._name, content, encoding)
        self._document: Document = document_format.document_class(self._name, content, encoding)
        self._input_states_language = bool(self._document.direction.target_lang)
        self._merge_report = MergeReport(kept=0)
        # Whether the output may hold what neither the input nor the model could give again.
        self._may_hold_reviews = bool(self._output_digest) and self._output_digest != self._recorded_digest()
        if not isinstance(self._document, BilingualDocument):
            if self._is_in_place():
                raise UserError(f"Its translation would replace {self._name}. Give another {argument('output')}.")
        elif self._may_hold_reviews and not self._is_in_place():
            self._merge_output(self._document, str(self._output))
        return self._document.direction

    def _merge_output(self, document: BilingualDocument, output: str) -> None:
        try:
            earlier = type(document)(output, _read_content(output, output))
            self._check_same_languages(earlier.direction)
            self._merge_report = report = document.merge(earlier)
        except UserError as error:
            raise UserError(
                f"{argument('output', output)} exists and may hold corrections, but cannot be merged. {error} "
                f"Nothing was written. To start afresh, give another {argument('output')} or remove that file."
            ) from None
        if report.kept:
            log.info(
                "Kept %d entries as %s has them. To translate one again, empty it there or remove the file.",
                report.kept,
                output,
            )
        if report.obsolete:
            log.warning("%d entries of %s are not in %s. They stay, as obsolete.", report.obsolete, output, self._name)
        notices = Notices()
        for line in report.conflicts:
            notices.add(line, f"{output} has another translation than {self._name}, and keeps it.")
        notices.close()

    def _check_same_languages(self, earlier: Direction) -> None:
        for language, earlier_language in zip(self._document.direction[:2], earlier[:2], strict=True):
            if languages.differ(language, earlier_language):
                raise UserError(f"It is for {earlier_language}, and {self._name} is for {language}.")
        if not self._input_states_language and languages.differ(self._target_lang, earlier.target_lang):
            raise UserError(f"It is for {earlier.target_lang}, and {argument('target_lang')} is {self._target_lang}.")

    def _check_language(self, model_lang: str) -> None:
        file_lang = self.direction.target_lang
        is_overruled = self._target_lang and not languages.same_language(file_lang, model_lang)
        if languages.differ(file_lang, model_lang) and not is_overruled:
            name = self._name if self._input_states_language else self._output
            raise UserError(
                f"{name} is for {file_lang}, and the model writes {model_lang}. Give a model for it, or "
                f"{argument('target_lang', file_lang)} if this one writes that too."
            )

    def _fill_and_write(self, translations: Sequence[Translation], model_lang: str) -> None:
        file_lang, segments = self.direction.target_lang, self._document.segments
        sample = " ".join(placeholders.remove(translation.text) for translation in translations[:_SCRIPT_SAMPLE])
        if not languages.is_in_script_of(sample, file_lang):
            log.warning("%s is for %s, but the model has written mostly in another script.", self._name, file_lang)
        filled = self._document.fill(translations, model_lang)

        results = with_issues_of_filling(segments, translations, filled)

        self._write(filled.content)
        written = (segment for index, segment in enumerate(segments) if index not in filled.skipped)
        if isinstance(self._document, BilingualDocument):
            count = len({(segment.line, segment.context) for segment in written})  # Plural forms make one entry.
            log.info("Filled %d entries, and marked them for review.", count)
        else:
            count = len(list(written))
            log.info("Translated %d segment(s).", count)
        if reused := sum(translation.is_from_memory for translation in translations):
            log.info("The memory had %d segment(s).", reused)
        if self._report:
            writing.write_packed(self._report, review.report_page(self._name, results))
        self._result = DocumentResult(results, count, self._merge_report.kept)

    def _write(self, content: bytes) -> None:
        if not isinstance(self._output, str):
            self._output.write(content)
            return
        if _digest(self._output) != self._output_digest:
            raise UserError(
                f"{self._output} was changed during the translation, so it is left as it is. Fill it again."
            )
        writing.write_packed(self._output, content)
        record = self._digest_record()
        is_bilingual = isinstance(self._document, BilingualDocument)
        if record and is_bilingual and not self._may_hold_reviews and (digest := _digest(self._output)):
            with contextlib.suppress(OSError):  # Without a record, the next fill keeps the drafts as well.
                record.parent.mkdir(0o700, exist_ok=True)
                record.write_text(digest)

    def _is_in_place(self) -> bool:
        return len(set(self._resolved_paths())) == 1

    def _recorded_digest(self) -> str:
        """Returns the digest of what the last fill from this input wrote to this output, if that held no reviews."""
        with contextlib.suppress(OSError, ValueError):
            if record := self._digest_record():
                return record.read_text()
        return ""

    def _digest_record(self) -> Path | None:
        """Returns the file of the cache that holds `_recorded_digest`. Streams have none."""
        if resolved := self._resolved_paths():
            return cache.cache_folder() / "filled" / hashlib.sha256(b"\0".join(resolved)).hexdigest()[:32]
        return None

    def _resolved_paths(self) -> list[bytes]:
        """Returns the full paths of the input and the output, with links resolved, or none if either is a stream."""
        if not (isinstance(self._input, str) and isinstance(self._output, str)):
            return []
        return [os.fsencode(writing.destination(paths.path(name))) for name in (self._input, self._output)]


def _read_content(file: str | BinaryIO, name: str) -> bytes:
    with reading.open_bytes(file) if isinstance(file, str) else contextlib.nullcontext(file) as stream:
        content = stream.read(MAX_DOCUMENT_BYTES + 1)
    if len(content) > MAX_DOCUMENT_BYTES:
        raise UserError(
            f"{name} is larger than the limit of {MAX_DOCUMENT_BYTES >> 20} MB for a file to fill. Split it."
        )
    return content


def recognise_document(name: str, content: bytes, encoding: str = "utf-8") -> DocumentFormat:
    """Returns a document's format, by its name or content, or raises UserError."""
    file_format = formats.format_for_name(name) or formats.recognise(name, content[: formats.HEAD_BYTES], encoding)
    markdown = formats.DOCUMENT_FORMATS["markdown"]
    if file_format is None and paths.plain_name(name).suffix in markdown.suffixes:
        return markdown  # Plain sentences are Markdown too.
    if isinstance(file_format, DocumentFormat):
        return file_format
    raise UserError(
        f"{name} is {file_format.name if file_format else 'plain text'}, and the formats of documents are "
        f"{', '.join(formats.DOCUMENT_FORMATS)}. Convert it, or translate its lines."
    )


def _digest(output: str | BinaryIO) -> str:
    """Returns the SHA-256 of `output`, or "" if it has no content to lose: it is absent, empty, a device or a pipe."""
    if not isinstance(output, str):
        return ""
    file = paths.path(output)
    if not file.exists() or writing.is_stream(file) or not file.stat().length:
        return ""
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()

"""`nmt-jax translate` for a PO or an XLIFF file, which keeps what reviewers have done in an earlier output."""

import argparse
import contextlib
import hashlib
import logging
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from nmt_jax.corpora import memoq_zip, xliff
from nmt_jax.errors import UserError
from nmt_jax.inference.backends.base import SearchOptions
from nmt_jax.inference.notices import Notices
from nmt_jax.inference.windows import in_windows
from nmt_jax.io import cache, paths, writing
from nmt_jax.parallel import hosts
from nmt_jax.records import Direction
from nmt_jax.text import languages, placeholders

if TYPE_CHECKING:
    from nmt_jax.documents import Document
    from nmt_jax.inference.engine import Engine

log = logging.getLogger(__name__)

_FOR_LINES = {"as_is": False, "n_best": 1, "format": "text", "target_prefix": None}
_SCRIPT_SAMPLE = 1000  # The translations whose script is checked, since a model may not say which it writes.


class Job:
    """Fills `--input` into `--output`. Creating it reads both, so that a refusal comes before a model is loaded.

    `open_catalogue` takes a name and an encoding. With several hosts, only the lead reads and writes.
    """

    def __init__(self, flags: argparse.Namespace, open_catalogue: Callable[[str, str], "Document"]) -> None:
        self._flags, self._open_catalogue = flags, open_catalogue
        self._name = "standard input" if flags.input == "-" else flags.input
        if idle := [name for name, usual in _FOR_LINES.items() if getattr(flags, name) != usual]:
            raise UserError(
                f"--{idle[0]} is for lines of text, and {self._name} is filled in its own format. Leave it out."
            )
        suffixes = [paths.plain_name(name).suffix for name in (flags.input, flags.output)]
        if suffixes.count(memoq_zip.SUFFIX) == 1 and set(suffixes) <= set(xliff.SUFFIXES):
            raise UserError(
                f"{self._name} is filled in its own format, and .mqxlz is a zip where other XLIFF is not. "
                f"Give an --output that ends in {suffixes[0]}."
            )
        self.direction = Direction(*hosts.from_primary(self._read))

    def run(self, engine: "Engine", decoding: SearchOptions) -> None:
        from nmt_jax.documents.line_wrapping import paragraphs

        model_language = engine.config.data.target_lang
        hosts.from_primary(lambda: self._check_language(model_language))
        sources = hosts.from_primary(lambda: self._catalogue.sources)
        entries = [(number, paragraphs(text)) for number, text in sources]
        numbers = [number for number, parts in entries for _ in parts]
        lines = in_windows(part.text for _, parts in entries for part in parts)
        notices = Notices(lambda index: f"Line {numbers[index - 1]}")
        windows = engine.translate(lines, decoding, False, notices=notices)
        texts = iter([hypotheses[0].text or source for window in windows for source, hypotheses in window])
        translations = ["".join(part.wrapped(next(texts)) for part in parts) for _, parts in entries]
        hosts.from_primary(lambda: self._finish(translations, model_language))

    def _check_language(self, model_language: str) -> None:
        """`--target_lang` overrules the file's language, but cannot put another script into it."""
        stated = self.direction.target_lang
        is_overruled = self._flags.target_lang and not languages.same_language(stated, model_language)
        if languages.differ(stated, model_language) and not is_overruled:
            name = self._name if self._input_language else self._flags.output
            raise UserError(
                f"{name} is for {stated}, and the model writes {model_language}. Give a model for it, or "
                f"--target_lang={stated} if this one writes that too."
            )

    def _read(self) -> Direction:
        self._output_digest = self._digest_of_output()
        self._catalogue = self._open_catalogue(self._flags.input, self._flags.encoding or "utf-8")
        self._input_language = self._catalogue.direction.target_lang
        # Whether the output may hold what neither the input nor the model could give again.
        self._has_reviews = bool(self._output_digest) and self._output_digest != self._last_digest()
        if self._has_reviews and not self._is_in_place():
            self._merge_output()
        return self._catalogue.direction

    def _merge_output(self) -> None:
        output = self._flags.output
        try:
            earlier = self._open_catalogue(output, "utf-8")
            for language, earlier_language in zip(self._catalogue.direction[:2], earlier.direction[:2], strict=True):
                if languages.differ(language, earlier_language):
                    raise UserError(f"It is for {earlier_language}, and {self._name} is for {language}.")
            wanted = self._flags.target_lang or ""
            if not self._input_language and languages.differ(wanted, earlier.direction.target_lang):
                raise UserError(f"It is for {earlier.direction.target_lang}, and --target_lang is {wanted}.")
            merged = self._catalogue.merge(earlier)
        except UserError as error:
            raise UserError(
                f"--output={output} exists and may hold corrections, but cannot be merged. {error} "
                "Nothing was written. To start afresh, give another --output or remove that file."
            ) from None
        if merged.kept:
            log.info(
                "Kept %d entries as %s has them. To translate one again, empty it there or remove the file.",
                *(merged.kept, output),
            )
        if merged.obsolete:
            log.warning("%d entries of %s are not in %s. They stay, as obsolete.", merged.obsolete, output, self._name)
        notices = Notices()
        for line in merged.conflicts:
            notices.add(line, f"{output} has another translation than {self._name}, and keeps it.")
        notices.close()

    def _finish(self, translations: list[str], target_lang: str) -> None:
        language = self.direction.target_lang
        if not languages.is_in_script_of(" ".join(map(placeholders.remove, translations[:_SCRIPT_SAMPLE])), language):
            log.warning("%s is for %s, but the model has written mostly in another script.", self._name, language)
        self._write(self._catalogue.filled(translations, target_lang))
        log.info("Filled %d entries, and marked them for review.", len({line for line, _ in self._catalogue.sources}))

    def _write(self, content: bytes) -> None:
        output = self._flags.output
        if output == "-":
            sys.stdout.buffer.write(content)
            return
        if self._digest_of_output() != self._output_digest:
            raise UserError(f"{output} was changed during the translation, so it is left as it is. Fill it again.")
        writing.write_packed(output, content)
        if not self._has_reviews and (digest := self._digest_of_output()):
            with contextlib.suppress(OSError):  # Without a record, the next fill keeps the drafts as well.
                self._record().parent.mkdir(0o700, exist_ok=True)
                self._record().write_text(digest)

    def _is_in_place(self) -> bool:
        return self._flags.input != "-" and len(set(self._files())) == 1

    def _digest_of_output(self) -> str:
        """The SHA-256 of the output, or "" if it has no content to lose: it is absent, empty, a device or a pipe."""
        file = paths.path(self._flags.output)
        if self._flags.output == "-" or not file.exists() or writing.is_stream(file) or not file.stat().length:
            return ""
        with file.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()

    def _last_digest(self) -> str:
        """That of the output as the last fill from the same input wrote it, if that held no reviews."""
        try:
            return self._record().read_text() if self._flags.input != "-" else ""
        except (OSError, ValueError):
            return ""

    def _record(self) -> Path:
        return cache.cache_folder() / "filled" / hashlib.sha256(b"\0".join(self._files())).hexdigest()[:32]

    def _files(self) -> list[bytes]:
        """The full paths of the input and the output, with links resolved."""
        return [os.fsencode(writing.destination(paths.path(name))) for name in (self._flags.input, self._flags.output)]

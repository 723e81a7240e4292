"""A Paratext project, in a folder or a zip."""

import codecs
import contextlib
import io
import logging
import unicodedata
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath, PureWindowsPath
from typing import BinaryIO
from xml.etree import ElementTree

import webencodings
from machine.corpora import ParatextProjectSettingsParserBase, ParatextProjectTermsParserBase
from machine.corpora.zip_paratext_project_file_handler import ZipParatextProjectFileHandler
from machine.scripture import book_id_to_number, book_number_to_id

from nmt_jax.corpora.base import ReadOptions
from nmt_jax.corpora.verses import unclosed, usfm
from nmt_jax.corpora.verses.aligning import align_books
from nmt_jax.corpora.verses.ebible import Extract
from nmt_jax.corpora.verses.passages import Book, KeyTerm, Passage
from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading
from nmt_jax.records import SOURCE, TARGET, Example
from nmt_jax.text import languages

log = logging.getLogger(__name__)

LARGEST_FILE = 50 * 2**20  # The limit in bytes for each file that is read.
LARGEST_ZIP = 2**30  # The limit in bytes for all files, unpacked.
_SETTINGS, _RENDERINGS = "settings.xml", "TermRenderings.xml"


def read_pairs(names: Sequence[str], are_projects: Sequence[bool], options: ReadOptions) -> Iterator[Example]:
    """Yields the verses of two Paratext projects, or of a project and an eBible extract, paired by reference."""
    source, target = (
        Paratext(name) if is_project else Extract(name, encoding=options.encoding)
        for name, is_project in zip(names, are_projects, strict=True)
    )
    for row in align_books(source, target):
        if not row.is_heading and (row.source or row.target):
            first = (row.sources if row.source else row.targets)[0]
            yield Example({SOURCE: row.source, TARGET: row.target}, first.file, first.line)


class Paratext:
    """A Paratext project as a `Bible`. Nothing is unpacked to disk, and a book is read when first needed."""

    def __init__(self, name: str) -> None:
        self.name, self._files = name, _Files(name)
        with _reporting_damage(f"{name}: its Settings.xml, custom.vrs or stylesheet"):
            self._settings = ParatextProjectSettingsParserBase(self._files).parse()
        self.versification, self.normalisation = self._settings.versification, self._settings.normalization_form
        self.title = self._settings.full_name or self._settings.name or paths.file_name(name).stem
        self._key_terms: dict[str, KeyTerm] | None = None
        named = [(book, file) for file in sorted(self._files.names) if (book := self._book_of(file))]
        # If two files are for one book, the one with the name that the settings give comes last, and wins.
        named.sort(key=lambda entry: self.file_name(entry[0]).casefold() == entry[1].casefold())
        self._books = dict(named)
        self._passages: dict[int, Sequence[Passage]] = {}
        usfm_files = {file for file in self._files.names if file.lower().endswith(("sfm", ".ptx"))}
        if unread := usfm_files - set(self._books.values()):
            cause = f"{min(unread)} is not named as its Settings.xml says, like {self.file_name(40)}"
            if not self._books:
                raise UserError(f"{name} has no books, for {cause}. Rename the files, or correct <Naming>.")
            log.warning("%s: %d file(s) of USFM are not read: %s.", name, len(unread), cause)

    @property
    def language(self) -> str:
        """Settings.xml has it as `es:Latn::`, or else only by its name. A file such as es-Latn.ldml is named for it."""
        settings = ElementTree.parse(self._files.open(self._files.find(_SETTINGS) or self._files.find(".ssf")))
        code, script, *_ = f"{settings.findtext('LanguageIsoCode', '').strip()}:".split(":")
        if code:
            return f"{code}-{script}" if script else code
        return self._files.find(".ldml").removesuffix(".ldml") or languages.named_by(self._settings.language or "")

    @property
    def books(self) -> list[int]:
        return sorted(self._books)

    def passages(self, book: int) -> Sequence[Passage]:
        if book not in self._passages:
            self._passages[book] = self._parse(book).passages
        return self._passages[book]

    def read(self, book: int) -> Book:
        is_repeat = book in self._passages
        with _muted(usfm.log, is_repeat), _muted(unclosed.log, is_repeat):
            return self._parse(book)

    def key_terms(self) -> dict[str, KeyTerm]:
        if self._key_terms is None:
            self._key_terms = self._read_key_terms()
        return self._key_terms

    def has_renderings(self) -> bool:
        return self._files.exists(_RENDERINGS)

    def file_name(self, book: int) -> str:
        return PureWindowsPath(self._settings.get_book_file_name(book_number_to_id(book))).name

    def _read_key_terms(self) -> dict[str, KeyTerm]:
        settings = self._settings
        if settings.biblical_terms_list_type != "Project" or not self._files.exists(settings.biblical_terms_file_name):
            # Of Paratext's own lists, only this one says which terms are proper names.
            settings.biblical_terms_list_type, settings.biblical_terms_file_name = "Major", "BiblicalTerms.xml"
        settings.language_code = languages.primary(settings.language_code or "")  # Glosses are for `en`, not `eng`.
        with _reporting_damage(
            f"{self.name}: its {_RENDERINGS} or list of terms", "Correct it, or set use_key_terms to false."
        ):
            terms = ParatextProjectTermsParserBase(self._files, settings).parse([], use_term_glosses=True)
        return {
            unicodedata.normalize("NFC", term.id): KeyTerm(
                is_name=term.category == "PN",
                renderings=[" ".join(text.split()) for text in term.renderings_patterns],
                glosses=[] if term.renderings_patterns else sorted(term.renderings),
                references=term.references,
            )
            for term in terms
        }

    def _book_of(self, file: str) -> int:
        """Returns the number of the book that a file's name stands for, or 0."""
        with contextlib.suppress(ValueError):
            return book_id_to_number((self._settings.get_book_id(file) or "").upper())
        return 0

    def _parse(self, book: int) -> Book:
        if book not in self._books:
            return Book()
        file, label = f"{self.name}{self._files.separator}{self._books[book]}", self._settings.encoding
        try:
            content = self._files.open(self._books[book]).read()
            text = webencodings.decode(content, webencodings.Encoding(label, codecs.lookup(label)), "strict")[0]
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise UserError(
                f"{file}, line {line}: this is not {error.encoding} text, as Settings.xml says it is. "
                "Save the file in that encoding, or correct <Encoding>."
            ) from None
        return usfm.read_book(text, file, book, self._settings.stylesheet)


class _Files(ZipParatextProjectFileHandler):
    """The files beside Settings.xml, looked up in any letter case. A zip may hold them in a folder."""

    def __init__(self, name: str) -> None:
        self._name, self._folder = name, None if paths.is_url(name) or not paths.path(name).is_dir() else name
        self.separator = "/" if self._folder else "#"
        entries = (
            [file.name for file in paths.path(name).iterdir() if file.is_file()] if self._folder else _zip_members(name)
        )
        members = {PurePosixPath(file.replace("\\", "/")): file for file in entries if "__MACOSX" not in file}
        folders = {path.parent for path in members if path.name.lower() == _SETTINGS or path.suffix.lower() == ".ssf"}
        outermost = [home for home in folders if len(home.parts) == min(len(other.parts) for other in folders)]
        if len(outermost) != 1:
            cause = f"holds {len(outermost)} projects" if outermost else "has no Settings.xml"
            raise UserError(f"{name} {cause}. Give the folder of one Paratext project, or a zip of it.")
        self.names = {path.name: file for path, file in members.items() if path.parent == outermost[0]}
        self._by_lower = {file_name.lower(): file for file_name, file in self.names.items()}

    def exists(self, file_name: str) -> bool:
        return file_name.lower() in self._by_lower

    def find(self, extension: str) -> str:
        return next((file for file in self._by_lower if file.endswith(extension)), "")

    def open(self, file_name: str) -> BinaryIO:
        file = self._by_lower[file_name.lower()]
        with (
            reading.open_archive(f"{self._name}/{file}" if self._folder else self._name) as stream,
            _reporting_damage(f"{self._name}: its {file}", "Make the zip again, with no password."),
            stream if self._folder else zipfile.ZipFile(stream).open(file) as member,
        ):
            content = member.read(LARGEST_FILE + 1)
        if len(content) > LARGEST_FILE:
            raise UserError(f"{self._name}: {file} is larger than the limit of {LARGEST_FILE >> 20} MB. Check it.")
        return io.BytesIO(content)


def _zip_members(name: str) -> list[str]:
    with reading.open_archive(name) as stream:
        entries = zipfile.ZipFile(stream).infolist()
    for path in (PureWindowsPath(entry.filename) for entry in entries):
        if path.anchor or ".." in path.parts:
            raise UserError(f"{name} holds the path {path.as_posix()!r}, which leaves its folder. Make the zip again.")
    if (size := sum(entry.file_size for entry in entries)) > LARGEST_ZIP:
        raise UserError(
            f"{name} unpacks to {size >> 20:,} MB, and the limit is {LARGEST_ZIP >> 20:,} MB. "
            "Leave out its pictures and recordings, or give the project's folder."
        )
    return [entry.filename for entry in entries if not entry.is_dir()]


@contextlib.contextmanager
def _reporting_damage(
    what: str, remedy: str = "Correct it, or back the project up again in Paratext."
) -> Iterator[None]:
    try:
        yield
    except (ElementTree.ParseError, ValueError, LookupError, RuntimeError, AssertionError, FileNotFoundError) as error:
        raise UserError(f"{what} cannot be read ({str(error).rstrip('.')[:200]}). {remedy}") from None


@contextlib.contextmanager
def _muted(logger: logging.Logger, is_muted: bool) -> Iterator[None]:
    """Disables a logger, so that a book that is read again does not repeat its warnings."""
    logger.disabled = is_muted
    try:
        yield
    finally:
        logger.disabled = False

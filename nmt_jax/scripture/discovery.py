"""Makes a job from two projects and the books to draft: it finds their formats and languages by itself."""

import collections
import contextlib
import logging
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from machine.scripture import book_id_to_number

from nmt_jax.config.keys import Settings
from nmt_jax.corpora.readers import is_paratext_project
from nmt_jax.corpora.verses.ebible import Extract
from nmt_jax.corpora.verses.paratext import Paratext
from nmt_jax.corpora.verses.passages import Bible
from nmt_jax.errors import UserError, argument
from nmt_jax.io import paths, url_secrets
from nmt_jax.scripture import flores
from nmt_jax.scripture.book_names import TESTAMENTS, book_code, title
from nmt_jax.scripture.job import DEFAULT_PARENT, resolve_model
from nmt_jax.text import identification, languages

log = logging.getLogger(__name__)

_SAMPLE_VERSES = 60
_SURE_SHARE, _SURE_PROBABILITY = 0.8, 0.9  # Of a sample's verses, and of the language of each.
_UNKNOWN = "qaa"  # The first of the codes for private use.
_SCRIPTS = (
    "Latn Cyrl Arab Deva Ethi Beng Grek Hebr Thai Laoo Khmr Mymr Tibt Taml Telu Knda Mlym Gujr Guru Orya Sinh Armn "
    "Geor Syrc Thaa Tfng Nkoo Adlm Vaii Cans Cher Lisu Yiii Mong Olck Mtei Lana Kali Plrd Copt Hang Hani"
)


class Order(NamedTuple):
    """What a team asks for. Each of `draft` and `trial` lists books, as in `JON,RUT` or `MAT 1-4`."""

    sources: Sequence[str]
    target: str
    draft: Sequence[str] = ()
    trial: Sequence[str] = ()
    parent: str = ""  # A MODEL or `none`. By default, it is NLLB.
    source_lang: str = ""
    target_lang: str = ""


def discover_job(order: Order, config: Settings) -> dict[str, Any]:
    """Returns what a job file would hold, with absolute paths. It trains on all that the two sides have."""
    if _absolute(order.target) in map(_absolute, order.sources):
        raise UserError(f"{order.target} is both source and target. Give your own project as {argument('target')}.")
    with _without_warnings():  # The job reads the projects again.
        sources, target = [_open(name) for name in order.sources], _open(order.target)
        draft, trial = _parse_books(order.draft, sources[0]), _parse_books(order.trial, sources[0])
        _check_trial(trial, draft, target)
        source_lang = order.source_lang or _language_of(sources[0], "source_lang")
        target_lang = order.target_lang or _language_of(target, "target_lang")

    def file(bible: Bible) -> dict[str, str]:
        return {"location": _absolute(bible.name), "format": "paratext" if isinstance(bible, Paratext) else "vref"}

    corpus = {"id": "bible", "sourceFiles": list(map(file, sources)), "targetFiles": [file(target)], "trainOnAll": True}
    corpus |= {key: books for key, books in {"pretranslateChapters": draft, "trialChapters": trial}.items() if books}
    is_from_nothing = order.parent.strip().lower() in ("none", "null")
    parent = None if is_from_nothing else resolve_model(order.parent or DEFAULT_PARENT, paths.path(_absolute(".")))
    return {
        "sourceLanguage": flores.resolve(source_lang),
        "targetLanguage": flores.resolve(target_lang),
        "options": {"parent_model_name": parent, "config": dict(config)},
        "corpora": [corpus],
    }


def default_workdir(order: Order) -> str:
    """Names a folder after the projects, so that another book is drafted by the same model. A trial has its own."""
    names = [paths.file_name(_absolute(name)).name.partition(".")[0] for name in (order.sources[0], order.target)]
    trial = ["trial", *re.findall(r"\w+", " ".join(order.trial).upper())] if order.trial else []
    return os.fspath(PurePath("runs", "-".join([*filter(None, names), *trial])[:100]))


def _absolute(name: str) -> str:
    return url_secrets.redact(name) if "://" in name else os.path.normpath(paths.absolute(paths.path(name)))


def _open(name: str) -> Bible:
    if not (paths.is_url(name) or paths.path(paths.split_member(name)[0]).exists()):
        raise UserError(f"There is no {name}. Give a Paratext project's folder, a zip of it, or an eBible extract.")
    is_archive = paths.plain_name(name).suffix in (".zip", ".p8z") and not paths.split_member(name)[1]
    if is_paratext_project(name) or is_archive or (not paths.is_url(name) and paths.path(name).is_dir()):
        return Paratext(name)
    return Extract(name)


def _parse_books(lists: Sequence[str], source: Bible) -> dict[str, list[str]]:
    """Returns the chapters of each book that is listed, with none for a whole one. `MAT 1,3` has two chapters."""
    books: dict[str, list[str]] = {}
    code = ""
    for item in filter(None, map(str.strip, re.split("[,;]", ",".join(lists)))):
        if item.upper() in TESTAMENTS:
            books |= {book: [] for book in TESTAMENTS[item.upper()] if book_id_to_number(book) in source.books}
            continue
        are_codes = all(book_id_to_number(word) for word in item.upper().split())
        name, chapters = re.split(r"((?:\d+\s*[-–]\s*)?\d+|)$", item, maxsplit=1)[:2]
        for word in item.split() if are_codes else [name or code or item]:
            code = book_code(word)
            if book_id_to_number(code) not in source.books:
                raise UserError(f"{source.name} has no {title(code)} to draft from. Give another {argument('source')}.")
            is_whole = are_codes or not chapters or books.get(code) == []
            books[code] = [] if is_whole else [*books.get(code, []), chapters]
    if lists and not books:
        raise UserError(f"No book of {source.name} is named. Write the books as in JON,RUT.")
    return books


def _check_trial(trial: dict[str, list[str]], draft: dict[str, list[str]], target: Bible) -> None:
    for code in trial:
        if not any(passage.text for passage in target.passages(book_id_to_number(code))):
            raise UserError(
                f"A trial needs a book that you have translated, and {target.name} has no text in {title(code)}. "
                f"To draft it, give {argument('draft', code)}."
            )
        if draft.get(code) == trial[code]:
            raise UserError(f"{title(code)} is both the trial and a book to draft. Keep one of the two.")


def _language_of(bible: Bible, flag: str) -> str:
    """Returns the language that a project states, or that a file's name or text shows, in the script of its text."""
    verses: list[str] = []
    for book in reversed(bible.books):
        if len(verses) < _SAMPLE_VERSES:
            verses += [passage.text for passage in bible.passages(book) if passage.text]
    sample = sorted(verses, key=len)[-_SAMPLE_VERSES:]
    tag = bible.language if _is_tag(bible.language) else _language_in_name(bible.name) or _identify(sample) or _UNKNOWN
    language, script = flores.resolve(tag).split("_")
    text = " ".join(sample)

    def is_in(script: str) -> bool:
        return languages.is_in_script_of(text, f"{_UNKNOWN}-{script}")

    if not is_in(script):
        script = next(filter(is_in, _SCRIPTS.split()), script)
    name = "a language with no code" if language == _UNKNOWN else languages.english_name(language)
    log.info("%s is taken to be in %s (%s_%s). If not, give %s.", bible.title, name, language, script, argument(flag))
    return f"{language}_{script}"


def _is_tag(text: str) -> bool:
    with contextlib.suppress(UserError):
        return bool(flores.resolve(text))
    return False


def _language_in_name(name: str) -> str:
    """Returns the code that begins the name of an eBible extract, as in `quz-quzNT.txt`."""
    match = re.match(r"([a-z]{3})-\1", paths.plain_name(name).name)
    return match[1] if match else ""


def _identify(verses: Sequence[str]) -> str:
    """Returns the language of nearly all verses. The identifier wavers over a language that it does not know."""
    found = map(identification.identify_with_probability, verses)
    sure = collections.Counter(code for code, probability in found if probability > _SURE_PROBABILITY)
    return next((code for code, count in sure.items() if count >= _SURE_SHARE * len(verses) and _is_tag(code)), "")


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    readers = logging.getLogger("nmt_jax.corpora")
    level = readers.level
    readers.setLevel(logging.ERROR)
    try:
        yield
    finally:
        readers.setLevel(level)

"""Makes a job from two projects and the books to draft: it finds their formats and languages by itself."""

import collections
import contextlib
import logging
import os
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from machine.scripture import book_id_to_number

from nmt_jax.config.keys import Settings
from nmt_jax.corpora.readers import is_paratext_project
from nmt_jax.corpora.verses.aligning import Row, align_books
from nmt_jax.corpora.verses.ebible import Extract
from nmt_jax.corpora.verses.paratext import Paratext
from nmt_jax.corpora.verses.passages import Bible
from nmt_jax.errors import UserError, argument
from nmt_jax.io import logs, paths, url_secrets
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


Books = dict[str, list[str]]  # The ranges of chapters of each, or none for a whole book.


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
    with logs.silenced_readers():  # The job reads the projects again.
        sources, target = [_open(name) for name in order.sources], _open(order.target)
        draft, trial = _parse_books(order.draft, sources[0]), _parse_books(order.trial, sources[0])
        _check_trial(trial, sources[0], target)
        draft = _books_to_draft(draft, trial, sources[0], target)
        source_lang = order.source_lang or _language_of(sources[0], "source_lang")
        target_lang = order.target_lang or _language_of(target, "target_lang")

    def file(bible: Bible) -> dict[str, str]:
        return {"location": _absolute(bible.name), "format": "paratext" if isinstance(bible, Paratext) else "vref"}

    corpus = {"id": "bible", "sourceFiles": list(map(file, sources)), "targetFiles": [file(target)], "trainOnAll": True}
    corpus |= {key: books for key, books in {"pretranslateChapters": draft, "trialChapters": trial}.items() if books}
    is_from_nothing = order.parent.strip().lower() in ("none", "null")
    parent = None if is_from_nothing else resolve_model(order.parent or DEFAULT_PARENT, paths.path(_absolute(".")))
    if parent and parent == f"hf:{order.parent}" and paths.path(order.parent).parent.is_dir():
        raise UserError(
            f"There is no model {order.parent}. Check the name. For one on the hub, write hf:{order.parent}."
        )
    return {
        "sourceLanguage": flores.resolve(source_lang),
        "targetLanguage": flores.resolve(target_lang),
        "options": {"parent_model_name": parent, "config": dict(config)},
        "corpora": [corpus],
    }


def default_workdir(job: dict[str, Any]) -> str:
    """Names a folder after a job's projects, so that another book is drafted by the same model. A trial has its own."""
    (corpus,) = job["corpora"]
    names = [
        paths.file_name(corpus[side][0]["location"]).name.partition(".")[0] for side in ("sourceFiles", "targetFiles")
    ]
    trial = [part for code, chapters in sorted(corpus.get("trialChapters", {}).items()) for part in (code, *chapters)]
    return os.fspath(PurePath("runs", "-".join([*filter(None, names), *(["trial", *trial] if trial else [])])[:100]))


def _absolute(name: str) -> str:
    return url_secrets.redact(name) if "://" in name else os.path.normpath(paths.absolute(paths.path(name)))


def _open(name: str) -> Bible:
    if not (paths.is_url(name) or paths.path(paths.split_member(name)[0]).exists()):
        raise UserError(f"There is no {name}. Give a Paratext project's folder, a zip of it, or an eBible extract.")
    is_archive = paths.plain_name(name).suffix in (".zip", ".p8z") and not paths.split_member(name)[1]
    if is_paratext_project(name) or is_archive or (not paths.is_url(name) and paths.path(name).is_dir()):
        return Paratext(name)
    return Extract(name)


def _parse_books(lists: Sequence[str], source: Bible) -> Books:
    """Reads lists of books. `MAT 1,3` has two chapters."""
    books: Books = {}
    code = ""
    for item in filter(None, map(str.strip, re.split("[,;]", ",".join(lists)))):
        if item.upper() in TESTAMENTS:
            books |= {book: [] for book in TESTAMENTS[item.upper()] if book_id_to_number(book) in source.books}
            continue
        are_codes = all(book_id_to_number(word) for word in item.upper().split())
        name, chapters = re.split(r"((?:\d+\s*[-–]\s*)?\d+|)$", item, maxsplit=1)[:2]
        if not are_codes and (re.search(r"\D\d|:", name) or (chapters and not _chapter_numbers([chapters]))):
            raise UserError(f"{item!r:.60} is not understood. List books or whole chapters, as in 'RUT 1-3,JON'.")
        for word in item.split() if are_codes else [name or code or item]:
            code = book_code(word)
            if book_id_to_number(code) not in source.books:
                raise UserError(
                    f"{source.name} has no {title(code)} to draft from. The first {argument('source')} must have it."
                )
            is_whole = are_codes or not chapters or books.get(code) == []
            books[code] = [] if is_whole else [*books.get(code, []), "-".join(re.findall(r"\d+", chapters))]
    if lists and not books:
        raise UserError(f"No book of {source.name} is named. Write the books as in JON,RUT.")
    return books


def _chapter_numbers(ranges: Sequence[str]) -> set[int]:
    ends = ([min(int(number[:4]), 999) for number in re.findall(r"\d+", text)] for text in ranges)
    return {number for end in ends if end[0] for number in range(end[0], end[-1] + 1)}


def _verses(code: str, chapters: Sequence[str], source: Bible, target: Bible) -> list[Row]:
    """Returns the rows of those chapters of a book that have a source. Raises UserError if there is none."""
    numbers, rows = _chapter_numbers(chapters), align_books(source, target, [book_id_to_number(code)])
    wanted = (row for row in rows if not chapters or any(place.chapter in numbers for place in row.places))
    verses = [part for row in wanted for part in row.by_segment() if part.source and not part.is_heading]
    if chapters and not verses:
        raise UserError(f"{source.name} has no text in {code} {','.join(chapters)}. Check the numbers of the chapters.")
    return verses


def _check_trial(trial: Books, source: Bible, target: Bible) -> None:
    for code, chapters in trial.items():
        written = (passage for row in _verses(code, chapters, source, target) for passage in row.targets)
        if not any(passage.text and not passage.is_machine_draft for passage in written):
            raise UserError(
                f"A trial needs verses that you have translated, and {target.name} has no text of your own in "
                f"{title(code)}{' '.join(['', *chapters])}. To draft it, give {argument('draft', code)}."
            )


def _books_to_draft(asked: Books, trial: Books, source: Bible, target: Bible) -> Books:
    """Leaves out the trial, and the books that lack no verse."""
    books = {
        code: chapters
        for code, chapters in asked.items()
        if trial.get(code) not in ([], chapters)
        and any(not row.target or row.untranslated_places for row in _verses(code, chapters, source, target))
    }
    if complete := ", ".join(code for code in asked if code not in books and code not in trial):
        if not (books or trial):
            raise UserError(
                f"{target.name} lacks no verse of {complete}, so there is nothing to draft. To compare a draft with "
                f"your text, give {argument('trial')}. Check too that source and target are the right way round."
            )
        log.info("%s: you lack no verse, so nothing is drafted.", complete)
    if tried := [code for code in asked if code in trial and code not in books]:
        log.info("%s: this is the trial, so its draft is only on the review page.", ", ".join(tried))
    return books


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

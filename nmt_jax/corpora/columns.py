"""Picks columns by their titles or numbers: the fields that a user names, and the source and target of pairs."""

import functools
import re
from collections.abc import Mapping, Sequence

from nmt_jax.corpora import cell_kinds
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.text import languages

_MAX_TITLE_CHARACTERS = 100
_TEXT_WORDS = "(?:text|sentence|segment|string|term|phrase)s?"
_SOURCE_WORDS = "source|src|original|term"
_TARGET_WORDS = "target|tgt|trg|translation|translated|reference"
_ROLE_TAIL = rf"(?:[ _-]?{_TEXT_WORDS})?(?:\s*[(\[][^()]{{2,40}}[)\]])?"  # As in `Source text (EN)`.
_SOURCE_TITLE = re.compile(rf"(?i)(?:{_SOURCE_WORDS}){_ROLE_TAIL}")
_TARGET_TITLE = re.compile(rf"(?i)(?:{_TARGET_WORDS}){_ROLE_TAIL}")
_TEXT_TITLE = re.compile(rf"(?i){_TEXT_WORDS}")  # Beside a target's column, this is the source's.
_ROLE_PAIRS = (
    (_SOURCE_TITLE, _TARGET_TITLE),
    (_TEXT_TITLE, _TARGET_TITLE),
    (re.compile("(?i)inputs?"), re.compile("(?i)outputs?")),
)
_LANGUAGE_FIRST = re.compile(rf"(?i)(.+?)[ _-](?:{_TEXT_WORDS}|translation)")
_WITH_LANGUAGE = re.compile(
    rf"(?i)(?:(?:{_SOURCE_WORDS}|{_TARGET_WORDS}|{_TEXT_WORDS}) ?){{1,2}}(?:[(\[](.+)[)\]]|_(.+))"
)
_FIELD_TITLES = {"text", "sentence", "label", "class", "category", "word", "token", "tag", "sentiment", "topic"}


def by_number(fields: Sequence[str]) -> list[int] | None:
    """Returns the index of each field, if all are column numbers. 1 is the first column, and -1 the last."""
    if not all(re.fullmatch(r"-?[1-9]\d{0,5}", field) for field in fields):
        return None
    return [number - 1 if number > 0 else number for number in map(int, fields)]


def by_name(fields: Sequence[str], titles: Sequence[str]) -> list[int] | None:
    """Returns the index of each field, if `titles` has them all. An exact match wins over one in another case."""
    indices = []
    for field in fields:
        matches = [index for index, title in enumerate(titles) if title.strip() == field]
        matches = matches or [index for index, title in enumerate(titles) if _fold(title) == _fold(field)]
        if not matches:
            return None
        indices.append(matches[0])
    return indices


def fit_width(indices: Sequence[int], width: int) -> bool:
    """Whether a row of `width` cells has a different cell for each index."""
    are_in_range = all(-width <= index < width for index in indices)
    return are_in_range and len({index % width for index in indices}) == len(indices)


def look_like_titles(cells: Sequence[str]) -> bool:
    """Whether the cells of numbered fields are plainly a header, such as `sentence` and `label`."""
    last = _fold(cells[-1])
    is_known_title = last in _FIELD_TITLES or last.removesuffix("s") in _FIELD_TITLES
    return is_known_title and all(len(cell.split()) < 3 for cell in cells)


def _fold(title: str) -> str:
    return re.sub(r"[\s_-]+", " ", title.strip().casefold())


@functools.lru_cache(maxsize=4096)
def language_of(title: str) -> str:
    """Returns the language code that a title names, as `German`, `de`, `text_de` and `german_text` do, or ""."""
    if len(title) > _MAX_TITLE_CHARACTERS or not any(map(str.isalpha, title)):
        return ""
    title = title.strip()
    if with_role := _WITH_LANGUAGE.fullmatch(title):
        in_brackets, after_underscore = with_role.groups()
        code = languages.named_by(in_brackets or after_underscore)
        is_doubtful = code.lower() == "id" or len(languages.primary(code)) > 2  # As in `text_id` and `source_url`.
        return "" if after_underscore and is_doubtful else code
    if language_first := _LANGUAGE_FIRST.fullmatch(title):
        word = language_first[1]
        code = languages.named_by(word)
        is_name_or_code = len(word) > 3 or "_" in title  # `No text` is not Norwegian.
        return code if len(languages.primary(code)) == 2 and is_name_or_code and word.lower() != "id" else ""
    return languages.named_by(title)


def is_numbering_title(title: str) -> bool:
    """Whether a title may head a column of row numbers, although `id`, `no` and `nr` are language codes too."""
    return title.strip().lower() in ("id", "no", "nr")


def is_side_title(title: str, options: ReadOptions) -> bool:
    """Whether `find_sides` could choose a column with this title."""
    if options.columns:
        return any(by_name([column], [title]) for column in options.columns)
    is_requested = languages.fold(title.strip()) in map(languages.fold, (options.source_lang, options.target_lang))
    has_role = any(role.fullmatch(title.strip()) for roles in _ROLE_PAIRS for role in roles)
    return is_requested or has_role or bool(language_of(title))


def provenance_titles(columns: Mapping[str, Sequence[str]]) -> set[str]:
    """Returns the titles such as `source` whose cells name where a row is from, beside a `text` column of sentences."""

    def share_with_spaces(title: str) -> float:
        return sum(" " in cell.strip() for cell in columns[title]) / max(1, len(columns[title]))

    source_titles = [title for title in columns if _SOURCE_TITLE.fullmatch(title.strip())]
    text_titles = [title for title in columns if _TEXT_TITLE.fullmatch(title.strip()) and title not in source_titles]
    if not text_titles:
        return set()

    def holds_names(title: str) -> bool:
        are_ascii_words = all(map(str.isascii, columns[title])) and not share_with_spaces(title)
        return cell_kinds.are_labels(columns[title]) or (are_ascii_words and share_with_spaces(text_titles[0]) > 0.5)

    return set(filter(holds_names, source_titles))


def language_columns(titles: tuple[str, ...]) -> list[int]:
    """Returns the indices of the columns that are titled by a language.

    Many short words are the code or the name of one. So `No` and `It` do not count, and a minor language counts only
    in full (`Cebuano`, `ceb_Latn`) and beside a single major one.
    """
    words = [title.strip() for title in titles]
    are_codes = "En" in words and "In" not in words
    plain = ["" if len(word) < 4 and word.istitle() and not are_codes else word for word in words]
    codes = [languages.primary(language_of(word)) for word in plain]
    columns = [index for index, code in enumerate(codes) if len(code) == 2]
    if len(columns) == 1:
        columns = [index for index, code in enumerate(codes) if index in columns or (code and len(words[index]) > 3)]
    without_id = [index for index in columns if titles[index].strip().lower() != "id"]
    return without_id if len(without_id) > 1 else columns


@functools.lru_cache(maxsize=256)
def find_sides(titles: tuple[str, ...], options: ReadOptions) -> tuple[int, int] | None:
    """Returns the source and target column, by `options.columns`, by language, or by titles such as `source`."""
    if options.columns:
        named = by_name(options.columns, titles)
        return (named[0], named[1]) if named else None
    source, target = (_column_for_language(titles, code) for code in (options.source_lang, options.target_lang))
    if source is None or target is None:
        for pair in _ROLE_PAIRS:
            roles = [[i for i, title in enumerate(titles) if role.fullmatch(title.strip())] for role in pair]
            if all(roles):
                return roles[0][0], roles[1][0]
    if bool(options.source_lang) != bool(options.target_lang):
        remaining = [index for index in language_columns(titles) if index not in (source, target)]
        if len(remaining) == 1:
            source, target = (source, remaining[0]) if options.source_lang else (remaining[0], target)
    return None if source is None or target is None or source == target else (source, target)


def _column_for_language(titles: tuple[str, ...], wanted: str) -> int | None:
    if not wanted:
        return None
    codes = [language_of(title) or title.strip() for title in titles]
    code = languages.pick(wanted, [code for code in codes if 0 < len(code) <= _MAX_TITLE_CHARACTERS])
    return None if code is None else codes.index(code)

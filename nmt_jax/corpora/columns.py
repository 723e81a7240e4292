"""Finds the source and the target among named columns or fields."""

import functools
import re
from collections.abc import Mapping, Sequence

from nmt_jax.corpora import cell_kinds, naming
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.text import languages

_LONGEST_TITLE = 100  # Characters.
_TEXT = "(?:text|sentence|segment|string|term|phrase)s?"
_OF_SOURCE, _OF_TARGET = "source|src|original|term", "target|tgt|trg|translation|translated|reference"
_SOURCE, _TARGET = (
    re.compile(rf"(?i)(?:{role})(?:[ _-]?{_TEXT})?(?:\s*[(\[][^()]{{2,40}}[)\]])?") for role in (_OF_SOURCE, _OF_TARGET)
)
_PLAIN_TEXT = re.compile(rf"(?i){_TEXT}")  # Beside a target's column, this is the source's.
_ROLE_PAIRS = (_SOURCE, _TARGET), (_PLAIN_TEXT, _TARGET), (re.compile("(?i)inputs?"), re.compile("(?i)outputs?"))
_LANGUAGE_FIRST = re.compile(rf"(?i)(.+?)[ _-](?:{_TEXT}|translation)")
_WITH_LANGUAGE = re.compile(rf"(?i)(?:(?:{_OF_SOURCE}|{_OF_TARGET}|{_TEXT}) ?){{1,2}}(?:[(\[](.+)[)\]]|_(.+))")


@functools.lru_cache(maxsize=4096)
def language_of(label: str) -> str:
    """The code that a column's label names, as `German`, `de`, `text_de` and `german_text` do, or ""."""
    if len(label) > _LONGEST_TITLE or not any(map(str.isalpha, label)):
        return ""
    inner = _WITH_LANGUAGE.fullmatch(label.strip())
    if not inner and (first := _LANGUAGE_FIRST.fullmatch(label.strip())):
        code = languages.named_by(first[1])
        is_name_or_code = len(first[1]) > 3 or "_" in label  # `No text` is not Norwegian.
        return code if len(languages.primary(code)) == 2 and is_name_or_code and first[1].lower() != "id" else ""
    code = languages.named_by(inner[1] or inner[2] if inner else label.strip())
    return "" if inner and inner[2] and (code.lower() == "id" or len(languages.primary(code)) > 2) else code


def is_numbering_title(label: str) -> bool:
    """Whether a label that is the code of Indonesian or of Norwegian may be that of a column of row numbers."""
    return label.strip().lower() in ("id", "no", "nr")


def is_side_title(label: str, options: ReadOptions) -> bool:
    """Whether `find_columns` could choose a column with this label."""
    if options.columns:
        return any(naming.by_name([column], [label]) for column in options.columns)
    is_asked = languages.fold(label.strip()) in map(languages.fold, (options.source_lang, options.target_lang))
    has_role = any(role.fullmatch(label.strip()) for roles in _ROLE_PAIRS for role in roles)
    return is_asked or has_role or bool(language_of(label))


def provenance_titles(columns: Mapping[str, Sequence[str]]) -> set[str]:
    """The titles such as `source` whose cells name where a row is from, beside a `text` column of sentences."""

    def share_with_spaces(title: str) -> float:
        return sum(" " in cell.strip() for cell in columns[title]) / max(1, len(columns[title]))

    texts = [
        title for title in columns if _PLAIN_TEXT.fullmatch(title.strip()) and not _SOURCE.fullmatch(title.strip())
    ]
    sources = [title for title in columns if _SOURCE.fullmatch(title.strip())] if texts else []
    return {
        title
        for title in sources
        if cell_kinds.are_labels(columns[title])
        or (
            all(map(str.isascii, columns[title])) and not share_with_spaces(title) and share_with_spaces(texts[0]) > 0.5
        )
    }


def language_columns(labels: tuple[str, ...]) -> list[int]:
    """The columns labelled by a language.

    Many short words are the code or the name of one. So `No` and `It` do not count, and a minor language counts only
    in full (`Cebuano`, `ceb_Latn`) and beside a single major one.
    """
    words = [label.strip() for label in labels]
    are_codes = "En" in words and "In" not in words
    plain = ["" if len(word) < 4 and word.istitle() and not are_codes else word for word in words]
    codes = [languages.primary(language_of(word)) for word in plain]
    columns = [index for index, code in enumerate(codes) if len(code) == 2]
    if len(columns) == 1:
        columns = [index for index, code in enumerate(codes) if index in columns or (code and len(words[index]) > 3)]
    not_id = [index for index in columns if labels[index].strip().lower() != "id"]
    return not_id if len(not_id) > 1 else columns


@functools.lru_cache(maxsize=256)
def find_columns(labels: tuple[str, ...], options: ReadOptions) -> tuple[int, int] | None:
    """The source's and the target's index, by the languages asked for or by labels such as `source` and `tgt`."""
    if options.columns:
        named = naming.by_name(options.columns, labels)
        return (named[0], named[1]) if named else None
    source, target = (_by_language(labels, code) for code in (options.source_lang, options.target_lang))
    if source is None or target is None:
        for pair in _ROLE_PAIRS:
            roles = [[i for i, label in enumerate(labels) if role.fullmatch(label.strip())] for role in pair]
            if all(roles):
                return roles[0][0], roles[1][0]
    if bool(options.source_lang) != bool(options.target_lang):
        others = [index for index in language_columns(labels) if index not in (source, target)]
        if len(others) == 1:
            source, target = (source, others[0]) if options.source_lang else (others[0], target)
    return None if source is None or target is None or source == target else (source, target)


def _by_language(labels: tuple[str, ...], wanted: str) -> int | None:
    if not wanted:
        return None
    codes = [language_of(label) or label.strip() for label in labels]
    code = languages.pick(wanted, [code for code in codes if 0 < len(code) <= _LONGEST_TITLE])
    return None if code is None else codes.index(code)

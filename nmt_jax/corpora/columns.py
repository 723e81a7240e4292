"""Finds the source and the target among named columns or fields."""

import dataclasses
import functools
import logging
import re
from collections.abc import Mapping
from typing import Any

from nmt_jax import languages
from nmt_jax.corpora import naming
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.io import reading
from nmt_jax.records import SIDES, is_text

log = logging.getLogger(__name__)

_TEXT = "(?:text|sentence|segment|string|term|phrase)s?"
_OF_SOURCE, _OF_TARGET = "source|src|original|term", "target|tgt|trg|translation|translated|reference"
_SOURCE, _TARGET = (
    re.compile(rf"(?i)(?:{role})(?:[ _-]?{_TEXT})?(?:\s*[(\[][^()]{{2,40}}[)\]])?") for role in (_OF_SOURCE, _OF_TARGET)
)
_WITH_LANGUAGE = re.compile(rf"(?i)(?:(?:{_OF_SOURCE}|{_OF_TARGET}|{_TEXT}) ?){{1,2}}(?:[(\[](.+)[)\]]|_(.+))")


def language_of(label: str) -> str:
    """The code that a column's label names, as `German`, `de`, `Target (DE)` and `text_de` do, or ""."""
    inner = _WITH_LANGUAGE.fullmatch(label.strip())
    code = languages.named_by(inner[1] or inner[2] if inner else label.strip())
    return "" if inner and inner[2] and (code.lower() == "id" or len(languages.primary(code)) > 2) else code


def language_columns(labels: tuple[str, ...]) -> list[int]:
    """The columns labelled by a language.

    Many short words are the code or the name of one. So `No` and `It` do not count, and a minor language counts only
    in full (`Cebuano`, `ceb_Latn`) and beside a single major one.
    """
    words = [label.strip() for label in labels]
    are_codes = "En" in words and "In" not in words
    plain = ["" if len(word) < 4 and word.istitle() and not are_codes else word for word in words]
    codes = [languages.primary(language_of(word)) for word in plain]
    found = [index for index, code in enumerate(codes) if len(code) == 2]
    if len(found) == 1:
        found = [index for index, code in enumerate(codes) if index in found or (code and len(words[index]) > 3)]
    not_id = [index for index in found if labels[index].strip().lower() != "id"]
    return not_id if len(not_id) > 1 else found


@functools.lru_cache(maxsize=256)
def find_columns(labels: tuple[str, ...], options: ReadOptions) -> tuple[int, int] | None:
    """The source's and the target's index, by the languages asked for or by labels such as `source` and `tgt`."""
    if options.columns:
        named = naming.by_name(options.columns, labels)
        return (named[0], named[1]) if named else None
    source, target = (_by_language(labels, code) for code in (options.source_lang, options.target_lang))
    if source is None or target is None:
        roles = [[i for i, label in enumerate(labels) if role.fullmatch(label.strip())] for role in (_SOURCE, _TARGET)]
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
    found = languages.pick(wanted, codes)
    return None if found is None else codes.index(found)


@dataclasses.dataclass
class Fields:
    """Reads the sides of one file's records, whose fields have names. It raises ValueError for one that has none."""

    name: str
    options: ReadOptions

    def __call__(self, record: Mapping[str, Any]) -> dict[str, str]:
        record = _flat(record, bool(self.options.columns))
        labels, options = tuple(record), self.options
        if not (options.columns or options.source_lang or options.target_lang or find_columns(labels, options)):
            self._take_in_order(labels)
        return _texts(record, labels, self.options)

    def _take_in_order(self, labels: tuple[str, ...]) -> None:
        if len(named := [labels[at] for at in language_columns(labels)]) == 2:
            log.warning("%s: reading %s into %s. For the other way, give --source_lang.", self.name, *named)
            self.options = dataclasses.replace(self.options, columns=tuple(named))


def _flat(record: Mapping[str, Any], with_outer: bool) -> Mapping[str, Any]:
    inner = next(
        (value for key, value in record.items() if key.lower() == "translation" and isinstance(value, dict)), None
    )
    if inner and with_outer:
        inner = {**record, **inner, **{f"translation.{key}": value for key, value in inner.items()}}
    return inner or record


def _texts(record: Mapping[str, Any], labels: tuple[str, ...], options: ReadOptions) -> dict[str, str]:
    if (columns := find_columns(labels, options)) is None:
        raise ValueError(
            f"it has no `{'` and `'.join(options.columns or SIDES)}`, but {', '.join(labels[:20]) or 'no fields'}. "
            "If these are languages, name two with --source_lang and --target_lang. Otherwise, with --columns"
        )
    texts = {}
    for side, label in zip(SIDES, (labels[index] for index in columns), strict=True):
        texts[side] = "" if record[label] is None else record[label]
        if not is_text(texts[side]):
            raise ValueError(f"`{label}` is not text")
        if len(texts[side]) > reading.LONGEST_LINE:
            raise ValueError(f"`{label}` is longer than the limit of {reading.LONGEST_LINE:,} characters")
    return texts

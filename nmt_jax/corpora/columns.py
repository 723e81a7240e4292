"""Finds the source and the target among named columns or fields."""

import functools
import re

from nmt_jax import languages
from nmt_jax.corpora.base import ReadOptions

_SOURCE = re.compile(r"(source|src|original)([ _-]?(text|sentence|segment))?", re.IGNORECASE)
_TARGET = re.compile(r"(target|tgt|trg|translation|reference)([ _-]?(text|sentence|segment))?", re.IGNORECASE)


def language_columns(labels: tuple[str, ...]) -> list[int]:
    """The columns labelled by a language.

    Many short words are the code or the name of one. So `No` and `It` do not count, and a minor language counts only
    in full (`Cebuano`, `ceb_Latn`) and beside a single major one.
    """
    words = [label.strip() for label in labels]
    codes = ["" if len(word) < 4 and word.istitle() else languages.primary(languages.named_by(word)) for word in words]
    found = [index for index, code in enumerate(codes) if len(code) == 2]
    if len(found) == 1:
        found = [index for index, code in enumerate(codes) if index in found or (code and len(words[index]) > 3)]
    not_id = [index for index in found if labels[index].strip().lower() != "id"]
    return not_id if len(not_id) > 1 else found


@functools.lru_cache(maxsize=256)
def find_columns(labels: tuple[str, ...], options: ReadOptions) -> tuple[int, int] | None:
    """The source's and the target's index, by the languages asked for or by labels such as `source` and `tgt`."""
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
    codes = [languages.named_by(label.strip()) or label.strip() for label in labels]
    found = languages.pick(wanted, codes)
    return None if found is None else codes.index(found)

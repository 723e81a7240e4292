"""Matches the requested source and target language with the codes that a TMX, XLIFF or WMT file states."""

import logging
from collections.abc import Collection

from nmt_jax.corpora.base import ReadOptions
from nmt_jax.errors import UserError, argument
from nmt_jax.text import languages

log = logging.getLogger(__name__)


def language_arguments() -> str:
    """Names the two language arguments, for a message."""
    return f"{argument('source_lang')} and {argument('target_lang')}"


def choose_direction(name: str, available: Collection[str], stated: str, options: ReadOptions) -> tuple[str, str]:
    """Returns the source and target language in which to read a file, filling in those that are not requested.

    `available` has the codes of the file's first records, and `stated` is the source language that it declares.
    """
    codes = sorted(set(map(languages.fold, available)))
    source, target = options.source_lang, options.target_lang
    if not source and languages.primary(stated) and not (target and languages.same(stated, target)):
        source = stated
    if bool(source) != bool(target):
        remaining = [code for code in codes if not languages.same(code, source or target)]
        remaining = remaining or [code for code in codes if code != languages.pick(source or target, codes)]
        if len({languages.primary(code) or code for code in remaining}) == 1:
            other = remaining[0] if len(remaining) == 1 else languages.primary(remaining[0])
            source, target = source or other, target or other
    if not (source and target):
        raise UserError(f"{name} has {', '.join(codes)}. Name two of them with {language_arguments()}.")
    if (source, target) != (options.source_lang, options.target_lang):
        log.info("%s: reading %s into %s.", name, source, target)
    return _in_available_script(source, codes), _in_available_script(target, codes)


def _in_available_script(wanted: str, available: list[str]) -> str:
    """Returns `wanted`, or the file's code if it has the language only in another script, as `zh-TW` for `zh`."""
    if any(languages.same(code, wanted) for code in available):
        return wanted
    return languages.pick(wanted, available) or wanted


def closest_code(wanted: str, codes: Collection[str]) -> str | None:
    """Returns the one of `codes` that best serves for `wanted`: the same code, or else the most general match."""
    by_folded = {languages.fold(code): code for code in codes}
    if languages.fold(wanted) in by_folded:
        return by_folded[languages.fold(wanted)]
    script = languages.script(wanted)
    matches = [code for code in codes if languages.same(code, wanted)]
    if _has_subtags(wanted):
        matches = [code for code in matches if languages.script(code) == script]
    return min(matches, key=lambda code: (languages.script(code) != script, len(code), code), default=None)


def matching_codes(wanted: str, codes: Collection[str]) -> list[str]:
    """Returns those of `codes` that serve for `wanted`, the closest first. All of them have one script.

    `de` takes `de-DE` and `de-AT`. `pt-BR` takes `pt-PT` only if the file has no `pt-BR`. `zh` takes `zh-TW` only if
    the file has no Simplified Chinese, and `zh-CN` never does.
    """
    exact = _exact_matches(wanted, codes)
    if exact and _has_subtags(wanted):
        return exact
    matches = [code for code in codes if languages.same(code, wanted)]
    if not matches and not _has_subtags(wanted):
        other_scripts = [code for code in codes if languages.same_language(code, wanted)]
        matches = [code for code in other_scripts if languages.same(code, other_scripts[0])]
    return sorted(matches, key=lambda code: (code not in exact, len(code), code))


def is_match_final(wanted: str, codes: Collection[str]) -> bool:
    """Whether the codes that match `wanted` will go on doing so, whatever others the rest of the file has."""
    if _has_subtags(wanted):
        return bool(_exact_matches(wanted, codes))
    return any(languages.same(code, wanted) for code in codes)


def _exact_matches(wanted: str, codes: Collection[str]) -> list[str]:
    return [code for code in codes if languages.fold(code) == languages.fold(wanted)]


def _has_subtags(code: str) -> bool:
    return "-" in languages.fold(code)

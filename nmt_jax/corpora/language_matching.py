"""Tells which of the language codes in a TMX or XLIFF file are read for the one that is asked for."""

from collections.abc import Collection

from nmt_jax.text import languages


def matching_codes(wanted: str, codes: Collection[str]) -> list[str]:
    """Those of a file's `codes` that serve for `wanted`, the closest first. All of them have one script.

    `de` takes `de-DE` and `de-AT`. `pt-BR` takes `pt-PT` only if the file has no `pt-BR`. `zh` takes `zh-TW` only if
    the file has no Simplified Chinese, and `zh-CN` never does.
    """
    exact = _spelt_as(wanted, codes)
    if exact and _has_subtags(wanted):
        return exact
    matches = [code for code in codes if languages.same(code, wanted)]
    if not matches and not _has_subtags(wanted):
        other_scripts = [code for code in codes if languages.same_language(code, wanted)]
        matches = [code for code in other_scripts if languages.same(code, other_scripts[0])]
    return sorted(matches, key=lambda code: (code not in exact, len(code), code))


def is_settled(wanted: str, codes: Collection[str]) -> bool:
    """Whether the codes that match `wanted` will go on doing so, whatever others the rest of the file has."""
    if _has_subtags(wanted):
        return bool(_spelt_as(wanted, codes))
    return any(languages.same(code, wanted) for code in codes)


def _spelt_as(wanted: str, codes: Collection[str]) -> list[str]:
    return [code for code in codes if languages.fold(code) == languages.fold(wanted)]


def _has_subtags(code: str) -> bool:
    return "-" in languages.fold(code)

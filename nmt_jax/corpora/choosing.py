"""Picks the source and the target among the languages that a file states."""

import logging
from collections.abc import Collection

from nmt_jax.corpora.base import ReadOptions
from nmt_jax.errors import UserError
from nmt_jax.text import languages

log = logging.getLogger(__name__)


def choose(name: str, offered: Collection[str], stated: str, options: ReadOptions) -> tuple[str, str]:
    """`offered` has those of its first records, and `stated` is its own source language. `de` serves for `de-AT`."""
    codes = sorted(set(map(languages.fold, offered)))
    source, target = options.source_lang, options.target_lang
    if not source and languages.primary(stated) and not (target and languages.same(stated, target)):
        source = stated
    if bool(source) != bool(target):
        others = [code for code in codes if not languages.same(code, source or target)]
        others = others or [code for code in codes if code != languages.pick(source or target, codes)]
        if len({languages.primary(code) or code for code in others}) == 1:
            other = others[0] if len(others) == 1 else languages.primary(others[0])
            source, target = source or other, target or other
    if not (source and target):
        raise UserError(f"{name} has {', '.join(codes)}. Name two of them with --source_lang and --target_lang.")
    if (source, target) != (options.source_lang, options.target_lang):
        log.info("%s: reading %s into %s.", name, source, target)
    return _in_offered_script(source, codes), _in_offered_script(target, codes)


def _in_offered_script(wanted: str, offered: list[str]) -> str:
    """A bare `zh` means the usual script, unless the file has the language in just one other, such as `zh-TW`."""
    if any(languages.same(code, wanted) for code in offered):
        return wanted
    return languages.pick(wanted, offered) or wanted


def find(wanted: str, codes: Collection[str], everywhere: Collection[str]) -> str | None:
    """A record's code for `wanted`. Another region serves only if no record has the very one that is asked for."""
    spelt = {languages.fold(code): code for code in codes}
    if (plain := languages.fold(wanted)) in spelt:
        return spelt[plain]
    if "-" in plain and plain in map(languages.fold, everywhere):
        return None
    kin = [code for code in codes if languages.same(code, wanted)]
    fitting = [code for code in kin if "-" not in plain or languages.script(code) == languages.script(wanted)]
    return min(
        fitting, key=lambda code: (languages.script(code) != languages.script(wanted), len(code), code), default=None
    )

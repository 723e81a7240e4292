"""Language codes, however they are spelled: `de`, `deu`, `DE-at`, `deu_Latn`, `sr_RS@latin`.

A code that states no script stands for the usual one of its language and region: `zh` and `zh-CN` for Simplified
Chinese, `zh-TW` for Traditional, and `sr` for Cyrillic.
"""

import functools
import itertools
import re
from collections.abc import Sequence

import langcodes
import regex
from langcodes.data_dicts import LIKELY_SUBTAGS, MACROLANGUAGES

# Valid ISO 639-3 codes that file names use for something else.
_NOT_LANGUAGES = frozenset({"src", "tgt", "trg", "ref", "hyp", "txt", "tsv", "tab", "csv", "tok", "bpe", "raw", "out"})
# The members that stand for a macrolanguage in FLORES-200 but not in CLDR, and codes of M2M-100's and OPUS-MT's own.
_ALIASES = {"pbt": "ps", "fuv": "ff", "quy": "qu", "nb": "no", "ns": "nso", "pob": "pt-BR"}
# The languages in which a column's title may name a language.
_HEADER_LANGUAGES = ("en", "de", "fr", "es", "pt", "it", "nl", "pl", "ru", "tr", "ar", "zh", "ja", "ko")
_FLORES_SCRIPTS = {"Kore": "Hang"}  # FLORES-200 names Korean writing by its alphabet.
# ISO 15924 codes for a style or a part of another script. Hani leaves open whether it is Simplified or Traditional.
_SCRIPT_VARIANTS = {"Hang": "Kore", "Aran": "Arab", "Latf": "Latn", "Latg": "Latn", "Hani": ""}
_RIGHT_TO_LEFT = ("Adlm", "Arab", "Aran", "Hebr", "Mand", "Nkoo", "Rohg", "Samr", "Syrc", "Thaa", "Yezi")
_POSIX_LOCALE = re.compile(
    r"(?P<language>[a-z]{2,3})(?:[-_](?P<script>[a-z]{4}))?(?:[-_](?P<region>[a-z]{2}|\d{3}))?"
    r"(?:\.(?:utf|iso|euc|koi|cp|gb|big)[\w-]+)?(?:@(?P<modifier>[a-z]+))?",
    re.IGNORECASE,
)
# The script that the modifier of a locale stands for, as glibc, GNOME and KDE name them.
_MODIFIER_SCRIPTS = {
    **dict.fromkeys(("latin", "latn", "roman", "iqtelif", "ijekavianlatin"), "Latn"),
    **dict.fromkeys(("cyrillic", "cyrl"), "Cyrl"),
    **dict.fromkeys(("arabic", "arab"), "Arab"),
    **dict.fromkeys(("devanagari", "deva"), "Deva"),
    "bengali": "Beng",
    "hebrew": "Hebr",
    "shaw": "Shaw",
    "hans": "Hans",
    "hant": "Hant",
}
# Culture names of older Windows, which translation memories still hold.
_WINDOWS_CULTURES = {"zh-chs": "zh-Hans", "zh-cht": "zh-Hant", "sr-sp": "sr-RS"}
_WINDOWS_CULTURES |= {"sr-latn-sp": "sr-Latn-RS", "sr-cyrl-sp": "sr-Cyrl-RS"}


def as_tag(code: str) -> str:
    """Returns the BCP 47 tag of a POSIX locale or an old Windows culture, such as `sr-Latn-RS` for `sr_RS.UTF-8@latin`.

    Any other text is returned as it is.
    """
    locale = _POSIX_LOCALE.fullmatch(code) if "@" in code or "." in code else None
    if not locale:
        return _WINDOWS_CULTURES.get(code.lower().replace("_", "-"), code)
    modifier = (locale["modifier"] or "").lower()
    variant = modifier if modifier == "valencia" else None
    subtags = locale["language"], _MODIFIER_SCRIPTS.get(modifier, locale["script"]), locale["region"], variant
    return "-".join(filter(None, subtags))


def as_locale(code: str) -> str:
    """Returns gettext's name for a language: `de` for `deu_Latn`, `zh_TW` for `zh-Hant`, `sr@latin` for `sr-Latn`."""
    tag, script_code = _parse(code), _known_script(code)
    region = tag.territory or {"Hans": "CN", "Hant": "TW"}.get(script_code)
    locale = "_".join(filter(None, [tag.language if tag.language != "no" else primary(code), region]))
    if not scripts_differ(locale, code):
        return locale
    modifier = next((name for name, named in _MODIFIER_SCRIPTS.items() if named == script_code), script_code.lower())
    return f"{locale}@{modifier}"


@functools.lru_cache(maxsize=1024)
def primary(code: str) -> str:
    """Returns the language alone in its shortest standard form, or "" if `code` names none."""
    tag = as_tag(code)
    if not langcodes.tag_is_valid(tag):
        return ""
    language = langcodes.Language.get(tag).language or ""
    return "" if language in _NOT_LANGUAGES else language


def standardize(code: str) -> str:
    """Returns one spelling for `de`, `DE` and `deu_Latn`. A script that matters is kept: `sr@latin` is `sr-Latn`."""
    return langcodes.standardize_tag(as_tag(code)) if primary(code) else code


def fold(code: str) -> str:
    """Returns one spelling for `pt_BR` and `pt-br`."""
    return as_tag(code).lower().replace("_", "-")


def same(first: str, second: str) -> bool:
    """Returns whether two codes name one language in one script, whatever their region."""
    return same_language(first, second) and not scripts_differ(first, second)


def same_language(first: str, second: str) -> bool:
    """Returns whether two codes name one language, whatever their region or script."""
    return first.lower() == second.lower() or primary(first) == primary(second) != ""


def scripts_differ(first: str, second: str) -> bool:
    """Returns whether the scripts of both codes are known, and are not the same."""
    scripts = {_known_script(first), _known_script(second)}
    return len(scripts) == 2 and "" not in scripts


def differ(first: str, second: str) -> bool:
    """Returns whether both codes name a language, and text in one cannot pass for the other.

    That is so if the scripts differ, or if the languages are not even members of one macrolanguage.
    """
    if not (primary(first) and primary(second)):
        return False
    return scripts_differ(first, second) or not relatives(first, [second])


def pick(wanted: str, offered: list[str]) -> str | None:
    """Returns the offered code that is `wanted`, or else the only one for the same language and script.

    Failing that, a language alone, such as `zh`, takes the only code of that language, such as `zh-TW`.
    """
    matches = _exact_matches(wanted, offered) or [code for code in offered if same(code, wanted)]
    if not matches and "-" not in fold(wanted):
        matches = [code for code in offered if same_language(code, wanted)]
    return matches[0] if len(matches) == 1 else None


def named_by(label: str) -> str:
    """Returns the code that a label names: `de` for `de`, `German`, `Deutsch` or `allemand`, or else ""."""
    if len(label) > 40:
        return ""
    if primary(label):
        return label
    try:
        language = langcodes.find(label)
    except LookupError:
        return ""
    # `find` also takes any text that starts with a name.
    names = itertools.chain([language.autonym()], map(language.language_name, _HEADER_LANGUAGES))
    return str(language) if label.partition("(")[0].strip().casefold() in map(str.casefold, names) else ""


def is_one_language(code: str) -> bool:
    """Returns whether `code` names a language, and not a group such as `roa` or `mul`."""
    return bool(primary(code)) and "languages" not in english_name(code).lower()


def english_name(code: str) -> str:
    """Returns a language's English name: `German` for `de` or `deu_Latn`. Text that is no code is returned as is."""
    return langcodes.Language.make(_parse(code).language).display_name() if primary(code) else code


def display_name(code: str) -> str:
    """Returns a language's English name with any script or region that it states: `Portuguese (Brazil)`."""
    return langcodes.Language.get(standardize(code)).display_name() if primary(code) else code


def script(code: str) -> str:
    """Returns the script that `code` states, or else the usual one of its language."""
    return (_parse(code).maximize().script or "") if _is_tag(code) else ""


def is_right_to_left(code: str) -> bool:
    return script(code) in _RIGHT_TO_LEFT


def is_in_script_of(text: str, code: str) -> bool:
    """Returns whether most letters of `text` are in the script of `code`, or True if Unicode cannot tell."""
    if not _known_script(code):
        return True
    try:
        letters_in_script = regex.findall(rf"(?=\p{{L}})\p{{Script={_known_script(code)}}}", text)
    except regex.error:
        return True
    return 2 * len(letters_in_script) >= sum(map(str.isalpha, text))


def offered_for(tag: str, offered: Sequence[str]) -> str | None:
    """Returns the code of a model that means `tag`: `arb_Arab` for `ar`, `zho_Hant` for `zh-TW`.

    A code that states a script serves only that script.
    """
    if (exact := _exact_matches(tag, offered)) or not _is_tag(tag):
        return exact[0] if exact else None
    wanted, script_code = _parse(tag), script(tag)
    related = [code for code in offered if _is_tag(code) and _parse(code).language == wanted.language]
    compatible = [
        code for code in related if _parse(code).script in (None, script_code, _FLORES_SCRIPTS.get(script_code))
    ]
    if not compatible and len(related) == 1 and not wanted.script:
        return related[0]

    def closeness(code: str) -> tuple[bool, ...]:
        candidate = _parse(code)
        region = candidate.territory == wanted.territory
        return (
            bool(wanted.territory) and region,
            _alpha3(code) == _alpha3(tag),
            not candidate.territory,
            bool(candidate.script),
        )

    return max(compatible, key=closeness, default=None)


def relatives(tag: str, offered: Sequence[str]) -> list[str]:
    """Returns the offered codes of the same language, or else macrolanguage, and in the same script if any is."""
    if not _is_tag(tag):
        return []
    codes = list(filter(_is_tag, offered))
    related = [code for code in codes if _parse(code).language == _parse(tag).language]
    related = related or [code for code in codes if _macrolanguage(code) == _macrolanguage(tag)]
    return [code for code in related if script(code) == script(tag)] or related


def code_like(tag: str, offered: Sequence[str]) -> str:
    """Returns a new code for `tag` in the form of those offered, or "" if it is no tag."""
    if not _is_tag(tag):
        return ""
    scripted = all("_" in code for code in offered) or _parse(tag).script
    return f"{_alpha3(tag)}_{script(tag)}" if scripted else _alpha3(tag)


def _exact_matches(wanted: str, offered: Sequence[str]) -> list[str]:
    return [code for code in offered if fold(code) == fold(wanted)]


def _is_tag(code: str) -> bool:
    """Returns whether `code` is a known tag, one for private use, or any code in the form of FLORES-200."""
    return bool(primary(_ALIASES.get(code, code)) or re.fullmatch(r"(?i)q[a-t][a-z]|[a-z]{3}[-_][a-z]{4}", code))


@functools.cache
def _parse(code: str) -> langcodes.Language:
    """Parses a tag. The main member of a macrolanguage is named as that: `arb` is `ar`."""
    language = langcodes.Language.get(_ALIASES.get(code, as_tag(code))).prefer_macrolanguage()
    return language.update_dict({"language": _ALIASES.get(language.language or "", language.language)})


@functools.lru_cache(maxsize=1024)
def _known_script(code: str) -> str:
    """Returns the script that `code` states or implies, or "" if it states none and CLDR does not know its language."""
    if not _is_tag(code) or not (_parse(code).script or _parse(code).language in LIKELY_SUBTAGS):
        return ""
    return _SCRIPT_VARIANTS.get(script(code), script(code))


def _alpha3(code: str) -> str:
    language = re.split("[-_]", as_tag(code))[0].lower()
    standard = language if primary(language) else _ALIASES.get(language, language)
    return standard if len(standard) == 3 else langcodes.Language.get(standard, normalize=False).to_alpha3()


def _macrolanguage(code: str) -> str:
    language = _parse(code).language or ""
    return MACROLANGUAGES.get(language, language)

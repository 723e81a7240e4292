"""Language codes, however they are spelled: `de`, `deu`, `DE-at`, `deu_Latn`."""

import langcodes

# Valid ISO 639-3 codes that file names use for something else.
_NOT_LANGUAGES = frozenset({"src", "tgt", "trg", "ref", "hyp", "txt", "tsv", "tab", "csv", "tok", "bpe", "raw", "out"})


def primary(code: str) -> str:
    """The language alone in its shortest standard form, or "" if `code` names none."""
    if not langcodes.tag_is_valid(code):
        return ""
    language = langcodes.Language.get(code).language or ""
    return "" if language in _NOT_LANGUAGES else language


def same(first: str, second: str) -> bool:
    """Whether two codes name one language, whatever their region or script."""
    return first.lower() == second.lower() or primary(first) == primary(second) != ""


def pick(wanted: str, offered: list[str]) -> str | None:
    """The offered code that is `wanted`, or else the only one that is the same language."""
    exact = [code for code in offered if code.lower().replace("_", "-") == wanted.lower().replace("_", "-")]
    close = exact or [code for code in offered if same(code, wanted)]
    return close[0] if len(close) == 1 else None


def named_by(label: str) -> str:
    """The code that a column's label stands for: `de` for `de`, `German` or `Deutsch`, and "" for other text."""
    if len(label) > 40:
        return ""
    if primary(label):
        return label
    try:
        language = langcodes.find(label)
    except LookupError:
        return ""
    names = (language.language_name(), language.autonym())  # `find` also takes any text that starts with a name.
    return str(language) if label.partition("(")[0].strip().casefold() in map(str.casefold, names) else ""

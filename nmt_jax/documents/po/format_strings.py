"""Makes a translation pass the checks of `msgfmt -c`: those of format strings, and of newlines at the ends.

The translator keeps placeholders already. But in a format string, a `%` or a brace that it adds is a directive too.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple


class _Syntax(NamedTuple):
    """The format strings of one family of programming languages."""

    directive: re.Pattern[str]  # Matches whatever has a meaning, escapes included.
    escapes: Mapping[str, str]  # How each special character is written as itself.
    positional: re.Pattern[str]  # Matches the directives that take their arguments in turn.


_NEVER = re.compile(r"(?!)")
_WIDTH = r"(?:\d+|\*(?:\d+\$)?)?"
_PRINTF = _Syntax(
    re.compile(
        rf"%%|%\d+%|%\{{\w+\}}|%(?:\([^()]*\)|<(?!PRI)\w+>|\d+\$)?[-+ #0']*{_WIDTH}(?:\.{_WIDTH})?"
        r"(?:(?:hh?|ll?|[LqjzZt])(?=[A-Za-z]))?(?:<PRI\w+>|.|$)"
    ),
    {"%": "%%"},
    re.compile(r"%(?!\d+[$%]|[({]|<(?!PRI))"),
)
_BRACE_FIELD = r"\{(?:[^{}]|\{[^{}]*\})*+\}"
_BRACES = _Syntax(re.compile(rf"\{{\{{|\}}\}}|{_BRACE_FIELD}"), {"{": "{{", "}": "}}"}, re.compile(r"\{[}:!]"))
_NUMBERED = _Syntax(re.compile(r"%L?(?:\d{1,2}|n)"), {}, _NEVER)
_PERCENT_DIGIT = _Syntax(re.compile(r"%[%\d]"), {"%": "%%"}, _NEVER)
_TILDE = _Syntax(re.compile(r"~(?:[-+\d,:@#vV]|'.)*+."), {"~": "~~"}, re.compile("~"))
_PRINTF_LANGUAGES = "awk boost c d elisp gcc-internal gfc-internal go java-printf javascript librep lua modula2 objc "
_PRINTF_LANGUAGES += "object-pascal ocaml perl php python ruby sh-printf tcl"
# By the language in a flag such as `c-format`.
_SYNTAXES = {
    **dict.fromkeys(_PRINTF_LANGUAGES.split(), _PRINTF),
    **dict.fromkeys(("python-brace", "csharp", "c++", "rust"), _BRACES),
    **dict.fromkeys(("qt", "qt-plural", "kde", "kde-kuit"), _NUMBERED),
    **dict.fromkeys(("smalltalk", "ycp"), _PERCENT_DIGIT),
    **dict.fromkeys(("lisp", "scheme"), _TILDE),
    "java": _Syntax(re.compile(rf"''|'[{{}}]'|{_BRACE_FIELD}"), {"'": "''", "{": "'{'", "}": "'}'"}, _NEVER),
    "perl-brace": _Syntax(re.compile(r"\{[A-Za-z_]\w*\}", re.ASCII), {}, _NEVER),
    "sh": _Syntax(re.compile(r"\$(?:\{\w+\}|\w+)?", re.ASCII), {}, _NEVER),
}


def _syntaxes(flags: Iterable[str]) -> list[_Syntax]:
    names = [flag.removeprefix("possible-").removesuffix("-format") for flag in flags if flag.endswith("-format")]
    return [_SYNTAXES[name] for name in names if name in _SYNTAXES]


def _directives(text: str, syntax: _Syntax) -> tuple[list[str], list[str]]:
    """Returns the positional directives of `text` in their order, and the named or numbered ones, sorted."""
    directives = [match for match in syntax.directive.findall(text) if match not in syntax.escapes.values()]
    positional = [directive for directive in directives if syntax.positional.match(directive)]
    return positional, sorted(directive for directive in directives if not syntax.positional.match(directive))


def singular_fits(msgid: str, msgid_plural: str, flags: Sequence[str]) -> bool:
    """Whether a translation of `msgid` can be a plural form, whose directives msgfmt checks against `msgid_plural`.

    It may leave arguments out, as "One file" does, but only if the others keep their meaning. Python's `%` allows
    that only for named arguments, and a gap among numbered ones is an error.
    """
    for syntax in _syntaxes(flags):
        positional, named = _directives(msgid, syntax)
        plural_positional, plural_named = _directives(msgid_plural, syntax)
        if positional != plural_positional[: len(positional)] or not set(named) <= set(plural_named):
            return False
        if positional != plural_positional and any(flag.endswith("python-format") for flag in flags):
            return False
        if named and named != plural_named and not any(map(str.isalpha, named[0][:3])):
            return False
    return True


def conform(source: str, translation: str, flags: Sequence[str]) -> str | None:
    """Returns `translation` as a msgstr for `source`, or None if it does not have the directives of the source."""
    text = re.sub("[\0\4]", "", translation).strip("\n")  # NUL ends a string, and EOT ends a context.
    if not text:
        return source
    for syntax in _syntaxes(flags):
        text = _escape_stray_characters(text, source, syntax)
        if _directives(text, syntax) != _directives(source, syntax):
            return None
    leading_newlines = source[: len(source) - len(source.lstrip("\n"))]
    trailing_newlines = source[len(source.rstrip("\n")) :]
    return leading_newlines + text + trailing_newlines


def _escape_stray_characters(translation: str, source: str, syntax: _Syntax) -> str:
    """Escapes each special character that is neither in a directive of the source nor escaped already."""
    if not syntax.escapes:
        return translation
    intended = {*syntax.directive.findall(source), *syntax.escapes.values()}
    parts, position = [], 0
    for special in re.finditer(f"[{re.escape(''.join(syntax.escapes))}]", translation):
        if special.start() >= position:
            directive = syntax.directive.match(translation, special.start())
            if directive and directive[0] in intended:
                parts.append(translation[position : directive.end()])
                position = directive.end()
            else:
                parts.append(translation[position : special.start()] + syntax.escapes[special[0]])
                position = special.end()
    return "".join(parts) + translation[position:]

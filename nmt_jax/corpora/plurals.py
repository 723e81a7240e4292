"""gettext's `Plural-Forms`: which counts each plural form serves, and so which of the two sources it translates."""

import functools
import gettext
import re
from typing import NamedTuple

from nmt_jax.text import languages, placeholders

_MAX_FORMS = 100
_TESTED_COUNTS = range(1001)  # The counts on which msgfmt tests a formula.
_ONE_AND_OTHER = "nplurals=2; plural=(n != 1);"  # What gettext assumes of a catalogue with no Plural-Forms.
_ENDS_IN_1, _ENDS_IN_2_TO_4 = "n%10==1 && n%100!=11", "n%10>=2 && n%10<=4 && (n%100<10 || n%100>=20)"
# The customary formulas, which are those of msginit for the languages that it knows.
_LANGUAGES_BY_FORMULA = {
    _ONE_AND_OTHER: "af an ast az bg bn ca ckb da de el en eo es et eu fi fo fur fy gl gu ha he hi hu ia it ka kk kn "
    "ku ky lb ml mn mr nb nds ne nl nn no or pa ps pt rw sd si so sq sv sw ta te tk tr ur xh zu",
    "nplurals=1; plural=0;": "bo dz id ig ja jv km ko lo ms my su th vi wo yo yue zh",
    "nplurals=2; plural=(n > 1);": "ak am br fa fil fr hy kab ln mg nso oc pt-BR ti uz wa",
    f"nplurals=2; plural=({_ENDS_IN_1} ? 0 : 1);": "is mk",
    f"nplurals=3; plural=({_ENDS_IN_1} ? 0 : {_ENDS_IN_2_TO_4} ? 1 : 2);": "be bs hr ru sr uk",
    f"nplurals=3; plural=(n==1 ? 0 : {_ENDS_IN_2_TO_4} ? 1 : 2);": "csb pl szl",
    f"nplurals=3; plural=({_ENDS_IN_1} ? 0 : n%10>=2 && (n%100<10 || n%100>=20) ? 1 : 2);": "lt",
    f"nplurals=3; plural=({_ENDS_IN_1} ? 0 : n != 0 ? 1 : 2);": "lv",
    "nplurals=3; plural=(n==1) ? 0 : (n>=2 && n<=4) ? 1 : 2;": "cs sk",
    "nplurals=3; plural=n==1 ? 0 : (n==0 || (n%100 > 0 && n%100 < 20)) ? 1 : 2;": "ro",
    "nplurals=3; plural=n==1 ? 0 : n==2 ? 1 : 2;": "ga iu se",
    "nplurals=4; plural=(n%100==1 ? 0 : n%100==2 ? 1 : n%100==3 || n%100==4 ? 2 : 3);": "dsb hsb sl",
    "nplurals=4; plural=(n==1 || n==11) ? 0 : (n==2 || n==12) ? 1 : (n>2 && n<20) ? 2 : 3;": "gd",
    "nplurals=4; plural=n==1 ? 0 : n==0 || (n%100>1 && n%100<11) ? 1 : n%100>10 && n%100<20 ? 2 : 3;": "mt",
    "nplurals=6; plural=n==0 ? 0 : n==1 ? 1 : n==2 ? 2 : n==3 ? 3 : n==6 ? 4 : 5;": "cy",
    "nplurals=6; plural=n==0 ? 0 : n==1 ? 1 : n==2 ? 2 : n%100>=3 && n%100<=10 ? 3 : n%100>=11 ? 4 : 5;": "ar",
}
_FORMULAS = {code: formula for formula, codes in _LANGUAGES_BY_FORMULA.items() for code in codes.split()}


class PluralRule(NamedTuple):
    """A `Plural-Forms` formula, as the form that it picks for each count from 0 to 1,000."""

    nplurals: int
    forms: tuple[int, ...]
    is_singular_shared: bool  # Whether the form for 1 also serves other counts, such as 0 in French or 21 in Russian.

    def source(self, form: int, msgid: str, msgid_plural: str, translation: str = "") -> str:
        """Returns the source that a form translates. Only the form for 1 can be the singular, `msgid`.

        Where that form serves other counts too, "One file" would be wrong for them. So it takes the source that has
        as many placeholders as its `translation`, or as `msgid_plural` if there is none yet.
        """
        if form != self.forms[1]:
            return msgid_plural
        if not self.is_singular_shared:
            return msgid
        candidates = (msgid_plural, msgid) if form == self.forms[2] else (msgid, msgid_plural)
        wanted = len(placeholders.find(translation or msgid_plural))
        return next((text for text in candidates if len(placeholders.find(text)) == wanted), candidates[0])


@functools.lru_cache(maxsize=64)
def parse(header: str) -> PluralRule | None:
    """Returns the rule that a header states, or None if it has no usable one, as in a template."""
    nplurals = re.search(r"nplurals\s*=\s*([0-9]{1,9})", header)
    formula = re.search(r"\bplural\s*=([^;\n]*)", header)
    if not (nplurals and formula) or not 0 < (count := int(nplurals[1])) <= _MAX_FORMS:
        return None
    try:
        values = list(map(gettext.c2py(formula[1].strip()), _TESTED_COUNTS))
    except (ValueError, SyntaxError, ZeroDivisionError):
        return None
    forms = tuple(value if 0 <= value < count else 0 for value in values)  # As gettext treats a form that is not there.
    return PluralRule(count, forms, forms.count(forms[1]) > 1)


def usual_formula(language: str) -> str | None:
    """The customary `Plural-Forms` of a language, if it is known."""
    return _FORMULAS.get(languages.offered_for(language, list(_FORMULAS)) or "")


@functools.lru_cache(maxsize=64)
def assumed(language: str) -> tuple[str, PluralRule]:
    """The formula and the rule for a catalogue that states none: the language's, or else gettext's default."""
    formula = usual_formula(language) or _ONE_AND_OTHER
    rule = parse(formula)
    assert rule
    return formula, rule

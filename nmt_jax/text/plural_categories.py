"""CLDR's plural categories, which name the branches of an ICU `plural` or `selectordinal`.

The `many` that Romance languages have for whole millions is left out, since `other` stands in for it.
"""

import functools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from nmt_jax.text import languages

CATEGORIES = ("zero", "one", "two", "few", "many", "other")
FRACTION = 1.5
# Models spell out the smallest numbers, and 0 may turn into "no".
_SAMPLES = (1, 25, 15, 30, 23, 22, 24, 7, 4, 3, 2, 6, 8, 11, 12, 21, 31, 100, 200, 0, FRACTION)

Conditions = Mapping[str, Callable[[float], bool]]  # By category. The first that holds decides, or else it is `other`.


class Rule(NamedTuple):
    """How a language sorts numbers into categories."""

    conditions: Conditions
    fraction: str = "other"  # The category of `FRACTION`.

    def category(self, number: float) -> str:
        if number == FRACTION:
            return self.fraction
        return next((name for name, holds in self.conditions.items() if holds(number)), "other")

    def categories(self) -> list[str]:
        return [name for name in CATEGORIES if self.samples(name)]

    def samples(self, category: str) -> list[float]:
        """Returns some numbers of a category, with the one first that a model is likeliest to copy and inflect for."""
        numbers = [number for number in _SAMPLES if self.category(number) == category]
        # Where `other` has 1, as in Chinese, it is still the source's plural that serves all its numbers.
        return sorted(numbers, key=lambda number: number == 1) if category == "other" else numbers

    def numbers(self, category: str) -> list[int]:
        """Returns the whole numbers up to 200 that are in a category."""
        return [number for number in range(201) if self.category(number) == category]


def _is(*numbers: int) -> Callable[[float], bool]:
    return lambda n: n in numbers


def _ends_in(*digits: int) -> Callable[[float], bool]:
    """Holds for 1, 21 and 101, but not for 11 or 111."""
    return lambda n: n % 10 in digits and not 10 <= n % 100 < 20


def _hundreds_leave(first: int, last: int) -> Callable[[float], bool]:
    return lambda n: first <= n % 100 <= last


def _always(_: float) -> bool:
    return True


_ONE, _TWO = _is(1), _is(2)
_CARDINALS = {
    "af an ast az bg ca ckb de dv ee el en eo es et eu fi fo fur fy gl ha hu ia it ka kk ku ky lb lg ml mn mr nb ne nl "
    "nn no ny om or ps pt-PT sd sn so sq ss st sv sw ta te tk tn tr ts ug ur uz xh yi": Rule({"one": _ONE}),
    "da": Rule({"one": _ONE}, "one"),
    "bo dz id ig ja jv km ko lo ms my su th vi wo yo yue zh": Rule({}),
    "am as bn fa gu hi kn ln mg nso pa si ti wa zu": Rule({"one": _is(0, 1)}),
    "ff fr hy kab pt": Rule({"one": _is(0, 1)}, "one"),
    "ceb fil": Rule({"one": lambda n: n % 10 not in (4, 6, 9)}, "one"),
    "is mk": Rule({"one": _ends_in(1)}),
    "he se": Rule({"one": _ONE, "two": _TWO}),
    "be ru uk": Rule({"one": _ends_in(1), "few": _ends_in(2, 3, 4), "many": _always}),
    "pl": Rule({"one": _ONE, "few": _ends_in(2, 3, 4), "many": _always}),
    "bs hr sr": Rule({"one": _ends_in(1), "few": _ends_in(2, 3, 4)}),
    "cs sk": Rule({"one": _ONE, "few": _is(2, 3, 4)}, "many"),
    "lt": Rule({"one": _ends_in(1), "few": _ends_in(*range(2, 10))}, "many"),
    "lv": Rule({"one": _ends_in(1), "zero": lambda n: n % 10 == 0 or 10 < n % 100 < 20}),
    "ro": Rule({"one": _ONE, "few": lambda n: n == 0 or 0 < n % 100 < 20}, "few"),
    "sl": Rule({"one": _hundreds_leave(1, 1), "two": _hundreds_leave(2, 2), "few": _hundreds_leave(3, 4)}, "few"),
    "dsb hsb": Rule({"one": _hundreds_leave(1, 1), "two": _hundreds_leave(2, 2), "few": _hundreds_leave(3, 4)}),
    "ga": Rule({"one": _ONE, "two": _TWO, "few": _is(3, 4, 5, 6), "many": _is(7, 8, 9, 10)}),
    "gd": Rule({"one": _is(1, 11), "two": _is(2, 12), "few": _is(*range(3, 20))}),
    "cy": Rule({"zero": _is(0), "one": _ONE, "two": _TWO, "few": _is(3), "many": _is(6)}),
    "mt": Rule(
        {"one": _ONE, "two": _TWO, "few": lambda n: n == 0 or 3 <= n % 100 <= 10, "many": _hundreds_leave(11, 19)}
    ),
    "ar": Rule(
        {"zero": _is(0), "one": _ONE, "two": _TWO, "few": _hundreds_leave(3, 10), "many": _hundreds_leave(11, 99)}
    ),
}
_ORDINALS = {
    "af am ar bg bs cs da de el es et eu fa fi gl he hr id is ja km kn ko ky lt lv ml mn my nb nl nn no pa pl ps pt ru "
    "sd si sk sl sr sw ta te th tr ur uz yue zh zu": Rule({}),
    "en": Rule({"one": _ends_in(1), "two": _ends_in(2), "few": _ends_in(3)}),
    "fil fr ga hy lo ms ro vi": Rule({"one": _ONE}),
    "ca": Rule({"one": _is(1, 3), "two": _TWO, "few": _is(4)}),
    "gu hi": Rule({"one": _ONE, "two": _is(2, 3), "few": _is(4), "many": _is(6)}),
    "hu": Rule({"one": _is(1, 5)}),
    "it": Rule({"many": _is(8, 11, 80, 800)}),
    "sv": Rule({"one": _ends_in(1, 2)}),
    "uk": Rule({"few": _ends_in(3)}),
}


def rules(*, ordinal: bool) -> dict[str, Rule]:
    """Returns the rule of each language that is known."""
    return {code: rule for codes, rule in (_ORDINALS if ordinal else _CARDINALS).items() for code in codes.split()}


@functools.lru_cache(maxsize=256)
def rule_of(language: str, *, ordinal: bool = False) -> Rule | None:
    """Returns a language's rule for counts or for ranks, or None if it is not known."""
    by_code = rules(ordinal=ordinal)
    return by_code.get(languages.offered_for(language, list(by_code)) or "") if language else None

"""The robustness table: how a model translates a test set that is rewritten as people really write.

Each `_Probe` is a kind of input from `perturbations`, with the measures that make its rows. They look only at the text
that goes in and comes out, so that they judge the text stages as they would any other system.
"""

import dataclasses
import functools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import regex

from nmt_jax.evaluation.perturbations import FINAL_STOP, Case, Materials, Pair, Perturber, has_case
from nmt_jax.metrics.sacrebleu_scores import SacreBleuScores, choose_tokeniser

MAX_LINES = 1000  # Of a test set. A share of BLEU needs them all to be steady.
_MAX_CASES = 300  # Of the other kinds of input.
_REPORTED = Materials()

Perturbation = Callable[[Perturber, Pair], Case | None]


@dataclasses.dataclass(frozen=True)
class RobustnessRow:
    """One measure of the translations of one kind of input."""

    name: str  # Stable, for programs: the kind of input and the measure, as in `capitals.bleu_share`.
    input: str  # The two of them for people.
    measure: str
    value: float | None  # A percentage or BLEU points. None if the row does not apply.
    lines: int
    note: str = ""  # Why it does not apply.

    def to_json(self) -> dict[str, Any]:
        return {"value": self.value, "lines": self.lines} | ({"note": self.note} if self.note else {})

    def formatted(self) -> str:
        """Returns the value as a table shows it."""
        if self.value is None:
            return "n/a"
        formats = {"bleu": "{:.1f}", "bleu_change": "{:+.1f}"}
        return formats.get(self.name.partition(".")[2], "{:.1f}%").format(self.value)


class Outcome(NamedTuple):
    case: Case
    translation: str
    clean_translation: str


class _Measure(NamedTuple):
    name: str
    title: str
    value: Callable[[Sequence[Outcome], str], float | None]  # It takes BLEU's tokeniser too.
    applies: Callable[[Case], object] = lambda _: True
    why_not: str = "the clean BLEU is 0"


class _Probe(NamedTuple):
    name: str
    title: str
    perturbations: Sequence[Perturbation]  # A later one serves only to make up the number of lines.
    measures: Sequence[_Measure]
    why_not: str = "no line has a place for it"
    max_cases: int = _MAX_CASES
    prefers_short_lines: bool = False


class RobustnessTest:
    """The perturbed lines of one test set. They depend on no model, so several may be compared on them."""

    def __init__(
        self,
        pairs: Sequence[Pair],
        source_lang: str,
        target_lang: str,
        materials: Materials = _REPORTED,
        max_lines: int = MAX_LINES,
    ) -> None:
        pairs = random.Random(materials.seed).sample(pairs, min(len(pairs), max_lines))
        self._tokeniser = choose_tokeniser([pair.references[0] for pair in pairs], target_lang)
        perturber = Perturber(pairs, source_lang, target_lang, materials)
        self.cases = {probe.name: _make_cases(probe, perturber, pairs) for probe in _PROBES}

    def outcomes(self, translate: Callable[[list[str]], Sequence[str]]) -> dict[str, list[Outcome]]:
        """Translates every distinct line once, and returns the outcomes of each kind of input."""
        all_cases = [case for cases in self.cases.values() for case in cases]
        texts = list(dict.fromkeys(text for case in all_cases for text in (case.clean, case.text)))
        translations = dict(zip(texts, translate(texts), strict=True))
        return {
            name: [Outcome(case, translations[case.text], translations[case.clean]) for case in cases]
            for name, cases in self.cases.items()
        }

    def rows(self, outcomes: dict[str, list[Outcome]]) -> list[RobustnessRow]:
        return [row for probe in _PROBES if probe.name in outcomes for row in self._rows(probe, outcomes[probe.name])]

    def _rows(self, probe: _Probe, outcomes: Sequence[Outcome]) -> Iterator[RobustnessRow]:
        for measure in probe.measures:
            counted = [outcome for outcome in outcomes if measure.applies(outcome.case)]
            value = measure.value(counted, self._tokeniser) if counted else None
            note = "" if value is not None else measure.why_not if outcomes else probe.why_not
            yield RobustnessRow(f"{probe.name}.{measure.name}", probe.title, measure.title, value, len(counted), note)


def table(systems: Sequence[tuple[str, Sequence[RobustnessRow]]]) -> list[list[str]]:
    """Returns the cells of a table, given each system's title and its rows for one test set."""
    cells, previous = [["Input", "Measure", "Lines", *(title for title, _ in systems), ""]], ""
    for rows in zip(*(rows for _, rows in systems), strict=True):
        first, note = rows[0], next((row.note for row in rows if row.note), "")
        title = first.input if first.input != previous else ""
        cells.append([title, first.measure, str(first.lines), *(row.formatted() for row in rows), note])
        previous = first.input
    return cells


def _make_cases(probe: _Probe, perturber: Perturber, pairs: Sequence[Pair]) -> list[Case]:
    perturber.start(probe.name)
    if probe.prefers_short_lines:
        pairs = sorted(pairs, key=lambda pair: len(pair.source))
    cases: dict[int, Case] = {}
    for perturbation in probe.perturbations:
        for index, pair in enumerate(pairs):
            if len(cases) < probe.max_cases and index not in cases and (case := perturbation(perturber, pair)):
                cases[index] = case
    return list(cases.values())


def _bleus(outcomes: Sequence[Outcome], tokeniser: str, *, undoes_all: bool) -> tuple[float, float]:
    """Returns the BLEU, without case, of the translations and of the clean ones.

    With `undoes_all`, what the perturbation removed, such as a stop, is taken out of the references and of both.
    """

    def fold(text: str) -> str:
        return text.casefold().replace("i\u0307", "i").replace("ı", "i")

    def common(case: Case, text: str) -> str:
        return fold(case.undo(text) if undoes_all else text)

    references = [[common(case, reference) for reference in case.references] for case, _, _ in outcomes]
    scores = SacreBleuScores(references, tokeniser=tokeniser)
    return (
        scores.bleu([fold(case.undo(translation)) for case, translation, _ in outcomes]),
        scores.bleu([common(case, clean) for case, _, clean in outcomes]),
    )


def _bleu_share(outcomes: Sequence[Outcome], tokeniser: str) -> float | None:
    perturbed, clean = _bleus(outcomes, tokeniser, undoes_all=True)
    return 100 * perturbed / clean if clean else None


def _bleu_change(outcomes: Sequence[Outcome], tokeniser: str) -> float:
    perturbed, clean = _bleus(outcomes, tokeniser, undoes_all=False)
    return perturbed - clean


def _share(holds: Callable[[Case, str, str], object]) -> Callable[[Sequence[Outcome], str], float]:
    """Returns a measure: the percentage of the outcomes of which something holds."""
    return lambda outcomes, _: 100 * sum(bool(holds(*outcome)) for outcome in outcomes) / len(outcomes)


def _is_translated(case: Case, translation: str, clean_translation: str) -> bool:
    """Returns whether the syntax is whole, and its prose is nearer to the clean translation than to its source."""
    import sacrebleu

    def is_nearer(prose: str) -> bool:
        chrf = functools.partial(sacrebleu.sentence_chrf, prose.lower())
        return bool(chrf([clean_translation.lower()]).score > chrf([case.clean.lower()]).score)

    return all(map(is_nearer, case.undo(translation).split("\n")))


def is_repeated(translation: str) -> bool:
    """Returns whether a word occurs twice, or a few letters three times running. `anak-anak` is one word."""
    words = regex.findall(r"[\w-]{3,}", translation.lower())
    return len(set(words)) < len(words) or bool(regex.search(r"(\w[\w ]{1,11})\1\1", translation.lower() + " "))


def _after_accented_name(perturbation: Perturbation) -> Perturbation:
    def perturb(perturber: Perturber, pair: Pair) -> Case | None:
        named = perturber.with_accented_name(pair)
        return perturbation(perturber, named) if named else None

    return perturb


def _between_words(name: str, title: str) -> _Probe:
    """These get no BLEU: a translation rightly makes room for what it takes to be a noun."""
    return _Probe(name, title, [functools.partial(Perturber.between_words, material=name)], [_KEPT])


def _at_start(name: str, title: str) -> _Probe:
    return _Probe(name, title, [functools.partial(Perturber.at_start, material=name)], _KEPT_AND_BLEU)


_BLEU = _Measure("bleu", "BLEU", lambda outcomes, tokeniser: _bleus(outcomes, tokeniser, undoes_all=False)[1])
_BLEU_SHARE = _Measure("bleu_share", "share of clean BLEU", _bleu_share)
_BLEU_CHANGE = _Measure(
    "bleu_change", "change in BLEU", _bleu_change, lambda case: case.references, "no reference shares a name"
)
_IN_CAPITALS = _Measure(
    "in_capitals",
    "come out in capitals",
    _share(lambda _, translation, __: translation.isupper()),
    lambda case: has_case(case.references[0]),
    "the target has no case",
)
_NO_STOP = _Measure(
    "no_stop_added", "get no stop", _share(lambda _, translation, __: not FINAL_STOP.search(translation))
)
_SAME = _Measure(
    "same",
    "same as the clean line's",
    _share(lambda case, translation, clean: case.undo(translation) == case.undo(clean)),
)
_KEPT = _Measure("kept", "kept", _share(lambda case, translation, _: case.is_kept(translation)))
_KEPT_AND_BLEU = (_KEPT, _BLEU_CHANGE)
_TRANSLATED = _Measure("translated", "translated", _share(_is_translated))
_REPEATED = _Measure("repeated", "come out repeated", _share(lambda _, translation, __: is_repeated(translation)))
_COPIED = _Measure("copied", "copied", _share(lambda case, translation, _: translation == case.text))

_NO_CASE, _NO_WORDS = "the source has no case", "the source has no spaced words"
_NO_NAMES, _NO_ACCENTS = "both sides must be in Latin script", "no line has an accent"
_PROBES = (
    _Probe("clean", "Clean", [Perturber.unchanged], [_BLEU], max_cases=MAX_LINES),
    _Probe("capitals", "In capitals", [Perturber.capitals], [_BLEU_SHARE, _IN_CAPITALS], _NO_CASE, MAX_LINES),
    _Probe("title_case", "In Title Case", [Perturber.title_case], [_BLEU_SHARE], _NO_CASE, MAX_LINES),
    _Probe("no_stop", "No final stop", [Perturber.no_stop], [_BLEU_SHARE, _NO_STOP], "no line has one", MAX_LINES),
    _Probe(
        "lower_case",
        "Lower case, no stop",
        [Perturber.lower_case_with_no_stop],
        [_BLEU_SHARE, _NO_STOP],
        "no line has a capital and a stop",
        MAX_LINES,
    ),
    _Probe("no_question_mark", "No question mark", [Perturber.no_question_mark], [_BLEU_SHARE], "no line has one"),
    _Probe(
        "unicode_form",
        "NFD accents",
        [Perturber.other_unicode_form, _after_accented_name(Perturber.other_unicode_form)],
        [_SAME],
        _NO_ACCENTS,
    ),
    _Probe("soft_hyphens", "Soft hyphens", [Perturber.soft_hyphen], [_SAME], _NO_WORDS),
    _Probe("no_break_spaces", "No-break spaces", [Perturber.no_break_space], [_SAME], _NO_WORDS),
    _Probe("direction_marks", "Direction marks", [Perturber.direction_marks], [_SAME]),
    _Probe("quotes", "Curly quotes", [Perturber.other_quotes], [_SAME], "no line has a quote or an apostrophe"),
    _Probe(
        "entities_in_words",
        "Entities in words",
        [Perturber.entities_in_words, _after_accented_name(Perturber.entities_in_words)],
        [_SAME],
        _NO_ACCENTS,
    ),
    _between_words("entities", "Entities between words"),
    _Probe("typo", "One typo", [Perturber.typo], [_BLEU_SHARE], _NO_WORDS, MAX_LINES),
    _Probe("names", "Unseen names", [Perturber.swap_name, Perturber.add_name], _KEPT_AND_BLEU, _NO_NAMES),
    _Probe("numbers", "Numbers", [Perturber.swap_number, Perturber.add_number], [_KEPT]),
    _Probe("currency_signs", "Currency signs", [Perturber.add_price], _KEPT_AND_BLEU),
    _Probe("emoji", "Emoji", [Perturber.emoji], _KEPT_AND_BLEU),
    _Probe("foreign_words", "Words in another script", [Perturber.foreign_word], _KEPT_AND_BLEU),
    _at_start("bullets", "Bullets"),
    _at_start("headings", "## Headings"),
    _Probe("bold", "**bold**", [Perturber.bold], _KEPT_AND_BLEU),
    _Probe("links", "[Links](address)", [Perturber.link], _KEPT_AND_BLEU),
    _Probe("addresses", "Web addresses", [Perturber.address], _KEPT_AND_BLEU),
    _Probe(
        "accelerators",
        "Menu accelerators",
        [Perturber.accelerator],
        _KEPT_AND_BLEU,
        _NO_WORDS,
        prefers_short_lines=True,
    ),
    _between_words("code", "`code`"),
    _between_words("options", "--options"),
    _between_words("identifiers", "snake_case"),
    _between_words("files", "File names"),
    _between_words("placeholders", "<%s>"),
    _Probe("angle_brackets", "<Prose>", [Perturber.angle_brackets], [_TRANSLATED], _NO_WORDS, prefers_short_lines=True),
    _Probe("braces", "{note: prose}", [Perturber.braces], [_TRANSLATED], prefers_short_lines=True),
    _Probe("icu", "ICU plural or select", [Perturber.icu_choice], [_TRANSLATED], prefers_short_lines=True),
    _Probe("single_words", "Single words", [Perturber.single_word], [_REPEATED], _NO_WORDS),
    _Probe(
        "target_language",
        "Already translated",
        [Perturber.target_language],
        [_COPIED],
        "both sides are in one language",
    ),
    _Probe(
        "abbreviations", "Acme Inc. Europe", [Perturber.swap_company, Perturber.add_company], _KEPT_AND_BLEU, _NO_NAMES
    ),
)

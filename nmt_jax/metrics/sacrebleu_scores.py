"""BLEU, chrF and TER, as sacreBLEU computes them. The library is slow to import, so that waits until it is used."""

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import regex

from nmt_jax.metrics.unicode_forms import NormalForm
from nmt_jax.text import languages, scripts

if TYPE_CHECKING:
    import sacrebleu

RESAMPLES = 1000
_HAN = regex.compile(scripts.HAN)
_UNSPACED = regex.compile(f"[{scripts.UNSPACED_BESIDES_HAN}]")
_TOKENISERS = {"zh": "zh", "yue": "zh", "ja": "char"}


def choose_tokeniser(references: Sequence[str], language: str = "") -> str:
    """Returns BLEU's tokeniser. The default splits at spaces, which gives nearly zero in a script that has none."""
    if tokeniser := _TOKENISERS.get(languages.primary(language)):
        return tokeniser
    text = "".join(references[:: 1 + len(references) // 2000])
    han, unspaced = len(_HAN.findall(text)), len(_UNSPACED.findall(text))
    if han + unspaced <= 0.3 * len(text):
        return "13a"
    return "char" if unspaced > 0.1 * han else "zh"


def _reference_streams(sentences: Sequence[Sequence[str]]) -> list[list[Any]]:
    """Returns the first reference of every sentence, then the second, and so on. None stands for a missing one."""
    return [list(stream) for stream in itertools.zip_longest(*sentences)]


class SacreBleuScores:
    """Scores any number of systems against one test set, in the Unicode form of its references.

    `references[i]` holds the references of sentence i. Sentences may differ in how many they have.
    """

    def __init__(self, references: Sequence[Sequence[str]], language: str = "", tokeniser: str = "") -> None:
        import sacrebleu

        self._normal_form = NormalForm(references)
        self._sentences = self._normal_form.references
        self._references = _reference_streams(self._sentences)
        self.tokeniser = tokeniser or choose_tokeniser(self._references[0], language)
        self._bleu = sacrebleu.BLEU(tokenize=self.tokeniser, force=True, references=self._references)

    @functools.cached_property
    def _chrf(self) -> "sacrebleu.CHRF":
        import sacrebleu

        return sacrebleu.CHRF(references=self._references)

    def bleu(self, hypotheses: Sequence[str]) -> float:
        return self._bleu.corpus_score(self._normal_form(hypotheses), None).score

    def chrf(self, hypotheses: Sequence[str]) -> float:
        return self._chrf.corpus_score(self._normal_form(hypotheses), None).score

    def chrf_plus_plus(self, hypotheses: Sequence[str]) -> float:
        import sacrebleu

        return sacrebleu.CHRF(word_order=2).corpus_score(self._normal_form(hypotheses), self._references).score

    def chrf3(self, hypotheses: Sequence[str]) -> float:
        """Returns chrF with a beta of 3, which weighs recall more than the usual 2 does."""
        import sacrebleu

        return sacrebleu.CHRF(beta=3).corpus_score(self._normal_form(hypotheses), self._references).score

    def sentence_chrf(self, hypotheses: Sequence[str], beta: int = 2) -> list[float]:
        import sacrebleu

        sentences = zip(self._normal_form(hypotheses), self._sentences, strict=True)
        return [sacrebleu.sentence_chrf(text, references, beta=beta).score for text, references in sentences]

    def paired_bootstrap(self, systems: Sequence[Sequence[str]]) -> list[dict[str, float | None]]:
        """Returns, for each system, half of the 95% interval of BLEU and of chrF, and the p-value against the first.

        Equal scores get a p-value of 1. sacreBLEU finds them significantly different, as no resample exceeds 0.
        """
        from sacrebleu.significance import PairedTest

        named: list[Any] = [(str(number), self._normal_form(outputs)) for number, outputs in enumerate(systems)]
        metrics = {"bleu": self._bleu, "chrf": self._chrf}
        results: list[Any] = list(PairedTest(named, metrics, None, "bs", RESAMPLES)()[1].values())[1:]
        rows: list[dict[str, float | None]] = [{} for _ in systems]
        for name, (baseline, *contenders) in zip(metrics, results, strict=True):
            rows[0] |= {f"{name}_ci": float(baseline.ci), f"{name}_p": None}
            for row, result in zip(rows[1:], contenders, strict=True):
                row[f"{name}_ci"] = float(result.ci)
                row[f"{name}_p"] = result.p_value if result.score != baseline.score else 1.0
        return rows

    def ter(self, hypotheses: Sequence[str]) -> float:
        """Returns TER. In a script with no spaces, it edits the tokens that BLEU counts."""
        import sacrebleu

        add_spaces = str if self.tokeniser == "13a" else self._bleu.tokenizer
        references = _reference_streams([list(map(add_spaces, sentence)) for sentence in self._sentences])
        return sacrebleu.TER().corpus_score(list(map(add_spaces, self._normal_form(hypotheses))), references).score

    def words(self, text: str) -> list[str]:
        """Returns the tokens of `text` that BLEU counts."""
        return self._bleu.tokenizer(text).split()

    def signatures(self) -> dict[str, str]:
        """Returns the signatures of BLEU and chrF, by the metric's name."""
        return {"bleu": str(self._bleu.get_signature()), "chrf": str(self._chrf.get_signature())}

"""BLEU, chrF and TER, as sacreBLEU computes them."""

import functools
from collections.abc import Sequence
from typing import Any

import regex
import sacrebleu

from nmt_jax import languages

RESAMPLES = 1000
_HAN = regex.compile(r"\p{Han}")
_UNSPACED = regex.compile(r"[\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}\p{Yi}]")
_TOKENISERS = {"zh": "zh", "yue": "zh", "ja": "char"}


def choose_tokeniser(references: Sequence[str], language: str = "") -> str:
    """sacreBLEU's default splits at spaces, which makes BLEU near zero in a script that has none."""
    if tokeniser := _TOKENISERS.get(languages.primary(language)):
        return tokeniser
    text = "".join(references[:: 1 + len(references) // 2000])
    han, unspaced = len(_HAN.findall(text)), len(_UNSPACED.findall(text))
    if han + unspaced <= 0.3 * len(text):
        return "13a"
    return "char" if unspaced > 0.1 * han else "zh"


class Overlap:
    """Scores any number of systems against one test set. `references[i]` holds the references of sentence i."""

    def __init__(self, references: Sequence[Sequence[str]], language: str = "", tokeniser: str = "") -> None:
        self._references = [list(stream) for stream in zip(*references, strict=True)]
        self.tokeniser = tokeniser or choose_tokeniser(self._references[0], language)
        self._bleu = sacrebleu.BLEU(tokenize=self.tokeniser, force=True, references=self._references)

    @functools.cached_property
    def _chrf(self) -> sacrebleu.CHRF:
        return sacrebleu.CHRF(references=self._references)

    def bleu(self, hypotheses: Sequence[str]) -> float:
        return self._bleu.corpus_score(hypotheses, None).score

    def chrf(self, hypotheses: Sequence[str]) -> float:
        return self._chrf.corpus_score(hypotheses, None).score

    def chrf_plus_plus(self, hypotheses: Sequence[str]) -> float:
        return sacrebleu.CHRF(word_order=2).corpus_score(hypotheses, self._references).score

    def chrf_of_each(self, hypotheses: Sequence[str]) -> list[float]:
        rows = zip(hypotheses, *self._references, strict=True)
        return [sacrebleu.sentence_chrf(text, references).score for text, *references in rows]

    def tested(self, systems: Sequence[Sequence[str]]) -> list[dict[str, float | None]]:
        """For each, half of the 95% interval of BLEU and of chrF, and the p-value of its difference from the first.

        sacreBLEU finds the very same output significantly different, for no resample then exceeds a difference of 0.
        """
        from sacrebleu.significance import PairedTest

        named = [(str(number), own) for number, own in enumerate(systems)]
        metrics = {"bleu": self._bleu, "chrf": self._chrf}
        results: list[Any] = list(PairedTest(named, metrics, None, "bs", RESAMPLES)()[1].values())[1:]
        found: list[dict[str, float | None]] = [{} for _ in systems]
        for name, (first, *others) in zip(metrics, results, strict=True):
            found[0] |= {f"{name}_ci": float(first.ci), f"{name}_p": None}
            for own, result in zip(found[1:], others, strict=True):
                own |= {
                    f"{name}_ci": float(result.ci),
                    f"{name}_p": result.p_value if result.score != first.score else 1.0,
                }
        return found

    def ter(self, hypotheses: Sequence[str]) -> float:
        """In a script with no spaces, it edits the tokens that BLEU counts."""
        spaced = str if self.tokeniser == "13a" else self._bleu.tokenizer
        references = [list(map(spaced, stream)) for stream in self._references]
        return sacrebleu.TER().corpus_score(list(map(spaced, hypotheses)), references).score

    def words(self, text: str) -> list[str]:
        """As BLEU counts them."""
        return self._bleu.tokenizer(text).split()

    def scores(self, hypotheses: Sequence[str]) -> dict[str, float | str]:
        return {
            "bleu": self.bleu(hypotheses),
            "chrf": self.chrf(hypotheses),
            "signature": str(self._bleu.get_signature()),
            "chrf_signature": str(self._chrf.get_signature()),
        }

"""BLEU, chrF and TER, as sacreBLEU computes them."""

import functools
from collections.abc import Sequence

import regex
import sacrebleu

from nmt_jax import languages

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

    def __init__(self, references: Sequence[Sequence[str]], language: str = "") -> None:
        self._references = [list(stream) for stream in zip(*references, strict=True)]
        self.tokeniser = choose_tokeniser(self._references[0], language)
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

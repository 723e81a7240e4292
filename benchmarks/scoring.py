"""Scores every system's translations in one way."""

from typing import Any

import sacrebleu

from benchmarks.systems.job import Job


def scored(answer: dict[str, Any], job: Job) -> dict[str, Any]:
    """`answer`, with scores in place of its translations."""
    rest = {name: value for name, value in answer.items() if name != "translations"}
    if not (translations := answer.get("translations")):
        return rest
    references = job.lines(job.test, "de") if job.minutes else job.news("de")
    rest["bleu"] = sacrebleu.corpus_bleu(translations, [references]).score
    rest["chrf"] = sacrebleu.corpus_chrf(translations, [references]).score
    if job.minutes:
        found, expected = _as_multi30k_tokenises(translations), _as_multi30k_tokenises(references)
        rest["tokenised_bleu"] = sacrebleu.corpus_bleu(found, [expected], tokenize="none", force=True).score
    return rest


def _as_multi30k_tokenises(lines: list[str]) -> list[str]:
    """Papers score its lower-cased files, which went through Moses' normaliser and tokeniser."""
    import sacremoses

    normaliser, tokeniser = sacremoses.MosesPunctNormalizer("de"), sacremoses.MosesTokenizer("de")
    return [tokeniser.tokenize(normaliser.normalize(line.lower()), return_str=True) for line in lines]

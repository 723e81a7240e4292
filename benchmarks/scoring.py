"""Scores every system's translations in one way."""

from typing import Any

import sacrebleu

from benchmarks.systems.job import NEWS, Job


def score_result(result: dict[str, Any], job: Job) -> dict[str, Any]:
    """Returns a system's `result` with scores in place of its translations."""
    figures = {name: value for name, value in result.items() if name != "translations"}
    if not (translations := result.get("translations")):
        return figures
    references = job.news("de") if job.test == NEWS else job.lines(job.test, "de")
    figures["bleu"] = sacrebleu.corpus_bleu(translations, [references]).score
    figures["chrf"] = sacrebleu.corpus_chrf(translations, [references]).score
    if job.minutes:
        translations, references = _tokenise_as_multi30k(translations), _tokenise_as_multi30k(references)
        figures["tokenised_bleu"] = sacrebleu.corpus_bleu(translations, [references], tokenize="none", force=True).score
    return figures


def _tokenise_as_multi30k(lines: list[str]) -> list[str]:
    """Lower-cases, normalises and tokenises with Moses, as in the files of Multi30k that papers score."""
    import sacremoses

    normaliser, tokeniser = sacremoses.MosesPunctNormalizer("de"), sacremoses.MosesTokenizer("de")
    return [tokeniser.tokenize(normaliser.normalize(line.lower()), return_str=True) for line in lines]

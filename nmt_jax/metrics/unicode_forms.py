"""Puts hypotheses and references into one Unicode normal form, so that texts which look the same score the same."""

import itertools
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Literal


class NormalForm:
    """Normalises texts to the form of some references: NFD if all of them are in it, and otherwise NFC."""

    def __init__(self, references: Sequence[Sequence[str]]) -> None:
        texts = list(itertools.chain.from_iterable(references))
        decomposed = not _all_in("NFC", texts) and _all_in("NFD", texts)
        self.name: Literal["NFC", "NFD"] = "NFD" if decomposed else "NFC"
        self.references = [self(sentence) for sentence in references]
        self.changed_references = self.count_changed(texts)

    def __call__(self, texts: Iterable[str]) -> list[str]:
        return [unicodedata.normalize(self.name, text) for text in texts]

    def count_changed(self, texts: Iterable[str]) -> int:
        return sum(not unicodedata.is_normalized(self.name, text) for text in texts)

    def note(self, hypotheses: Iterable[str]) -> str:
        """Says how many lines had another form, or is "" if none had."""
        counts = {"hypotheses": self.count_changed(hypotheses), "references": self.changed_references}
        changed = " and ".join(f"{count:,} of the {kind}" for kind, count in counts.items() if count)
        if not changed:
            return ""
        return (
            f"the Unicode forms differ (NFC and NFD), so {changed} were normalised to {self.name} for scoring. "
            "sacreBLEU by itself counts such a difference as an error."
        )


def _all_in(form: Literal["NFC", "NFD"], texts: Iterable[str]) -> bool:
    return all(unicodedata.is_normalized(form, text) for text in texts)

"""Searches again, with `Termed`, for the translations that lack a term."""

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence

from nmt_jax.inference.backends.base import NO_OTHERS, PULL, RIVALS, TERMS, Ids, Others
from nmt_jax.inference.glossary import Glossary, ends_in_word, has_term
from nmt_jax.inference.inputs import Line
from nmt_jax.inference.results import Found, Translation
from nmt_jax.records import CLOSES, CLOSES_WORD, TARGET
from nmt_jax.text.placeholders import Span
from nmt_jax.vocab import Vocabulary

# A weak pull may never bring a term, and a strong one brings it too early. The model picks among their results.
PULLS = (2, 4, 7, 12)
LEAST_BEAM = 4  # With nothing to compare, a greedy search puts its terms at the start or the end.
_MOST_TOKENS = 512


Search = Callable[[Sequence[Line], bool, Others], list[Found]]  # The flag asks for alignments, where there are any.


@dataclasses.dataclass(frozen=True)
class Terming:
    glossary: Glossary
    vocab: Vocabulary
    search: Search

    def __call__(self, lines: Sequence[Line], aligns: bool) -> list[Found]:
        found, lacks = self.search(lines, True, NO_OTHERS), self.glossary.lacks
        lacking = [
            at for at, line in enumerate(lines) if any(lacks(line.text, one.text) for one in found[at].translations)
        ]
        spelt = {at: own for at in lacking if (own := self._spelt(lines[at].text, found[at].translations[0]))}
        asked = [(at, pull) for at in spelt for pull in PULLS]
        others: Others = {
            TERMS: [spelt[at][0] for at, _ in asked],
            RIVALS: [spelt[at][1] for at, _ in asked],
            PULL: [[pull] for _, pull in asked],
        }
        again = iter(self.search([lines[at] for at, _ in asked], aligns, others))
        for at in spelt:
            tried = [found[at], *(next(again) for _ in PULLS)]
            good = {
                one.text: (one, own.notices)
                for own in tried
                for one in own.translations
                if not lacks(lines[at].text, one.text)
            }
            # This product has half of the length penalty. All of it favours those that ramble on after a term.
            best = sorted(good.values(), key=lambda own: own[0].score * own[0].log_probability)
            if ranked := sorted(best[: len(found[at].translations)], key=lambda own: -own[0].score):
                found[at] = Found([one for one, _ in ranked], ranked[0][1])
        return found

    def _spelt(self, source: str, first: Translation) -> tuple[Ids, Ids] | None:
        """The tokens of the terms and their rivals, as `Termed` takes them, if the model can write them."""
        ids, rivals, special = list[int](), list[int](), self.vocab.special
        spans = {span.text: span for span in self.glossary.find(source)}
        if len(spans) > _MOST_TOKENS:  # They cannot fit, and comparing each with every other would take long.
            return None
        for term, span in spans.items():
            if not any(other != term and has_term(other, term) for other in spans):
                own = [*self._tokens(term), CLOSES_WORD if ends_in_word(term) else CLOSES]
                rival = self._rival(source, span, first) if not has_term(first.text, term) else ""
                is_free = rival and not any(has_term(other, rival) for other in spans)
                ids, rivals = ids + own, rivals + (self._tokens(rival)[:1] if is_free else [-1]) + [-1] * (len(own) - 1)
        return (
            (ids, rivals)
            if len(ids) <= _MOST_TOKENS and {special.unknown, *special.suppressed}.isdisjoint(ids)
            else None
        )

    def _tokens(self, text: str) -> list[int]:
        """As they are within a sentence."""
        lead, whole = self.vocab.encode(["0", f"0{' ' * ends_in_word(text[0])}{text}"], TARGET)
        return whole[len(lead) - 1 : -1]

    def _rival(self, source: str, span: Span, first: Translation) -> str:
        """The word that the model has written for the source term: the longest that is aligned with it."""
        own = range(len(f"{source[: span.start]}.".split()) - 1, len(source[: span.end].split()))
        words = first.text.split()
        linked = [words[target] for origin, target in first.alignment or () if origin in own]
        return max((word.strip(".,;:!?") for word in linked), key=len, default="")


def in_word(vocab: Vocabulary) -> list[bool]:
    """Whether each token goes on with the word before it."""
    spelling = vocab.tokenizer_spec()
    goes_on = functools.partial(re.match, r"<0x(?:3\d|[4-7C-D].)>")  # The first bytes of digits and most letters.
    return [
        spelling.target_model is not None and bool(ends_in_word(token[:1] or " ") or goes_on(token))
        for token in spelling.tokens
    ]

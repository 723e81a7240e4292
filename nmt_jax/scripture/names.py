"""Puts the team's renderings of names in place of the model's own spellings."""

import collections
import itertools
import re
from collections.abc import Iterator, Sequence

import regex
from rapidfuzz import fuzz

from nmt_jax.records import Issue
from nmt_jax.scripture.drafting import Draft, NormalForm, in_normal_form
from nmt_jax.scripture.key_terms import ExpectedTerm, without_wildcards
from nmt_jax.text import scripts
from nmt_jax.text.placeholders import Span

ISSUE = "approved_name"
_WORD = regex.compile(rf"(?V1)[\w--[{scripts.UNSPACED}]]+(?:-[\w--[{scripts.UNSPACED}]]+)*")
# A word's claim to be a name's spelling is its likeness to the name, from 0 to 1, and these.
_IF_ALIGNED, _IF_NEW = 0.5, 0.3  # It is aligned with the source's name. The team has never written it.
_LEAST_CLAIM = 0.9


class NameSpeller:
    """Knows the team's words, and so which words of a draft are the model's attempts at a name."""

    def __init__(self, written: Sequence[str], form: NormalForm | None) -> None:
        self._text, self._form = "\n".join(written), form
        self._words = set(_WORD.findall(self._text))
        self._spellings: dict[tuple[str, ...], str] = {}

    def spelling(self, name: ExpectedTerm) -> str:
        """Returns the first rendering, and for a stem such as `Yesu*`, its commonest form in the team's text."""
        if name.renderings not in self._spellings:
            first = name._replace(renderings=name.renderings[:1])
            spans = first.find(self._text) if "*" in name.renderings[0] else []
            forms = collections.Counter(self._text[start:end] for start, end in spans).most_common(1)
            self._spellings[name.renderings] = forms[0][0] if forms else without_wildcards(name.renderings[0])
        return in_normal_form(self._spellings[name.renderings], self._form)

    def respelt(self, source: str, draft: Draft, terms: Sequence[ExpectedTerm]) -> Draft:
        """Returns the draft with a rendering in place of each word that stands for one of the source's names."""
        taken, edits, issues = [span for term in terms for span in term.find(draft.text)], [], []
        for name in (term for term in terms if term.is_name and term.source):
            for start, end in itertools.islice(
                self._attempts(source, draft, name, taken),
                max(0, source.count(name.source) - len(name.find(draft.text))),
            ):
                taken.append((start, end))
                edits.append(Span(start, end, spelling := self.spelling(name)))
                if "*" in name.renderings[0] and spelling not in self._text:
                    issues.append(Issue(ISSUE, f"\u2068{spelling}\u2069 is only the stem of your rendering."))
        return draft.edited(sorted(edits))._replace(issues=[*draft.issues, *dict.fromkeys(issues)])

    def _attempts(
        self, source: str, draft: Draft, name: ExpectedTerm, taken: Sequence[tuple[int, int]]
    ) -> Iterator[tuple[int, int]]:
        """Yields the ranges of the draft that may be `name`, the likeliest first. None overlaps one that is `taken`."""
        spelling, words = self.spelling(name), list(_WORD.finditer(draft.text))
        in_source = {
            index
            for match in re.finditer(re.escape(name.source), source)
            for index in range(_word_index(source, match.start()), _word_index(source, match.end() - 1) + 1)
        }
        aligned, claims = {target for origin, target in draft.alignment if origin in in_source}, []
        for length in {1, len(spelling.split()), len(name.source.split())}:
            for run in (words[start : start + length] for start in range(len(words) - length + 1)):
                text = draft.text[run[0].start() : run[-1].end()]
                if text.split() != [word[0] for word in run] or (spelling[0].isupper() and text.islower()):
                    continue
                likeness = max(fuzz.ratio(text.casefold(), like.casefold()) for like in (spelling, name.source)) / 100
                is_aligned = any(_word_index(draft.text, word.start()) in aligned for word in run)
                is_new = any(word[0] not in self._words for word in run)
                claims.append((likeness + _IF_ALIGNED * is_aligned + _IF_NEW * is_new, run[0].start(), run[-1].end()))
        for claim, start, end in sorted(claims, reverse=True):
            if claim >= _LEAST_CLAIM and not any(start < last and first < end for first, last in taken):
                yield start, end


def _word_index(text: str, offset: int) -> int:
    """Returns the index, among the words that white space separates, of the one at `offset`."""
    return len(text[: offset + 1].split()) - 1

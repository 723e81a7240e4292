"""What a team should hear before any training: that it has too little text, or verses that do not match."""

import functools
import itertools
import logging
from collections.abc import Sequence
from typing import NamedTuple

from nmt_jax.errors import argument
from nmt_jax.scripture.job import Job
from nmt_jax.scripture.mismatches import Mismatch, find_mismatches
from nmt_jax.scripture.selection import NamedRow, SelectedCorpus, reference_range

log = logging.getLogger(__name__)

_FEWEST_FOR_A_PARENT = 600  # Serval's limit.
_FEWEST_FROM_NOTHING = 6000  # Most of a New Testament.
_ENOUGH_FROM_NOTHING = 15_000
_FEWEST_COPIED_WORDS = 4  # A shorter verse may be a name.
_MOST_LOGGED = 20  # Passages. The review page has them all.


class CheckedText(NamedTuple):
    usable: Sequence[NamedRow]
    unusable: Sequence[NamedRow]
    warnings: Sequence[str]


def check_text(corpora: Sequence[SelectedCorpus], job: Job) -> CheckedText:
    """Parts the rows that have both sides into those to learn from and the others, and logs what is wrong."""
    usable, unusable, general, passages = [], [], [], []
    for corpus in corpora:
        complete = []
        rows = (entry for entry in corpus.train if entry.row.source and entry.row.target)
        for fault, group in itertools.groupby(rows, functools.partial(_fault, job=job, corpus=corpus)):
            entries = list(group)
            if not fault:
                complete += entries
                continue
            unusable += entries
            passages.append(f"{reference_range(entries[0].refs[0], entries[-1].refs[-1])} {fault}")
        # Text files may hold anything, such as a dictionary, whose words say nothing of each other.
        verses = complete if corpus.bibles else []
        mismatches = find_mismatches([entry.row.source for entry in verses], [entry.row.target for entry in verses])
        if mismatches is None:
            general.append(
                "Hardly any verse of the target seems to translate the same verse of the source, so the drafts may be "
                "useless. Check that both are the right texts, and that their verses are numbered as they state."
            )
        wrong = {index for mismatch in mismatches or () for index in mismatch.rows}
        usable += [entry for index, entry in enumerate(complete) if index not in wrong]
        unusable += [complete[index] for index in sorted(wrong)]
        passages += [_describe(mismatch, complete) for mismatch in mismatches or ()]
    if too_little := _too_little_text(len(usable), job):
        general.append(too_little)
    if unusable:
        general.append(
            f"{len(unusable):,} verse(s) in {len(passages)} passage(s) are not trained on. "
            "Where a whole chapter does not match, check each project's versification in Paratext."
        )
    for warning in (*general, *passages[:_MOST_LOGGED]):
        log.warning("%s", warning)
    if passages[_MOST_LOGGED:]:
        log.warning("The review page will list the other %d passages.", len(passages) - _MOST_LOGGED)
    return CheckedText(usable, unusable, [*general, *passages])


def _fault(entry: NamedRow, job: Job, corpus: SelectedCorpus) -> str:
    """Returns why a row is not the team's translation of its source, as far as that shows without an alignment."""
    row = entry.row
    if any(passage.is_machine_draft for passage in row.targets):
        return "is a machine draft. Once you have checked a chapter, delete the \\rem line that says so."
    if row.untranslated_places:
        return "is one range in the source, and the target has only a part of it."
    is_copy = row.source == row.target and len(row.source.split()) >= _FEWEST_COPIED_WORDS
    if is_copy and corpus.bibles and job.languages[0] != job.languages[1]:
        return "is still the source's text. To have it drafted, empty those verses."
    return ""


def _describe(mismatch: Mismatch, rows: Sequence[NamedRow]) -> str:
    first, last = rows[mismatch.rows[0]], rows[mismatch.rows[-1]]
    passage = reference_range(first.refs[0], last.refs[-1])
    if not mismatch.shift or len(mismatch.rows) < 3:
        return f"{passage} does not seem to translate the same verse(s) of the source."
    where = f"{abs(mismatch.shift)} verse(s) {'later' if mismatch.shift > 0 else 'earlier'}"
    return f"{passage} does not match: the target seems to have each verse {where} than the source."


def _too_little_text(verses: int, job: Job) -> str:
    """Returns what to expect of so many verses, if that is little."""
    if not job.trains:
        return ""
    if not verses:
        return (
            "There is no translated verse to learn from. A draft can be of use only if the parent knows your language."
        )
    if job.parent:
        if verses >= _FEWEST_FOR_A_PARENT:
            return ""
        return (
            f"{verses:,} verses are too little text: a model needs at least {_FEWEST_FOR_A_PARENT}, and does far "
            "better with a New Testament. Unless it knows your language already, expect drafts that cannot be used."
        )
    remedy = f"A model that knows other languages needs less: leave out {argument('parent', 'none')}."
    if verses < _FEWEST_FROM_NOTHING:
        return (
            f"{verses:,} verses are too little text to train from nothing, which takes at least a New Testament of "
            f"about 8,000. Expect drafts that cannot be used. {remedy}"
        )
    if verses < _ENOUGH_FROM_NOTHING:
        return f"{verses:,} verses are little text to train from nothing. Expect rough drafts at best. {remedy}"
    return ""

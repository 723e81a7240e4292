"""A translation memory: approved translations, which are reused as they are or shown to the model as a guide."""

import collections
import contextlib
import gc
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from nmt_jax.corpora import CorpusSpec, ReadOptions
from nmt_jax.corpora.tally import DropCounts
from nmt_jax.errors import UserError, argument
from nmt_jax.inference.request import MemoryMatch, Translation
from nmt_jax.preparation import open_corpus
from nmt_jax.records import Example, Issue
from nmt_jax.text import icu, placeholders, variables

MIN_SIMILARITY = 0.7  # Of a close match that is noted. It is the usual threshold of translators' tools.
_MAX_CLOSE_SIMILARITY = 0.99  # Texts with the same words may still differ in case, punctuation or numbers.
_MAX_TRIED = 20  # Of the entries with one pattern.
_AMBIGUOUS = Issue("memory", "the memory has several translations of it, and none for its context.")
_LOST_PLACEHOLDER = Issue("placeholder", "its translation in the memory has other placeholders or tags.")


class _Entry(NamedTuple):
    source: str
    target: str
    context: str
    file: str
    line: int

    def match(self, similarity: float) -> MemoryMatch:
        return MemoryMatch(self.source, self.target, similarity, self.file, self.line)


class TranslationMemory:
    """The pairs of some corpora, indexed for lookups. Threads may share it."""

    def __init__(self, corpora: Iterable[Iterable[Example]], target_lang: str = "") -> None:
        """Where two corpora translate a text differently, the first wins."""
        from nmt_jax.text.close_matches import CloseMatchIndex  # Its libraries are slow to import.

        self._target_lang = target_lang
        self._entries: list[_Entry] = []  # One for each source: its commonest translation.
        self._by_context: dict[tuple[str, str], _Entry] = {}
        self._positions: dict[str, int] = {}  # In `_entries`, by the normalised source.
        self._by_pattern: dict[str, list[int]] = collections.defaultdict(list)  # Of the sources that have variables.
        self._ambiguous: set[int] = set()
        with _without_garbage_collection():
            for corpus in corpora:
                self._add(corpus)
            self._index = CloseMatchIndex([_without_placeholders(entry.source) for entry in self._entries])

    @classmethod
    def read(cls, corpora: Sequence[str], source_lang: str, target_lang: str) -> "TranslationMemory":
        """Reads a memory from CORPUS strings of any format. Drafts and empty entries are counted and left out."""
        drops, options = DropCounts(), ReadOptions(source_lang, target_lang)
        memory = cls((drops.usable(open_corpus(CorpusSpec.parse(name, options))) for name in corpora), target_lang)
        drops.report("Memory")
        if not drops.kept:
            raise UserError(f"{' and '.join(corpora)} has no approved translation. Give another {argument('memory')}.")
        return memory

    def __len__(self) -> int:
        return len(self._entries)

    def reuse(self, text: str, context: str = "") -> Translation | None:
        """Returns the approved translation of a text, with the text's own numbers, placeholders and outer spaces."""
        source = variables.normalise(text)
        for position in self._exact_positions(source):
            usual = self._entries[position]
            usual_source = variables.normalise(usual.source)
            entry = self._by_context.get((usual_source, context), usual)
            target = entry.target.strip()
            if usual_source != source:
                if (carried := variables.carry_over(source, usual_source, target, self._target_lang)) is None:
                    continue
                target = carried
            issues = [_AMBIGUOUS] if position in self._ambiguous and not (context and entry.context == context) else []
            if placeholders.any_missing(source, target) and not icu.has_choice(source):
                issues.append(_LOST_PLACEHOLDER)
            before, after = text[: len(text) - len(text.lstrip())], text[len(text.rstrip()) :]
            return Translation(before + target + after, 0.0, issues=tuple(issues), match=entry.match(1.0))
        return None

    def close_matches(self, texts: Sequence[str], min_similarity: float = MIN_SIMILARITY) -> list[MemoryMatch | None]:
        """Returns the entry whose source is closest to each text, if one is similar enough."""
        matches = self._index.find(list(map(_without_placeholders, texts)), min_similarity)
        return [
            match and self._entries[match.position].match(min(match.similarity, _MAX_CLOSE_SIMILARITY))
            for match in matches
        ]

    def _exact_positions(self, source: str) -> Iterator[int]:
        if source in self._positions:
            yield self._positions[source]
        elif placeholders.has_words(source):
            yield from self._by_pattern.get(variables.pattern(source), ())

    def _add(self, corpus: Iterable[Example]) -> None:
        first_position = len(self._entries)
        repeats: dict[int, list[_Entry]] = collections.defaultdict(list)
        for example in corpus:
            entry = _Entry(example.source, example.target, example.context, example.file, example.line)
            source = variables.normalise(entry.source)
            position = self._positions.setdefault(source, len(self._entries))
            if position == len(self._entries):
                self._entries.append(entry)
                if (pattern := variables.pattern(source)) != source and len(self._by_pattern[pattern]) < _MAX_TRIED:
                    self._by_pattern[pattern].append(position)
            elif position >= first_position:
                repeats[position].append(entry)
            if entry.context:
                self._by_context.setdefault((source, entry.context), entry)
        for position, others in repeats.items():
            entries = [self._entries[position], *others]
            entries = [entry for entry in entries if not entry.context] or entries  # One with none is for general use.
            counts = collections.Counter(entry.target.strip() for entry in entries)
            self._entries[position] = max(entries, key=lambda entry: counts[entry.target.strip()])
            if len(counts) > 1:
                self._ambiguous.add(position)


def _without_placeholders(text: str) -> str:
    """Removes the names of placeholders and tags, which are no words of the text."""
    spans = placeholders.find_outside_prose(text)
    return placeholders.replace_spans(text, spans, [" "] * len(spans)) if spans else text


@contextlib.contextmanager
def _without_garbage_collection() -> Iterator[None]:
    """Spares Python's searches of millions of new objects, none of which is garbage."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()

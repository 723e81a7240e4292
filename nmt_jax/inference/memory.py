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
from nmt_jax.text.placeholders import Span

MIN_SIMILARITY = 0.7  # Of a close match that is noted. It is the usual threshold of translators' tools.
_MAX_CLOSE_SIMILARITY = 0.99  # Texts with the same words may still differ in case, punctuation or numbers.
_MAX_TRIED = 20  # Of the entries with one pattern.
_AMBIGUOUS = Issue("memory", "the memory has several translations of it, and none for its context.")
_OTHER_PLACEHOLDERS = Issue("placeholder", "its translation in the memory has other placeholders or tags.")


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
            prose = []
            for position, source in enumerate(self._positions):
                spans = placeholders.find_outside_prose(source)
                prose.append(_without(source, spans))
                if (pattern := variables.pattern(source, spans)) != source:
                    similar = self._by_pattern[pattern]
                    if len(similar) < _MAX_TRIED:
                        similar.append(position)
            self._index = CloseMatchIndex(prose)

    @classmethod
    def read(cls, corpora: Sequence[str], source_lang: str, target_lang: str) -> "TranslationMemory":
        """Reads a memory from CORPUS strings of any format. Drafts and empty entries are counted and left out."""
        drops, options = DropCounts(), ReadOptions(source_lang, target_lang)
        memory = cls((drops.usable(open_corpus(CorpusSpec.parse(name, options))) for name in corpora), target_lang)
        drops.report("Memory")
        if not drops.kept:
            raise UserError(f"{' and '.join(corpora)} has no approved translation. Give another {argument('memory')}.")
        return memory

    def reuse(self, text: str, context: str = "") -> Translation | None:
        """Returns the approved translation of a text, with the text's own numbers, placeholders and outer spaces."""
        source = variables.normalise(text)
        for position in self._exact_positions(source, context):
            usual = self._entries[position]
            usual_source = variables.normalise(usual.source)
            entry = self._by_context.get((usual_source, context), usual)
            target = entry.target.strip()
            if usual_source != source:
                if (carried := variables.carry_over(source, usual_source, target, self._target_lang)) is None:
                    continue
                target = carried
            issues = [_AMBIGUOUS] if position in self._ambiguous and not (context and entry.context == context) else []
            if _has_other_placeholders(source, target) and not icu.has_choice(source):
                issues.append(_OTHER_PLACEHOLDERS)
            before, after = text[: len(text) - len(text.lstrip())], text[len(text.rstrip()) :]
            return Translation(before + target + after, 0.0, issues=tuple(issues), match=entry.match(1.0))
        return None

    def close_matches(self, texts: Sequence[str]) -> list[MemoryMatch | None]:
        """Returns the entry whose source is closest to each text, if one is similar enough."""
        prose = [_without(text, placeholders.find_outside_prose(text)) for text in map(variables.normalise, texts)]
        matches = self._index.find(prose, MIN_SIMILARITY)
        return [
            match and self._entries[match.position].match(min(match.similarity, _MAX_CLOSE_SIMILARITY))
            for match in matches
        ]

    def _exact_positions(self, source: str, context: str) -> list[int]:
        """Returns the entry of a source, or else those that differ only in variables, with its context's first."""
        if source in self._positions:
            return [self._positions[source]]
        if not placeholders.has_words(source):
            return []

        def lacks_context(position: int) -> bool:
            return (variables.normalise(self._entries[position].source), context) not in self._by_context

        pattern = variables.pattern(source, placeholders.find_outside_prose(source))
        return sorted(self._by_pattern.get(pattern, ()), key=lacks_context)

    def _add(self, corpus: Iterable[Example]) -> None:
        first_position = len(self._entries)
        repeats: dict[int, list[_Entry]] = collections.defaultdict(list)
        for example in corpus:
            entry = _Entry(example.source, example.target, example.context, example.file, example.line)
            source = variables.normalise(entry.source)
            position = self._positions.setdefault(source, len(self._entries))
            if position == len(self._entries):
                self._entries.append(entry)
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


def _has_other_placeholders(source: str, target: str) -> bool:
    """Returns whether a target lacks a placeholder of its source, or has the `{0}` of an inline code of its own."""
    is_added = not set(placeholders.MARKER.findall(target)) <= set(placeholders.MARKER.findall(source))
    return is_added or placeholders.any_missing(source, target)


def _without(text: str, spans: Sequence[Span]) -> str:
    """Removes the spans of placeholders and tags, whose names are no words of the text."""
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

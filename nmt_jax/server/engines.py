"""The models that are served, as one engine for each direction, and the choice among them."""

import dataclasses
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePath

from nmt_jax import tasks
from nmt_jax.corpora import CorpusSpec
from nmt_jax.documents import Document, Segment
from nmt_jax.documents.base import Filled
from nmt_jax.documents.segments import translate_segments, with_issues_of_filling
from nmt_jax.errors import UserError, argument
from nmt_jax.inference.load import trained_directions
from nmt_jax.inference.memory import TranslationMemory
from nmt_jax.inference.request import Request, Translation, confidence_and_match, issues_of
from nmt_jax.inference.translator import Translator
from nmt_jax.records import Direction
from nmt_jax.server.batching import BatchingBackend, Scheduler
from nmt_jax.server.limits import MAX_ALTERNATIVES, RefusedError
from nmt_jax.text import icu, identification, languages, placeholders, segmentation

AUTO = "auto"
_DETECTED_CHARACTERS = 2000  # By which the language of a text is told.
_LINE_END = re.compile(r"(\r\n?|\n)")
# Translating this loads what the pipeline's stages would otherwise load during the first request.
_WARM_UP = "Hello <b>{name}</b>, 2 FILES in `a.txt` cost €3. See *this*!"


@dataclasses.dataclass(frozen=True)
class ModelOptions:
    """How to open and run the models. `serve` describes the fields."""

    source_lang: str = ""
    target_lang: str = ""
    glossary: Sequence[str] = ()
    memory: Sequence[str] = ()
    beam: int | None = None
    length_penalty: float | None = None
    batch_size: int | None = None
    dtype: str | None = None
    prefix: str | None = None
    devices: Sequence[str] = ()


class Engine:
    """One model in one direction, compiled and ready. Its methods block, and threads may share it."""

    def __init__(self, name: str, translator: Translator, options: ModelOptions, scheduler: Scheduler) -> None:
        data = translator.config.data
        self.name = name
        self.source_lang, self.target_lang = map(languages.standardize, (data.source_lang, data.target_lang))
        self._usual = translator.options(
            beam=options.beam, length_penalty=options.length_penalty, batch_size=options.batch_size, may_sample=False
        )
        n_best = translator.options(
            n_best=MAX_ALTERNATIVES + 1, length_penalty=options.length_penalty, may_sample=False
        )
        self._n_best = dataclasses.replace(n_best, normalises=True)
        searches = self._usual.search, self._n_best.search
        self._translator = translator.with_backend(
            lambda model: BatchingBackend(model, scheduler, searches, has_glossary=translator.has_glossary)
        )

    @property
    def can_align(self) -> bool:
        return self._translator.can_align

    def warm_up(self) -> None:
        self.translate([_WARM_UP])

    def translate(self, texts: Sequence[str], *, align: bool = False) -> list[Translation]:
        """Translates each line of the texts as `nmt-jax translate` does. To `align` them, it keeps them whole."""
        pieces = [[text] if align or self._is_one_message(text) else _LINE_END.split(text) for text in texts]
        lines = [line for text in pieces for line in text[::2]]
        requests = (Request(number, line) for number, line in enumerate(lines, 1))
        results = self._translator.stream(requests, dataclasses.replace(self._usual, align=align))
        best = iter([translations[0] for _, translations in results])
        return [_join_lines([next(best) for _ in text[::2]], text[1::2]) for text in pieces]

    def alternatives(self, text: str, best: Translation, count: int) -> list[str]:
        """Returns other translations of a single sentence, with no issue that `best` lacks."""
        (ids,) = self._translator.tokenizer.encode([text])
        if not count or _LINE_END.search(text.strip()) or len(ids) > self._translator.config.data.max_length:
            return []
        if len(segmentation.split(text.strip(), lambda _: True, self.source_lang).texts) > 1:  # A model drops one.
            return []
        ((_, translations),) = self._translator.stream([Request(1, text.strip())], self._n_best)
        others = dict.fromkeys(
            translation.text for translation in translations if set(translation.issues) <= set(best.issues)
        )
        return [other for other in others if other.strip() not in ("", best.text.strip())][:count]

    def fill(self, documents: Sequence[Document]) -> Iterator[tuple[Filled, list[tuple[Segment, Translation]]]]:
        """Yields each document translated, and each of its segments with its translation."""
        segments = [segment for document in documents for segment in document.segments]
        remaining = iter(translate_segments(self._translator, segments, self._usual))
        for document in documents:
            translations = [next(remaining) for _ in document.segments]
            filled = document.fill(translations, self.target_lang)
            yield filled, with_issues_of_filling(document.segments, translations, filled)

    def _is_one_message(self, text: str) -> bool:
        memory = self._translator.memory
        return "\n" in text and (icu.has_choice(text) or bool(memory and memory.reuse(text)))


class Engines:
    """All engines. Of two for one direction, the first serves unless a request names the other."""

    def __init__(self, engines: Sequence[Engine]) -> None:
        self._engines = engines

    def __iter__(self) -> Iterator[Engine]:
        return iter(self._engines)

    def find(self, source_lang: str, target_lang: str, name: str = "") -> Engine:
        """Returns the engine for two languages, however their codes are spelled. It prefers the region asked for."""

        def closeness(engine: Engine) -> tuple[bool, ...]:
            pairs = (engine.target_lang, target_lang), (engine.source_lang, source_lang)
            return engine.name == name, *(languages.fold(served) == languages.fold(wanted) for served, wanted in pairs)

        candidates = [engine for engine in self.into(target_lang) if _serves(engine.source_lang, source_lang)]
        if not candidates:
            raise self._unknown_direction(f"{source_lang} to {target_lang}")
        return max(candidates, key=closeness)

    def into(self, target_lang: str) -> list[Engine]:
        if engines := [engine for engine in self if _serves(engine.target_lang, target_lang)]:
            return engines
        raise self._unknown_direction(f"into {target_lang}")

    def detect(self, text: str, target_lang: str = "") -> tuple[str, float]:
        """Returns the likeliest language of a text, and its probability, among the sources of a target or among all."""
        if target_lang:
            codes = [engine.source_lang for engine in self.into(target_lang)]
        else:
            codes = [code for engine in self for code in (engine.source_lang, engine.target_lang)]
        return identification.likeliest(placeholders.remove(text[:_DETECTED_CHARACTERS]), list(dict.fromkeys(codes)))

    def _unknown_direction(self, wanted: str) -> RefusedError:
        served = ", ".join(dict.fromkeys(f"{engine.source_lang} to {engine.target_lang}" for engine in self))
        return RefusedError(400, f"No model here translates {wanted}. There is {served}.")


def open_translators(models: Sequence[str], options: ModelOptions) -> list[tuple[str, Translator]]:
    """Returns a translator for each direction of each model, with the model's name."""
    opened = []
    for model in models:
        name = PurePath(model.removeprefix("hf:")).name
        wanted = Direction(options.source_lang, options.target_lang)
        directions = [known for known in trained_directions(model) if _has_languages(known, wanted)]
        first, *rest = directions or [wanted if len(models) == 1 else Direction()]
        translator = Translator(
            model,
            dtype=options.dtype,
            source_lang=first.source_lang,
            target_lang=first.target_lang,
            prefix=options.prefix,
            devices=options.devices,
            fallback_languages=wanted[:2],
        )
        _check_servable(model, translator)
        opened += [(name, translator), *((name, translator.for_languages(*direction[:2])) for direction in rest)]

    directions = [Direction(each.config.data.source_lang, each.config.data.target_lang) for _, each in opened]
    glossaries, memories = (_by_direction(kind, directions, options) for kind in ("glossary", "memory"))
    if any(len(glossary) > 1 for glossary in glossaries):
        raise UserError(f"A direction takes one {argument('glossary')}. Give a folder or a glob of several files.")
    equipped, read = [], dict[Direction, TranslationMemory | None]()  # Models of one direction share their memory.
    for (name, translator), direction, glossary, memory in zip(opened, directions, glossaries, memories, strict=True):
        translator = translator.with_resources(
            glossary=next(iter(glossary), None), memory=read.get(direction) or memory
        )
        read[direction] = translator.memory
        equipped.append((name, translator))
    return equipped


def without_subtags(code: str) -> str:
    """Returns the language of a code with no script or region, or the code itself if it names none."""
    return languages.primary(code) or code


def _check_servable(model: str, translator: Translator) -> None:
    config = translator.config
    if not tasks.get(config.data.task).has_language_pair or config.model.other_inputs:
        raise UserError(f"{model} does not translate plain text, which is all that the server's APIs carry.")
    if not (config.data.source_lang and config.data.target_lang):
        raise UserError(
            f"{model} does not say which languages it is for, and clients ask by those. "
            f"Give {argument('source_lang')} and {argument('target_lang')}."
        )


def _by_direction(kind: str, directions: Sequence[Direction], options: ModelOptions) -> list[list[str]]:
    """Returns the glossaries or the memories of each direction. With several directions, each corpus names its own."""
    chosen: list[list[str]] = [[] for _ in directions]
    for corpus in getattr(options, kind):
        stated = Direction(*CorpusSpec.parse(corpus).direction)
        if not stated.target_lang and len(set(directions)) > 1:
            example = argument(kind, f"{directions[0].source_lang}:{directions[0].target_lang}:{corpus}")
            raise UserError(f"Several directions are served, so say which {corpus} is for, as in {example}.")
        served = [index for index, direction in enumerate(directions) if _has_languages(direction, stated)]
        if not served:
            raise UserError(f"{argument(kind, corpus)} is for a direction that no model has. Correct it.")
        for index in served:
            chosen[index].append(corpus)
    return chosen


def _has_languages(direction: Direction, wanted: Direction) -> bool:
    return all(not code or languages.same(known, code) for known, code in zip(direction[:2], wanted[:2], strict=True))


def _serves(served: str, wanted: str) -> bool:
    """Returns whether a model's language is the one asked for. A code with no subtags, as `zh`, takes any script."""
    return languages.same(served, wanted) or (wanted.isalpha() and languages.same_language(served, wanted))


def _join_lines(lines: Sequence[Translation], line_ends: Sequence[str]) -> Translation:
    if len(lines) == 1:
        return lines[0]
    text = "".join(line.text + line_end for line, line_end in zip(lines, [*line_ends, ""], strict=True))
    return Translation(text, 0.0, issues=issues_of(lines), **confidence_and_match(lines))

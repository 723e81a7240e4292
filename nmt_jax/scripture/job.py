"""The job file, which has Serval's names."""

import dataclasses
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any

from etils import epath

from nmt_jax.checkpoints.pretrained import PREFIX
from nmt_jax.config.loading import validate_settings
from nmt_jax.config.schema import KEYS, Settings
from nmt_jax.errors import UserError, suggest
from nmt_jax.io import paths, reading, url_secrets
from nmt_jax.records import is_text
from nmt_jax.scripture import flores

DEFAULT_PARENT = "hf:facebook/nllb-200-distilled-600M"
_KINDS = {str: "text", bool: "true or false", int: "a whole number", list: "a list", dict: "an object"}
_SET_BY_THE_JOB = ("data.train", "data.dev", "data.task", "data.source_lang", "data.target_lang", "init.model")
_LARGEST = 20 * 2**20


@dataclasses.dataclass(frozen=True)
class File:
    location: str
    format: str
    text_id: str
    vref: str | tuple[str, ...]


@dataclasses.dataclass(frozen=True)
class Selection:
    everything: bool
    texts: Mapping[str, frozenset[int]]  # The chapters of each. With none, it is the whole text.

    def has(self, text_id: str, chapter: int) -> bool:
        return self.everything or (text_id in self.texts and chapter in (self.texts[text_id] or (chapter,)))


@dataclasses.dataclass(frozen=True)
class Corpus:
    id: str
    sources: tuple[File, ...]
    targets: tuple[File, ...]
    train: Selection
    pretranslate: Selection


@dataclasses.dataclass(frozen=True)
class Job:
    file: str
    engine_id: str
    build_id: str
    languages: tuple[str, str]  # In the form of FLORES-200.
    corpora: tuple[Corpus, ...]
    use_key_terms: bool
    seed: int
    parent: str  # A MODEL, or "" to train from nothing.
    notes: str
    styles: str
    config: Settings


class _Object:
    """Its keys may be in any letter case, and null is the same as a key that is left out."""

    def __init__(self, values: Any, place: str, keys: str) -> None:
        if not isinstance(values, dict):
            raise UserError(f"{place.rstrip('.')} is {values!r:.60}, but it takes an object with {keys.split()[0]}.")
        self._place, known = place, {key.replace("_", "").lower(): key for key in keys.split()}
        self.values: dict[str, Any] = {}
        for key, value in values.items():
            if not (name := known.get(re.sub(r"[\s_-]", "", key).lower())):
                hint = suggest(key, known.values()) or f" The keys are {', '.join(known.values())}."
                raise UserError(f"there is no key {place}{key}.{hint}")
            if name in self.values:
                raise UserError(f"{place}{name} is there twice. Keep one.")
            self.values[name] = value

    def get(self, key: str, kind: type, default: Any = None) -> Any:
        """With no `default`, the key must be there."""
        if (value := self.values.get(key)) is None:
            if default is None:
                raise UserError(f"{self._place}{key} is missing. Add it.")
            return default
        if isinstance(value, str) and kind is not str:
            spelt = {"true": True, "false": False}.get(
                value.lower(), int(value) if re.match(r"\d{1,9}$", value) else value
            )
            value = [value] if kind is list else spelt
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        value = str(value) if kind is str and type(value) is int else value
        if type(value) is not kind or (kind is str and not (is_text(value) and "\0" not in str(value))):
            raise UserError(f"{self._place}{key} is {value!r:.60}, but it takes {_KINDS[kind]}.")
        return value.strip() if isinstance(value, str) else value

    def choice(self, key: str, choices: tuple[str, ...], default: str | None = None) -> str:
        if (value := self.get(key, str, default).lower()) not in choices:
            raise UserError(f"{self._place}{key} is {value!r:.60}, but it takes {' or '.join(choices)}.")
        return value

    def objects(self, key: str, keys: str, default: Any = None) -> Iterator["_Object"]:
        for at, values in enumerate(self.get(key, list, default)):
            yield _Object(values, f"{self._place}{key}[{at}].", keys)


def read_job(name: str) -> Job:
    file = paths.path(name)
    if file.is_file() and file.stat().length > _LARGEST:
        raise UserError(f"{name} is larger than the limit of {_LARGEST >> 20} MB for a job. Check the path.")
    values = reading.read_json(file)
    try:
        return _job(name, values, paths.absolute(file).parent)
    except UserError as error:
        raise UserError(f"{name}: {error}") from None


def _job(name: str, values: dict[str, Any], folder: epath.Path) -> Job:
    job = _Object(values, "", "corpora engineId buildId sourceLanguage targetLanguage options")
    keys = "use_key_terms seed parent_model_name config notes character_styles"
    options = _Object(job.get("options", dict, {}), "options.", keys)
    selections = (f"{lead}{kind}" for lead in ("trainOn", "pretranslate") for kind in ("All", "TextIds", "Chapters"))
    listed = job.objects("corpora", " ".join(["sourceFiles targetFiles id", *selections]))
    corpora = tuple(_corpus(corpus, number, folder) for number, corpus in enumerate(listed, 1))
    if len({corpus.id for corpus in corpora}) < len(corpora):
        raise UserError("two corpora have the same id. Give each its own.")
    config = validate_settings(options.get("config", dict, {}))
    if settled := [key for key in _SET_BY_THE_JOB if key in config]:
        raise UserError(f"options.config has {settled[0]}, which the job's other keys settle. Leave it out.")
    from_nothing = options.values.get("parent_model_name", "-") in (None, "")
    return Job(
        file=name,
        engine_id=job.get("engineId", str, ""),
        build_id=job.get("buildId", str, ""),
        languages=(flores.resolve(job.get("sourceLanguage", str)), flores.resolve(job.get("targetLanguage", str))),
        corpora=corpora,
        use_key_terms=options.get("use_key_terms", bool, True),
        seed=KEYS["seed"].check(options.get("seed", int, 1234)),
        parent="" if from_nothing else _model(options.get("parent_model_name", str, DEFAULT_PARENT), folder),
        notes=options.choice("notes", ("keep", "translate", "drop"), "keep"),
        styles=options.choice("character_styles", ("drop", "keep"), "drop"),
        config=config,
    )


def _corpus(corpus: _Object, number: int, folder: epath.Path) -> Corpus:
    sources, targets = (
        tuple(_file(file, folder) for file in corpus.objects(key, "location format textId vref", []))
        for key in ("sourceFiles", "targetFiles")
    )
    name = corpus.get("id", str, f"corpus{number}")
    if len({file.format == "text" for file in (*sources, *targets[:1])}) > 1:
        raise UserError(f"the corpus {name} has both text files and scripture. Give each kind a corpus of its own.")
    return Corpus(name, sources, targets, _selection(corpus, "trainOn"), _selection(corpus, "pretranslate"))


def _file(file: _Object, folder: epath.Path) -> File:
    kind, vref = file.choice("format", ("paratext", "text", "vref")), file.values.get("vref")
    if isinstance(vref, list) and all(map(is_text, vref)):
        vref = tuple(vref)
    else:
        vref = (vref := file.get("vref", str, "")) and _beside(vref, folder)
    return File(
        _beside(url_secrets.redact(file.get("location", str)), folder),
        kind,
        file.get("textId", str, "" if kind != "text" else None),
        vref,
    )


def _selection(corpus: _Object, lead: str) -> Selection:
    texts: dict[str, frozenset[int]] = {}
    for book, listed in corpus.get(f"{lead}Chapters", dict, {}).items():
        items = listed if isinstance(listed, list) else [] if listed is None else [listed]
        texts[book.strip()] = frozenset(
            number for item in items for number in _chapters(item, f"{lead}Chapters.{book}")
        )
    for text_id in corpus.get(f"{lead}TextIds", list, []):
        if not is_text(text_id) and type(text_id) is not int:
            raise UserError(f"{lead}TextIds has {text_id!r:.60}, but it takes a list of texts.")
        texts[str(text_id).strip()] = frozenset()
    return Selection(corpus.get(f"{lead}All", bool, False), texts)


def _chapters(item: Any, place: str) -> range:
    parts = re.fullmatch(r"\s*(\d{1,3})\s*(?:[-–]\s*(\d{1,3})\s*)?", str(item))
    if not (parts and 0 < int(parts[1]) <= int(parts[2] or parts[1])):
        raise UserError(f'{place} has {item!r:.60}, but it takes a list of chapters, as in [1, 2, "5-9"].')
    return range(int(parts[1]), int(parts[2] or parts[1]) + 1)


def _beside(name: str, folder: epath.Path) -> str:
    """A job that was written on Windows works elsewhere."""
    return name if "://" in name else os.fspath(folder / paths.path(name.replace("\\", "/")))


def _model(name: str, folder: epath.Path) -> str:
    """Serval names a model on the hub with no prefix."""
    bare = name.removeprefix(PREFIX)
    if paths.path(local := _beside(bare, folder)).exists():
        is_imported = name != bare or reading.is_json_with(paths.path(local) / "config.json", "model_type")
        return PREFIX * is_imported + os.fspath(paths.absolute(paths.path(local)))
    return PREFIX + bare if name != bare or re.fullmatch(r"\w[\w.-]*/\w[\w.@-]*", bare) else local

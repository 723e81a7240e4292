"""Reads and checks the job file, which has Serval's names."""

import dataclasses
import os
import re
from collections.abc import Mapping
from typing import Any

from etils import epath

from nmt_jax.checkpoints.pretrained import PREFIX
from nmt_jax.config.keys import Settings
from nmt_jax.config.loading import validate_settings
from nmt_jax.config.schema import find_key
from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading, url_secrets
from nmt_jax.records import is_text
from nmt_jax.scripture import flores, serval_options
from nmt_jax.scripture.job_json import JsonObject, read_values

DEFAULT_PARENT = "hf:facebook/nllb-200-distilled-600M"
MAX_HELD_OUT = 250  # Unless the job sets data.held_out.
_SET_BY_THE_JOB = ("data.train", "data.dev", "data.task", "data.source_lang", "data.target_lang", "init.model")

_JOB_KEYS = ("corpora", "engineId", "buildId", "sourceLanguage", "targetLanguage", "options")
_OPTION_KEYS = ("use_key_terms", "seed", "parent_model_name", "config", "notes", "character_styles")
_SELECTION_KEYS = [
    prefix + suffix for prefix in ("trainOn", "pretranslate") for suffix in ("All", "TextIds", "Chapters")
]
_CORPUS_KEYS = ("sourceFiles", "targetFiles", "id", *_SELECTION_KEYS, "trialTextIds", "trialChapters")
_FILE_KEYS = ("location", "format", "textId", "vref")


@dataclasses.dataclass(frozen=True)
class CorpusFile:
    """A Paratext project, an eBible extract or a text file."""

    location: str
    format: str
    text_id: str  # Of a text file.
    vref: str | tuple[str, ...]  # Of an extract: each line's verse, or a file that lists them.


@dataclasses.dataclass(frozen=True)
class Selection:
    """The texts or books, and their chapters, that a job trains on or drafts."""

    everything: bool
    texts: Mapping[str, frozenset[int]]  # The chapters of each. With none, it is the whole text.

    def has(self, text_id: str, chapter: int) -> bool:
        return self.everything or (text_id in self.texts and chapter in (self.texts[text_id] or (chapter,)))


@dataclasses.dataclass(frozen=True)
class Corpus:
    """Sources and a target that are paired, with what is selected of them."""

    id: str
    sources: tuple[CorpusFile, ...]
    targets: tuple[CorpusFile, ...]
    train: Selection
    pretranslate: Selection
    trial: Selection  # It is not trained on, and its draft is only shown beside the target.


@dataclasses.dataclass(frozen=True)
class Job:
    """A job file, checked, with its paths and its languages resolved."""

    file: str
    engine_id: str
    build_id: str
    languages: tuple[str, str]  # In the form of FLORES-200.
    corpora: tuple[Corpus, ...]
    use_key_terms: bool
    seed: int
    parent: str  # A MODEL, or "" to train from nothing.
    notes: str  # "keep", "translate" or "drop".
    styles: str  # "keep" or "drop".
    trains: bool  # If not, the parent drafts as it is.
    lists_alignments: bool  # In the pretranslated rows.
    settings: Settings  # The job's layer of the run's config: `options.config`, the seed and the parent.
    # The keys of `options.config` that the job itself acts on.
    max_held_out: int
    devices: tuple[str, ...]
    prefix: str | None  # None is the model's own.
    beam: int | None  # Likewise.


def read_job(name: str, overrides: Settings | None = None) -> Job:
    """Reads the job file `name`, with `overrides` over its config keys. Raises UserError for any mistake in it."""
    values = read_values(name)
    try:
        return parse_job(name, values, paths.absolute(paths.path(name)).parent, overrides)
    except UserError as error:
        raise UserError(f"{name}: {error}") from None


def parse_job(name: str, values: Any, folder: epath.Path, overrides: Settings | None = None) -> Job:
    """Checks what a job file holds. Its paths are relative to `folder`."""
    job = JsonObject(values, "", _JOB_KEYS)
    options = job.child("options", (*_OPTION_KEYS, *serval_options.KEYS))
    listed = job.objects("corpora", _CORPUS_KEYS)
    corpora = tuple(_parse_corpus(corpus, number, folder) for number, corpus in enumerate(listed, 1))
    if len({corpus.id for corpus in corpora}) < len(corpora):
        raise UserError("two corpora have the same id. Give each its own.")
    serval = serval_options.read(options)
    config = {**validate_settings(options.get("config", dict, {})), **(overrides or {})}
    if reserved := [key for key in _SET_BY_THE_JOB if key in config]:
        raise UserError(f"{reserved[0]} cannot be set, for the job's projects and its parent settle it. Leave it out.")
    config = serval.under(config)
    from_scratch = options.values.get("parent_model_name", "-") in (None, "")
    parent = "" if from_scratch else resolve_model(options.get("parent_model_name", str, DEFAULT_PARENT), folder)
    seed = find_key("seed").check(options.get("seed", int, 1234))
    settings = {"seed": seed, "train.metrics": ("chrf", "bleu"), **config}
    if parent:
        settings["init.model"] = parent
    return Job(
        file=name,
        engine_id=job.get("engineId", str, ""),
        build_id=job.get("buildId", str, ""),
        languages=(flores.resolve(job.get("sourceLanguage", str)), flores.resolve(job.get("targetLanguage", str))),
        corpora=corpora,
        use_key_terms=options.get("use_key_terms", bool, True),
        seed=seed,
        parent=parent,
        notes=options.choice("notes", ("keep", "translate", "drop"), "keep"),
        styles=options.choice("character_styles", ("drop", "keep"), "drop"),
        trains=serval.trains,
        lists_alignments=serval.lists_alignments,
        settings=settings,
        max_held_out=config.get("data.held_out", MAX_HELD_OUT),
        devices=config.get("mesh.devices", ()),
        prefix=config.get("data.prefix"),
        beam=config.get("decode.beam"),
    )


def _parse_corpus(corpus: JsonObject, number: int, folder: epath.Path) -> Corpus:
    sources, targets = (
        tuple(_parse_file(file, folder) for file in corpus.objects(key, _FILE_KEYS, []))
        for key in ("sourceFiles", "targetFiles")
    )
    selections = (_parse_selection(corpus, prefix) for prefix in ("trainOn", "pretranslate", "trial"))
    return Corpus(corpus.get("id", str, f"corpus{number}"), sources, targets, *selections)


def _parse_file(file: JsonObject, folder: epath.Path) -> CorpusFile:
    if re.search(r"[\b\f\n\r\t]", location := file.get("location", str)):
        raise UserError(f"the location {location!r:.80} has a \\ that JSON reads as an escape. Write each \\ as /.")
    kind, vref = file.choice("format", ("paratext", "text", "vref")), file.values.get("vref")
    if isinstance(vref, list) and all(map(is_text, vref)):
        vref = tuple(vref)
    else:
        vref_file = file.get("vref", str, "")
        vref = resolve_path(vref_file, folder) if vref_file else ""
    return CorpusFile(
        resolve_path(url_secrets.redact(location), folder),
        kind,
        file.get("textId", str, "" if kind != "text" else None),
        vref,
    )


def _parse_selection(corpus: JsonObject, prefix: str) -> Selection:
    texts: dict[str, frozenset[int]] = {}
    for book, listed in corpus.get(f"{prefix}Chapters", dict, {}).items():
        items = [] if listed is None else listed
        if not isinstance(items, list):
            items = [items]
        texts[book.strip()] = frozenset(
            number for item in items for number in _parse_chapters(item, f"{prefix}Chapters.{book}")
        )
    for text_id in corpus.get(f"{prefix}TextIds", list, []):
        if not is_text(text_id) and type(text_id) is not int:
            raise UserError(f"{prefix}TextIds has {text_id!r:.60}, but it takes a list of texts.")
        texts[str(text_id).strip()] = frozenset()
    return Selection(corpus.get(f"{prefix}All", bool, False), texts)


def _parse_chapters(item: Any, place: str) -> range:
    parts = re.fullmatch(r"\s*(\d{1,3})\s*(?:[-–]\s*(\d{1,3})\s*)?", str(item))
    if not (parts and 0 < int(parts[1]) <= int(parts[2] or parts[1])):
        raise UserError(f'{place} has {item!r:.60}, but it takes a list of chapters, as in [1, 2, "5-9"].')
    return range(int(parts[1]), int(parts[2] or parts[1]) + 1)


def resolve_path(name: str, folder: epath.Path) -> str:
    """Returns the path `name` as seen from `folder`. Backslashes count as slashes, so a job from Windows works."""
    return name if "://" in name else os.fspath(folder / paths.path(name.replace("\\", "/")))


def resolve_model(name: str, folder: epath.Path) -> str:
    """Returns the MODEL that `name` stands for. Serval names a model on the hub with no `hf:`."""
    bare = name.removeprefix(PREFIX)
    if paths.path(local := resolve_path(bare, folder)).exists():
        is_imported = name != bare or reading.is_json_with(paths.path(local) / "config.json", "model_type")
        path = os.fspath(paths.absolute(paths.path(local)))
        return PREFIX + path if is_imported else path
    is_on_hub = name != bare or re.fullmatch(r"\w[\w.-]*/\w[\w.@-]*", bare)
    return PREFIX + bare if is_on_hub else local

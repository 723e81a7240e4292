"""Readers of parallel text, one file a format."""

import dataclasses
import logging
import re
import zipfile
from collections.abc import Callable, Iterator

from nmt_jax.corpora import fields, po, wmt, xliff, xml
from nmt_jax.corpora.aligned import Aligned
from nmt_jax.corpora.base import PAIR_LAYOUT, Corpus, ReadOptions, Record, RecordLayout
from nmt_jax.corpora.fields.labels import with_checked_labels
from nmt_jax.corpora.files import check_parts, format_suffix, is_several_files, split_files
from nmt_jax.corpora.jsonl import JsonLines
from nmt_jax.corpora.parquet import Parquet
from nmt_jax.corpora.python_rows import SAVED_LIST, RowGenerator, corpus_names, generated_records
from nmt_jax.corpora.ranges import Ranges
from nmt_jax.corpora.spec import PROBLEM_PREFIX, CorpusSpec, is_direction
from nmt_jax.corpora.tfds import PREFIX, Tfds
from nmt_jax.corpora.tmx import Tmx
from nmt_jax.corpora.tsv import Csv, Tsv
from nmt_jax.corpora.workbook import Workbook
from nmt_jax.errors import UserError
from nmt_jax.io import paths, pipes, reading
from nmt_jax.text import languages

__all__ = [
    "PAIR_LAYOUT",
    "PROBLEM_PREFIX",
    "Corpus",
    "CorpusSpec",
    "ReadOptions",
    "Record",
    "RecordLayout",
    "RowGenerator",
    "corpus_names",
    "generated_records",
    "is_direction",
    "is_several_files",
    "is_translation_memory",
    "named_languages",
    "open_corpus",
    "read_languages",
    "read_pairs",
    "read_records",
    "split_direction",
    "split_files",
    "stated_languages",
    "with_checked_labels",
]

log = logging.getLogger(__name__)

_TAG = r"[A-Za-z]{2,3}(?:[-_][A-Za-z\d]{2,8})*(?:@[A-Za-z]+)?"
_FORMATS: dict[str, Callable[[str, ReadOptions], Corpus]] = {
    ".tsv": Tsv,
    ".tab": Tsv,
    ".txt": Tsv,
    ".csv": Csv,
    ".xlsx": Workbook,
    ".xlsm": Workbook,
    ".parquet": Parquet,
    ".jsonl": JsonLines,
    ".ndjson": JsonLines,
    ".json": JsonLines,
    ".tmx": Tmx,
    ".pairs": SAVED_LIST.read_pairs,  # type: ignore[dict-item]
    **dict.fromkeys(xliff.SUFFIXES, xliff.Xliff),
    **dict.fromkeys(po.SUFFIXES, po.Po),
}
_BY_ROOT: dict[str, Callable[[str, ReadOptions], Corpus]] = {"tmx": Tmx, "xliff": xliff.Xliff, "dataset": wmt.WmtXml}
_MEMORIES = (".tmx", *xliff.SUFFIXES, *po.SUFFIXES)


def open_corpus(name: str, options: ReadOptions) -> Corpus:
    """Opens `SOURCE,TARGET`, `SOURCE,REF1,REF2`, `tfds:NAME:SPLIT`, or one file whose suffix names its format.

    Aligned files may be followed by further streams, each as `,ROLE=FILE`.
    """
    if name.startswith(PREFIX):
        return Tfds(name, options)
    if is_several_files(name):
        return _open_several(name, options)
    if _is_project(name):
        raise UserError(f"{name} is a Paratext project, which has one language. Give two, as SOURCE,TARGET.")
    name = reading.with_only_member(name)
    suffix = format_suffix(name)
    with pipes.previewing():
        reader = _BY_ROOT.get(xml.root_of(name)) if suffix == ".xml" else _FORMATS.get(suffix)
    if reader:
        return reader(name, options)
    other_tasks = "" if options.is_glossary else " If this is not for translation, set data.task."
    with reading.open_bytes(name):  # A file that cannot be opened has a better message.
        raise UserError(
            f"{name}: its suffix names no corpus format. Give two line-aligned or SGML files as SOURCE,TARGET, "
            f"or WMT's .xml, or one file that ends in {', '.join(_FORMATS)}.{other_tasks}"
        )


def _open_several(name: str, options: ReadOptions) -> Corpus:
    check_parts(name)
    files, further_streams = split_files(name)
    suffixes = {paths.plain_name(file).suffix for file in files}
    if len(files) == 1:
        raise UserError(f"{name}: {min(further_streams)} goes with line-aligned files. Give SOURCE,TARGET before it.")
    if suffixes <= _FORMATS.keys() - {".txt", ".tab"}:
        remedy = "Give one file." if options.is_glossary else "Give one file, or, to train on several, repeat --train."
        raise UserError(f"{name}: a comma joins the two sides of one corpus. {remedy}")
    are_projects = [_is_project(file) for file in files]
    if any(are_projects):
        if len(files) > 2 or further_streams:
            raise UserError(f"{name}: a Paratext project goes with one other side. Give SOURCE,TARGET alone.")
        from nmt_jax.corpora.verses.pairs import Verses

        return Verses(files, are_projects, options)
    named, reverse = named_languages(name), (options.target_lang, options.source_lang)
    if named and all(map(languages.same, named, reverse)) and not languages.same(*named):
        log.warning("%s looks reversed: the source is %s and the target %s.", name, *reversed(reverse))
    if further_streams:
        return Aligned(files, options, further_streams)
    return wmt.Sgml(files, options) if suffixes <= set(wmt.SGML) else Ranges(Aligned(files, options))


def is_translation_memory(name: str) -> bool:
    name = split_direction(name)[1]
    return paths.plain_name(name.lower().removesuffix(".zip")).suffix in _MEMORIES


def stated_languages(name: str, options: ReadOptions) -> tuple[str, ...]:
    """Those in which a TMX, XLIFF or PO file is read. One that it does not state is ""."""
    corpus = open_corpus(name, options)
    with pipes.previewing():
        codes = corpus.languages() if isinstance(corpus, Tmx | xliff.Xliff | po.Po) else ("", "")
    return tuple(languages.standardize(code) if languages.primary(code) else "" for code in codes)


def _is_project(name: str) -> bool:
    if paths.plain_name(name).suffix in (".usfm", ".sfm"):
        raise UserError(f"{name} is a book of USFM. Give the folder of its Paratext project, which has Settings.xml.")
    if paths.plain_name(name).suffix in (".zip", ".p8z") and not paths.split_member(name)[1]:
        with reading.open_archive(name) as stream:
            names = zipfile.ZipFile(stream).namelist()
    else:
        is_folder = not paths.is_url(name) and paths.path(name).is_dir()
        names = [file.name for file in paths.path(name).iterdir()] if is_folder else []
    return any(file.lower().endswith(("settings.xml", ".ssf")) for file in names)


def split_direction(name: str) -> tuple[tuple[str, ...], str]:
    """The languages of `en:de:CORPUS`, if it states any, and the corpus."""
    parts = re.fullmatch(rf"({_TAG}):({_TAG}):(.+)", name)
    return ((parts[1], parts[2]), parts[3]) if parts else ((), name)


def named_languages(name: str) -> tuple[str, ...]:
    """The languages of a corpus that is named like `a.en,a.de` or `en:de:a.tsv`, or nothing."""
    if stated := split_direction(name)[0]:
        return stated
    codes = tuple(paths.plain_name(file).suffix[1:] for file in split_files(name)[0][:2])
    return codes if len(set(codes)) == 2 and all(map(languages.primary, codes)) else ()


def read_pairs(spec: CorpusSpec) -> Corpus:
    return open_corpus(spec.location, spec.options)


def read_languages(spec: CorpusSpec) -> tuple[str, ...]:
    return stated_languages(spec.location, spec.options)


def read_records(spec: CorpusSpec, layout: RecordLayout) -> Iterator[Record]:
    if spec.location.endswith(".pairs") and SAVED_LIST.read_records:
        return SAVED_LIST.read_records(spec.location, spec.options, layout)
    task = {"lines": "language_model", "table": "classification", "conll": "tagging"}[layout.plain_file]
    return fields.read_records(spec.location, dataclasses.replace(spec.options, task=task))

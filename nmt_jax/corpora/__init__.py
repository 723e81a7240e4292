"""Readers of parallel text, one file a format."""

import logging
import re
import zipfile
from collections.abc import Callable

from nmt_jax import languages, streams
from nmt_jax.corpora import po, wmt, xliff, xml
from nmt_jax.corpora.aligned import Aligned
from nmt_jax.corpora.base import Corpus, ReadOptions
from nmt_jax.corpora.jsonl import JsonLines
from nmt_jax.corpora.parquet import Parquet
from nmt_jax.corpora.ranges import Ranges
from nmt_jax.corpora.sheets import Workbook
from nmt_jax.corpora.tfds import PREFIX, Tfds
from nmt_jax.corpora.tmx import Tmx
from nmt_jax.corpora.tsv import Csv, Tsv
from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading

__all__ = [
    "Corpus",
    "ReadOptions",
    "is_memory",
    "is_several_files",
    "named_languages",
    "open_corpus",
    "split_direction",
    "stated_languages",
]

log = logging.getLogger(__name__)

_TAG = r"[A-Za-z]{2,3}(?:[-_][A-Za-z\d]{2,8})*"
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
        plain, others = streams.split_roles(name)
        parts = [part.strip() for part in plain.split(",")]
        if not all([*parts, *others.values()]):
            raise UserError(f"{name!r} has an empty file name. Write SOURCE,TARGET with no space after the comma.")
        if len(parts) == 1:
            raise UserError(f"{name}: {min(others)} goes with line-aligned files. Give SOURCE,TARGET before it.")
        if all(paths.plain_name(part).suffix in _FORMATS.keys() - {".txt", ".tab"} for part in parts):
            raise UserError(f"{name}: a comma joins the two sides of one corpus. For several corpora, repeat --train.")
        if any(projects := list(map(_is_project, parts))):
            if len(parts) > 2 or others:
                raise UserError(f"{name}: a Paratext project goes with one other side. Give SOURCE,TARGET alone.")
            from nmt_jax.corpora.verses.pairs import Verses

            return Verses(parts, projects, options)
        named, wanted = named_languages(name), (options.target_lang, options.source_lang)
        if named and all(map(languages.same, named, wanted)) and not languages.same(*named):
            log.warning("%s looks reversed: the source is %s and the target %s.", name, *reversed(wanted))
        if not others and all(paths.plain_name(part).suffix in wmt.SGML for part in parts):
            return wmt.Sgml(parts, options)
        return Aligned(parts, options, others) if others else Ranges(Aligned(parts, options))
    if _is_project(name):
        raise UserError(f"{name} is a Paratext project, which has one language. Give two, as SOURCE,TARGET.")
    suffix = paths.plain_name(name := reading.with_only_member(name)).suffix
    if reader := _BY_ROOT.get(xml.root_of(name)) if suffix == ".xml" else _FORMATS.get(suffix):
        return reader(name, options)
    with reading.open_bytes(name):
        raise UserError(
            f"{name}: its suffix names no corpus format. Give two line-aligned or SGML files as SOURCE,TARGET, "
            f"or WMT's .xml, or one file that ends in {', '.join(_FORMATS)}. "
            "If this is not for translation, set data.task."
        )


def is_memory(name: str) -> bool:
    name = split_direction(name)[1]
    return paths.plain_name(name.lower().removesuffix(".zip")).suffix in _MEMORIES


def stated_languages(name: str, options: ReadOptions) -> tuple[str, ...]:
    """Those in which a TMX, XLIFF or PO file is read. One that it does not state is ""."""
    corpus = open_corpus(name, options)
    found = corpus.languages() if isinstance(corpus, Tmx | xliff.Xliff | po.Po) else ("", "")
    return tuple(languages.standard(code) if languages.primary(code) else "" for code in found)


def _is_project(name: str) -> bool:
    if paths.plain_name(name).suffix in (".usfm", ".sfm"):
        raise UserError(f"{name} is a book of USFM. Give the folder of its Paratext project, which has Settings.xml.")
    if paths.plain_name(name).suffix in (".zip", ".p8z") and not paths.split_member(name)[1]:
        with reading.open_archive(name) as stream:
            names = zipfile.ZipFile(stream).namelist()
    else:
        is_folder = not paths.is_url(name) and paths.path(name).is_dir()
        names = [file.name for file in paths.path(name).iterdir()] if is_folder else []
    return any(own.lower().endswith(("settings.xml", ".ssf")) for own in names)


def is_several_files(name: str) -> bool:
    return "," in name and (paths.is_url(name) or not paths.path(name).exists())


def split_direction(name: str) -> tuple[tuple[str, ...], str]:
    """The languages of `en:de:CORPUS`, if it states any, and the corpus."""
    parts = re.fullmatch(rf"({_TAG}):({_TAG}):(.+)", name)
    return ((parts[1], parts[2]), parts[3]) if parts else ((), name)


def named_languages(name: str) -> tuple[str, ...]:
    """The languages of a corpus that is named like `a.en,a.de` or `en:de:a.tsv`, or nothing."""
    if stated := split_direction(name)[0]:
        return stated
    codes = tuple(paths.plain_name(part.strip()).suffix[1:] for part in streams.split_roles(name)[0].split(",")[:2])
    return codes if len(set(codes)) == 2 and all(map(languages.primary, codes)) else ()

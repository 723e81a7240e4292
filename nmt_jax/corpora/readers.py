"""Picks the reader for a `CorpusSpec`."""

import contextlib
import dataclasses
import functools
import logging
import zipfile
from collections.abc import Callable, Iterable, Iterator, Sequence

from nmt_jax.corpora import aligned, file_sets, formats, plain_text, python_rows, tfds, wmt
from nmt_jax.corpora.base import Corpus, Record, RecordLayout
from nmt_jax.corpora.language_codes import language_arguments
from nmt_jax.corpora.spec import CorpusSpec
from nmt_jax.errors import OtherLanguage, UserError, argument
from nmt_jax.io import paths, pipes, reading
from nmt_jax.records import Example
from nmt_jax.text import languages

log = logging.getLogger(__name__)

_SUFFIXES_OF_ONE_SIDE = (".txt", ".tab")  # These may hold a table of pairs, or just one side's lines.


@dataclasses.dataclass(frozen=True)
class _Rereading:
    """A `Corpus` that calls its reader afresh for each pass."""

    read: Callable[[], Iterable[Example]]

    def __iter__(self) -> Iterator[Example]:
        return iter(self.read())


def read_pairs(spec: CorpusSpec) -> Corpus:
    """Opens files or a `tfds:` split as sentence pairs. Problems and prepared folders belong to the layers above."""
    if spec.is_tfds:
        return _Rereading(functools.partial(tfds.read_pairs, spec.location, spec.options))
    if spec.is_file_set:
        return _Rereading(functools.partial(_read_file_set, spec, *_expand(spec)))
    if spec.is_several_files:
        return _Rereading(_reader_of_several_files(spec))
    if is_paratext_project(spec.location):
        raise UserError(f"{spec.location} is a Paratext project, which has one language. Give two, as SOURCE,TARGET.")
    name = reading.with_only_member(spec.location)
    if file_format := formats.detect(name):
        return _Rereading(functools.partial(file_format.read_pairs, name, spec.options))
    with reading.open_bytes(name):  # A file that cannot be opened has a better message.
        raise _unknown_format_error(name, spec.options.is_glossary)


def read_records(spec: CorpusSpec, layout: RecordLayout) -> Iterator[Record]:
    """Streams the fields that a task other than translation asks for."""
    if spec.is_tfds:
        return tfds.read_records(spec.location, spec.options, layout)
    if spec.is_file_set:
        parts, left_out = _expand(spec)
        _log_file_set(spec, len(parts), left_out, "of no corpus format")
        return (record for part in parts for record in read_records(part, layout))
    if spec.is_several_files:
        return _aligned_records(spec, layout)
    name = reading.with_only_member(spec.location)
    file_format = formats.for_suffix(formats.suffix_of(name))
    if file_format and file_format.read_records:
        return file_format.read_records(name, spec.options, layout)
    return plain_text.read_records(name, spec.options, layout)


def read_languages(spec: CorpusSpec) -> tuple[str, ...]:
    """Returns the source and target language in which a translation memory is read, with "" for one not stated."""
    if spec.is_file_set:
        return _languages_of_file_set(spec, _expand(spec)[0])
    if spec.is_tfds or spec.is_several_files:
        return "", ""
    name = reading.with_only_member(spec.location)
    file_format = formats.detect(name)
    if not (file_format and file_format.read_languages):
        return "", ""
    with pipes.previewing():
        codes = file_format.read_languages(name, spec.options)
    return tuple(languages.standardize(code) if languages.primary(code) else "" for code in codes)


def _expand(spec: CorpusSpec) -> tuple[Sequence[CorpusSpec], Sequence[str]]:
    parts, left_out = spec.expand()
    if not parts:
        remedy = "Check the name."
        if left_out:
            remedy = f"For line-aligned files, give {language_arguments()}, or a glob for each side: 'a/*.en,a/*.de'."
        raise UserError(f"{spec.location} has no file of a corpus format. {remedy}")
    return parts, left_out


def _read_file_set(spec: CorpusSpec, parts: Sequence[CorpusSpec], left_out: Sequence[str]) -> Iterator[Example]:
    """Yields the examples of each corpus of a folder or a glob, but for those in other languages."""
    wanted = [language for language in (spec.options.source_lang, spec.options.target_lang) if language]
    by_location = {part.location: part for part in parts}
    if len(wanted) < 2:
        _languages_of_file_set(spec, parts)
        chosen = list(by_location)
    else:
        chosen = file_sets.for_direction(spec.location, list(by_location), spec.options)
    others = sorted(by_location.keys() - set(chosen))
    for part in map(by_location.__getitem__, chosen):
        try:
            yield from read_pairs(part)
        except OtherLanguage:
            others.append(part.location)
    if len(others) == len(parts):
        raise UserError(f"{spec.location} has no file for {' and '.join(wanted)}. Correct {language_arguments()}.")
    _log_file_set(spec, len(parts) - len(others), left_out, "of no corpus format")
    _log_file_set(spec, 0, others, "for other languages")


def _log_file_set(spec: CorpusSpec, read: int, left_out: Sequence[str], reason: str) -> None:
    if read:
        log.info("%s: reading %d file(s) or pairs of files.", spec.location, read)
    if left_out:
        log.info("%s: left out %d file(s) %s; the first is %s.", spec.location, len(left_out), reason, left_out[0])


def _languages_of_file_set(spec: CorpusSpec, parts: Sequence[CorpusSpec]) -> tuple[str, ...]:
    """Returns the languages that the files state, and refuses files that would mix several."""
    common = ["", ""]
    for part in parts:
        with contextlib.suppress(OtherLanguage):
            for side, language in enumerate(read_languages(part)):
                if languages.differ(language, common[side]):
                    raise UserError(
                        f"{spec.location} has files for both {common[side]} and {language}. "
                        f"Choose with {language_arguments()}."
                    )
                common[side] = common[side] or language
    return tuple(common)


def _unknown_format_error(name: str, is_glossary: bool) -> UserError:
    users_formats = [file_format for file_format in formats.FORMATS if file_format is not python_rows.SAVED_LIST]
    suffixes = ", ".join(suffix for file_format in users_formats for suffix in file_format.suffixes)
    other_tasks = "" if is_glossary else " If this is not for translation, set data.task."
    return UserError(
        f"{name}: its suffix names no corpus format. Give two line-aligned or SGML files as SOURCE,TARGET, "
        f"or WMT's .xml, or one file that ends in {suffixes}.{other_tasks}"
    )


def _reader_of_several_files(spec: CorpusSpec) -> Callable[[], Iterable[Example]]:
    """Returns the reader of `SOURCE,TARGET`: two Paratext projects, WMT's SGML, or line-aligned files."""
    spec.check_files_exist()
    name, files, options = spec.location, spec.files, spec.options
    if len(files) == 1:
        raise UserError(f"{name}: {min(spec.stream_files)} goes with line-aligned files. Give SOURCE,TARGET before it.")
    suffixes = {paths.plain_name(file).suffix for file in files}
    if all(formats.for_suffix(suffix) and suffix not in _SUFFIXES_OF_ONE_SIDE for suffix in suffixes):
        remedy = "Give one file." if options.is_glossary else _one_corpus_remedy()
        raise UserError(f"{name}: a comma joins the two sides of one corpus. {remedy}")

    are_projects = [is_paratext_project(file) for file in files]
    if any(are_projects):
        if len(spec.all_files) > 2:
            raise UserError(f"{name}: a Paratext project goes with one other side. Give SOURCE,TARGET alone.")
        from nmt_jax.corpora.verses import paratext  # It needs an extra.

        return functools.partial(paratext.read_pairs, files, are_projects, options)

    _warn_if_reversed(spec)
    if spec.stream_files:
        return functools.partial(aligned.read_aligned, files, options, spec.stream_files)
    if suffixes <= set(wmt.SGML_SUFFIXES):
        return functools.partial(wmt.read_sgml_pairs, files, options)
    return lambda: aligned.join_verse_ranges(aligned.read_aligned(files, options, {}))


def _aligned_records(spec: CorpusSpec, layout: RecordLayout) -> Iterator[Record]:
    """Reads each field from a line-aligned file of its own."""
    spec.check_files_exist()
    if max(layout.field_counts) == 1:
        raise UserError(f"{spec.location}: this task reads one file. {_one_corpus_remedy()}")
    if len(spec.files) > max(layout.field_counts):
        raise UserError(f"{spec.location}: give the file of texts, then a comma, then the file of labels or tags.")
    rows = aligned.read_aligned(spec.files, spec.options, {})
    return (Record(list(row.streams.values()), row.file, row.line) for row in rows)


def _one_corpus_remedy() -> str:
    return f"Give one file. To train on several, give each to {argument('train')} separately."


def _warn_if_reversed(spec: CorpusSpec) -> None:
    """Warns if the files' suffixes name the requested languages in the opposite order."""
    named, source, target = spec.suffix_languages, spec.options.source_lang, spec.options.target_lang
    if named and all(map(languages.same, named, (target, source))) and not languages.same(*named):
        log.warning("%s looks reversed: the source is %s and the target %s.", spec.location, source, target)


def is_paratext_project(name: str) -> bool:
    """Whether `name` is a folder or a zip that holds Paratext's settings. A single book of USFM is refused."""
    suffix = paths.plain_name(name).suffix
    if suffix in (".usfm", ".sfm"):
        raise UserError(f"{name} is a book of USFM. Give the folder of its Paratext project, which has Settings.xml.")
    if suffix in (".zip", ".p8z") and not paths.split_member(name)[1]:
        with reading.open_archive(name) as stream:
            contents = zipfile.ZipFile(stream).namelist()
    elif not paths.is_url(name) and paths.path(name).is_dir():
        contents = [file.name for file in paths.path(name).iterdir()]
    else:
        return False
    return any(file.lower().endswith(("settings.xml", ".ssf")) for file in contents)

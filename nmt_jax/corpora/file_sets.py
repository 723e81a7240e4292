"""A CORPUS that is a folder or a glob, and so stands for several corpora."""

import collections
import fnmatch
import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nmt_jax.corpora import formats, language_codes, mo, po, python_rows
from nmt_jax.corpora.base import ReadOptions
from nmt_jax.errors import UserError
from nmt_jax.io import paths
from nmt_jax.text import languages

_MAX_FILES = 100_000
# A folder with one of these files is a single corpus: prepared data, or a Paratext project.
_SINGLE_CORPUS = re.compile(r"(?i)prepared\.json|vocab\.model|.*settings\.xml|.*\.ssf")
_SNIFFED_BYTES = 2**12
_NO_CORPUS = ("*.pot", "~$*", "package.json", "*config.json")  # Templates, Excel's lock files, and settings.
_LOCALE = re.compile(r"[a-z]{2}(?:[-_](?:[A-Z]{2}|[A-Z][a-z]{3}|\d{3}))*(?:@[a-z]+)?")  # Longer codes are words too.
_MSGID_LANGUAGE = "en"  # By gettext's convention.


class FileSet(NamedTuple):
    """The files of a folder or a glob."""

    corpora: list[tuple[str, ...]]  # Each is one file, or the line-aligned files of its sides.
    left_out: list[str]  # Those of no corpus format.


def is_file_set(name: str) -> bool:
    """Returns whether a name is a local folder that is no single corpus, or a glob that is no file's own name."""
    if "://" in name or paths.split_member(name)[1]:
        return False
    local = os.path.expanduser(name)  # noqa: PTH111 (unlike `Path`, these take any text)
    if os.path.isdir(local):  # noqa: PTH112
        return not any(_SINGLE_CORPUS.fullmatch(entry.name) for entry in Path(local).iterdir())
    return bool(re.search(r"[*?\[]", name)) and not os.path.lexists(local)


def expand(names: Sequence[str], source_lang: str = "", target_lang: str = "") -> FileSet:
    """Returns the corpora of a folder or a glob, or of one for each side, as in `*.en,*.de`.

    With both languages, files such as `news.en` and `news.de` in one folder are a corpus too.
    """
    if len(names) > 1:
        return FileSet(_pair_sides(names), [])
    files, corpora, left_out = files_of(names[0]), list[tuple[str, ...]](), []
    present, by_stem = set(files), collections.defaultdict[str, dict[str, str]](dict)
    for file in files:
        if _is_corpus(file, present):
            corpora.append((file,))
            continue
        stem, suffix = _split_name(file)
        if sides := [side for side in (source_lang, target_lang) if side and languages.same(suffix, side)]:
            by_stem[stem][sides[0]] = file
        else:
            left_out.append(file)
    for by_language in by_stem.values():
        if len(by_language) == 2:
            corpora.append((by_language[source_lang], by_language[target_lang]))
        else:
            left_out += by_language.values()
    return FileSet(sorted(corpora), sorted(left_out))


def for_direction(name: str, files: Sequence[str], options: ReadOptions) -> list[str]:
    """Returns those of a set's files that may be for the two languages, with the closest to the target's region first.

    It judges catalogues, which state one language at most, and tables. The readers of other formats know both.
    """
    wanted = options.source_lang, options.target_lang
    file_formats = {file: formats.for_suffix(paths.plain_name(file).suffix) for file in files}
    stated: dict[str, str] = {}  # The language of each catalogue that has one.
    named: dict[str, str] = {}  # What the path of a file that states none suggests.
    for file, file_format in file_formats.items():
        if file_format in (po.FORMAT, mo.FORMAT) and (language := _catalogue_language(file, options)):
            stated[file] = language
        elif file_format in (po.FORMAT, mo.FORMAT) or (file_format and not file_format.read_languages):
            named[file] = _language_in_name(file, options.source_lang)
    # A name such as `it.tsv` counts only where another file is named for the target.
    is_named_by_language = any(languages.same(code, wanted[1]) for code in [*stated.values(), *named.values()])
    others = {file for file, code in named.items() if is_named_by_language and _is_neither(code, wanted)}
    codes = _catalogue_codes(name, set(stated.values()), *wanted)
    others |= {file for file, code in stated.items() if code not in codes}
    kept = [file for file in files if file not in others]
    return sorted(kept, key=lambda file: codes.index(stated[file]) if file in stated else 0)


def _catalogue_codes(name: str, available: set[str], source_lang: str, target_lang: str) -> list[str]:
    """Returns the languages of the catalogues to read, the closest first."""
    forward, backward = (language_codes.matching_codes(code, available) for code in (target_lang, source_lang))
    if languages.same_language(source_lang, target_lang):
        backward = [] if forward else backward
    elif forward and backward:  # Their msgids are in one language, so only one of the two has the pairs.
        if not any(languages.same(code, _MSGID_LANGUAGE) for code in (source_lang, target_lang)):
            raise UserError(
                f"{name} has catalogues for both {source_lang} and {target_lang}, and each pairs its language with "
                "that of its msgids. If those are in one of the two, give the catalogues of the other alone."
            )
        return forward if languages.same(source_lang, _MSGID_LANGUAGE) else backward
    elif languages.same(source_lang, _MSGID_LANGUAGE) and any(
        languages.differ(code, source_lang) for code in available
    ):
        backward = []  # Among other locales, an English catalogue only respells English msgids.
    related = sorted(code for code in available if not languages.differ(code, target_lang))
    return forward or backward + related


def _catalogue_language(file: str, options: ReadOptions) -> str:
    """Returns the language of a catalogue's header, or that of gettext's `LANGUAGE/LC_MESSAGES`, or ""."""
    folder = Path(file).parent
    in_path = folder.parent.name if folder.name == "LC_MESSAGES" and languages.primary(folder.parent.name) else ""
    if _is_neither(in_path, (options.source_lang, options.target_lang)):  # It need not be opened.
        return in_path
    reader = po if paths.plain_name(file).suffix in po.SUFFIXES else mo
    in_header = reader.read_languages(file, ReadOptions(encoding=options.encoding))[1]
    return in_header if languages.primary(in_header) else in_path


def _language_in_name(file: str, source_lang: str) -> str:
    """Returns the language in a path such as `cs.po`, `app.cs.po`, `en-cs.tsv` or `cs/app.po`, or ""."""
    last_part = paths.plain_name(file).stem.rpartition(".")[2]
    for candidate in (last_part, last_part.replace("_", "-").removeprefix(f"{source_lang}-"), Path(file).parent.name):
        if _LOCALE.fullmatch(candidate) and languages.primary(candidate):
            return candidate
    return ""


def _is_neither(code: str, wanted: Sequence[str]) -> bool:
    return all(languages.differ(code, language) for language in wanted)


def files_of(name: str) -> list[str]:
    """Returns the files, at any depth of a folder, in order. As in a shell, hidden ones are left out."""
    files: list[str] = []
    local = os.path.expanduser(name)  # noqa: PTH111
    for match in [local] if Path(local).is_dir() else glob.iglob(local, recursive=True):  # noqa: PTH207
        for file in _walk(match) if Path(match).is_dir() else [match]:
            files.append(file)
            if len(files) > _MAX_FILES:
                raise UserError(f"{name} has more than the limit of {_MAX_FILES:,} files. Give a part of it.")
    return sorted(set(files))


def _walk(folder: str) -> Iterator[str]:
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (os.fspath(Path(parent, name)) for name in names if not name.startswith("."))


def _is_corpus(file: str, present: set[str]) -> bool:
    name = paths.plain_name(file)
    if not Path(file).is_file() or any(fnmatch.fnmatch(name.name, pattern) for pattern in _NO_CORPUS):
        return False
    if name.suffix == ".mo" and f"{file[: -len('.mo')]}.po" in present:  # It has the same messages.
        return False
    if Path(file).suffix.lower() == ".txt":  # It may be a table of pairs, or a licence.
        with Path(file).open("rb") as stream:
            lines = stream.read(_SNIFFED_BYTES).splitlines()
        return 2 * sum(b"\t" in line.strip() for line in lines) > len(lines)
    return formats.detect(file) not in (None, python_rows.SAVED_LIST)


def _split_name(file: str) -> tuple[str, str]:
    """Returns a file's name before its suffix, and the suffix with no dot. That of a compression is neither."""
    name = Path(file).with_suffix("") if Path(file).suffix.lower() in paths.COMPRESSIONS else Path(file)
    return os.fspath(name.with_suffix("")), name.suffix[1:]


def _pair_sides(names: Sequence[str]) -> list[tuple[str, ...]]:
    """Pairs the files of each side by what their names do not share with the other files of that side."""
    sides = []
    for name in names:
        files = files_of(name)
        start = len(os.path.commonprefix(files))  # noqa: RUF071 (characters are meant)
        end = len(os.path.commonprefix([file[start:][::-1] for file in files]))  # noqa: RUF071
        sides.append({file[start : len(file) - end]: file for file in files})
    for name, side in zip(names[1:], sides[1:], strict=True):
        if side.keys() != sides[0].keys():
            raise UserError(
                f"{names[0]} has {len(sides[0])} file(s) and {name} has {len(side)}, and their names do not pair up. "
                "Give each side the same files, with names that differ only in the language."
            )
    return [tuple(side[key] for side in sides) for key in sides[0]]

"""A CORPUS that is a folder or a glob, and so stands for several corpora."""

import collections
import fnmatch
import glob
import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from nmt_jax.corpora import formats, python_rows
from nmt_jax.errors import UserError
from nmt_jax.io import paths
from nmt_jax.text import languages

_MAX_FILES = 100_000
# A folder with one of these files is a single corpus: prepared data, or a Paratext project.
_SINGLE_CORPUS = re.compile(r"(?i)prepared\.json|vocab\.model|.*settings\.xml|.*\.ssf")
_SNIFFED_BYTES = 2**12
_NO_CORPUS = ("*.pot", "~$*", "package.json", "*config.json")  # Templates, Excel's lock files, and settings.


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
    files, corpora, left_out = _files_of(names[0]), list[tuple[str, ...]](), []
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


def language_in_path(file: str) -> str:
    """Returns the language of a catalogue that lies in gettext's `LANGUAGE/LC_MESSAGES`, or ""."""
    folder = Path(file).parent
    return folder.parent.name if folder.name == "LC_MESSAGES" and languages.primary(folder.parent.name) else ""


def _files_of(name: str) -> list[str]:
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
        files = _files_of(name)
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

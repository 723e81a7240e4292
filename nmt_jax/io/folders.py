"""The safe writer of folders whose files belong together, such as an export or prepared data.

The new files are written to a staging folder, so a failure changes nothing. A new folder is then renamed into place,
and on Linux an old one that holds only our files is exchanged for it in one atomic call. Any other (a bucket, a mount
point, one with files of the user's) is updated file by file, while it lacks the manifests by which readers know it.
A kill in that moment leaves a folder that is refused, never a mix, and a journal lets the next attempt take it over.
"""

import contextlib
import ctypes
import os
import shutil
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path, PurePosixPath

from etils import epath

from nmt_jax.errors import UserError
from nmt_jax.io import paths, reading, writing

_JOURNAL = ".nmt-jax-replacing.json"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2  # From Linux's fcntl.h and fs.h.


@contextlib.contextmanager
def replacing_folder(folder: epath.Path, old_files: Collection[str], manifests: Sequence[str]) -> Iterator[epath.Path]:
    """Yields an empty local folder. If the block ends normally, the files in it replace `old_files` in `folder`.

    `old_files` are the paths, relative to `folder`, that we may have written there before. No other file is changed.
    `manifests` are those of them that mark the folder as whole.
    """
    folder = writing.destination(folder)
    try:
        with _staging_for(folder) as staging:
            yield epath.Path(staging)
            our_files = {name for name in (*old_files, *_journal_of(folder)) if (folder / name).exists()}
            new_files = set(files_in(epath.Path(staging)))
            if clashes := sorted(name for name in new_files - our_files if (folder / name).exists()):
                raise UserError(f"{folder / clashes[0]} is not from nmt-jax, and would be replaced. Move it away.")
            if paths.in_bucket(folder):
                _update_file_by_file(folder, epath.Path(staging), new_files, our_files, manifests)
                return
            with writing.signals_held():
                if not _try_swap(Path(folder), staging, our_files):
                    _update_file_by_file(folder, epath.Path(staging), new_files, our_files, manifests)
    except OSError as error:
        if any(map(writing.is_partial, Path(str(error.filename)).parts)):
            error.filename = os.fspath(folder)
        raise


def is_vacant(folder: epath.Path) -> bool:
    """Whether `folder` is missing or empty, or holds what an interrupted `replacing_folder` has left."""
    if not folder.is_dir():
        return not folder.exists()
    return (folder / _JOURNAL).exists() or all(writing.is_partial(entry.name) for entry in folder.iterdir())


def entries_of(folder: epath.Path) -> list[epath.Path]:
    """Lists `folder`, or returns [] if it is missing. In a bucket, `is_dir` would hide a network failure."""
    try:
        return list(folder.iterdir())
    except (FileNotFoundError, NotADirectoryError):
        return []


def files_in(folder: epath.Path) -> Iterator[str]:
    """The relative path of each file at any depth, but for unfinished output. A link to a folder counts as a file."""
    for entry in entries_of(folder):
        if writing.is_partial(entry.name):
            continue
        if entry.is_dir() and not _is_link(entry):
            yield from (f"{entry.name}/{name}" for name in files_in(entry))
        else:
            yield entry.name


def move_files(source: epath.Path, destination: epath.Path, names: Iterable[str]) -> None:
    """Moves the files at the relative paths `names`, in order. Each replaces its namesake whole."""
    for name in names:
        new, old = source / name, destination / name
        if not paths.in_bucket(old) and not _is_link(old):
            old.parent.mkdir(parents=True, exist_ok=True)
            if old.exists():
                writing.copy_permissions(Path(old), Path(new))
            if Path(old.parent).stat().st_dev == Path(new).stat().st_dev:
                Path(new).replace(old)
                continue
        with new.open("rb") as content, writing.replacing(old) as stream:
            shutil.copyfileobj(content, stream, 1 << 24)
        new.unlink()


def remove_files(folder: epath.Path, names: Iterable[str]) -> None:
    """Removes the files at the relative paths `names`, in order, and the subfolders that this leaves empty."""
    subfolders: set[PurePosixPath] = set()
    for name in names:
        (folder / name).unlink(missing_ok=True)
        subfolders.update(PurePosixPath(name).parents[:-1])
    for subfolder in () if paths.in_bucket(folder) else sorted(subfolders, reverse=True):
        with contextlib.suppress(OSError):  # It holds other files.
            Path(folder, subfolder).rmdir()


@contextlib.contextmanager
def _staging_for(folder: epath.Path) -> Iterator[Path]:
    """Yields an empty folder from which a rename reaches `folder`: beside it if possible, or else inside it."""
    if paths.in_bucket(folder):
        parent = Path(tempfile.gettempdir())
    elif folder.exists() and (os.path.ismount(folder) or not os.access(folder.parent, os.W_OK)):
        parent = Path(folder)
    else:
        parent = Path(folder.parent)
        parent.mkdir(parents=True, exist_ok=True)
    with writing.partial_in(parent) as staging:
        is_new = not (paths.in_bucket(folder) or folder.exists())
        staging.mkdir(0o777 if is_new else 0o700)
        yield staging


def _try_swap(folder: Path, staging: Path, our_files: Collection[str]) -> bool:
    """Puts `staging` in the place of `folder` in one step, and says whether that could be done."""
    if not folder.exists():
        staging.rename(folder)
        return True
    entries = list(folder.rglob("*"))
    our_entries = {folder / part for name in our_files for part in (PurePosixPath(name), *PurePosixPath(name).parents)}
    if sys.platform != "linux" or not our_entries.issuperset(entries) or any(map(Path.is_symlink, entries)):
        return False
    if staging.parent != folder.parent or Path.cwd().is_relative_to(folder):  # A shell would be left in the old one.
        return False
    for old in (folder, *entries):
        if (new := staging / old.relative_to(folder)).exists():
            writing.copy_permissions(old, new)
    exchange = getattr(ctypes.CDLL(None), "renameat2", None)  # NFS, and a C library from before 2018, lack it.
    arguments = _AT_FDCWD, os.fsencode(staging), _AT_FDCWD, os.fsencode(folder), _RENAME_EXCHANGE
    return exchange is not None and exchange(*arguments) == 0


def _update_file_by_file(
    folder: epath.Path, staging: epath.Path, new_files: set[str], our_files: set[str], manifests: Sequence[str]
) -> None:
    """Replaces the files one at a time. The manifests go first and return last, so no reader accepts a mix."""
    writing.write_json(folder / _JOURNAL, {"files": sorted(new_files | our_files)})
    move_files(staging, folder, sorted(new_files - our_files - set(manifests)))  # The old folder is still whole.
    for name in (name for name in manifests if name in our_files):
        if name in new_files and not paths.in_bucket(folder):
            writing.copy_permissions(Path(folder / name), Path(staging / name))
        (folder / name).unlink()
    remove_files(folder, sorted(our_files - new_files))
    move_files(staging, folder, sorted((new_files & our_files) - set(manifests)))
    move_files(staging, folder, [name for name in manifests if name in new_files])
    (folder / _JOURNAL).unlink()


def _journal_of(folder: epath.Path) -> list[str]:
    """Returns the files that an interrupted update had taken over."""
    if not (folder / _JOURNAL).exists():
        return []
    listed = set(reading.read_json(folder / _JOURNAL).get("files", ()))
    return [name for name in files_in(folder) if name in listed]  # So that no entry can lead out of the folder.


def _is_link(file: epath.Path) -> bool:
    return not paths.in_bucket(file) and Path(file).is_symlink()

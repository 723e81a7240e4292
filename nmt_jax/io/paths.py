"""Names of files as users give them: local paths, buckets, URLs, archive members and compression suffixes."""

import bz2
import gzip
import importlib.util
import lzma
import os
import sys
import urllib.parse
from collections.abc import Callable
from pathlib import PurePath
from typing import Any

from etils import epath

from nmt_jax.errors import UserError

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

PathLike = str | os.PathLike[str]

COMPRESSIONS: dict[str, Callable[..., Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zst": zstd.open,
    ".zstd": zstd.open,
}
ARCHIVES = (".zip", ".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_MAX_COMMAS = 16  # In the path of one file.


def path(name: str | epath.PathLike) -> epath.Path:
    """Returns a local or bucket path. It expands `~`, which a shell leaves alone after `=` or a comma."""
    if os.fspath(name).startswith("gs://"):
        if not importlib.util.find_spec("gcsfs"):
            raise UserError(f'{name}: a gs:// path needs gcsfs. Run pip install "nmt-jax[gcs]".')
        # Other hosts and TensorStore write to the bucket too, so a remembered listing would be wrong.
        importlib.import_module("fsspec.config").conf.setdefault("gcs", {})["use_listings_cache"] = False
    return epath.Path(name).expanduser()


def in_bucket(file: epath.PathLike) -> bool:
    """Whether `file` is in a bucket, which has no append, rename, lock or memory map, but writes atomically."""
    return "://" in os.fspath(file)


def absolute(file: epath.Path) -> epath.Path:
    return file if in_bucket(file) else file.resolve()


def is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def split_member(name: str) -> tuple[str, str]:
    """Splits `ARCHIVE#MEMBER`. For any other name, the member is ""."""
    archive, _, member = name.rpartition("#")
    without_query = archive.partition("?")[0] if is_url(archive) else archive
    return (archive, member) if without_query.lower().endswith(ARCHIVES) else (name, "")


def file_name(name: str) -> PurePath:
    """Returns the path that names a file's content: an archive's member, a URL's path, or the name itself."""
    name = split_member(name)[1] or name
    return PurePath(urllib.parse.urlsplit(name).path if is_url(name) else name)


def plain_name(name: str) -> PurePath:
    """The file's own name, in lower case, without its folder, address or compression suffix."""
    file = PurePath(file_name(name).name.lower())
    return file.with_suffix("") if file.suffix in COMPRESSIONS else file


def split_at_commas(names: str) -> list[str]:
    """Splits `A,B` or `A,ROLE=B`, but not at a comma in the path of a local file that exists."""
    parts, files, start = names.split(","), [], 0
    while start < len(parts):
        longest_first = range(min(len(parts), start + 1 + _MAX_COMMAS), start + 1, -1)
        end = next((end for end in longest_first if _is_local_file(",".join(parts[start:end]))), start + 1)
        files.append(",".join(parts[start:end]))
        start = end
    return files


def _is_local_file(part: str) -> bool:
    role, _, after_role = part.strip().partition("=")
    names = [part.strip(), after_role] if after_role and role.replace("-", "_").isidentifier() else [part.strip()]
    # In `a.zip#a.en,a.de`, the comma is not part of the member's name.
    files = [name if "," in split_member(name)[1] else split_member(name)[0] for name in names]
    return any(os.path.exists(os.path.expanduser(file)) for file in files)  # noqa: PTH110, PTH111 (these never raise)

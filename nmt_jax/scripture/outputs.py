"""Writes a job's files into its workdir, and never over one that a person has made or corrected.

`build_files.json` records the hash of each file that a job has written. Any other content is not ours to replace.
"""

import hashlib
import itertools
import logging
from collections.abc import Iterable, Mapping

from etils import epath

from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.errors import UserError, argument, check_format
from nmt_jax.io import paths, reading, writing

log = logging.getLogger(__name__)

TRAIN_FILES = "train.src.txt", "train.trg.txt"
TO_TRANSLATE_FILE, TRANSLATED_FILE = "pretranslate.src.json", "pretranslate.trg.json"
SPLIT_FOLDER, DRAFTS_FOLDER = "split", "drafts"
JOB_FILE, QUALITY_FILE, REVIEW_FILE = "job.json", "quality.json", "review.html"
SPLIT_FILES = {
    part: (f"{SPLIT_FOLDER}/{part}.src.txt", f"{SPLIT_FOLDER}/{part}.trg.txt") for part in ("train", "dev", "unused")
}
ROW_FILES = (*TRAIN_FILES, TO_TRANSLATE_FILE, TRANSLATED_FILE, *SPLIT_FILES["train"], *SPLIT_FILES["dev"])
_LEDGER, _FORMAT_VERSION = "build_files.json", 1


class Outputs:
    """The files of a job in `workdir`, by their paths relative to it."""

    def __init__(self, workdir: Workdir) -> None:
        self.folder, self._ledger = workdir.path, workdir.path / _LEDGER
        self._hashes: dict[str, list[str]] = {}
        if self._ledger.exists():
            if not reading.is_json_with(self._ledger, "format_version", "sha256"):
                raise self._refusal(_LEDGER)
            record = reading.read_json(self._ledger)
            check_format(self._ledger, record["format_version"], _FORMAT_VERSION)
            self._hashes = record["sha256"]
        elif workdir.holds_run() and all((self.folder / name).exists() for name in SPLIT_FILES["dev"]):
            # Release 0.1.0 kept no record. Its rows are made again from the projects, but a draft may have been edited.
            self._hashes = {name: [digest] for name in ROW_FILES if (digest := self._hash_of(name))}

    def check_ours(self, names: Iterable[str], contents: Mapping[str, bytes]) -> None:
        """Refuses any of `names` that exists and is not ours, unless it already has the content that it would get."""
        for name in names:
            if not self._is_replaceable(name, contents.get(name)):
                raise self._refusal(name)

    def write(self, contents: Mapping[str, bytes], outdated: Iterable[str] = ()) -> None:
        """Writes all of `contents` or none, and removes the files `outdated`."""
        outdated = list(outdated)
        self.check_ours([*contents, *outdated], contents)
        changed = {self.folder / name: content for name, content in contents.items() if self.changes(name, content)}
        # A kill may come between the record and the files, so it holds the hash of the old content too.
        hashes = {name: sorted({self._hash_of(name), _hash(content)} - {""}) for name, content in contents.items()}
        record = {"format_version": _FORMAT_VERSION, "sha256": self._hashes | hashes}
        with writing.signals_held():
            writing.write_together({self._ledger: writing.json_bytes(record), **changed})
            for name in outdated:
                (self.folder / name).unlink(missing_ok=True)
        self._hashes |= hashes

    def changes(self, name: str, content: bytes) -> bool:
        """Whether writing `content` would change the file `name`."""
        return self._hash_of(name) != _hash(content)

    def name_for_draft(self, name: str, content: bytes) -> str:
        """Returns `name`, or a name beside it if a person has changed the file that has it."""
        candidates = itertools.chain([name, f"{name}.new"], (f"{name}.new{number}" for number in itertools.count(2)))
        free = next(candidate for candidate in candidates if self._is_replaceable(candidate, content))
        if free != name:
            log.warning("%s may hold corrections, so it is kept, and the new one is %s.", self.path(name), free)
        return free

    def unchanged_content(self, name: str) -> bytes:
        """Returns what a job has written as `name`, or nothing if that is gone or has been changed."""
        return self.path(name).read_bytes() if self._hash_of(name) in self._hashes.get(name, ()) else b""

    def path(self, name: str) -> epath.Path:
        return self.folder / name

    def _is_replaceable(self, name: str, content: bytes | None) -> bool:
        """Whether the file is absent, as a job has written it, or equal to `content`."""
        known = list(self._hashes.get(name, ()))
        if content is not None:
            known.append(_hash(content))
        return not self.path(name).exists() or self._hash_of(name) in known

    def _hash_of(self, name: str) -> str:
        return _hash(self.path(name).read_bytes()) if self.path(name).is_file() else ""

    def _refusal(self, name: str) -> UserError:
        return UserError(
            f"{self.path(name)} is not as a job has written it, and this job would replace it. "
            f"Move it away, or give another {argument('workdir')}."
        )


def is_saved_job(name: str) -> bool:
    """Whether the file `name` is the job that `build` has saved in a workdir, changed or not."""
    file = paths.path(name)
    ledger = file.parent / _LEDGER
    is_ledger = reading.is_json_with(ledger, "format_version", "sha256")
    return is_ledger and file.name.startswith(JOB_FILE) and file.name in reading.read_json(ledger)["sha256"]


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()

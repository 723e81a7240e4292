"""A folder is replaced whole, and the user's own files in it are never touched."""

import itertools
import os
import signal
import stat
import subprocess
import sys

import pytest
from etils import epath

from nmt_jax import UserError
from nmt_jax.io import folders
from tests import helpers
from tests.bucket import Bucket

OLD = {"manifest": b"old", "weights": b"old", "shards/old": b"old"}
NEW = {"manifest": b"new", "weights": b"new", "shards/new": b"new"}
USERS_FILES = {"README": b"mine", "shards/notes": b"mine"}
REPLACE = f"""
from etils import epath
from nmt_jax.io import folders, writing
folder = epath.Path(sys.argv[1])
with folders.replacing_folder(folder, {list(OLD)}, ["manifest"]) as staging:
    for name, content in {NEW}.items():
        writing.write_bytes(staging / name, content)
"""


def fill(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def replace(folder, old_files=OLD):
    with folders.replacing_folder(epath.Path(folder), old_files, ["manifest"]) as staging:
        fill(staging, NEW)


@pytest.mark.parametrize("before", [{}, OLD, OLD | USERS_FILES], ids=["new", "ours", "shared"])
def test_a_kill_at_any_point_leaves_the_old_or_the_new_and_a_retry_works(tmp_path, before):
    users_files = {name: content for name, content in before.items() if name in USERS_FILES}
    for point in itertools.count(1):
        folder = fill(tmp_path / str(point) / "out", before)
        command = helpers.killed_at(point, folder.parent, REPLACE)
        if (status := subprocess.run([*command, folder], check=False).returncode) == 0:
            break
        assert status == -signal.SIGKILL
        after = helpers.snapshot(folder)
        assert users_files.items() <= after.items()
        if not users_files:
            assert after in (before, NEW)
        elif "manifest" in after:  # A reader takes the folder, so all that it needs must be of one version.
            assert OLD.items() <= after.items() or NEW.items() <= after.items()
        replace(folder, OLD if after.get("manifest") == b"old" else NEW if "manifest" in after else ())
        assert helpers.snapshot(folder.parent) == {
            f"out/{name}": content for name, content in (NEW | users_files).items()
        }
    assert point > 5


def test_a_failure_changes_nothing(tmp_path):
    folder = fill(tmp_path / "out", OLD)
    with pytest.raises(KeyError), folders.replacing_folder(epath.Path(folder), OLD, ["manifest"]) as staging:
        fill(staging, NEW)
        raise KeyError
    assert helpers.snapshot(tmp_path) == {f"out/{name}": content for name, content in OLD.items()}


def test_a_file_of_the_users_is_not_replaced(tmp_path):
    folder = fill(tmp_path / "out", {**OLD, "shards/new": b"mine"})
    with pytest.raises(UserError, match="shards/new is not from nmt-jax"):
        replace(folder)
    assert helpers.snapshot(folder) == {**OLD, "shards/new": b"mine"}


@pytest.mark.parametrize("users_files", [{}, USERS_FILES])
def test_a_link_to_the_folder_and_all_modes_are_kept(tmp_path, users_files):
    folder = fill(tmp_path / "out", OLD | users_files)
    modes = {folder: 0o750, folder / "weights": 0o600, folder / "manifest": 0o640}
    for file, mode in modes.items():
        file.chmod(mode)
    (link := tmp_path / "link").symlink_to("out")
    replace(link)
    assert link.is_symlink()
    assert helpers.snapshot(folder) == NEW | users_files
    assert {file: stat.S_IMODE(file.stat().st_mode) for file in modes} == modes


def test_the_current_directory_stays_the_same_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(fill(tmp_path / "out", OLD))
    replace(".")
    assert epath.Path("weights").read_bytes() == b"new"


def test_a_folder_in_a_bucket_is_replaced_and_other_objects_stay():

    script = f"import sys\nfrom nmt_jax.io import paths\npaths.path(sys.argv[1])\n{REPLACE}"
    with Bucket() as bucket:
        for name, content in (OLD | USERS_FILES).items():
            bucket.objects[f"out/{name}"], bucket.generations[f"out/{name}"] = content, next(bucket.numbers)
        environment = {**os.environ, **bucket.environment()}
        helpers.process("gs://bucket/out", command=[sys.executable, "-c", script], env=environment)
        bucket.shutdown()
    assert bucket.objects == {f"out/{name}": content for name, content in (NEW | USERS_FILES).items()}

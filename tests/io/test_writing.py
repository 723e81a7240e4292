"""A file is written whole or not at all, whatever kind of thing its name stands for."""

import gzip
import json
import os
import signal
import stat
import subprocess
import sys
import threading

import pytest
from etils import epath

from nmt_jax.io import writing
from tests import helpers
from tests.bucket import Bucket

WRITE_AND_WAIT = """
import sys
from nmt_jax.io import writing
with writing.open_for_lines(sys.argv[1]) as lines:
    lines.write("new\\n" * 100_000)
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def old(tmp_path):
    return helpers.write_lines(tmp_path / "out.de", ["old"])


@pytest.mark.parametrize("name", ["out.de", "out.de.gz", "out.de.xz", "out.de.zst"])
@pytest.mark.parametrize("error", [ValueError, KeyboardInterrupt])
def test_a_failure_leaves_the_old_file_and_nothing_else(tmp_path, name, error):
    (tmp_path / name).write_bytes(b"old")
    with pytest.raises(error), writing.open_for_lines(str(tmp_path / name)) as lines:
        lines.write("new\n" * 100_000)
        lines.flush()
        raise error
    assert helpers.snapshot(tmp_path) == {name: b"old"}


def test_compressed_lines_read_back_and_name_no_partial_file(tmp_path):
    with writing.open_for_lines(str(file := tmp_path / "new" / "out.gz")) as lines:
        lines.write("ä\n")
    assert gzip.decompress(file.read_bytes()) == "ä\n".encode()
    assert b"partial" not in file.read_bytes()


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o755])
def test_a_link_is_followed_and_the_mode_is_kept(old, tmp_path, mode):
    old.chmod(mode)
    (link := tmp_path / "link").symlink_to(old.name)
    (tmp_path / "out.de.partial").write_bytes(b"mine")
    writing.write_bytes(epath.Path(link), b"new")
    assert link.is_symlink()
    assert stat.S_IMODE(old.stat().st_mode) == mode
    assert helpers.snapshot(tmp_path) == {"link": b"new", "out.de": b"new", "out.de.partial": b"mine"}


def test_the_new_content_of_a_private_file_is_never_readable_by_others(old, tmp_path):
    old.chmod(0o600)
    with writing.replacing(epath.Path(old)):
        assert {stat.S_IMODE(file.stat().st_mode) for file in tmp_path.iterdir()} == {0o600}


def test_a_dangling_link_gets_its_file(tmp_path):
    (link := tmp_path / "link").symlink_to("later")
    writing.write_bytes(epath.Path(link), b"new")
    assert link.is_symlink()
    assert (tmp_path / "later").read_bytes() == b"new"


def test_a_named_pipe_is_written_through(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_bytes()), daemon=True)
    reader.start()
    writing.write_packed(str(pipe), b"new")
    reader.join()
    assert received == [b"new"]
    assert pipe.is_fifo()


def test_a_descriptor_is_written_through_even_if_a_file_is_behind_it(old):
    with old.open("ab") as appended:
        writing.write_packed(f"/dev/fd/{appended.fileno()}", b"new\n")
        appended.write(b"last\n")
    assert helpers.read_lines(old) == ["old", "new", "last"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_killed_writer_leaves_the_old_file_and_its_litter_is_removed(old, tmp_path, number):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WRITE_AND_WAIT, old], **pipes) as child:
        child.stdout.readline()
        writing.write_bytes(epath.Path(tmp_path / "other"), b"")
        assert len(list(tmp_path.iterdir())) == 3  # A living writer's partial file is no litter.
        child.send_signal(number)
        assert child.wait() == -number
    assert len(list(tmp_path.iterdir())) == (2 if number == signal.SIGTERM else 3)
    writing.write_bytes(epath.Path(tmp_path / "other"), b"")
    assert helpers.snapshot(tmp_path) == {"out.de": b"old\n", "other": b""}


def test_a_file_that_cannot_be_renamed_over_is_overwritten_once_all_is_ready(old, monkeypatch):
    """A file that is mounted into a container is one."""

    def busy(*_):
        raise OSError(16, "Device or resource busy")

    monkeypatch.setattr(os, "replace", busy)
    writing.write_bytes(epath.Path(old), b"n")
    assert helpers.snapshot(old.parent) == {"out.de": b"n"}


def test_a_file_name_that_is_not_utf8_survives_json(tmp_path):
    name = os.fsdecode("café.tsv".encode("latin-1"))
    writing.write_json(epath.Path(tmp_path / "a.json"), {"name": name})
    assert json.loads((tmp_path / "a.json").read_bytes()) == {"name": name}


def test_a_failure_commits_nothing_to_a_bucket():
    script = """
import contextlib, gc
from nmt_jax.io import writing
for name, size in (("small", 10), ("large", 6_000_000)):
    writing.write_packed(f"gs://bucket/{name}", b"old")
    with contextlib.suppress(KeyError), writing.open_for_lines(f"gs://bucket/{name}") as lines:
        lines.write("n" * size)
        lines.flush()
        raise KeyError
gc.collect()
"""
    with Bucket() as bucket:
        helpers.process(command=[sys.executable, "-c", script], env={**os.environ, **bucket.environment()})
        bucket.shutdown()
    assert bucket.objects == {"small": b"old", "large": b"old"}

"""No command's output destroys a model, a run or a corpus, and a kill or a full disk leaves the old output."""

import json
import os
import random
import re
import shutil
import signal
import subprocess

import pytest

from nmt_jax.checkpoints.workdir import Workdir
from tests import helpers
from tests.scripture import projects


@pytest.fixture
def home(trained, task, tmp_path, monkeypatch, cli):
    """The current directory, with a run, a copy of its model, an export, prepared data and text."""
    (home := tmp_path / "home").mkdir()
    monkeypatch.chdir(home)
    shutil.copytree(trained, "run")
    shutil.copytree(trained / "model", "copy")
    for name in ("test.en", "test.es"):
        shutil.copy(task / name, name)
    shutil.copytree(trained / "prepared", "data", ignore=shutil.ignore_patterns("packing"))
    cli("export", "--model=run", "--format=ctranslate2", "--output=ct2")
    (home / "link").symlink_to("run/model/weights.safetensors")
    (home / "alias").symlink_to("run/model")
    return home


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("translate --model=ct2 --input=test.en --output=ct2/model.bin", "a part of the model"),
        ("translate --model=ct2 --input=test.en --output=copy/vocab.model", "a part of the model"),
        ("translate --model=ct2 --input=test.en --output=link", "a file of the run"),
        ("translate --model=ct2 --input=test.en --output=run/config.json", "a file of the run"),
        ("translate --model=ct2 --input=test.en --output=run/checkpoints/300/_CHECKPOINT_METADATA", "of the run"),
        ("translate --model=ct2 --input=test.en --output=data/prepared.json", "prepared data"),
        ("translate --model=ct2 --input=test.en --output=data", "is a folder"),
        ("translate --model=run --input=test.en --output={task}/dev.es", "a corpus of the run"),
        ("shortlist --model=run --output={task}/train.en", "a corpus of the run"),
        ("shortlist --model=run/model --output={task}/train.es", "a corpus of the run"),
        ("evaluate --model=ct2 --test=test.en,test.es --report=run/report.html", "a file of the run"),
        ("export --model=run --format=ctranslate2 --output=copy", "weights would be lost"),
        ("export --model=run --format=model --step=200 --output=copy", "weights would be lost"),
        ("export --model=copy --format=model --output=alias", "a part of its run"),
        ("export --model=copy --format=model --output=run/best/chrf", "a part of its run"),
        ("export --model=copy --format=model --output=data", "not an earlier export"),
        ("prepare --train=test.en,test.es --output=run/prepared", "a part of a run"),
        ("train --train=test.en,test.es --workdir=copy", "is a model"),
        ("train --train=test.en,test.es --workdir=run/checkpoints/400", "a part of another run"),
        ("prepare --train=test.en,test.es --output=copy", "holds other files"),
    ],
)
def test_an_output_that_would_destroy_something_is_refused(home, task, cli, command, message):
    before = helpers.snapshot(home), helpers.snapshot(task)
    assert message in cli(*command.format(task=task).split(), status=2).err
    assert (helpers.snapshot(home), helpers.snapshot(task)) == before


def test_an_export_gives_way_to_a_newer_one_and_spares_the_users_files(home, cli):
    cli("export", "--model=run", "--format=model", "--step=100", "--output=shipped")
    (home / "shipped/README.md").write_text("mine")
    cli("export", "--model=run", "--format=model", "--step=200", "--output=shipped")
    assert (home / "shipped/README.md").read_text() == "mine"
    assert "step 200" in cli("translate", "--model=shipped", "--step=1", "--input=test.en", status=2).err


def test_a_bad_line_leaves_the_old_translation(home, cli):
    (home / "bad.en").write_bytes(b"\n" * 5000 + b"\xff\n")
    old = helpers.write_lines(home / "old.es", ["old"])
    assert "line 5001" in cli("translate", "--model=ct2", "--input=bad.en", "--output=old.es", status=2).err
    assert helpers.read_lines(old) == ["old"]


def test_an_output_may_be_a_process_substitution(home, cli):
    reading_end, writing_end = os.pipe()
    cli("translate", "--model=ct2", "--input=test.en", f"--output=/dev/fd/{writing_end}")
    os.close(writing_end)
    with os.fdopen(reading_end, encoding="utf-8") as pipe:
        assert pipe.read() == cli("translate", "--model=ct2", "--input=test.en").out


def test_a_file_may_be_piped_through_translate_into_itself(home):
    lines = ["", "", "", "The cat sees the dog.", *[""] * 96] * 1000
    helpers.write_lines(home / "p.en", lines)
    with subprocess.Popen(["cat", "p.en"], stdout=subprocess.PIPE) as cat:
        subprocess.run([*helpers.COMMAND, "translate", "--model=ct2", "--output=p.en"], stdin=cat.stdout, check=True)
    assert helpers.read_lines(home / "p.en") == [line and "El gato ve el perro." for line in lines]


# Each command that writes, as a first and a second version of the same output.
WRITERS = {
    "translate": ("translate --model=../ct2 --output=out --input=../test.en", "--n_best=2"),
    "shortlist": ("shortlist --model=../copy --output=out --train=../test.en,../test.es", "--train=../data"),
    "report": (
        "evaluate --test=../test.en,../test.es --report=out.html --hypotheses=../test.es",
        "--hypotheses=../test.en",
    ),
    "model": ("export --model=../run --output=out --format=model", "--dtype=int8"),
    "ctranslate2": ("export --model=../run --output=out --format=ctranslate2", "--dtype=int8"),
    "jax": ("export --model=../run --output=out --format=jax", "--dtype=int8"),
    "prepare": (
        "prepare --train=../test.en,../test.es --output=out --config.vocab.size=300",
        "--config.vocab.size=310",
    ),
    "build": ("build ../job/job.json --workdir=out --prepare_only", None),
}


def visible(folder):
    """The output, without unfinished files or a job's record of hashes, which also lists those of the files before."""
    files = helpers.snapshot(folder)
    files = {name: content.replace(bytes(folder), b".") for name, content in files.items()}  # As data.json names it.
    return {name: content for name, content in files.items() if not re.search("nmt-jax-partial|build_files", name)}


def old_and_new(home, folder, writer):
    """Runs the first version of a command in `folder`, and returns the arguments of the second."""
    command, change = WRITERS[writer]
    if writer == "build":
        (home / "job").mkdir()
        sides = [[projects.project(home / side, MAT=f"\\c 1\n\\v 1 {side * 90_000}\n\\v 2 b")] for side in "st"]
        projects.job(home / "job", *sides, trainOnChapters={"MAT": [2]})
    helpers.process(*command.split(), cwd=folder)
    if writer == "build":
        projects.job(home / "job", *sides, trainOnAll=True)
    return [*command.split(), *([change] if change else [])]


@pytest.mark.full
@pytest.mark.parametrize("writer", WRITERS)
def test_a_kill_at_random_points_leaves_the_old_output_or_the_new(home, writer):
    (folder := home / "work").mkdir()
    arguments, old = old_and_new(home, folder, writer), visible(folder)
    helpers.process(*arguments, cwd=shutil.copytree(folder, home / "whole"))
    new, rng, point, kills = visible(home / "whole"), random.Random(writer), 0, 0
    assert new != old
    while True:
        point += rng.randint(1, 2 * len(new) - 1)
        status = subprocess.run([*helpers.killed_at(point, folder), *arguments], cwd=folder, check=False).returncode
        if status == 0:
            break
        assert status == -signal.SIGKILL
        kills += 1
        if writer == "build":  # Its files are replaced one by one, and running the job again completes them.
            assert all(content in (old[name], new[name]) for name, content in visible(folder).items())
        else:
            assert visible(folder) in (old, new)
    assert kills
    assert visible(folder) == new
    assert not list(folder.rglob(".nmt-jax-partial*"))


def on_a_full_disk(folder, arguments):
    """Runs a command on a copy of `folder` in a file system with no room left, and copies the result back."""
    script = """
        mkdir ../disk && mount -t tmpfs -o size=64m tmpfs ../disk && cp -a . ../disk && cd ../disk || exit 77
        cat /dev/zero > .filler 2> /dev/null
        "$@"; status=$?
        rm .filler && cp -a . ../after && exit $status
    """
    if not shutil.which("unshare") or subprocess.run(["unshare", "-rm", "true"], check=False).returncode:
        pytest.skip("A small file system needs a mount namespace, which this machine does not give.")
    command = ["unshare", "-rm", "sh", "-c", script, "sh", *helpers.COMMAND]
    return helpers.process(*arguments, command=command, cwd=folder, status=2).err, folder.parent / "after"


@pytest.mark.full
@pytest.mark.parametrize("writer", WRITERS)
def test_a_full_disk_leaves_the_old_output(home, writer):
    (folder := home / "work").mkdir()
    error, after = on_a_full_disk(folder, old_and_new(home, folder, writer))
    assert "No space left" in error
    assert "Traceback" not in error
    assert helpers.snapshot(after) == helpers.snapshot(folder)


@pytest.mark.full
def test_a_full_disk_leaves_the_run_that_was_to_be_overwritten(home, task):
    arguments = ["train", *helpers.task_flags(task), "--config.train.steps=3", "--workdir=.", "--overwrite"]
    error, after = on_a_full_disk(home / "run", arguments)
    assert "No space left" in error
    assert helpers.snapshot(after) == helpers.snapshot(home / "run")


@pytest.mark.full
def test_a_kill_at_random_points_of_an_overwrite_leaves_a_run_that_goes_on(home, task, cli):
    flags = [*helpers.task_flags(task), "--config.train.steps=3", "--config.seed=5"]
    rng, point, outcomes = random.Random(0), 0, set()
    while "new" not in outcomes:
        point += rng.randint(5, 15)
        run = shutil.copytree(home / "run", home / f"run{point}")
        killed = subprocess.run(
            [*helpers.killed_at(point, run), *flags, f"--workdir={run}", "--overwrite"], check=False
        )
        assert killed.returncode == -signal.SIGKILL
        if (
            helpers.snapshot(home / "run").items() <= helpers.snapshot(run).items()
            and not Workdir(run).superseded.exists()
        ):
            outcomes.add("old")
            continue
        outcomes.add("between" if Workdir(run).superseded.exists() else "new")
        cli("train", *flags, f"--workdir={run}")
        assert Workdir(run).steps() == [3]
        assert json.loads((run / "config.json").read_text())["seed"] == 5
    assert outcomes == {"old", "between", "new"}

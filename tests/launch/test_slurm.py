"""launch/slurm.sh, against a fake Slurm."""

import shlex

import pytest

WORKDIR = "--workdir=run"


def run(world, *options, flags=(), status=0):
    return world.run("slurm.sh", "--gpus-per-node=a100:2", *options, "--", WORKDIR, *flags, status=status)


def events(world):
    return " ".join(world.calls("train0", "requeue")).replace("train0", "train")


def test_each_gpu_gets_a_task_with_the_arguments_intact(world):
    run(world, "--nodes=4", "--comment=it's $mine", flags=world.awkward)
    assert world.words("arguments.0") == world.words("arguments.1") == ["train", WORKDIR, *world.awkward]
    flags = dict(flag.partition("=")[::2] for flag in world.words("sbatch"))
    wanted = {"--nodes": "4", "--gpus-per-node": "a100:2", "--ntasks-per-node": "2", "--comment": "it's $mine"}
    assert wanted.items() <= flags.items()
    assert events(world) == "train"


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ([], ["--mem=64G"]),
        (["--mem-bind=local"], ["--mem-bind=local", "--mem=64G"]),
        (["--mem=0"], ["--mem=0"]),
        (["--mem-per-gpu=90G"], ["--mem-per-gpu=90G"]),
    ],
)
def test_memory_is_asked_for_in_one_way(world, options, expected):
    run(world, *options)
    assert [flag for flag in world.words("sbatch") if flag.startswith("--mem")] == expected


def test_time_limits_requeue_without_using_up_retries(world):
    world.plan(train=["exit 130"] * 3, show=["exit 1"], requeue=["", "exit 1"])
    run(world, "--retries=0")
    assert events(world) == "train requeue train requeue requeue train requeue train"
    assert not list(world.folder.glob("slurm-*"))


def test_crashes_requeue_until_they_stop_making_progress(world):
    world.plan(train=["exit 1", "save; exit 1", "exit 134"])
    assert "Giving up" in run(world, "--retries=1", status=134).stderr
    assert events(world) == "train requeue train requeue train"


def test_a_mistake_is_not_requeued(world):
    world.plan(train=["exit 2"])
    run(world, status=2)
    assert events(world) == "train"


@pytest.mark.parametrize(
    ("state", "status", "expected"),
    [("COMPLETING", 130, "train"), ("PENDING", 0, "train train"), ("RUNNING", 0, "train requeue train")],
    ids=["cancelled", "preempted", "preempted with notice"],
)
def test_a_job_that_slurm_stops_resumes_unless_it_was_cancelled(world, state, status, expected):
    world.plan(train=[f'echo {state} >"$WORLD/state"; kill -TERM $BATCH_SHELL; exit 130'])
    run(world, status=status)
    assert events(world) == expected


def test_a_dry_run_prints_the_command_and_submits_nothing(world):
    command = shlex.split(run(world, "--dry-run", flags=["--a=it's  $x"]).stdout)
    assert command[0] == "sbatch"
    assert command[-3:] == ["train", WORKDIR, "--a=it's  $x"]
    assert not (world.folder / "sbatch").exists()


@pytest.mark.parametrize(
    ("options", "flags", "message"),
    [
        ([], ["--overwrite"], "would wipe the run"),
        ([], ["--workdir="], "--workdir"),
        (["--gpus-per-task=1"], [], "--gpus-per-node"),
        (["--gpus-per-node=a100"], [], "not a whole number"),
    ],
)
def test_mistakes_are_refused_before_anything_is_submitted(world, options, flags, message):
    assert message in run(world, *options, flags=flags, status=2).stderr
    assert not (world.folder / "sbatch").exists()

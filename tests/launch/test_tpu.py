"""launch/tpu.sh, against a fake gcloud."""

import shlex
import shutil
import subprocess
import tempfile

import pytest
from etils import epath

from nmt_jax.checkpoints import failures

TPU = ("--name=pod", "--zone=somewhere")
WORKDIR = "--workdir=gs://bucket/my run"
NO_CAPACITY = "echo 'There is no more capacity in the zone' >&2; exit 1"
SSH_KEY = ".ssh/google_compute_engine"
CLOSE_LAPTOP = 'kill -TERM "$(<"$WORLD/supervisor")"; exit 1'


def run(world, *options, flags=(), status=0):
    """The package is given by name, since copying the checkout is most of a test's time."""
    script = world.folder / "supervise.sh"
    script.write_text('echo $$ >supervisor; exec bash "$FAKES/../../../launch/tpu.sh" "$@"')
    options = (*TPU, "--type=v5litepod-16", "--package=nmt-jax[tpu]", *options)
    return world.run(script, "run", *options, "--", WORKDIR, *flags, status=status)


def events(world):
    return " ".join(world.calls("create", "train0", "delete")).replace("train0", "train")


def test_it_installs_the_checkout_trains_on_all_workers_and_deletes(world):
    (world.folder / "it's $mine.py").write_text("# my config")
    result = run(world, "--package=", "--spot", flags=["--config", "./it's $mine.py:big", *world.awkward])
    for worker in "01":
        config = "--config=config/it's $mine.py:big"
        assert world.words(f"arguments.{worker}") == ["train", WORKDIR, config, *world.awkward]
        assert (world.folder / f"config.{worker}").read_text() == "# my config"
    assert world.words("installed")[-1] == "./source[tpu,tfds]"
    assert result.stdout == "progress of start 1\n"
    assert events(world) == "create train delete"


def test_a_preempted_tpu_is_made_again_when_there_is_capacity(world):
    world.plan(train=["hang"], poll=["", "preempt"], create=["", NO_CAPACITY, *["exit 1"] * 3])
    result = run(world, "--retries=0")
    assert events(world) == f"create train delete {'create ' * 5}train delete"
    assert result.stdout == "progress of start 1\nprogress of start 2\n"


def test_a_first_creation_waits_for_capacity_but_not_for_a_mistake(world):
    world.plan(create=[NO_CAPACITY] * 4 + ["echo PERMISSION_DENIED >&2; exit 1"] * 3)
    assert "PERMISSION_DENIED" in run(world, status=2).stderr
    assert events(world).split() == ["create"] * 7


def test_passing_failures_of_gcloud_and_ssh_repeat_nothing(world):
    world.plan(list=["exit 1", "", "exit 1"], scp=["exit 1"], start=["remote; exit 255"], delete=["exit 1"])
    world.plan(poll=["exit 255", "workers=1; remote; exit 255"])
    run(world, "--retries=0")
    assert events(world) == "create train delete delete"
    assert world.calls("poll") == ["poll"] * 3  # One worker's 0 does not end the run.


def test_a_mistake_on_any_worker_is_shown_and_not_retried(world):
    world.plan(train=["[ $WORKER = 0 ] && exit 1; echo 'Error: no such key' >&2; exit 2"])
    assert "Error: no such key" in run(world, status=2).stdout
    assert events(world) == "create train delete"


def test_a_preemption_that_looks_like_a_mistake_is_survived(world):
    world.plan(train=["exit 2"], poll=["workers=0; remote; preempt"])
    run(world)
    assert events(world) == "create train delete create train delete"


def test_a_package_that_does_not_install_ends_the_run(world):
    assert "No solution found" in run(world, "--package=missing", status=2).stderr
    assert events(world) == "create delete"


def test_crashes_are_retried_until_they_stop_making_progress(world):
    world.plan(train=["exit 1", "save; exit 130", "exit 134"])
    assert "Giving up" in run(world, "--retries=1", status=1).stderr
    assert events(world) == "create train train train delete"


@pytest.mark.parametrize("first", ["hang", "[ $WORKER = 0 ] && hang; exit 1"], ids=["all", "peer"])
def test_a_hung_run_is_restarted(world, first):
    world.plan(train=[first])
    run(world, "--silence=2")
    assert events(world) == "create train train delete"


def test_a_run_out_of_reach_is_left_alone_while_it_saves(world):
    saves = [f'mkdir -p "$WORLD/run/checkpoints/{step}"; exit 255' for step in (8, 9, 10, 11)]
    world.plan(train=["hang"], poll=[*saves, "preempt"])
    run(world, "--silence=1", "--retries=0")
    assert events(world) == "create train delete create train delete"


def test_workers_that_cannot_be_started_are_replaced(world):
    world.plan(scp=["exit 255"] * 3)
    run(world)
    assert events(world) == "create delete create train delete"


@pytest.mark.parametrize(
    ("fault", "status", "creations"),
    [
        ("echo 'SSH Key is not present in the SSH agent.' >&2; exit 1", 2, 1),
        ("echo 'PERMISSION_DENIED: tpu.nodes.update' >&2; exit 1", 2, 1),
        ("echo 'port 22: Connection timed out' >&2; exit 255", 1, 2),
    ],
    ids=["agent", "account", "firewall"],
)
def test_no_more_tpus_are_made_for_a_fault_that_a_new_one_cannot_cure(world, fault, status, creations):
    world.plan(scp=[fault] * 12)
    run(world, status=status)
    assert events(world).split() == ["create", "delete"] * creations


@pytest.fixture
def agent(world):
    """A real ssh-agent that holds another key. Yields a function that runs one of OpenSSH's programs with it."""
    (world.folder / ".ssh").mkdir()
    (programs := world.folder / "openssh").mkdir()
    for name in ("ssh-agent", "ssh-add", "ssh-keygen"):
        (programs / name).symlink_to(shutil.which(name) or pytest.skip(f"{name} is not on the PATH"))

    def call(*command):
        subprocess.run(command, cwd=world.folder, env=world.env, check=True, capture_output=True)

    with tempfile.TemporaryDirectory() as folder:  # The path of a socket must be short.
        world.env |= {"PATH": f"{world.env['PATH']}:{programs}", "SSH_AUTH_SOCK": f"{folder}/agent"}
        command = [programs / "ssh-agent", "-d", "-a", world.env["SSH_AUTH_SOCK"]]
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
            try:
                process.stdout.readline()  # It is listening once it has printed its address.
                call("ssh-keygen", "-t", "ed25519", "-N", "", "-f", "other")
                call("ssh-add", "other")
                yield call
            finally:
                process.terminate()


@pytest.mark.parametrize("key", ["not made yet", "without a passphrase", "with a passphrase, in the agent"])
def test_an_agent_with_other_keys_is_no_obstacle(world, agent, key):
    if key != "not made yet":
        agent("ssh-keygen", "-t", "ed25519", "-N", "", "-f", SSH_KEY)
    if key == "with a passphrase, in the agent":
        agent("ssh-add", SSH_KEY)
        agent("ssh-keygen", "-p", "-a", "1", "-P", "", "-N", "passphrase", "-f", SSH_KEY)
        world.plan(scp=['[ -n "$SSH_AUTH_SOCK" ] || exit 255'] * 12)
    run(world)
    assert events(world) == "create train delete"


def test_a_key_that_needs_its_passphrase_is_refused_before_anything_is_created(world, agent):
    agent("ssh-keygen", "-t", "ed25519", "-a", "1", "-N", "passphrase", "-f", SSH_KEY)
    assert "ssh-add" in run(world, status=2).stderr
    assert not world.calls()


def fail_to_load(error, status):
    message = failures.load_failure(epath.Path("run/checkpoints/20"), error)
    return f"echo {shlex.quote(f'Error: {message}')} >&2; exit {status}"


@pytest.mark.parametrize("error", [TypeError("ours"), MemoryError(), PermissionError()], ids=repr)
def test_a_checkpoint_that_fails_to_load_keeps_the_tpu_for_the_same_command(world, error):
    world.plan(train=[fail_to_load(error, 2)])
    assert "BILLED" in run(world, status=2).stderr
    assert events(world) == "create train"
    run(world)
    assert events(world) == "create train train delete"


def test_a_bucket_that_is_out_of_reach_is_retried_on_the_same_tpu(world):
    world.plan(train=[fail_to_load(ConnectionResetError(), 1)] * 3)
    run(world, "--retries=1", status=1)
    assert events(world) == "create train train"
    run(world, "--retries=1")
    assert events(world) == "create train train train train delete"


def test_the_same_command_follows_a_run_again_and_another_is_refused(world):
    world.plan(train=["hang"], poll=[CLOSE_LAPTOP, "", CLOSE_LAPTOP])
    run(world, status=130)
    assert "another --name" in run(world, flags=["--config.seed=2"], status=2).stderr
    assert run(world, status=130).stdout == "progress of start 1\n"
    assert events(world) == "create train"
    for _ in range(2):
        world.run("tpu.sh", "delete", *TPU)
    assert events(world) == "create train delete"


def test_a_tpu_that_cannot_be_deleted_is_an_error(world):
    world.plan(delete=["exit 1"] * 15)
    assert "MAY STILL BE BILLED" in run(world, status=1).stderr


def test_a_tpu_deletes_itself_when_nothing_trains_and_nobody_looks(world):
    world.plan(train=["hang"], poll=[CLOSE_LAPTOP])
    run(world, status=130)
    watch = """
        minute=0
        sleep() {
          minute=$((minute + 1)) && echo $minute >minute
          [ $minute != 35 ] || for folder in homes/*/*/; do kill -- "-$(<"$folder/pid")"; : >"$folder/status"; done
        }
        NMT_JAX_HOMES=homes && . ./startup.sh && wait
    """
    subprocess.run(["bash", "-c", watch], cwd=world.folder, env=world.env, check=True, timeout=60)
    assert events(world) == "create train delete"
    assert int((world.folder / "minute").read_text()) == 34 + 30


def test_a_dry_run_prints_the_commands_and_runs_none(world):
    lines = run(world, "--dry-run", "--project=p", flags=["--a=it's  $x"]).stdout.splitlines()
    commands = [shlex.split(line) for line in lines if line.startswith("gcloud")]
    assert [command[4] for command in commands] == ["create", "scp", "ssh", "ssh", "delete"]
    assert all({"--project=p", "--zone=somewhere"} <= set(command) for command in commands)
    assert "--version=v2-alpha-tpuv5-lite" in commands[0]
    assert shlex.split(lines[-2])[-2:] == [WORKDIR, "--a=it's  $x"]
    assert world.run("tpu.sh", "delete", *TPU, "--dry-run").stdout.startswith("gcloud compute tpus tpu-vm delete pod")
    assert not world.calls()


@pytest.mark.parametrize(
    ("options", "flags", "message"),
    [
        ([], ["--overwrite"], "would wipe the run"),
        ([], ["--workdir", "runs/a"], "gs://"),
        ([], ["--config=absent.py:big"], "no such file"),
        ([], ["--train=supervise.sh,b.de"], "Copy it to a bucket"),
        (["--type=v5e-8"], [], "v5litepod-8"),
        (["--retries=many"], [], "not a whole number"),
        (["--config=wmt"], [], "after --"),
    ],
)
def test_mistakes_are_refused_before_anything_is_created(world, options, flags, message):
    assert message in run(world, *options, flags=flags, status=2).stderr
    assert not world.calls()

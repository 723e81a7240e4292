import os
import shutil
import tempfile

import filelock
import pytest
from hypothesis import settings

from tests import helpers

# Two devices on any machine, and a cache that subprocesses share and no user sees.
os.environ["JAX_PLATFORMS"] = "cpu"
os.environ["JAX_NUM_CPU_DEVICES"] = "2"
if "NMT_JAX_TEST_CACHE" not in os.environ:
    _cache = tempfile.TemporaryDirectory(prefix="nmt-jax-tests-")
    os.environ["NMT_JAX_TEST_CACHE"] = _cache.name
os.environ["NMT_JAX_CACHE"] = os.environ["NMT_JAX_TEST_CACHE"]

# The packages are installed uncompiled, and many tests start a process that would compile them all again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def configured_process():
    """Gives the tests that run in this process the compilation cache that the commands have."""
    import nmt_jax

    nmt_jax.configure_process()


def made_once(tmp_path_factory, name, make):
    """Returns a folder that all workers share, and that the first of them fills by `make(folder)`."""
    shared = tmp_path_factory.getbasetemp()
    shared = shared.parent if "PYTEST_XDIST_WORKER" in os.environ else shared
    with filelock.FileLock(shared / f"{name}.lock"):
        if not (shared / f"{name}.done").exists():
            (shared / name).mkdir(exist_ok=True)
            make(shared / name)
            (shared / f"{name}.done").touch()
    return shared / name


@pytest.fixture(scope="session")
def task(tmp_path_factory):
    """A folder with the generated task's train, dev and test files. No test may change it."""
    return made_once(tmp_path_factory, "task", helpers.write_task)


@pytest.fixture(scope="session")
def trained(task, tmp_path_factory):
    """The workdir of a run of the real command on the files of `task`. No test may change it."""

    def train(workdir):
        flags = ["--config.train.steps=300", "--config.train.eval_every=100", "--overwrite"]
        helpers.process("train", *helpers.task_flags(task), *flags, f"--workdir={workdir}")

    return made_once(tmp_path_factory, "trained", train)


@pytest.fixture
def cli(capsys, caplog):
    """Runs a command in this process. Its log counts as standard error."""
    from nmt_jax.main import main

    def run(*arguments, status=0):
        caplog.clear()
        with caplog.at_level("INFO", "nmt_jax"):
            exit_status = main([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        assert exit_status == status, err
        return helpers.Output(out, "\n".join([*caplog.messages, err]))

    return run


@pytest.fixture(scope="session")
def nllb(tmp_path_factory):
    """The folder of a tiny random model in the layout of NLLB-200. No test may change it."""
    from tests.checkpoints.pretrained import handmade

    return handmade.write_nllb(tmp_path_factory.mktemp("models") / "tiny-nllb")


@pytest.fixture(scope="session")
def language_models(tmp_path_factory):
    """A folder with a small random decoder-only model of each family."""
    from tests.checkpoints.pretrained.language_models import ARCHIVE

    folder = tmp_path_factory.mktemp("language_models")
    shutil.unpack_archive(ARCHIVE, folder, filter="data")
    return folder

"""A world of fake gcloud, Slurm and nmt-jax commands, in which the launch scripts really run."""

import shutil
import subprocess
from pathlib import Path

import pytest

LAUNCH = Path(__file__).parents[2] / "launch"
FAKES = Path(__file__).parent / "fakes"
TOOLS = (
    "awk bash cat cksum cp date dirname find grep gzip id ln mkdir mktemp mv nohup rm sed sh sort tail tar tee touch "
    "tr uname wc"
)


class World:
    """A folder in which the scripts run, and where the fakes keep their state."""

    awkward = ("--a=two  words", "--b=it's", '--c="q"', "--d=$HOME $(id) `id`", "--e=\\ ; * é\nnext", "")

    def __init__(self, folder: Path, tools: Path) -> None:
        self.folder = folder
        self.env = {"PATH": f"{FAKES}:{tools}", "WORLD": str(folder), "FAKES": str(FAKES), "TMPDIR": str(folder)}
        self.env["HOME"] = str(folder)

    def plan(self, **plans: list[str]) -> None:
        """Gives a fake a line of shell to run at each of its next calls."""
        for verb, lines in plans.items():
            (self.folder / f"plan.{verb}").write_text("".join(f"{line}\n" for line in lines))

    def run(self, script: str | Path, *arguments: str, status: int = 0) -> subprocess.CompletedProcess[str]:
        command = ["bash", LAUNCH / script, *arguments]
        result = subprocess.run(command, cwd=self.folder, env=self.env, capture_output=True, text=True, timeout=60)
        assert result.returncode == status, result.stderr
        return result

    def calls(self, *verbs: str) -> list[str]:
        file = self.folder / "calls"
        return [verb for verb in (file.read_text().split() if file.exists() else []) if not verbs or verb in verbs]

    def words(self, name: str) -> list[str]:
        return (self.folder / name).read_text().split("\0")[:-1]


@pytest.fixture(scope="session")
def tools(tmp_path_factory):
    """All that is on the PATH beside the fakes, so that a real gcloud or sbatch cannot be reached."""
    folder = tmp_path_factory.mktemp("tools")
    for name, real in {**{name: name for name in TOOLS.split()}, "nap": "sleep"}.items():
        (folder / name).symlink_to(shutil.which(real) or pytest.skip(f"{real} is not on the PATH"))
    for name in ("sleep", "sudo"):
        (folder / name).write_text("#!/bin/sh\n")
        (folder / name).chmod(0o755)
    return folder


@pytest.fixture
def world(tmp_path, tools):
    folder = tmp_path / "a folder"
    folder.mkdir()
    return World(folder, tools)

"""The launch scripts pass shellcheck."""

import shutil
import subprocess
from pathlib import Path

import pytest


@pytest.mark.full
@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not on the PATH")
def test_the_scripts_pass_shellcheck():
    scripts = sorted((Path(__file__).parents[2] / "launch").glob("*.sh"))
    result = subprocess.run(["shellcheck", *scripts], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr

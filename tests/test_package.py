import ast
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nmt_jax
from tests import helpers

ROOT = Path(__file__).parents[1]


def test_every_public_name_is_there_and_documented():
    page = (ROOT / "docs/python.md").read_text("utf-8")
    for name in nmt_jax.__all__:
        assert getattr(nmt_jax, name)
        assert re.search(rf"[`.]{name}\b", page), name


def test_no_message_below_the_commands_names_a_flag():
    """`errors.argument` spells an argument as the caller did. A key's description is for docs/config.md."""
    flags = set(
        re.findall(r'"(--[a-z_]+)"', "".join(file.read_text("utf-8") for file in ROOT.glob("nmt_jax/cli/*.py")))
    )
    flags -= {"--help"}
    offenders = []
    for file in ROOT.glob("nmt_jax/**/*.py"):
        name = file.relative_to(ROOT / "nmt_jax").as_posix()
        if not name.startswith(("cli/", "main.py", "config/schema.py", "errors.py")):
            for node in ast.walk(ast.parse(file.read_text("utf-8"))):
                text = node.value if isinstance(node, ast.Constant) and isinstance(node.value, str) else ""
                offenders += [f"{name}:{node.lineno} {flag}" for flag in flags & set(re.findall(r"--[a-z_]+", text))]
    assert "--workdir" in flags
    assert offenders == []


@pytest.mark.parametrize("setup", ["", "logging.basicConfig(); "])
def test_training_leaves_the_callers_logging_as_it_was(trained, tmp_path, setup):
    run = shutil.copytree(trained, tmp_path / "run")
    call = f"nmt_jax.train(workdir={str(run)!r}); print(len(logging.root.handlers))"
    out, err = helpers.process("-c", f"import logging, nmt_jax; {setup}{call}", command=[sys.executable])
    assert int(out) == bool(setup)
    assert "has ended" not in err
    assert "has ended" in (run / "train.log").read_text("utf-8")


@pytest.mark.full
def test_a_plain_install_does_the_main_job_outside_the_checkout(task, tmp_path):
    """pip builds a wheel from the git URL, and chooses the newest dependencies that it allows."""
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    programs = tmp_path / "venv" / ("Scripts" if sys.platform == "win32" else "bin")
    pip = [shutil.which("pip", path=programs), "install", "--quiet", "--no-compile"]
    subprocess.run([*pip, f"git+{ROOT.as_uri()}"], check=True)

    def run(*arguments, **options):
        return helpers.process(*arguments, command=[shutil.which("nmt-jax", path=programs)], cwd=tmp_path, **options)

    run("--config=multi30k", *helpers.task_flags(task), "--config.train.steps=300")
    run("export", "--model=runs/multi30k", "--output=exported")
    assert run("translate", "--model=exported", text="The cat sees the dog.").out == "El gato ve el perro.\n"

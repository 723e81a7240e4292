"""A score from the user's own program."""

import math
import os
import shlex
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from nmt_jax.errors import UserError

_KEY = "train.validation_command"


def run_command(command: str, hypotheses: Sequence[str], beside: Mapping[str, Sequence[str]]) -> float:
    """The last number that it prints, given the file of `hypotheses` as its last argument. No shell reads it.

    The environment variable NMT_JAX_NAME has the file of each of the texts `beside`.
    """
    with tempfile.TemporaryDirectory(prefix="nmt-jax-validation-") as folder:
        for name, lines in {"hypotheses": hypotheses, **beside}.items():
            Path(folder, name).write_bytes("".join(line.replace("\n", " ") + "\n" for line in lines).encode())
        named = {f"NMT_JAX_{name.upper()}": os.fspath(Path(folder, name)) for name in beside}
        try:
            arguments = [*shlex.split(command, posix=os.name != "nt"), os.fspath(Path(folder, "hypotheses"))]
            done = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, env=os.environ | named)
        except (OSError, ValueError) as error:
            raise UserError(f"{_KEY}={command!r} cannot be run ({error}). Give a program and its arguments.") from None
    printed, said = (text.decode(errors="replace").strip() for text in (done.stdout, done.stderr))
    if done.returncode:
        raise UserError(f"{_KEY}={command!r} exited with status {done.returncode}: {said[-500:]} Mend it, and go on.")
    try:
        score = float(printed.split()[-1])
    except (IndexError, ValueError):
        score = math.nan
    if not math.isfinite(score):
        raise UserError(f"{_KEY}={command!r} printed {printed[-200:]!r}. End its output with the score, as a number.")
    return score

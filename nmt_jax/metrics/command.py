"""The metric `command`: a score that the user's own program computes."""

import contextlib
import math
import os
import shlex
import statistics
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from nmt_jax.errors import UserError
from nmt_jax.metrics.base import EvalSet, Metric

COMMAND = "command"
_MIN_LIST = 10  # Fewer lines that end in numbers may be a log.
_KEY = "train.validation_command"


def command_metric(command: str) -> Metric:
    """Returns the metric that runs `command`."""

    def compute(hypotheses: Sequence[str], eval_set: EvalSet) -> float | list[float]:
        return run_command(command, hypotheses, {"source": eval_set.sources, "reference": eval_set.first_references})

    return Metric(COMMAND, compute, title="own score", number_format=".4g")


def run_command(
    command: str, hypotheses: Sequence[str], other_texts: Mapping[str, Sequence[str]]
) -> float | list[float]:
    """Runs `command`, with no shell, and returns the last number that it prints, or the score of each sentence.

    The file of `hypotheses` is its last argument. Each of `other_texts` is in the file that the environment variable
    NMT_JAX_<NAME> names.
    """
    if not command.strip():
        raise UserError(f"The metric {COMMAND} runs {_KEY}, which is not set. Set it.")
    with tempfile.TemporaryDirectory(prefix="nmt-jax-validation-") as folder:
        for name, lines in {"hypotheses": hypotheses, **other_texts}.items():
            Path(folder, name).write_bytes("".join(line.replace("\n", " ") + "\n" for line in lines).encode())
        variables = {f"NMT_JAX_{name.upper()}": os.fspath(Path(folder, name)) for name in other_texts}
        try:
            arguments = [*shlex.split(command, posix=os.name != "nt"), os.fspath(Path(folder, "hypotheses"))]
            child = subprocess.run(arguments, stdin=subprocess.DEVNULL, capture_output=True, env=os.environ | variables)
        except (OSError, ValueError) as error:
            raise UserError(
                f"The command {command!r} cannot be run ({error}). Give a program and its arguments."
            ) from None
    stdout, stderr = (text.decode(errors="replace").strip() for text in (child.stdout, child.stderr))
    if child.returncode:
        raise UserError(
            f"The command {command!r} exited with status {child.returncode}: {stderr[-500:]} Mend it, and go on."
        )
    last, count = _trailing_numbers(stdout), len(hypotheses)
    if not (last and math.isfinite(last[-1])):
        raise UserError(
            f"The command {command!r} printed {stdout[-200:]!r}. End its output with the score, as a number."
        )
    if len(last) == count + 1 and math.isclose(statistics.fmean(last[:-1]), last[-1], rel_tol=1e-2, abs_tol=1e-3):
        last.pop()
    if len(last) == count > 1 and all(map(math.isfinite, last)):
        return last
    if len(last) >= _MIN_LIST and count / 2 <= len(last) <= 2 * count:  # Its last number is no score of the file.
        finite = sum(map(math.isfinite, last))
        raise UserError(
            f"The command {command!r} ended its output with {finite} finite numbers, for {count} "
            "sentences. Print one for each sentence, or one for the file after a line of text."
        )
    return last[-1]


def _trailing_numbers(output: str) -> list[float]:
    """Returns the number at the end of each of the last lines, as far back as they end in one."""
    numbers = []
    with contextlib.suppress(IndexError, ValueError):
        for line in reversed(output.split("\n")):
            numbers.append(float(line.split()[-1]))
    return numbers[::-1]

"""Trains variants of a run at the same time, each on a core of its own, so that the machine's drift meets all alike."""

import concurrent.futures
import os
import queue
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from benchmarks.systems.job import OURS


def train(variants: Mapping[str, Sequence[str]], folder: Path) -> dict[str, Path]:
    """Runs `nmt-jax train` with each variant's flags, and returns their workdirs. It needs Linux's `taskset`."""
    free_cores: queue.Queue[int] = queue.Queue()
    for core in os.sched_getaffinity(0):
        free_cores.put(core)

    def run(name: str) -> Path:
        core, workdir = free_cores.get(), folder / name
        command = ["taskset", "--cpu-list", str(core), *OURS, "train", *variants[name], f"--workdir={workdir}"]
        finished = subprocess.run(command, capture_output=True, text=True, check=False)
        free_cores.put(core)
        if finished.returncode:
            sys.exit(finished.stderr)
        return workdir

    with concurrent.futures.ThreadPoolExecutor(free_cores.qsize()) as pool:
        return dict(zip(variants, pool.map(run, variants), strict=True))

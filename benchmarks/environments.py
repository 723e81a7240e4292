"""Runs a system in a process and an environment of its own, which is installed when first needed."""

import dataclasses
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks.systems.job import Job
from nmt_jax.parallel.cpu import cores

ROOT = Path(__file__).resolve().parents[1]
KEEP_MEMORY = {"MALLOC_MMAP_THRESHOLD_": str(2**30), "MALLOC_TRIM_THRESHOLD_": str(2**32)}  # As nmt-jax does itself.
_TORCH = "torch==2.13.0"
_INSTALLS = {  # Sockeye pins an old torch, but runs on this one. Eole needs aiohttp without saying so.
    "sockeye": [f"{_TORCH} numpy pyyaml packaging sacrebleu sentencepiece", "--no-deps sockeye==3.1.34"],
    "eole": [f"{_TORCH} eole==0.6.4 aiohttp"],
    "marian": ["pymarian==1.12.42 sentencepiece"],
    "transformers": [f"{_TORCH} transformers==5.27.1 ctranslate2==4.9.4 sentencepiece protobuf"],
}
_SHARED = {"ctranslate2": "transformers"}  # It converts a model with that library.


def python_for(system: str, home: Path) -> Path:
    """Returns the interpreter that runs `system`, after installing its environment in `home` if need be."""
    name = _SHARED.get(system, system)
    if name not in _INSTALLS:
        return Path(sys.executable)
    python, ready = home / name / "bin" / "python", home / name / "ready"
    if not ready.exists() or ready.read_text() != str(_INSTALLS[name]):
        print(f"Installing {name} in {home / name}.", file=sys.stderr)
        subprocess.run([sys.executable, "-m", "venv", "--clear", home / name], check=True)
        for packages in _INSTALLS[name]:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *packages.split()], check=True)
        ready.write_text(str(_INSTALLS[name]))
    return python


def run(system: str, job: Job, home: Path) -> dict[str, Any]:
    """Runs `job` with a module of `benchmarks.systems`, and returns its result. Its output goes to a log in `home`."""
    python, log = python_for(system, home), home / f"{system}.log"
    environment = {**os.environ, "PYTHONPATH": str(ROOT)}
    environment.pop("PYTHONDONTWRITEBYTECODE", None)  # Our packages are installed uncompiled, and the peers' are not.
    if python != Path(sys.executable):
        environment |= {"OMP_NUM_THREADS": str(cores()), **KEEP_MEMORY}
    home.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder, log.open("w") as output:
        job_json = json.dumps(dataclasses.asdict(dataclasses.replace(job, started=time.time(), home=str(home))))
        command = [str(python), "-m", f"benchmarks.systems.{system}", job_json]
        if subprocess.run(command, cwd=folder, env=environment, stdout=output, stderr=output).returncode:
            sys.exit(f"{system} failed. Its output is in {log}.")
        return json.loads(Path(folder, "result.json").read_text())

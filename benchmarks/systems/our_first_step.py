"""The seconds from `nmt-jax train` on raw Multi30k to its first step, with nothing cached."""

import os
import subprocess
import sys
from pathlib import Path

from benchmarks.systems.job import OURS, Job, write_result


def main() -> None:
    job = Job.from_argv()
    command = [*OURS, "train", *job.corpus_flags(), "--workdir=run", *job.flags]
    environment = {**os.environ, "NMT_JAX_CACHE": str(Path("cache").resolve())}
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, env=environment) as process:
        assert process.stderr
        if not any(line.startswith("Training to step") for line in process.stderr):
            sys.exit("Training did not begin.")
        write_result(["nmt-jax", "jax"], seconds=job.seconds())
        process.kill()


if __name__ == "__main__":
    main()

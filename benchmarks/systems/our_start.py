"""One short sentence, from the start of `nmt-jax translate` to its output, with a warm cache."""

import subprocess
import sys
import time
from subprocess import PIPE

from benchmarks.systems.job import OURS, T5, Job, write_result


def main() -> None:
    """With `flags`, the model is one that they train. Without, it is t5-small, saved as a model folder."""
    job = Job.from_argv()
    if job.flags:
        subprocess.run([*OURS, "train", *job.corpus_flags(), "--workdir=model", *job.flags], check=True)
    else:
        flags = ["--output=model", "--format=model", "--source_lang=en", "--target_lang=de"]
        subprocess.run([*OURS, "export", f"--model=hf:{T5}", *flags], check=True)
    for _ in range(2):  # The first run fills the compilation cache.
        start = time.monotonic()
        with subprocess.Popen([*OURS, "translate", "--model=model"], stdin=PIPE, stdout=PIPE) as process:
            assert process.stdin and process.stdout
            with process.stdin:
                process.stdin.write(b"A dog runs on the beach.\n")
            if not process.stdout.readline():
                sys.exit("There was no translation.")
            seconds = time.monotonic() - start
    write_result(["nmt-jax", "jax"], seconds=seconds)


if __name__ == "__main__":
    main()

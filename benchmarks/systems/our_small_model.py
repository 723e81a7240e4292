"""The rate of `nmt-jax translate` over its whole process, with the model of 5 minutes on Multi30k or its export."""

import subprocess
import time
from pathlib import Path

from benchmarks.systems.job import OURS, Job, write_result

_LINES = 5000


def main() -> None:
    """With `flags`, the model is the export that they ask for. It is trained once, and kept for all runs."""
    job = Job.from_argv()
    model = Path(job.home, "five_minutes")
    if not (model / "model").exists():
        subprocess.run(
            [*OURS, "train", *job.corpus_flags(), f"--workdir={model}", "--config.train.minutes=5"], check=True
        )
    if job.flags:
        subprocess.run([*OURS, "export", f"--model={model}", "--output=export", *job.flags], check=True)
        model = Path("export")
    test = job.lines(job.test, "en")
    lines = [*test, *job.lines("val", "en"), *job.lines("train", "en")][:_LINES]
    Path("input").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    start = time.monotonic()
    subprocess.run([*OURS, "translate", f"--model={model}", "--input=input", "--output=output"], check=True)
    rate = len(lines) / (time.monotonic() - start)
    translations = Path("output").read_text("utf-8").split("\n")[: len(test)]
    write_result(["nmt-jax", "jax", "ctranslate2"], rate=rate, translations=translations)


if __name__ == "__main__":
    main()

"""`nmt-jax train`, from raw text and with nothing compiled beforehand."""

import json
import os
import statistics
import subprocess
import time
from pathlib import Path
from typing import Any

import nmt_jax
from benchmarks.systems.job import OURS, TIMED_UPDATES, WARM_UPDATES, Job, write_result


def peer_model_flags(job: Job) -> list[str]:
    """Returns the flags that give us the peers' Transformer and optimizer."""
    sizes = ("encoder_layers", "decoder_layers", "width", "ffn_width", "heads", "dropout")
    settings = {f"model.{name}": getattr(job, name) for name in sizes}
    settings |= {"model.norm": "layer", "model.positions": "sinusoidal", "model.activation": "relu"}
    settings |= {"model.gated": False, "optimizer.name": "adamw", "optimizer.learning_rate": job.rate}
    settings |= {"optimizer.average": 0, "vocab.size": job.pieces, "data.batch_tokens": job.batch_tokens}
    settings |= {"train.steps": WARM_UPDATES + TIMED_UPDATES, "train.log_every": WARM_UPDATES}
    return [f"--config.{name}={value}" for name, value in settings.items()]


def main() -> None:
    job = Job.from_argv()
    flags = [f"--config.train.minutes={job.minutes}"] if job.minutes else peer_model_flags(job)
    command = [*OURS, "train", *job.corpus_flags(), "--workdir=run", *flags, *job.flags]
    start = time.monotonic()
    subprocess.run(command, check=True, env={**os.environ, "NMT_JAX_CACHE": str(Path("cache").resolve())})
    figures: dict[str, Any] = {"seconds": time.monotonic() - start}
    records = [json.loads(line) for line in Path("run/metrics.jsonl").read_text().splitlines()]
    figures["rate"] = statistics.harmonic_mean(record["train/target_tokens_per_s"] for record in records[1:] or records)
    if job.minutes:
        nmt_jax.configure_process()
        figures["translations"] = nmt_jax.Translator("run").translate(job.lines(job.test, "en"), as_is=True)
    write_result(["nmt-jax", "jax"], **figures)


if __name__ == "__main__":
    main()

"""Preparing and feeding data at WMT size.

    python benchmarks/data.py SOURCE,TARGET [SOURCE,TARGET ...] [--pairs 300000 1000000 3000000]

The corpora should have sentences of WMT's length. Each made-up pair is the start of one of their pairs and the end of
another, so that the lengths stay realistic and almost no pair repeats. Nothing else should be running.
"""

import argparse
import itertools
import json
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

from nmt_jax import tasks
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.layers import Layers
from nmt_jax.corpora import CorpusSpec, read_pairs
from nmt_jax.data.batches import Batches
from nmt_jax.training import run_setup
from nmt_jax.training.resume import resume

SETTINGS: dict[str, Any] = {
    "vocab.size": 32000,
    "data.batch_tokens": 32768,
    "data.max_length": 256,
    "data.drop_duplicates": True,
    "data.source_lang": "en",
    "data.target_lang": "de",
}


def write_corpus(names: list[str], pairs: int, folder: Path) -> str:
    """Writes `pairs` made-up pairs into `folder`, and returns their CORPUS."""
    examples = (pair for name in names for pair in read_pairs(CorpusSpec.parse(name)) if not pair.drop_reason)
    words, rng = [(pair.source.split(), pair.target.split()) for pair in examples], random.Random(0)
    with (
        (folder / "a.en").open("w", encoding="utf-8") as source,
        (folder / "a.de").open("w", encoding="utf-8") as target,
    ):
        for _ in range(pairs):
            first, second, cut = rng.choice(words), rng.choice(words), rng.random()
            for file, start, end in zip((source, target), first, second, strict=True):
                print(*start[: round(cut * len(start))], *end[int(cut * len(end)) :], file=file)
    return f"{folder / 'a.en'},{folder / 'a.de'}"


def measure_preparing(corpus: str, folder: Path) -> dict[str, Any]:
    """Runs the real command, with an empty cache."""
    flags = [f"--train={corpus}", f"--output={folder / 'data'}", *(f"--config.{k}={v}" for k, v in SETTINGS.items())]
    start = time.monotonic()
    child = subprocess.Popen([sys.executable, "-m", "nmt_jax.main", "prepare", *flags], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit("prepare failed.")
    seconds = time.monotonic() - start
    return {
        "prepare_seconds": round(seconds, 1),
        "prepare_cores_busy": round((usage.ru_utime + usage.ru_stime) / seconds, 2),
        "prepare_peak_memory_mb": usage.ru_maxrss >> 10,
    }


def measure_loading(corpus: str, folder: Path) -> dict[str, Any]:
    """On one core: from a saved run to its batch of step 100,000, and then an epoch of batches."""
    layers = Layers(flags={**SETTINGS, "data.train": (corpus,), "train.steps": 200_000})
    workdir = Workdir(folder / "run")

    def batches_of(setup: run_setup.RunSetup) -> Batches:
        task = tasks.get(setup.config.data.task)
        return task.training_batches(setup.dataset, setup.config, plan_cache=workdir.cached_arrays)

    setup = run_setup.begin(layers)
    workdir.checkpoint(100_000).mkdir(parents=True)
    setup.save_data(workdir)
    setup.save_config(workdir, setup.config)
    start = time.monotonic()
    batches_of(setup)
    packing_seconds = time.monotonic() - start
    del setup

    cores = psutil.Process().cpu_affinity()
    psutil.Process().cpu_affinity(cores[:1])
    start = time.monotonic()
    setup = resume(layers, workdir)
    batches = batches_of(setup)
    stream = iter(batches.prefetched(100_000, 200_000))
    next(stream)
    resumed = time.monotonic()
    real_tokens = padded_tokens = 0
    for batch in itertools.islice(stream, round(batches.steps_per_epoch)):
        real_tokens += sum(int((side.segments > 0).sum()) for side in batch.streams.values())
        padded_tokens += sum(side.segments.size for side in batch.streams.values())
    seconds = time.monotonic() - resumed
    stream.close()
    psutil.Process().cpu_affinity(cores)
    return {
        "mean_target_tokens": round(float(setup.dataset.train["target"].lengths.mean()), 1),
        "first_packing_seconds": round(packing_seconds, 1),
        "resume_seconds": round(resumed - start, 2),
        "real_tokens_per_s": round(real_tokens / seconds),
        "batch_fill_percent": round(100 * real_tokens / padded_tokens, 2),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+")
    parser.add_argument("--pairs", type=int, nargs="+", default=[300_000, 1_000_000, 3_000_000])
    flags = parser.parse_args()
    for pairs in flags.pairs:
        with tempfile.TemporaryDirectory() as name:
            os.environ["NMT_JAX_CACHE"] = name
            corpus = write_corpus(flags.corpora, pairs, Path(name))
            figures = measure_preparing(corpus, Path(name)) | measure_loading(corpus, Path(name))
            print(json.dumps({"pairs": pairs, **figures}), flush=True)


if __name__ == "__main__":
    main()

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

from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.corpora import ReadOptions, open_corpus
from nmt_jax.training import run_setup

SETTINGS: dict[str, Any] = {
    "vocab.size": 32000,
    "data.batch_tokens": 32768,
    "data.max_length": 256,
    "data.drop_duplicates": True,
}
SETTINGS |= {"data.source_lang": "en", "data.target_lang": "de"}


def write_corpus(names: list[str], pairs: int, folder: Path) -> str:
    examples = (pair for name in names for pair in open_corpus(name, ReadOptions()) if not pair.drop_reason)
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


def prepare(corpus: str, folder: Path) -> dict[str, Any]:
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


def feed(corpus: str, folder: Path) -> dict[str, Any]:
    """On one core: from a saved run to its batch of step 100,000, and then an epoch of batches."""
    given, workdir = {**SETTINGS, "data.train": (corpus,), "train.steps": 200_000}, Workdir(folder / "run")
    saved = run_setup.begin(given)
    workdir.checkpoint(100_000).mkdir(parents=True)
    saved.save_data(workdir)
    saved.save_config(workdir, saved.config)
    start = time.monotonic()
    saved.batches(workdir.remembered, 1)
    planning = time.monotonic() - start
    del saved
    cores = psutil.Process().cpu_affinity()
    psutil.Process().cpu_affinity(cores[:1])
    start = time.monotonic()
    prepared = run_setup.resume(given, workdir)
    batches = prepared.batches(workdir.remembered, 1)
    stream = iter(batches.prefetched(100_000, 200_000))
    next(stream)
    resumed, real, places = time.monotonic(), 0, 0
    for batch in itertools.islice(stream, round(batches.steps_per_epoch)):
        real += sum(int((side.segments > 0).sum()) for side in batch.streams.values())
        places += sum(side.segments.size for side in batch.streams.values())
    seconds = time.monotonic() - resumed
    stream.close()
    psutil.Process().cpu_affinity(cores)
    return {
        "mean_target_tokens": round(float(prepared.dataset.train["target"].lengths.mean()), 1),
        "first_packing_seconds": round(planning, 1),
        "resume_seconds": round(resumed - start, 2),
        "real_tokens_per_s": round(real / seconds),
        "batch_fill_percent": round(100 * real / places, 2),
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
            print(json.dumps({"pairs": pairs, **prepare(corpus, Path(name)), **feed(corpus, Path(name))}), flush=True)


if __name__ == "__main__":
    main()

"""Time to quality and speed on Multi30k English to German, with no config.

    python benchmarks/multi30k.py FOLDER [--minutes 5] [--set val] [--config.KEY=VALUE ...]

FOLDER holds {train,val,test_2016_flickr}.{en,de}.gz. Nothing else should be running. Tune with `--set val` only.
"""

import argparse
import gzip
import json
import os
import platform
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
import sacrebleu

import nmt_jax


def train(data: Path, workdir: Path, flags: list[str]) -> dict[str, Any]:
    """Runs the real command with nothing compiled beforehand."""
    corpora = [f"--{flag}={data / name}.en.gz,{data / name}.de.gz" for flag, name in (("train",) * 2, ("dev", "val"))]
    command = [sys.executable, "-m", "nmt_jax.main", *corpora, f"--workdir={workdir}", *flags]
    start, peak = time.monotonic(), 0
    with psutil.Popen(command, stdout=subprocess.DEVNULL, env={**os.environ, "NMT_JAX_CACHE": str(workdir)}) as run:
        while run.poll() is None:
            peak = max(peak, run.memory_info().rss)
            time.sleep(0.25)
    if run.returncode:
        sys.exit(run.returncode)
    records = [json.loads(line) for line in (workdir / "metrics.jsonl").read_text().splitlines()]
    return {
        "wall_seconds": round(time.monotonic() - start),
        "peak_memory_mb": peak >> 20,
        "steps": records[-1]["step"],
        "epochs": round(records[-1]["epoch"], 2),
        "target_tokens_per_s": round(statistics.median(record["train/target_tokens_per_s"] for record in records)),
        "batch_fill_percent": float(re.findall(r"([\d.]+)% filled", (workdir / "train.log").read_text("utf-8"))[0]),
    }


def translate(data: Path, name: str, workdir: Path) -> dict[str, Any]:
    """The rate is the median of three passes after the one that compiles, from text to text."""
    sources, references = (
        gzip.decompress((data / f"{name}.{language}.gz").read_bytes()).decode().splitlines()
        for language in ("en", "de")
    )
    translator, results = nmt_jax.Translator(workdir), {}
    for beam in (4, 1):
        translations, seconds = translator.translate(sources, beam=beam), []
        for _ in range(3):
            start = time.monotonic()
            translator.translate(sources, beam=beam)
            seconds.append(time.monotonic() - start)
        results[f"beam_{beam}"] = {
            "bleu": round(sacrebleu.corpus_bleu(translations, [references]).score, 1),
            "chrf": round(sacrebleu.corpus_chrf(translations, [references]).score, 1),
            "sentences_per_s": round(len(sources) / statistics.median(seconds)),
        }
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--set", choices=("val", "test_2016_flickr"), default="test_2016_flickr")
    flags, rest = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as folder:
        trained = train(flags.folder, Path(folder), [f"--config.train.minutes={flags.minutes}", *rest])
        translated = translate(flags.folder, flags.set, Path(folder))
    machine = {"machine": platform.machine(), "cores": os.cpu_count(), "set": flags.set}
    print(json.dumps({**machine, **trained, **translated}, indent=2))


if __name__ == "__main__":
    main()

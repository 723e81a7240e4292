"""SmolLM2-135M-Instruct on Multi30k English to German, by nmt-jax and by `transformers`, in float32.

    python -m benchmarks.language_models decode FOLDER [--sentences 200] [--batch_sizes 32 64]
    python -m benchmarks.language_models train FOLDER [--minutes 15] [--set val] [--only ROW] [FLAGS OF THAT ROW]

FOLDER holds {train,val,test_2016_flickr}.{en,de}.gz. Nothing else should be running. Tune with `--set val` only.
It needs pip install ".[peers]".
"""

import argparse
import gzip
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil

import nmt_jax
from benchmarks.environments import KEEP_MEMORY
from benchmarks.fine_tuning import corpus
from benchmarks.systems.job import OURS

PARENT = "HuggingFaceTB/SmolLM2-135M-Instruct"
MAX_TOKENS = 64
RANK = 16
_VALIDATION_PAIRS = 64  # The peer does not validate at all. All 1,014 would take a third of the time.
_PEER = [sys.executable, "-m", "benchmarks.transformers_language_model"]
_PEER_ENVIRONMENT = {**os.environ, **KEEP_MEMORY}


def lines_of(file: Path) -> list[str]:
    return gzip.decompress(file.read_bytes()).decode().splitlines()


def decode(data: Path, sentences: int, batch_sizes: list[int]) -> None:
    """Prints our memory for loading, both speeds of greedy search, and how many outputs have the same tokens."""
    import jax

    from nmt_jax.inference.backends.base import SearchOptions, encoded_requests
    from nmt_jax.inference.load import load_model
    from nmt_jax.records import Direction

    nmt_jax.configure_process()
    jax.config.update("jax_enable_compilation_cache", False)
    jax.devices()
    sources, before = lines_of(data / "val.en.gz")[:sentences], psutil.Process().memory_info().rss
    model = load_model(f"hf:{PARENT}", dtype="float32", direction=Direction("en", "de"), max_tokens=MAX_TOKENS)
    added = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    weights = sum(weight.nbytes for weight in model.backend.weights.values())
    seconds = []
    for _ in range(2):  # The first also compiles.
        start = time.monotonic()
        results = model.backend.search(encoded_requests(model.vocab.encode(sources)), SearchOptions(1, 1.0))
        seconds.append(round(time.monotonic() - start, 1))
    row = {"row": "nmt-jax", "first_seconds": seconds[0], "seconds": seconds[1], "memory": round(added / weights, 2)}
    print(json.dumps(row), flush=True)
    for batch_size in batch_sizes:
        command = [*_PEER, "decode", PARENT, f"--sentences={batch_size}", f"--max_tokens={MAX_TOKENS}"]
        peer = json.loads(subprocess.check_output(command, input=json.dumps(sources), text=True, env=_PEER_ENVIRONMENT))
        identical = sum(list(best.ids) == ids for (best,), ids in zip(results, peer["ids"], strict=True))
        row = {"row": "transformers", "batch_size": batch_size, "seconds": peer["seconds"], "identical": identical}
        print(json.dumps(row), flush=True)


def train(row: str, data: Path, minutes: float, folder: Path, extra_flags: list[str]) -> tuple[str, dict[str, Any]]:
    """Runs one process, with nothing compiled beforehand. Returns the MODEL that it made, and its speed."""
    if row == "transformers":
        flags = [f"--corpus={corpus(data, 'train')}", f"--output={folder}", f"--until={time.time() + 60 * minutes}"]
        command = [*_PEER, "train", PARENT, *flags, f"--rank={RANK}", *extra_flags]
        output = subprocess.check_output(command, text=True, env=_PEER_ENVIRONMENT)
        return f"hf:{folder}", json.loads(output.splitlines()[-1])
    for language in ("en", "de"):
        lines = lines_of(data / f"val.{language}.gz")[-_VALIDATION_PAIRS:]
        (folder / f"dev.{language}").write_text("\n".join(lines) + "\n", "utf-8")
    workdir = folder / "run"
    flags = [f"--train={corpus(data, 'train')}", f"--dev={folder / 'dev.en'},{folder / 'dev.de'}"]
    flags += [f"--config.train.minutes={minutes}", f"--config.init.lora_rank={RANK}", "--config.model.dtype=float32"]
    command = [*OURS, "train", f"--init=hf:{PARENT}", f"--workdir={workdir}", *flags, *extra_flags]
    subprocess.run(command, check=True, stdout=sys.stderr, env={**os.environ, "NMT_JAX_CACHE": str(folder / "cache")})
    records = list(map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines()))
    record = json.loads((workdir / "data.json").read_text())
    speed = statistics.median(each["train/target_tokens_per_s"] for each in records if each["step"])
    speed *= sum(record["tokens"].values()) / record["tokens"]["target"]
    pairs = records[-1]["epoch"] * record["corpora"][0]["pairs"]
    return str(workdir), {"steps": records[-1]["step"], "pairs": round(pairs), "real_tokens_per_s": round(speed)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("job", choices=("decode", "train"))
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sentences", type=int, default=200)
    parser.add_argument("--batch_sizes", type=int, nargs="*", default=[32, 64], help="for the peer to try")
    parser.add_argument("--minutes", type=float, default=15)
    parser.add_argument("--set", choices=("val", "test_2016_flickr"), default="test_2016_flickr")
    parser.add_argument("--only", choices=("nmt-jax", "transformers"), help="other flags go to the trainer of this row")
    flags, extra_flags = parser.parse_known_args()
    if flags.job == "decode":
        decode(flags.folder, flags.sentences, flags.batch_sizes)
        return
    for row in [flags.only] if flags.only else ("nmt-jax", "transformers"):
        with tempfile.TemporaryDirectory() as folder:
            start = time.monotonic()
            model, speed = train(row, flags.folder, flags.minutes, Path(folder), extra_flags)
            seconds = round(time.monotonic() - start)
            test = [f"--test={corpus(flags.folder, flags.set)}", "--as_is", "--dtype=float32", "--json"]
            scores = json.loads(subprocess.check_output([*OURS, "evaluate", f"--model={model}", *test]))
        print(json.dumps({"row": row, "set": flags.set, "wall_seconds": seconds, **speed, **scores}), flush=True)


if __name__ == "__main__":
    main()

"""How much noise `nmt-jax clean` finds, how many good pairs it loses, and how fast it is.

    python -m benchmarks.cleaning FOLDER [--corpora captions bible unknown] [--pairs N] [--minutes 5]

FOLDER holds multi30k/ and ebible/. Nothing else should be running. Choose settings on `czech` and `portuguese`.
With --minutes, it also trains on the captions before and after cleaning, on a core each.
"""

import argparse
import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Any

from benchmarks import noisy_corpora, side_by_side
from benchmarks.systems.job import OURS


def measure(name: str, corpus: noisy_corpora.Corpus, share: float, folder: Path) -> dict[str, Any]:
    pairs, kinds = noisy_corpora.corrupt(corpus, share)
    noisy, cleaned, rejected = (folder / f"{name}.{part}.tsv" for part in ("noisy", "clean", "rejected"))
    noisy.write_text("".join("\t".join(text.replace("\t", " ") for text in pair) + "\n" for pair in pairs), "utf-8")
    flags = [f"--output={cleaned}", f"--rejected={rejected}"]
    flags += [f"--source_lang={corpus.source_lang}", f"--target_lang={corpus.target_lang}"]
    start = time.monotonic()
    subprocess.run([*OURS, "clean", noisy, *flags], check=True, capture_output=True)
    seconds = time.monotonic() - start
    places = (line.split("\t")[2] for line in rejected.read_text("utf-8").split("\n")[:-1])
    removed = [kinds[int(place.rpartition(":")[2]) - 1] for place in places]
    figures = {"corpus": name, "pairs": len(pairs), "corrupted": share, "pairs_per_s": round(len(pairs) / seconds)}
    figures["good_removed"] = round(removed.count("") / kinds.count(""), 4)
    if share:
        figures["noise_removed"] = round(sum(map(bool, removed)) / sum(map(bool, kinds)), 4)
        figures["by_kind"] = {kind: round(removed.count(kind) / kinds.count(kind), 3) for kind in noisy_corpora.KINDS}
    return figures


def train_on_both(data: Path, minutes: float, folder: Path) -> None:
    flags = [f"--dev={data}/multi30k/val.en.gz,{data}/multi30k/val.de.gz", f"--config.train.minutes={minutes}"]
    variants = {name: [*flags, f"--train={folder}/captions.{name}.tsv"] for name in ("noisy", "clean")}
    for name, workdir in side_by_side.train(variants, folder).items():
        last = json.loads((workdir / "metrics.jsonl").read_text().splitlines()[-1])
        print(json.dumps({"trained_on": name, "steps": last["step"], "dev_bleu": round(last["dev/bleu"], 1)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--corpora", nargs="+", default=["captions", "bible", "unknown"])
    parser.add_argument("--pairs", type=int, help="take only the first of each corpus")
    parser.add_argument("--share", type=float, default=0.2, help="of the pairs, which are corrupted")
    parser.add_argument("--minutes", type=float)
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        for name in flags.corpora:
            corpus = noisy_corpora.load(name, flags.folder)
            corpus = corpus._replace(pairs=corpus.pairs[: flags.pairs])
            print(json.dumps(measure(name, corpus, flags.share, Path(scratch))), flush=True)
        if flags.minutes:
            train_on_both(flags.folder, flags.minutes, Path(scratch))


if __name__ == "__main__":
    main()

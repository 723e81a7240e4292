"""The figures of docs/problems.md: `python -m benchmarks.tasks MULTI30K WMT OUTPUT`, on an idle machine.

MULTI30K holds `train.en.gz` and its like, and WMT holds `newstest2014.en` and `newstest2014.de`.
"""

import argparse
import csv
import json
import subprocess
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from nmt_jax.io import reading

TARGETS = ("de", "fr", "cs")
MINUTES = 3  # For each pair, and for the language model.


def run(*arguments: str) -> str:
    """Runs `nmt-jax`, and returns its standard output."""
    return subprocess.run(
        [sys.executable, "-m", "nmt_jax.main", *arguments], check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def train(workdir: Path, minutes: float, *flags: str) -> None:
    run("train", *flags, f"--config.train.minutes={minutes}", f"--workdir={workdir}", "--overwrite")


def report(workdir: Path, *flags: str) -> None:
    """Evaluates a run, and prints its scores as JSON."""
    for line in run("evaluate", f"--model={workdir}", "--json", *flags).splitlines():
        print(json.dumps({"run": workdir.name, **json.loads(line)}), flush=True)


def write_table(file: Path, texts: Mapping[str, Iterable[str]], words: int | None = None) -> Path:
    """Writes a CSV of the first `words` of each line, labelled with its language, and returns its path."""
    with file.open("w", encoding="utf-8", newline="") as stream:
        rows = ((" ".join(line.split()[:words]), code) for code, lines in texts.items() for line in lines)
        csv.writer(stream).writerows([("text", "label"), *rows])
    return file


def identify_languages(multi30k: Path, wmt: Path, output: Path) -> None:
    """Trains and tests a classifier that names the language of a text."""

    def captions(split: str) -> dict[str, Iterable[str]]:
        return {code: reading.read_lines(f"{multi30k}/{split}.{code}.gz") for code in ("en", *TARGETS)}

    data = [
        f"--{flag}={write_table(output / f'{flag}.csv', captions(split))}"
        for flag, split in (("train", "train"), ("dev", "val"))
    ]
    train(output / "languages", 1, "--config.data.task=classification", *data)
    tests = [
        write_table(output / "captions.csv", captions("test_2016_flickr")),
        write_table(output / "two_words.csv", captions("test_2016_flickr"), words=2),
        write_table(
            output / "news.csv", {code: reading.read_lines(f"{wmt}/newstest2014.{code}") for code in ("en", "de")}
        ),
    ]
    report(output / "languages", *(f"--test={test}" for test in tests))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("multi30k", "wmt", "output"):
        parser.add_argument(name, type=Path)
    flags = parser.parse_args()
    flags.output.mkdir(parents=True, exist_ok=True)
    minutes = {"en_many": MINUTES * len(TARGETS), **{f"en_{code}": MINUTES for code in TARGETS}, "lm": MINUTES}
    for name, allowed in minutes.items():
        train(
            flags.output / name,
            allowed,
            f"--config.problem.name=multi30k_{name}",
            f"--config.problem.path={flags.multi30k}",
        )
        report(flags.output / name)
    identify_languages(flags.multi30k, flags.wmt, flags.output)


if __name__ == "__main__":
    main()

"""What each way of getting more from a small corpus gives, at equal time.

    python -m benchmarks.small_corpora FOLDER captions --pairs 4000 --minutes 5 --variants default back_translation
    python -m benchmarks.small_corpora FOLDER testament --minutes 20 [--test]

FOLDER holds multi30k/ and ebible/. `captions` is the first pairs of Multi30k, and the other targets are its text to
back-translate. `testament` is a New Testament, which validates on EPH, PHP and COL, and tests on GAL, JAS and 1PE.
Each run has one core. Scores are of greedy search on the validation set: give --test only once the choice is made.
"""

import argparse
import json
import tempfile
from collections.abc import Sequence
from pathlib import Path

import nmt_jax
from benchmarks import side_by_side
from nmt_jax.inference import notices
from nmt_jax.io import reading

_VARIANTS = {
    "unguided": ["--config.train.guided_attention=false"],
    "default": [],
    "back_translation": ["--mono={folder}/mono.de"],
}
_BOOKS = {"dev": ("EPH", "PHP", "COL"), "test": ("GAL", "JAS", "1PE")}
Pairs = list[tuple[str, str]]


def captions(data: Path, pairs: int) -> dict[str, Pairs]:
    def read(name: str) -> Pairs:
        sides = (reading.read_lines(str(data / f"multi30k/{name}.{language}.gz")) for language in ("en", "de"))
        return list(zip(*sides, strict=True))

    train = read("train")
    return {"train": train[:pairs], "mono": train[pairs:], "dev": read("val"), "test": read("test_2016_flickr")}


def testament(data: Path) -> dict[str, Pairs]:
    files = (
        reading.read_lines(str(data / "ebible" / name)) for name in ("vref.txt", "engwebp.txt.gz", "deu1912.txt.gz")
    )
    splits: dict[str, Pairs] = {name: [] for name in ("train", "mono", "dev", "test")}
    is_new = False
    for verse, source, target in zip(*files, strict=True):
        is_new |= verse.startswith("MAT")
        if source and target and "<range>" not in (source, target):
            held_out = (name for name, books in _BOOKS.items() if verse.startswith(books))
            splits[next(held_out, "train" if is_new else "mono")].append((source, target))
    return splits


def compare(splits: dict[str, Pairs], variants: Sequence[str], minutes: float, tests: bool, folder: Path) -> None:
    for name, pairs in splits.items():
        for language, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=False):
            (folder / f"{name}.{language}").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    common = [f"--{name}={folder / name}.en,{folder / name}.de" for name in ("train", "dev", "test")]
    common += [f"--config.train.minutes={minutes}", "--config.train.metrics=chrf,bleu"]
    flags = {name: [*common, *(flag.format(folder=folder) for flag in _VARIANTS[name])] for name in variants}
    for name, workdir in side_by_side.train(flags, folder).items():
        records = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
        best = max((record for record in records if "dev/chrf" in record), key=lambda record: record["dev/chrf"])
        figures = {key: round(best[key], 1) for key in ("step", "epoch", "dev/chrf", "dev/bleu")}
        if tests:
            with notices.silenced():
                figures |= {f"test/{key}": round(score, 1) for key, score in nmt_jax.evaluate(workdir).scores.items()}
        print(json.dumps({"variant": name, **figures}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("corpus", choices=("captions", "testament"))
    parser.add_argument("--pairs", type=int, default=4000)
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--variants", nargs="+", choices=_VARIANTS, default=list(_VARIANTS)[:-1])
    parser.add_argument("--test", action="store_true")
    parser.add_argument("--keep", type=Path, help="a new folder in which to keep the runs")
    flags = parser.parse_args()
    nmt_jax.configure_process()
    splits = captions(flags.folder, flags.pairs) if flags.corpus == "captions" else testament(flags.folder)
    with tempfile.TemporaryDirectory() as scratch:
        (folder := flags.keep or Path(scratch)).mkdir(exist_ok=not flags.keep)
        compare(splits, flags.variants, flags.minutes, flags.test, folder)


if __name__ == "__main__":
    main()

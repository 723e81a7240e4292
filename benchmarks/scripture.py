"""The build job from a New Testament alone, English to German: its predicted scores beside the true ones.

    python -m benchmarks.scripture FOLDER [--minutes 10] [--workdir DIR] [--config.KEY=VALUE ...]

FOLDER holds vref.txt, engwebp.txt.gz and deu1912.txt.gz. Nothing else should be running.
Tune on other books than these, which are the test.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import sacrebleu
from machine.scripture import book_id_to_number, is_nt

from nmt_jax.io import reading

BOOKS = ("GAL", "JAS", "1PE", "RUT", "EST", "ECC", "LAM", "DAN", "JON", "MAL")


def write_target(data: Path, file: Path) -> dict[str, str]:
    """Writes the German New Testament without `BOOKS`, and returns the German of every verse."""
    german = dict(zip(*(reading.read_lines(str(data / name)) for name in ("vref.txt", "deu1912.txt.gz")), strict=True))
    lines = (text * (is_nt(book_id_to_number(verse[:3])) and verse[:3] not in BOOKS) for verse, text in german.items())
    file.write_text("".join(f"{line}\n" for line in lines), "utf-8")
    return german


def compare(book: dict[str, Any], drafts: dict[str, str], german: dict[str, str]) -> tuple[float, int, int]:
    """Returns a book's true chrF3, how many of its truly worst fifth are in the predicted one, and a fifth's size."""
    predicted = {
        verse: prediction["chrf3"]
        for chapter in book["chapters"].values()
        for verse, prediction in chapter["verses"].items()
        if german[verse]
    }
    texts, references = [drafts[verse] for verse in predicted], [german[verse] for verse in predicted]
    chrf3, fifth = sacrebleu.CHRF(beta=3), len(predicted) // 5
    true = [chrf3.sentence_score(text, [reference]).score for text, reference in zip(texts, references, strict=True)]
    ours, worst = (set(np.argsort(scores)[:fifth]) for scores in (list(predicted.values()), true))
    return chrf3.corpus_score(texts, [references]).score, len(ours & worst), fifth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=10, help="for training")
    parser.add_argument("--workdir", type=Path, help="a folder in which to keep the target and the results")
    flags, config_flags = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (flags.workdir or Path(scratch)).resolve()).mkdir(exist_ok=True)
        german, start = write_target(flags.folder, folder / "german.txt"), time.monotonic()
        command = [sys.executable, "-m", "nmt_jax.main", "build", f"--source={flags.folder.resolve()}/engwebp.txt.gz"]
        command += ["--target=german.txt", f"--draft={','.join(BOOKS)}", "--parent=none", f"--minutes={flags.minutes}"]
        subprocess.run([*command, "--workdir=run", *config_flags], check=True, cwd=folder)
        quality, rows = (
            json.loads((folder / "run" / name).read_bytes()) for name in ("quality.json", "pretranslate.trg.json")
        )
    print(f"The whole job took {time.monotonic() - start:.0f} s.")
    drafts, totals = {row["refs"][0]: row["translation"] for row in rows}, np.zeros(2, int)
    for name in BOOKS:
        true, found, fifth = compare(quality[name], drafts, german)
        totals += found, fifth
        print(f"{name}: predicted {quality[name]['chrf3']}, true {true:.1f}; {found} of the worst {fifth} verses.")
    print(f"Our worst fifths hold {totals[0] / totals[1]:.0%} of the truly worst.")


if __name__ == "__main__":
    main()

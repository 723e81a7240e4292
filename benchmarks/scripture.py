"""The build job from nothing: English to German on the eBible corpus, with the German of one Gospel taken away.

    python -m benchmarks.scripture FOLDER [--book JHN] [--minutes 13.5] [--workdir DIR] [--config.KEY=VALUE ...]

FOLDER holds vref.txt, engwebp.txt.gz and deu1912.txt.gz. Nothing else should be running.
Tune on the held-out verses that the job prints, and never on the Gospel.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from nmt_jax.config.schema import find_key
from nmt_jax.io import reading
from nmt_jax.metrics.sacrebleu_scores import SacreBleuScores


def write_job(data: Path, folder: Path, book: str, config: dict[str, object]) -> dict[str, str]:
    """Writes the job into `folder`, and returns the German of each verse that is taken away."""
    vref, german = (list(reading.read_lines(str(data / name))) for name in ("vref.txt", "deu1912.txt.gz"))
    references = {verse: text for verse, text in zip(vref, german, strict=True) if verse.startswith(book)}
    lines = ("" if verse in references else text for verse, text in zip(vref, german, strict=True))
    (folder / "german.txt").write_text("".join(f"{line}\n" for line in lines), "utf-8")
    corpus = {
        "id": "bible",
        "sourceFiles": [{"location": str(data.resolve() / "engwebp.txt.gz"), "format": "vref"}],
        "targetFiles": [{"location": "german.txt", "format": "vref"}],
        "trainOnAll": True,
        "pretranslateTextIds": [book],
    }
    options = {"parent_model_name": None, "config": config}
    job = {"sourceLanguage": "en", "targetLanguage": "de", "options": options, "corpora": [corpus]}
    (folder / "job.json").write_text(json.dumps(job, indent=2))
    return references


def time_build(folder: Path, *flags: str) -> float:
    """Returns the seconds of one `nmt-jax build`, with nothing compiled beforehand."""
    command = [sys.executable, "-m", "nmt_jax.main", "build", "job.json", "--workdir=run", *flags]
    start = time.monotonic()
    subprocess.run(command, check=True, cwd=folder, env={**os.environ, "NMT_JAX_CACHE": str(folder / "cache")})
    return time.monotonic() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--book", default="JHN")
    parser.add_argument("--minutes", type=float, default=13.5, help="for training")
    parser.add_argument("--workdir", type=Path, help="a new folder in which to keep the job and its results")
    flags, config_flags = parser.parse_known_args()
    overrides = (flag.removeprefix("--config.").split("=", 1) for flag in config_flags)
    config = {"train.minutes": flags.minutes, **{key: find_key(key).parse(text) for key, text in overrides}}
    with tempfile.TemporaryDirectory() as scratch:
        (folder := (flags.workdir or Path(scratch)).resolve()).mkdir(exist_ok=not flags.workdir)
        references = write_job(flags.folder, folder, flags.book, config)
        preparing, whole = time_build(folder, "--prepare_only"), time_build(folder)
        rows = json.loads((folder / "run" / "pretranslate.trg.json").read_bytes())
    texts, scores = (
        [row["translation"] for row in rows],
        SacreBleuScores([[references[row["refs"][0]]] for row in rows]),
    )
    print(f"Preparing alone: {preparing:.1f} s. The whole job: {whole:.0f} s.")
    print(
        f"{flags.book}, {len(rows)} verses: chrF++ {scores.chrf_plus_plus(texts):.1f}, BLEU {scores.bleu(texts):.1f}."
    )


if __name__ == "__main__":
    main()

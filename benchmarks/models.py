"""The figures of docs/models.md and docs/decoding.md: `python -m benchmarks.models MULTI30K OUTPUT`.

It needs an idle machine. MULTI30K holds `train.en.gz` and its like. A run that is already in OUTPUT is kept.
"""

import argparse
import json
import statistics
import time
from pathlib import Path

import sacrebleu

import nmt_jax
from benchmarks.tasks import report, run
from nmt_jax.io import reading

TEST, ROUNDS = "test_2016_flickr", 5
_SHORT = ("--config=multi30k", "--config.train.epochs=3")
RUNS = {
    "transformer": _SHORT,
    "rnn": (*_SHORT, "--config.model.name=rnn", "--config.model.encoder_layers=2", "--config.model.decoder_layers=1"),
    "two_sources": _SHORT,
    "second_seed": (*_SHORT, "--config.seed=1"),
    "large_vocabulary": ("--config=multi30k", "--config.vocab.size=32000"),
}


def corpus(folder: Path, split: str, run_name: str = "") -> str:
    pair = f"{folder}/{split}.en.gz,{folder}/{split}.de.gz"
    return f"{pair},source2={folder}/{split}.fr.gz" if run_name == "two_sources" else pair


def time_shortlist(multi30k: Path, workdir: Path, split: str = TEST) -> None:
    """Times translation from text to text with and without a shortlist, in turns, after a round that compiles."""
    run("shortlist", f"--model={workdir}", f"--output={workdir / 'lex.s2t'}")
    sources, references = (list(reading.read_lines(f"{multi30k}/{split}.{code}.gz")) for code in ("en", "de"))
    systems = {
        "whole": nmt_jax.Translator(workdir),
        "shortlist": nmt_jax.Translator(workdir, shortlist=workdir / "lex.s2t"),
    }
    for beam in (4, 1):
        translations = {name: system.translate(sources, beam=beam) for name, system in systems.items()}
        seconds: dict[str, list[float]] = {name: [] for name in systems}
        for name in list(systems) * ROUNDS:
            start = time.perf_counter()
            systems[name].translate(sources, beam=beam)
            seconds[name].append(time.perf_counter() - start)
        for name in systems:
            bleu = sacrebleu.corpus_bleu(translations[name], [references]).score
            speed = len(sources) / statistics.median(seconds[name])
            print(json.dumps({"run": name, "beam": beam, "bleu": bleu, "sentences_per_s": speed}), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("multi30k", "output"):
        parser.add_argument(name, type=Path)
    flags = parser.parse_args()
    nmt_jax.configure_process()
    for name, run_flags in RUNS.items():
        train, dev, test = (corpus(flags.multi30k, split, name) for split in ("train", "val", TEST))
        run("train", f"--train={train}", f"--dev={dev}", *run_flags, f"--workdir={flags.output / name}")
        report(flags.output / name, f"--test={test}")
    for partner in ("second_seed", "rnn"):
        print(f"With {partner}:")
        report(
            flags.output / "transformer",
            f"--model={flags.output / partner}",
            f"--test={corpus(flags.multi30k, TEST)}",
        )
    time_shortlist(flags.multi30k, flags.output / "large_vocabulary")


if __name__ == "__main__":
    main()

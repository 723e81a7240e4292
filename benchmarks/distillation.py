"""BLEU against speed for teachers and their students, each as a CTranslate2 export in int8 at its own default search.

    nmt-jax distill --teacher=TEACHER --train=train.en,train.de --workdir=STUDENT
    python -m benchmarks.distillation test.en,test.de TEACHER STUDENT [hf:google-t5/t5-small ...] [--plot FILE.svg]

Loading is not timed. A model that has a shortlist is measured without it and with it. Nothing else should be running.
"""

import argparse
import itertools
import json
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import sacrebleu

import nmt_jax
from nmt_jax.corpora import CorpusSpec, read_pairs
from nmt_jax.inference import notices
from nmt_jax.records import Example

_ROUNDS = 3


def measure(model: str, pairs: Sequence[Example], languages: dict[str, Any], folder: Path) -> Iterator[dict[str, Any]]:
    export = Path(nmt_jax.export(model, folder, format="ctranslate2", dtype="int8", **languages))
    sources, megabytes = [pair.source for pair in pairs], sum(file.stat().st_size for file in export.iterdir()) / 1e6
    shortlists = (None, "own") if (export / "vmap.txt").exists() else (None,)
    for shortlist, as_is in itertools.product(shortlists, (False, True)):
        translator, seconds = nmt_jax.Translator(export, shortlist=shortlist), []
        for _ in range(_ROUNDS):
            start = time.monotonic()
            with notices.silenced():
                outputs = translator.translate(sources, as_is=as_is)
            seconds.append(time.monotonic() - start)
        yield {
            "model": Path(model).name + " with its shortlist" * bool(shortlist),
            "as_is": as_is,
            "beam": translator.config.decode.beam,
            "bleu": round(sacrebleu.corpus_bleu(outputs, [[pair.target for pair in pairs]]).score, 1),
            "sentences_per_s": round(len(sources) / statistics.median(seconds)),
            "megabytes": round(megabytes, 1),
        }


def plot(rows: Sequence[dict[str, Any]], file: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes = figure.subplots()
    for row in rows:
        axes.scatter(row["sentences_per_s"], row["bleu"], label=row["model"])
    axes.set(xscale="log", xlabel="Sentences a second, in CTranslate2 int8", ylabel="BLEU")
    axes.grid(alpha=0.3)
    axes.legend()
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}):
        figure.savefig(file, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("test", help="a CORPUS whose files are named for their languages")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--plot", type=Path)
    flags = parser.parse_args()
    spec, rows = CorpusSpec.parse(flags.test), []
    pairs, languages = (
        list(read_pairs(spec)),
        dict(zip(("source_lang", "target_lang"), spec.named_languages, strict=True)),
    )
    for model in flags.models:
        with tempfile.TemporaryDirectory() as folder:
            for row in measure(model, pairs, languages, Path(folder)):
                print(json.dumps(row), flush=True)
                rows.append(row)
    if flags.plot:
        plot([row for row in rows if not row["as_is"]], flags.plot)


if __name__ == "__main__":
    main()

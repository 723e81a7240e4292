"""How closely a model's CTranslate2 exports follow the model itself, in JAX and float32.

    python benchmarks/ctranslate2_parity.py MODEL SOURCE REFERENCE [--lines 500] [--source_lang en --target_lang de]

It prints a JSON object for each search and dtype. Each line goes to the model whole.
"""

import argparse
import itertools
import json
import subprocess
import sys
import tempfile

import sacrebleu

import nmt_jax
from nmt_jax.io import reading


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("model", "source", "reference"):
        parser.add_argument(name)
    parser.add_argument("--lines", type=int, help="the first N (default: all)")
    parser.add_argument("--beam", type=int, default=4)
    parser.add_argument("--source_lang")
    parser.add_argument("--target_lang")
    flags = parser.parse_args()
    nmt_jax.configure_process()
    sources, references = (
        list(itertools.islice(reading.read_lines(name), flags.lines)) for name in (flags.source, flags.reference)
    )
    metric = sacrebleu.BLEU(references=[references], trg_lang=flags.target_lang or "")

    def translate(model: str) -> dict[int, list[str]]:
        translator = nmt_jax.Translator(model, source_lang=flags.source_lang, target_lang=flags.target_lang)
        return {beam: translator.translate(sources, beam=beam, as_is=True) for beam in (1, flags.beam)}

    jax_lines = translate(flags.model)
    for dtype in ("float32", "int8"):
        with tempfile.TemporaryDirectory() as folder:
            export = ["export", f"--model={flags.model}", f"--output={folder}", "--format=ctranslate2"]
            subprocess.run([sys.executable, "-m", "nmt_jax.main", *export, f"--dtype={dtype}"], check=True)
            for beam, lines in translate(folder).items():
                bleu, jax_bleu = (
                    round(metric.corpus_score(hypotheses, None).score, 2) for hypotheses in (lines, jax_lines[beam])
                )
                identical = sum(line == jax_line for line, jax_line in zip(lines, jax_lines[beam], strict=True))
                figures = {"lines": len(lines), "identical": identical, "bleu": bleu, "jax_bleu": jax_bleu}
                print(json.dumps({"dtype": dtype, "beam": beam, **figures}), flush=True)


if __name__ == "__main__":
    main()

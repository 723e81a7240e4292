"""Translation memories: how fast a large one is, and what close matches give a model that was trained on them.

    python -m benchmarks.memory speed CORPUS [CORPUS ...] [--segments 1000000]
    python -m benchmarks.memory guides CORPUS --source_lang en --target_lang de [--minutes 5]

Nothing else should be running.
"""

import argparse
import collections
import json
import random
import tempfile
import time
import zlib
from collections.abc import Sequence
from pathlib import Path
from xml.sax.saxutils import escape

import psutil
import sacrebleu

import nmt_jax
from benchmarks import side_by_side
from benchmarks.data import write_corpus
from nmt_jax.corpora import CorpusSpec, ReadOptions, read_pairs
from nmt_jax.inference import notices
from nmt_jax.inference.memory import TranslationMemory

_QUERIES = 2000
_HELD_OUT = {"test": 2000, "dev": 300}


def measure_speed(corpora: list[str], segments: int, folder: Path) -> None:
    """A query is a segment of the memory with every fifth word replaced, so it has a match of about 80%."""
    aligned = write_corpus(corpora, segments, folder)
    sources, targets = (Path(name).read_text("utf-8").split("\n")[:-1] for name in aligned.split(","))
    unit = '<tu><tuv xml:lang="en"><seg>{}</seg></tuv><tuv xml:lang="de"><seg>{}</seg></tuv></tu>\n'
    with (tmx := folder / "memory.tmx").open("w", encoding="utf-8") as file:
        file.write('<tmx version="1.4"><header srclang="en"/><body>\n')
        file.writelines(unit.format(*map(escape, pair)) for pair in zip(sources, targets, strict=True))
        file.write("</body></tmx>\n")
    chosen = (source.split() for source in random.Random(0).sample(sources, _QUERIES))
    queries = [" ".join("other" if n % 5 == 4 else word for n, word in enumerate(words)) for words in chosen]
    del sources, targets
    for name, corpus in (("aligned files", aligned), ("TMX", str(tmx))):
        start = time.monotonic()
        memory = TranslationMemory.read([corpus], "en", "de")
        opened = time.monotonic()
        found = [memory.reuse(query) or memory.close_matches([query])[0] for query in queries]
        figures = {
            "seconds_to_open": opened - start,
            "lookups_per_s": len(queries) / (time.monotonic() - opened),
            "share_found": sum(map(bool, found)) / len(queries),
            "resident_gb": psutil.Process().memory_info().rss / 1e9,
        }
        print(json.dumps({"format": name, **{key: round(value, 3) for key, value in figures.items()}}), flush=True)
        del memory


def measure_guides(corpus: str, languages: Sequence[str], rates: Sequence[float], minutes: float, folder: Path) -> None:
    """Trains with each rate of guides for the same time, on a core each. The training text is the memory of both."""
    examples = read_pairs(CorpusSpec.parse(corpus, ReadOptions(languages[0], languages[1])))
    unique = {" ".join(pair.source.split()): " ".join(pair.target.split()) for pair in examples if not pair.drop_reason}
    remaining = sorted(unique.items(), key=lambda pair: zlib.crc32(pair[0].encode()))
    splits = {name: [remaining.pop() for _ in range(count)] for name, count in _HELD_OUT.items()} | {"train": remaining}
    for name, pairs in splits.items():
        rows = (json.dumps({"source": source, "target": target}) + "\n" for source, target in pairs)
        (folder / f"{name}.jsonl").write_text("".join(rows))
    flags = [f"--{name}={folder / name}.jsonl" for name in ("train", "dev")]
    flags += [f"--source_lang={languages[0]}", f"--target_lang={languages[1]}", "--config.data.placeholders=true"]
    nmt_jax.configure_process()
    flags.append(f"--config.train.minutes={minutes}")
    variants = {str(rate): [*flags, f"--config.data.guide_rate={rate}"] for rate in rates}
    for rate, workdir in side_by_side.train(variants, folder).items():
        translator = nmt_jax.Translator(workdir, memory=folder / "train.jsonl")
        alone = translator.with_resources()
        for split in _HELD_OUT:
            for group, rows_of_group in _translate_by_group(translator, splits[split]).items():
                sources, outputs, targets = zip(*rows_of_group, strict=True)
                with notices.silenced():
                    without = sacrebleu.corpus_bleu(alone.translate(sources), [targets]).score
                bleus = {
                    "bleu": round(sacrebleu.corpus_bleu(outputs, [targets]).score, 1),
                    "no_memory": round(without, 1),
                }
                row = {"guide_rate": rate, "step": translator.step, "split": split, "group": group}
                print(json.dumps({**row, "segments": len(sources), **bleus}), flush=True)


def _translate_by_group(
    translator: nmt_jax.Translator, pairs: list[tuple[str, str]]
) -> dict[str, list[tuple[str, str, str]]]:
    """Returns each source with its translation and its reference, by how close a match the whole segment has."""
    with notices.silenced():
        requests = (nmt_jax.Request(number, source) for number, (source, _) in enumerate(pairs))
        results = [translations[0] for _, translations in translator.stream(requests)]
    groups = collections.defaultdict(list)
    assert translator.memory
    for (source, target), result in zip(pairs, results, strict=True):
        (match,) = translator.memory.close_matches([source])
        groups["reused" if result.is_from_memory else "close match" if match else "the rest"].append(
            (source, result.text, target)
        )
    return groups


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("measure", choices=("speed", "guides"))
    parser.add_argument("corpora", nargs="+")
    parser.add_argument("--segments", type=int, default=1_000_000)
    parser.add_argument("--source_lang", default="en")
    parser.add_argument("--target_lang", default="de")
    parser.add_argument("--minutes", type=float, default=5)
    parser.add_argument("--rates", type=float, nargs="+", default=[0])
    flags = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        if flags.measure == "speed":
            measure_speed(flags.corpora, flags.segments, Path(folder))
        else:
            measure_guides(
                flags.corpora[0], (flags.source_lang, flags.target_lang), flags.rates, flags.minutes, Path(folder)
            )


if __name__ == "__main__":
    main()

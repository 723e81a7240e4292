"""How well glossaries and placeholders come through an English to German model, in JAX and in CTranslate2.

    python -m benchmarks.text MODEL FOLDER [--set val] [--catalogue FILE ...]

FOLDER holds Multi30k's {train,val,test_2016_flickr}.{en,de}.gz. Tune with `--set val` only.
"""

import argparse
import collections
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import sacrebleu

import nmt_jax
from nmt_jax.corpora import ReadOptions, open_corpus
from nmt_jax.io import reading
from nmt_jax.main import main as run

Pairs = Sequence[tuple[str, str]]
# Apart from the product's own pattern, so that what it does not know counts as lost.
PLACEHOLDER = re.compile(r"%(?:\(\w+\)|\d\$)?[sdr@]|\{\w*\}|</?\w+[^<>]*>|https?://[^\s<>]*\w|\w+@\w+\.\w+")


def read(folder: Path, name: str) -> Pairs:
    return list(zip(*(reading.read_lines(str(folder / f"{name}.{code}.gz")) for code in ("en", "de")), strict=True))


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def drawn(pairs: Pairs, train: Pairs, share: float) -> dict[str, str]:
    """For each English word, the German noun that goes with it most (by Dice), if `share` of its references have it."""
    with_source, with_target = (collections.defaultdict(set) for _ in range(2))  # type: ignore[var-annotated]
    for at, (source, target) in enumerate([*pairs, *train]):
        for places, own in ((with_source, words(source.lower())), (with_target, words(target))):
            for word in own:
                places[word].add(at)

    def entries() -> Iterator[tuple[str, str]]:
        for word, places in with_source.items():
            references = [words(pairs[at][1].partition(" ")[2]) for at in places if at < len(pairs)]
            counts = collections.Counter(other for own in references for other in own if other[0].isupper())
            scored = [
                (2 * len(places & with_target[other]) / (len(places) + len(with_target[other])), other)
                for other, count in counts.items()
                if count >= share * len(references) and other in with_target
            ]
            if len(word) > 2 and len(places) > 1 and scored and max(scored)[0] >= 0.3:
                yield word, max(scored)[1]

    return dict(entries())


def with_glossary(model: str, pairs: Pairs, glossary: dict[str, str], scratch: Path) -> str:
    (file := scratch / "terms.tsv").write_text("".join(f"{own}\t{other}\n" for own, other in glossary.items()), "utf-8")
    sources, references = zip(*pairs, strict=True)
    wanted = [{glossary[word] for word in words(source.lower()) & glossary.keys()} for source in sources]
    found = []
    for given in (None, file):
        outputs = nmt_jax.Translator(model, glossary=given).translate(sources)
        rate = sum(len(own & words(text)) for own, text in zip(wanted, outputs, strict=True)) / sum(map(len, wanted))
        found.append(f"{rate:.1%} of terms, BLEU {sacrebleu.corpus_bleu(outputs, [references]).score:.1f}")
    return f"{len(glossary)} entries, {sum(map(len, wanted))} uses. Without: {found[0]}. With: {found[1]}."


def with_placeholders(model: str, names: Sequence[str]) -> str:
    texts = {example.source for name in names for example in open_corpus(name, ReadOptions())}
    sources = sorted(line for text in texts for line in text.split("\n") if PLACEHOLDER.search(line))
    wanted, found = [collections.Counter(PLACEHOLDER.findall(text)) for text in sources], []
    for as_is in (True, False):
        outputs = map(PLACEHOLDER.findall, nmt_jax.Translator(model).translate(sources, as_is=as_is))
        each = zip(wanted, outputs, strict=True)
        found.append(sum(count for own, got in each for span, count in own.items() if got.count(span) == count))
    return f"{sum(own.total() for own in wanted)} placeholders. Kept with --as_is: {found[0]}. By default: {found[1]}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set", choices=("val", "test_2016_flickr"), default="test_2016_flickr")
    parser.add_argument("--catalogue", action="append", default=[], help="a PO or XLIFF file with English sources")
    flags = parser.parse_args()
    pairs, train = read(flags.folder, flags.set), read(flags.folder, "train")
    glossaries = {share: drawn(pairs, train, share) for share in (1.0, 0.5)}
    with tempfile.TemporaryDirectory() as scratch:
        run(["export", f"--model={flags.model}", f"--output={scratch}/export", "--format=ctranslate2"])
        for name, model in (("JAX", flags.model), ("CTranslate2", f"{scratch}/export")):
            for share, glossary in glossaries.items():
                print(
                    f"{name}, in {share:.0%} of references:",
                    with_glossary(model, pairs, glossary, Path(scratch)),
                    flush=True,
                )
            if flags.catalogue:
                print(f"{name}:", with_placeholders(model, flags.catalogue), flush=True)


if __name__ == "__main__":
    main()

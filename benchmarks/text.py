"""How well glossaries and placeholders come through an English to German model, in JAX and in CTranslate2.

    python -m benchmarks.text MODEL FOLDER [--set val] [--catalogue FILE ...] [--terminology FILE]

FOLDER holds Multi30k's {train,val,test_2016_flickr}.{en,de}.gz. Tune with `--set val` only.
`--terminology` is track 1 of the WMT25 terminology task, whose sentences each have their own terms.
"""

import argparse
import collections
import itertools
import json
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import sacrebleu

import nmt_jax
from nmt_jax.corpora import CorpusSpec, read_pairs
from nmt_jax.inference.request import Term
from nmt_jax.io import reading
from nmt_jax.main import main as run

Pairs = Sequence[tuple[str, str]]
# Apart from the product's own pattern, so that what it does not know counts as lost.
PLACEHOLDER = re.compile(r"%(?:\(\w+\)|\d\$)?[sdr@]|\{\w*\}|</?\w+[^<>]*>|https?://[^\s<>]*\w|\w+@\w+\.\w+")


def read(folder: Path, name: str) -> Pairs:
    return list(zip(*(reading.read_lines(str(folder / f"{name}.{code}.gz")) for code in ("en", "de")), strict=True))


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def extract_glossary(pairs: Pairs, train: Pairs, min_share: float) -> dict[str, str]:
    """Maps English words to the German nouns that co-occur with them most, by Dice's coefficient.

    A noun counts only if it is in `min_share` of the references of the `pairs` that have the word.
    """
    lines_of_source_word: dict[str, set[int]] = collections.defaultdict(set)
    lines_of_target_word: dict[str, set[int]] = collections.defaultdict(set)
    for index, (source, target) in enumerate([*pairs, *train]):
        for word in words(source.lower()):
            lines_of_source_word[word].add(index)
        for word in words(target):
            lines_of_target_word[word].add(index)

    glossary = {}
    for word, lines in lines_of_source_word.items():
        # A reference's first word has a capital whether it is a noun or not.
        references = [words(pairs[index][1].partition(" ")[2]) for index in lines if index < len(pairs)]
        nouns = collections.Counter(noun for reference in references for noun in reference if noun[0].isupper())
        candidates = []
        for noun, count in nouns.items():
            if count >= min_share * len(references) and (noun_lines := lines_of_target_word.get(noun)):
                candidates.append((2 * len(lines & noun_lines) / (len(lines) + len(noun_lines)), noun))
        dice, noun = max(candidates, default=(0.0, ""))
        if len(word) > 2 and len(lines) > 1 and dice >= 0.3:
            glossary[word] = noun
    return glossary


def has_stem(output: str, term: str) -> bool:
    """Looks for each word of a German term without its ending. This is apart from the product's own rule."""

    def fold(text: str) -> str:
        return text.lower().translate(str.maketrans("äöü", "aou"))

    return all(re.sub(r"(?<=\w{3})(en|e|n)$", "", word) in fold(output) for word in words(fold(term)))


def measure_terms(translator: nmt_jax.Translator, pairs: Pairs, terms: Sequence[Mapping[str, str]]) -> str:
    """Reports the share of terms that are used, and BLEU, without and with each sentence's `terms`."""
    sources, references = zip(*pairs, strict=True)
    uses, reports = sum(map(len, terms)), []
    for given in ([{}] * len(terms), terms):
        requests = [
            nmt_jax.Request(number, source, terms=tuple(map(Term._make, entries.items())))
            for number, (source, entries) in enumerate(zip(sources, given, strict=True), 1)
        ]
        outputs = [best[0].text for _, best in translator.stream(requests, translator.options())]
        expected = [(output, term) for output, entries in zip(outputs, terms, strict=True) for term in entries.values()]
        in_any_form = sum(itertools.starmap(has_stem, expected)) / uses
        exactly = sum(words(term) <= words(output) for output, term in expected) / uses
        bleu = sacrebleu.corpus_bleu(outputs, [references]).score
        reports.append(f"{in_any_form:.1%} of terms ({exactly:.1%} as given), BLEU {bleu:.1f}")
    return f"{uses} uses. Without: {reports[0]}. With: {reports[1]}."


def measure_placeholders(model: str, catalogues: Sequence[str]) -> str:
    """Reports how many placeholders of the sources in `catalogues` are kept, without and with their protection."""
    texts = {example.source for name in catalogues for example in read_pairs(CorpusSpec.parse(name))}
    sources = sorted(line for text in texts for line in text.split("\n") if PLACEHOLDER.search(line))
    expected = [collections.Counter(PLACEHOLDER.findall(source)) for source in sources]
    kept = {True: 0, False: 0}
    for as_is in kept:
        for counts, output in zip(expected, nmt_jax.Translator(model).translate(sources, as_is=as_is), strict=True):
            written = collections.Counter(PLACEHOLDER.findall(output))
            kept[as_is] += sum(count for placeholder, count in counts.items() if written[placeholder] == count)
    total = sum(counts.total() for counts in expected)
    return f"{total} placeholders. Kept with --as_is: {kept[True]}. By default: {kept[False]}."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--set", choices=("val", "test_2016_flickr"), default="test_2016_flickr")
    parser.add_argument("--catalogue", action="append", default=[], help="a PO or XLIFF file with English sources")
    parser.add_argument("--terminology", help="a JSON Lines file with the keys en, de and proper")
    flags = parser.parse_args()
    nmt_jax.configure_process()
    pairs, train = read(flags.folder, flags.set), read(flags.folder, "train")
    tests: dict[str, tuple[Pairs, list[dict[str, str]]]] = {}
    if flags.terminology:
        rows = list(map(json.loads, reading.read_lines(flags.terminology)))
        tests["WMT25"] = [(row["en"], row["de"]) for row in rows], [row["proper"] for row in rows]
    else:
        for share in (1.0, 0.5):
            glossary = extract_glossary(pairs, train, share)
            terms = [
                {word: glossary[word] for word in sorted(words(source.lower()) & glossary.keys())}
                for source, _ in pairs
            ]
            tests[f"{len(glossary)} entries, in {share:.0%} of references"] = pairs, terms
    with tempfile.TemporaryDirectory() as scratch:
        run(["export", f"--model={flags.model}", f"--output={scratch}/export", "--format=ctranslate2"])
        for name, model in (("JAX", flags.model), ("CTranslate2", f"{scratch}/export")):
            translator = nmt_jax.Translator(model)
            for title, test in tests.items():
                print(f"{name}, {title}:", measure_terms(translator, *test), flush=True)
            if flags.catalogue:
                print(f"{name}:", measure_placeholders(model, flags.catalogue), flush=True)


if __name__ == "__main__":
    main()

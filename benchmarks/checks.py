"""Measures how many bad translations the checks catch, and how many good ones they flag.

    python -m benchmarks.checks DATA --quickstart=WORKDIR [--tune] [--show=5]

Good lines are human references. Bad lines are the same with one seeded corruption each, and what the quickstart's model
writes with `as_is` for perturbed input. DATA is the folder of public corpora that the other benchmarks read.

A corpus is checked with a profile of its other pairs, as for a model of ours, or with none and t5-small's vocabulary,
as for an import. The thresholds were chosen on the corpora of `--tune`, and the others are for the report.
"""

import argparse
import collections
import gzip
import pathlib
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import regex

from nmt_jax import Request, Translator
from nmt_jax.evaluation.perturbations import Pair
from nmt_jax.evaluation.robustness import RobustnessTest, is_repeated
from nmt_jax.inference import notices
from nmt_jax.inference.stages.check import Checker
from nmt_jax.text import profile

Pairs = Sequence[tuple[str, str]]
MAX_LINES = 1000


class Corpus(NamedTuple):
    name: str
    source_lang: str
    target_lang: str
    checked: Pairs
    training: Pairs = ()  # For the profile.


def read(path: pathlib.Path) -> list[str]:
    content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    return [line.strip() for line in content.decode().split("\n")]


def parallel(source: pathlib.Path, target: pathlib.Path) -> Pairs:
    pairs = zip(read(source), read(target), strict=True)
    return [pair for pair in pairs if all(pair) and "<range>" not in pair]


def columns(path: pathlib.Path) -> Pairs:
    return [(cells[0], cells[1]) for line in read(path)[1:] if len(cells := line.split("\t")) > 1]


def held_out(name: str, language: str, pairs: Pairs) -> Corpus:
    """Returns a corpus whose profile is of all pairs but the checked ones."""
    shuffled = random.Random(0).sample(pairs, len(pairs))
    return Corpus(name, "en", language, shuffled[:MAX_LINES], shuffled[MAX_LINES:])


def corpora(data: pathlib.Path, quickstart: pathlib.Path, tune: bool) -> Iterator[Corpus]:
    def multi30k(language: str) -> Corpus:
        val, train = (
            parallel(*(data / f"multi30k/{split}.{side}.gz" for side in ("en", language))) for split in ("val", "train")
        )
        return Corpus("Multi30k", "en", language, val, train)

    def ntrex(language: str, code: str) -> Corpus:
        files = data / "ntrex/newstest2019-src.eng.txt.gz", data / f"ntrex/newstest2019-ref.{code}.txt.gz"
        return Corpus("NTREX", "en", language, parallel(*files))

    def bible(language: str, file: str) -> Corpus:
        return held_out("eBible", language, parallel(data / "ebible/engwebp.txt.gz", data / "ebible" / file))

    news = parallel(data / "wmt/newstest2014.en", data / "wmt/newstest2014.de")
    if tune:
        yield multi30k("de")
        yield Corpus("Tatoeba", "en", "es", *(columns(quickstart / f"data/{split}.tsv") for split in ("dev", "train")))
        yield bible("de", "deu1912.txt.gz")
        yield from (ntrex("zh", "zho-CN"), ntrex("ar", "arb"))
        yield Corpus("WMT14", "en", "de", news[:MAX_LINES])
    else:
        yield from (multi30k("cs"), multi30k("fr"))
        yield held_out("Tatoeba", "zh", columns(data / "formats/tatoeba.en-cmn.tsv.gz"))
        yield bible("pt", "portft.txt.gz")
        yield from (ntrex("ru", "rus"), ntrex("ja", "jpn"))
        yield Corpus("WMT14", "en", "de", news[MAX_LINES:])


# Each corruption returns a bad translation, or None for a pair that offers it nothing to spoil.


def change_number(source: str, target: str, rng: random.Random) -> str | None:
    shared = sorted(set(regex.findall(r"\d+", source)) & set(regex.findall(r"\d+", target)))
    if not shared:
        return None
    number = rng.choice(shared)
    return regex.sub(rf"(?<!\d){number}(?!\d)", str(int(number) + rng.randrange(1, 30)), target, count=1)


def change_currency(source: str, target: str, rng: random.Random) -> str | None:
    sign = regex.search("[$£€]", source)
    currency = regex.compile(
        r"[$£€]|[Dd]ollars?|Pfund|Euro|美元|英镑|欧元|доллар\w*|фунт\w*|евро|ドル|ポンド|ユーロ|دولار\w*"
    )
    if not (sign and currency.search(target)):
        return None
    return currency.sub(rng.choice(["", "¥"]), target)


def change_name(source: str, target: str, rng: random.Random) -> str | None:
    """Replaces a capitalised word that both sides have, and that does not begin the source."""
    names = sorted(
        set(regex.findall(r"(?<=\w )\p{Lu}\p{Ll}{2,}\b", source)) & set(regex.findall(r"\p{Latin}+", target))
    )
    return target.replace(rng.choice(names), rng.choice(["Dios", "Martin", "Berta"])) if names else None


def pieces(text: str) -> list[str]:
    """Returns the words of a text with their spaces, or pairs of characters where it has few."""
    return regex.findall(r"\S+\s*" if 12 * text.count(" ") > len(text) else ".{1,2}", text)


def repeat(source: str, target: str, rng: random.Random) -> str | None:
    """Writes one to three words three to six times."""
    words = pieces(target)
    if len(words) < 2:
        return None
    start = rng.randrange(len(words) - 1)
    end = min(start + rng.randint(1, 3), len(words) - 1)
    return "".join(words[:start] + words[start:end] * rng.randint(3, 6) + words[end:])


def leave_untranslated(source: str, target: str, rng: random.Random) -> str:
    """Copies the source, or the second half of a long one."""
    source_words, words = pieces(source), pieces(target)
    if len(source_words) < 10 or rng.random() < 0.5:
        return source
    return "".join([*words[: len(words) // 2], " ", *source_words[len(source_words) // 2 :]])


def cut_short(source: str, target: str, rng: random.Random) -> str:
    """Keeps a quarter to a half."""
    return target[: round(len(target) * rng.uniform(0.25, 0.5))]


def corruptions(corpus: Corpus) -> dict[str, Callable[[str, str, random.Random], str | None]]:
    def add_sentences(source: str, target: str, rng: random.Random) -> str:
        """Adds one or two other lines."""
        return " ".join([target, *(other for _, other in rng.sample(corpus.checked, rng.randint(1, 2)))])

    return {
        "number": change_number,
        "currency": change_currency,
        "name": change_name,
        "repetition": repeat,
        "untranslated": leave_untranslated,
        "length (short)": cut_short,
        "length (long)": add_sentences,
    }


def share(count: int, total: int) -> str:
    return f"{count / total:.0%} of {total}" if total else "–"


def measure_corpus(corpus: Corpus, count_subwords: Callable[[str], int], show: int) -> None:
    text_profile = profile.measure(*zip(*corpus.training, strict=True), is_all_text=True) if corpus.training else None
    checker = Checker(text_profile, corpus.source_lang, corpus.target_lang, count_subwords)

    def kinds(source: str, target: str) -> set[str]:
        return {issue.kind for issue in checker.check(Request(1, source), target)}

    of_good = [kinds(*pair) for pair in corpus.checked]
    counts = collections.Counter(kind for found in of_good for kind in found)
    title = f"{corpus.name} {corpus.source_lang}-{corpus.target_lang}, {'with a' if text_profile else 'no'} profile"
    print(
        f"\n{title}: {sum(map(bool, of_good)) / len(of_good):.1%} of {len(of_good)} good lines flagged {dict(counts)}"
    )
    for kind in counts if show else ():
        for pair in [pair for pair, found in zip(corpus.checked, of_good, strict=True) if kind in found][:show]:
            print(f"    {kind}: {pair[0]} ||| {pair[1]}")
    for name, corrupt in corruptions(corpus).items():
        rng, kind = random.Random(name), name.split()[0]
        bad = [(source, text) for source, target in corpus.checked if (text := corrupt(source, target, rng))]
        bad = bad[:MAX_LINES]
        print(f"  {name:15} caught {share(sum(kind in kinds(*pair) for pair in bad), len(bad))}")


def measure_model(quickstart: pathlib.Path, model: str) -> None:
    """Checks real output. The robustness table's measures, which share no code with the checks, say what is bad."""
    translator, issues = Translator(model), {}

    def translate(lines: list[str]) -> list[str]:
        with notices.silenced():
            requests = (Request(number, line) for number, line in enumerate(lines))
            results = [best for _, (best, *_) in translator.stream(requests, translator.options(as_is=True))]
        issues.update({line: {issue.kind for issue in best.issues} for line, best in zip(lines, results, strict=True)})
        return [best.text for best in results]

    test = RobustnessTest(
        [Pair(source, [target]) for source, target in columns(quickstart / "data/dev.tsv")], "en", "es"
    )
    expected = {
        "names": "name",
        "numbers": "number",
        "currency_signs": "currency",
        "emoji": "placeholder",
        "single_words": "repetition",
    }
    test.cases = {name: test.cases[name] for name in ("clean", *expected)}
    outcomes = test.outcomes(translate)
    flagged = [bool(issues[outcome.case.text]) for outcome in outcomes["clean"]]
    print(f"\nReal output of {model}, as is. Clean input: {sum(flagged) / len(flagged):.1%} of {len(flagged)} flagged")
    for name, kind in expected.items():
        by_verdict: dict[bool, list[bool]] = {True: [], False: []}
        for case, translation, _ in outcomes[name]:
            is_bad = is_repeated(translation) if name == "single_words" else not case.is_kept(translation)
            by_verdict[is_bad].append(kind in issues[case.text])
        caught, flagged_good = (share(sum(by_verdict[is_bad]), len(by_verdict[is_bad])) for is_bad in (True, False))
        print(f"  {name:15} bad lines caught {caught}; good lines flagged {flagged_good}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=pathlib.Path)
    parser.add_argument("--quickstart", type=pathlib.Path, required=True, help="the quickstart's folder, with data/")
    parser.add_argument("--model", help="the quickstart's model, if not the one in that folder")
    parser.add_argument("--tune", action="store_true", help="use the corpora on which thresholds may be chosen")
    parser.add_argument("--show", type=int, default=0, help="print so many flagged good lines of each kind")
    flags = parser.parse_args()
    tokenizer = Translator("hf:google-t5/t5-small", source_lang="en", target_lang="de").tokenizer

    def count_subwords(word: str) -> int:
        with_word, without = tokenizer.encode([word, ""])
        return len(with_word) - len(without)

    for corpus in corpora(flags.data, flags.quickstart, flags.tune):
        measure_corpus(corpus, count_subwords, flags.show)
    if not flags.tune:
        measure_model(flags.quickstart, flags.model or str(flags.quickstart / "run"))


if __name__ == "__main__":
    main()

"""Real corpora with a known fifth of their pairs corrupted. It shares no code with the corruptions of `clean`."""

import random
from pathlib import Path
from typing import NamedTuple

from nmt_jax.io import reading

KINDS = ("misaligned", "truncated", "copied", "wrong_language", "boilerplate")
_BOILERPLATE = (
    ("Copyright © {} Example Ltd. All rights reserved.", "Copyright © {} Example Ltd. Alle Rechte vorbehalten."),
    ("Page {} of 12 | Next page | Print", "Seite {} von 12 | Nächste Seite | Drucken"),
    ("Click here to subscribe to our newsletter ({})", "Klicken Sie hier, um den Newsletter zu abonnieren ({})"),
    ("https://example.org/view?id={}", "https://example.org/de/view?id={}"),
)
# Each letter of Portuguese gives way to another of its kind. That keeps its statistics, and no identifier knows it.
_CIPHER = str.maketrans(*(letters + letters.upper() for letters in ("aeioubcdfglmnpqrstvz", "uoaeikwgpdnrlhybmzts")))


class Corpus(NamedTuple):
    source_lang: str
    target_lang: str
    pairs: list[tuple[str, str]]
    third_language: list[str]  # A translation of each pair into another language, or "".


def load(name: str, data: Path) -> Corpus:
    """`captions`, `bible` and `unknown` are for measuring. The others are for choosing settings."""

    def corpus(source_lang: str, target_lang: str, *files: str) -> Corpus:
        rows = zip(*(reading.read_lines(str(data / file)) for file in files), strict=True)
        usable = [row for row in rows if all(text.strip() not in ("", "<range>") for text in row[:2])]
        return Corpus(source_lang, target_lang, [row[:2] for row in usable], [row[2] for row in usable])

    def captions(*languages: str) -> Corpus:
        return corpus(*languages[:2], *(f"multi30k/train.{language}.gz" for language in languages))

    def bible(source_lang: str, target_lang: str, *names: str) -> Corpus:
        return corpus(source_lang, target_lang, *(f"ebible/{name}.txt.gz" for name in names))

    if name == "unknown":
        plain = bible("en", "qaa", "engwebp", "portft", "deu1912")
        return plain._replace(pairs=[(source, target.translate(_CIPHER)) for source, target in plain.pairs])
    return {
        "captions": lambda: captions("en", "de", "fr"),
        "bible": lambda: bible("en", "de", "engwebp", "deu1912", "portft"),
        "czech": lambda: captions("fr", "cs", "en"),
        "portuguese": lambda: bible("de", "pt", "deu1912", "portft", "engbsb"),
    }[name]()


def corrupt(corpus: Corpus, share: float = 0.2, seed: int = 0) -> tuple[list[tuple[str, str]], list[str]]:
    """Returns the pairs, with `share` of them corrupted, and for each its kind of noise or ""."""
    rng, pairs, kinds = random.Random(seed), list(corpus.pairs), [""] * len(corpus.pairs)
    foreign = [text for text in corpus.third_language if text.strip() not in ("", "<range>")]
    for rank, index in enumerate(rng.sample(range(len(pairs)), round(share * len(pairs)))):
        sides, side, kinds[index] = list(pairs[index]), rng.randrange(2), KINDS[rank % len(KINDS)]
        if kinds[index] == "misaligned":
            other = index + rng.choice((1, -1, rng.randrange(2, len(pairs))))
            sides[1] = corpus.pairs[other % len(pairs)][1]
        elif kinds[index] == "truncated":
            sides[side] = _beginning(sides[side], rng.uniform(0.3, 0.6))
        elif kinds[index] == "copied":
            sides[side] = sides[1 - side]
        elif kinds[index] == "wrong_language":
            own = corpus.third_language[index]
            sides[side] = own if own.strip() not in ("", "<range>") else rng.choice(foreign)
        else:
            number = rng.randrange(3000)
            sides = [text.format(number) for text in rng.choice(_BOILERPLATE)]
        pairs[index] = sides[0], sides[1]
    return pairs, kinds


def _beginning(text: str, share: float) -> str:
    """Cuts between words, or between characters in a script that has no spaces."""
    units, separator = (text.split(), " ") if 15 * text.count(" ") > len(text) else (list(text), "")
    return separator.join(units[: max(1, int(share * len(units)))])

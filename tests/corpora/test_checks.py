"""The warnings about a corpus that would ruin a run."""

import random
import re

import pytest

from nmt_jax.corpora import CorpusSpec, read_pairs
from nmt_jax.corpora.checks import CorpusChecks
from nmt_jax.io import reading
from nmt_jax.records import Direction
from tests import helpers

WORDS = {
    "the house is": "das Haus ist",
    "very old": "sehr alt",
    "and we": "und wir",
    "would rather stay": "bleiben lieber",
}


def sound_corpus():
    rng = random.Random(0)
    chosen = [rng.choices(list(WORDS), k=rng.randint(1, 12)) for _ in range(600)]
    return [" ".join(words) + "." for words in chosen], [" ".join(map(WORDS.get, words)) + "." for words in chosen]


@pytest.fixture
def warnings(caplog):
    def run(sources, targets, languages=("en", "de")):
        caplog.clear()
        rows = [(*pair, "a", number, "") for number, pair in enumerate(zip(sources, targets, strict=True), 1)]
        CorpusChecks("a", Direction(*languages)).look_at(rows)
        return caplog.messages

    return run


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s, t: (t, s), "swapped. They seem to be German and English"),
        (lambda s, t: (s, s), "identical in 100%"),
        (lambda s, t: (s, [line.replace(".", " .") for line in t]), "the target text is tokenised"),
        (lambda s, t: ([line.replace("ou", "o@@ u") for line in s], t), "the source text is split into subwords"),
        (lambda s, t: ([line.replace("we", "we&apos;d") for line in s], t), "is escaped"),
    ],
)
def test_each_fault_has_its_warning_alone(warnings, spoil, message):
    assert warnings(*sound_corpus()) == []
    (warning,) = warnings(*spoil(*sound_corpus()))
    assert message in warning


@pytest.mark.parametrize(("line", "shift"), [(1, 1), (300, 1), (457, 3)])
def test_drift_is_found_near_its_line(warnings, line, shift):
    sources, targets = sound_corpus()
    (warning,) = warnings(sources[:-shift], targets[: line - 1] + targets[line - 1 + shift :])
    assert abs(int(re.search(r"about line (\d+)", warning)[1]) - line) <= 4
    assert f"{shift} line(s) above" in warning


@pytest.mark.parametrize(
    ("names", "languages"),
    [
        ("multi30k/train.en.gz,multi30k/train.de.gz", ("en", "de")),
        ("multi30k/train.cs.gz,multi30k/train.fr.gz", ("cs", "fr")),
        ("formats/tatoeba.en-cmn.tsv.gz", ("en", "zh")),
        ("formats/tico19.en-fr.tmx.gz", ("en", "fr")),
        ("formats/django.de.po", ("en", "de")),
    ],
)
def test_sound_corpora_get_no_warning(warnings, names, languages):
    corpus = read_pairs(CorpusSpec.parse(",".join(str(helpers.shared(name)) for name in names.split(","))))
    pairs = [(example.source, example.target) for example in corpus if not example.drop_reason]
    assert warnings(*zip(*pairs, strict=True), languages) == []


def test_drift_in_short_real_sentences(warnings):
    sources, targets = (
        list(reading.read_lines(str(helpers.shared(f"multi30k/val.{code}.gz")))) for code in ("en", "de")
    )
    (warning,) = warnings(sources[:499] + sources[500:], targets[:-1])
    assert abs(int(re.search(r"about line (\d+)", warning)[1]) - 500) <= 5

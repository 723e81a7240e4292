"""`clean`, on a made-up language pair whose noise is known, and on real corpora."""

import json
import random

import html5lib
import pytest

import nmt_jax
from benchmarks import noisy_corpora
from nmt_jax.corpora import CorpusSpec, read_pairs
from nmt_jax.data.noise.detector import REASONS
from nmt_jax.io import reading
from nmt_jax.training import run_setup
from nmt_jax.training.config_layers import user_layers
from nmt_jax.workflows.cleaning import job, judging, spool
from tests import helpers


def made_up(count):
    """Three languages that no identifier knows, in which each word has one translation."""
    rng = random.Random(0)

    def lexicon(consonants, vowels):
        return [
            "".join(rng.choice(consonants) + rng.choice(vowels) for _ in range(rng.randint(1, 4))) for _ in range(300)
        ]

    lexicons = lexicon("ptkmns", "aiu"), lexicon("bdglrv", "eo"), lexicon("xzqwj", "yæø")
    sentences = [rng.choices(range(300), [1 / (n + 3) for n in range(300)], k=rng.randint(6, 14)) for _ in range(count)]
    rows = [[" ".join(words[n] for n in sentence).capitalize() + "." for words in lexicons] for sentence in sentences]
    return noisy_corpora.Corpus("qaa", "qab", [tuple(row[:2]) for row in rows], [row[2] for row in rows])


def write(folder, pairs):
    return helpers.write_lines(folder / "noisy.tsv", map("\t".join, pairs))


def rows(file):
    return [line.split("\t") for line in helpers.read_lines(file)]


def shares_removed(folder, corpus, **options):
    pairs, kinds = noisy_corpora.corrupt(corpus)
    pairs = [tuple(text.replace("\t", " ") for text in pair) for pair in pairs]
    result = nmt_jax.clean(write(folder, pairs), folder / "kept.tsv", folder / "bad.tsv", **options)
    rejected = {
        int(place.rpartition(":")[2]) - 1: (tuple(pair), why) for *pair, place, why, _ in rows(folder / "bad.tsv")
    }
    assert all(pair == pairs[index] for index, (pair, _) in rejected.items())
    assert [tuple(row) for row in rows(folder / "kept.tsv")] == [p for n, p in enumerate(pairs) if n not in rejected]
    assert (result.kept, sum(result.rejected.values())) == (len(pairs) - len(rejected), len(rejected))
    removed = [kinds[index] for index in rejected]
    named = sum(kinds[index] == why for index, (_, why) in rejected.items()) / len(rejected)
    return sum(map(bool, removed)) / sum(map(bool, kinds)), removed.count("") / kinds.count(""), named


def test_noise_is_found_in_languages_that_no_identifier_knows_and_no_pair_is_lost(tmp_path):
    noise, good, rightly_named = shares_removed(tmp_path, made_up(1500))
    assert noise > 0.95
    assert good < 0.02
    assert rightly_named > 0.85


def test_noise_is_found_in_real_captions(tmp_path):
    corpus = noisy_corpora.load("czech", helpers.shared("multi30k").parent)
    noise, good, _ = shares_removed(tmp_path, corpus._replace(pairs=corpus.pairs[:3000]), source_lang="fr")
    assert noise > 0.95
    assert good < 0.02


def test_a_script_with_no_spaces_is_cleaned_too(tmp_path):
    files = ("src.eng", "ref.zho-CN", "ref.jpn")
    folder = helpers.shared("ntrex")
    sides = [list(reading.read_lines(str(folder / f"newstest2019-{name}.txt.gz"))) for name in files]
    corpus = noisy_corpora.Corpus("en", "zh", list(zip(*sides[:2], strict=True)), sides[2])
    noise, good, _ = shares_removed(tmp_path, corpus, source_lang="en", target_lang="zh")
    assert noise > 0.75  # Two thousand lines of news repeat few words.
    assert good < 0.03


def test_a_clean_corpus_keeps_its_pairs_and_train_warns_only_of_a_noisy_one(tmp_path, caplog):
    corpus = made_up(600)
    assert nmt_jax.clean(corpus.pairs, tmp_path / "a.tsv", tmp_path / "b.tsv").kept >= 597
    for pairs, is_warned in ((corpus.pairs, False), (noisy_corpora.corrupt(corpus)[0], True)):
        caplog.clear()
        run_setup.begin(user_layers(None, {"data.train": (str(write(tmp_path, pairs)),), "vocab.size": 400}))
        assert ("nmt-jax clean" in caplog.text) == is_warned


@pytest.mark.parametrize("place", [0, 2])
@pytest.mark.parametrize(
    "pair", [("English", "Deutsch"), ("Original", "Translation"), ("it", "es"), ("Input", "Output")]
)
def test_a_kept_pair_that_looks_like_a_header_is_read_back(tmp_path, pair, place):
    pairs = [("The cat sleeps.", "Die Katze schläft."), ("Open", "Öffnen"), ("A dog barks.", "Ein Hund bellt.")]
    pairs.insert(place, pair)
    nmt_jax.clean(pairs, tmp_path / "kept.tsv", tmp_path / "rejected.tsv")
    assert [(row.source, row.target) for row in read_pairs(CorpusSpec.parse(str(tmp_path / "kept.tsv")))] == pairs


def test_rules_alone_judge_a_tiny_corpus_and_every_row_is_accounted_for(cli, tmp_path):
    pairs = [
        ("A <script>alert(1)</script> cat\tsleeps.", "Eine Katze\nschläft."),
        ("OK", "OK"),
        ("Nothing here", ""),
        ("This was never <b>translated</b> at all.", "This was never <b>translated</b> at all"),
        ("12 345 – 67", "12 345 – 67"),
        ("The café is open.", "Das CafÃ© ist geöffnet."),
    ]
    file = helpers.write_lines(tmp_path / "a.jsonl", (json.dumps({"source": s, "target": t}) for s, t in pairs))
    log = cli("clean", file, f"--output={tmp_path}/kept.tsv", f"--rejected={tmp_path}/bad.jsonl").err
    assert rows(tmp_path / "kept.tsv") == [
        ["A <script>alert(1)</script> cat sleeps.", "Eine Katze schläft."],
        ["OK", "OK"],
    ]
    assert all(text in log for text in ("only rules apply", "1 pair(s) have a space for a tab", "Kept 2 of 6"))
    rejected = [(row["place"], row["reason"]) for row in map(json.loads, helpers.read_lines(tmp_path / "bad.jsonl"))]
    assert rejected == [(f"{file}:{n}", why) for n, why in enumerate(["empty_side", "copied", "no_text", "garbled"], 3)]
    page = html5lib.parse((tmp_path / "bad.html").read_bytes(), namespaceHTMLElements=False)
    assert pairs[3][0] in "".join(page.itertext())
    assert not page.findall(".//b")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--output=noisy.tsv", "--rejected=b.tsv"], "is the input"),
        (["--output=a.tsv", "--rejected=./a.tsv"], "are one file"),
        (["--output=a.xlsx", "--rejected=b.tsv"], "ends in .tsv or .jsonl"),
        (["--output=a.tsv", "--rejected=mine.tsv"], "mine.html, which is not from cleaning"),
        (["--output=a.tsv", "--rejected=b.tsv", "--threshold=2"], "threshold is 2"),
        (["--output=a.tsv", "--rejected=b.tsv", "--dtype=int8"], "is for a --model"),
    ],
)
def test_no_file_of_the_users_is_replaced(cli, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    write(tmp_path, made_up(5).pairs)
    (tmp_path / "mine.html").write_text("<p>Mine")
    before = helpers.snapshot(tmp_path)
    assert message in cli("clean", "noisy.tsv", *flags, status=2).err
    assert helpers.snapshot(tmp_path) == before


def test_an_interrupted_job_writes_nothing_and_goes_on_to_the_same_result(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(spool, "_CHUNK_PAIRS", 50)
    corpus, outputs = write(tmp_path, noisy_corpora.corrupt(made_up(400))[0]), (tmp_path / "a.tsv", tmp_path / "b.tsv")

    def interrupted(*arguments):
        yield next(judging.judged_chunks(*arguments))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(job, "judged_chunks", interrupted)
        nmt_jax.clean(corpus, *outputs)
    assert list(helpers.snapshot(tmp_path)) == ["noisy.tsv"]
    results = []
    for resumes in (True, False):
        caplog.clear()
        with caplog.at_level("INFO", "nmt_jax"):
            nmt_jax.clean(corpus, *outputs)
        assert ("Going on from an earlier job" in caplog.text) == resumes
        results.append(helpers.snapshot(tmp_path))
    assert results[0] == results[1]


def misaligned_pairs():
    pairs = list(dict.fromkeys(helpers.pairs(700, seed=3)))
    is_wrong = [index % 8 == 0 for index in range(len(pairs))]
    return [(pair[0], pairs[index - is_wrong[index]][1]) for index, pair in enumerate(pairs)], is_wrong


def test_a_models_scores_count_too(trained, tmp_path):
    pairs, is_wrong = misaligned_pairs()
    export, probabilities = nmt_jax.export(trained, tmp_path / "export", format="ctranslate2"), []
    for model in (None, export):
        nmt_jax.clean(write(tmp_path, pairs), tmp_path / "a.tsv", tmp_path / "b.tsv", model=model)
        rejected = {tuple(row[:2]): float(row[4]) for row in rows(tmp_path / "b.tsv")}
        assert sum((pair in rejected) != wrong for pair, wrong in zip(pairs, is_wrong, strict=True)) < 0.02 * len(pairs)
        probabilities.append(sum(rejected.get(pair, 0) for pair, wrong in zip(pairs, is_wrong, strict=True) if wrong))
    assert probabilities[1] > probabilities[0]


@pytest.mark.full
def test_two_hosts_score_with_a_model_together(trained, tmp_path):
    corpus = write(tmp_path, misaligned_pairs()[0])
    flags = f"--output={tmp_path}/a.tsv", f"--rejected={tmp_path}/b.tsv", f"--model={trained}"
    with helpers.hosts("clean", corpus, *flags, folder=tmp_path) as children:
        helpers.finish(children, tmp_path)
    alone = nmt_jax.clean(corpus, tmp_path / "c.tsv", tmp_path / "d.tsv", model=trained)
    assert len(rows(tmp_path / "a.tsv")) == pytest.approx(alone.kept, abs=1)


@pytest.mark.parametrize("name", ["django.de.po", "django-admin.ru.po", "focus-ios.de.xliff"])
def test_the_short_strings_of_good_software_are_kept(tmp_path, name):
    result = nmt_jax.clean(helpers.shared(f"formats/{name}"), tmp_path / "a.tsv", tmp_path / "b.tsv")
    as_noise = sum(count for reason, count in result.rejected.items() if reason in REASONS and reason != "no_text")
    assert as_noise < 0.03 * result.kept


@pytest.mark.parametrize("repeated", [600, 60])
def test_good_pairs_are_no_boilerplate_for_being_upsampled(tmp_path, repeated):
    pairs = made_up(600).pairs
    pairs[0] = "Xyzzy qwop zxcv jjq wyx.", "Xyzzy qwop zxcv jjq wyx øæ."
    result = nmt_jax.clean(pairs + 2 * pairs[:repeated], tmp_path / "a.tsv", tmp_path / "b.tsv")
    assert "boilerplate" not in result.rejected


def test_a_corpus_that_is_mostly_noise_or_in_another_language_is_pointed_out(tmp_path, caplog):
    sources, targets = zip(*made_up(600).pairs, strict=True)
    nmt_jax.clean(
        list(zip(sources, [*targets[:200], *sources[200:]], strict=True)), tmp_path / "a.tsv", tmp_path / "b.tsv"
    )
    assert "Most pairs are rejected" in caplog.text
    pairs = [(source, f"{target[:-1]} en la casa de mis abuelos.") for source, target in helpers.pairs(300, 0)]
    nmt_jax.clean(pairs, tmp_path / "a.tsv", tmp_path / "b.tsv", source_lang="en", target_lang="de")
    assert "The targets seem to be in es, not de" in caplog.text
    assert "The sources seem" not in caplog.text

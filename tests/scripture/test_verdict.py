"""Verses that do not match, the held-out chapters, predicted quality, and the review page."""

import json
import math
import random
import re

import html5lib
import pytest
import sacrebleu

from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.corpora.verses.aligning import Row
from nmt_jax.corpora.verses.passages import Passage, Place
from nmt_jax.errors import UserError
from nmt_jax.inference.request import TokenScore
from nmt_jax.scripture import messages, quality, review
from nmt_jax.scripture.job import read_job
from nmt_jax.scripture.mismatches import find_mismatches
from nmt_jax.scripture.outputs import Outputs
from nmt_jax.scripture.prepare import prepare_job
from nmt_jax.scripture.selection import NamedRow
from nmt_jax.scripture.split import Split
from tests.scripture.projects import job, project, records_in
from tests.scripture.test_build import PAIRS, chapters


def made_up_pairs(count):
    """Each target is its source's words, spelt backwards."""
    rng = random.Random(0)
    words = ["".join(rng.choices("abcdefghiklmnoprstu", k=6)) for _ in range(300)]
    sources = [rng.sample(words, 12) for _ in range(count)]
    return [(" ".join(source), " ".join(word[::-1] for word in source)) for source in sources]


def prepared(folder, pairs, **options):
    sources, targets = zip(*pairs, strict=True)
    sides = [project(folder / "s", MAT=chapters(sources))], [project(folder / "t", MAT=chapters(targets))]
    return prepare_job(read_job(str(job(folder, *sides, options, trainOnAll=True))), Workdir(folder / "run"))


def test_a_shifted_passage_and_a_stray_verse_are_listed_and_left_out(tmp_path):
    sources, targets = map(list, zip(*made_up_pairs(1000), strict=True))
    targets[100:150], targets[700] = targets[99:149], targets[20]
    ready = prepared(tmp_path, zip(sources, targets, strict=True))
    assert ready.warnings[-2:] == [
        "MAT 3:1-50 does not match: the target seems to have each verse 1 verse(s) later than the source.",
        "MAT 15:1 does not seem to translate the same verse(s) of the source.",
    ]
    split = Split.choose(ready)
    assert [source for source, _ in split.unused] == [*sources[100:150], sources[700]]
    assert len(split.train) + len(split.held_out) == 949


def test_an_imported_draft_and_a_copy_of_the_source_are_not_learnt_and_change_no_split(tmp_path):
    pairs = made_up_pairs(100)
    split, outputs = Split.choose(prepared(tmp_path / "a", pairs)), Outputs(Workdir(tmp_path / "a" / "run"))
    split.write(outputs)
    more = made_up_pairs(151)[100:]
    more = [*((source, source) for source, _ in more[:50]), (more[50][0], "x\n\\rem Machine draft of MAT 4")]
    ready = prepared(tmp_path / "b", [*pairs, *more])
    assert [warning[:30] for warning in ready.warnings[-2:]] == [
        "MAT 3:1-50 is still the source",
        "MAT 4:1 is a machine draft. On",
    ]
    assert len(ready.usable) == 100
    assert Split.read(outputs, ready) == split


def test_texts_that_do_not_match_at_all_are_told_from_sound_ones():
    sources, targets = zip(*made_up_pairs(600), strict=True)
    assert find_mismatches(sources, targets) == []
    assert find_mismatches(sources, targets[::-1]) is None


def test_runs_of_verses_are_held_out_and_a_run_keeps_them(tmp_path):
    pairs = made_up_pairs(1000)
    ready = prepared(tmp_path / "a", pairs)
    split, outputs = Split.choose(ready), Outputs(Workdir(tmp_path / "a" / "run"))
    rows = sorted(map(pairs.index, split.held_out))
    assert len(rows) == 50
    assert 5 <= sum(row - 1 not in rows for row in rows) <= 10
    split.write(outputs)
    assert Split.read(outputs, prepared(tmp_path / "b", pairs, seed=9)) == split
    for name, changed in {"c": [*pairs, ("new", "verse")], "d": [(pairs[0][0], "revised"), *pairs[1:]]}.items():
        with pytest.raises(UserError, match="verses to learn from have changed"):
            Split.read(outputs, prepared(tmp_path / name, changed))


def test_the_split_of_the_first_release_is_kept(tmp_path):
    """It held out single verses, joined 7a and 7b, and had no file of unused rows."""
    sides = [[project(tmp_path / side, MAT=f"\\c 1\n\\v 1 {side}x\n\\v 7a {side}a\n\\v 7b {side}b")] for side in "st"]
    ready = prepare_job(read_job(str(job(tmp_path, *sides, trainOnAll=True))), Workdir(tmp_path / "run"))
    (tmp_path / "run" / "split").mkdir()
    for name, text in {"train.src": "sa sb", "train.trg": "ta tb", "dev.src": "sx", "dev.trg": "tx"}.items():
        (tmp_path / "run" / "split" / f"{name}.txt").write_text(f"{text}\n")
    assert Split.read(Outputs(Workdir(tmp_path / "run")), ready) == ([("sa sb", "ta tb")], [("sx", "tx")], [])


def test_chrf3_is_predicted_for_worse_drafts_than_the_held_out_ones():
    pairs, rng = made_up_pairs(1000), random.Random(1)

    def drafts(some, least_errors, most_errors):
        for source, target in some:
            wrong = rng.sample(range(12), rng.randint(least_errors, most_errors))
            words = ["zzzzzz" if index in wrong else word for index, word in enumerate(target.split())]
            tokens = [TokenScore(7 * i, 7 * i + 6, math.log(0.05 if i in wrong else 0.9)) for i in range(12)]
            yield quality.ScoredDraft(source, " ".join(words), tokens)

    predictor = quality.QualityPredictor(
        pairs[:700], list(drafts(pairs[700:900], 2, 8)), [t for _, t in pairs[700:900]]
    )
    book, references = list(drafts(pairs[900:], 4, 7)), [target for _, target in pairs[900:]]
    true = sacrebleu.corpus_chrf([draft.text for draft in book], [references], beta=3).score
    assert quality.overall(book, predictor.predict(book)) == pytest.approx(true, abs=4)
    assert {book[0].text[start:end] for start, end in book[0].doubtful_words()} == {"zzzzzz"}


def test_the_colours_are_sils():
    assert list(map(quality.label_of, (53, 52.9, 44.5, 44.4, None))) == ["green", "yellow", "yellow", "red", "red"]


def test_each_side_of_the_page_has_the_direction_of_most_of_its_letters():
    passage = Passage((Place(32, 1, 1),), "Jonah rose and fled.", "", 1)
    entry = NamedRow("JON", ["JON 1:1"], ["JON 1:1"], Row(passage.places, [passage], []))
    row = review.ReviewedRow(entry, quality.ScoredDraft(passage.text, "Jonah قام وهرب من وجه الرب", []), None, [])
    page = review.review_page([review.ReviewedText("JON", [row])], ("eng_Latn", "arb_Arab"), [], [])
    cells = html5lib.parse(page, namespaceHTMLElements=False).iter("td")
    assert [(cell.get("lang")[:2], cell.get("dir")) for cell in cells] == [("en", "ltr"), ("ar", "rtl")]
    assert b"cannot be predicted" in page


def test_the_trainers_warnings_name_verses_and_no_keys():
    warning = "Training data: dropped 7 with a side that is too long (see data.max_length); the first is at "
    reworded = messages.reword(f"{warning}my run/split/train.src.txt:12.", lambda part, line: f"{part} {line}")
    assert reworded == "Left out of training: 7 verse(s) with a side that is too long; the first is at train 12."


def test_a_job_drafts_with_the_teams_names_and_shows_a_trial_on_its_page_alone(cli, trained, tmp_path):
    sources, targets = map(list, zip(*PAIRS[:200], strict=True))
    targets[190] += " <script>"
    terms = "<BiblicalTermsListSetting>Project:P:Own.xml</BiblicalTermsListSetting>"
    books = {"MAT": chapters(sources[:180]), "MRK": chapters(sources[180:]), "LUK": "\\c 1\n\\p\n"}
    books["LUK"] += "\\v 1 The cat sees the dog.\n\\v 2 The wolf hears the bird."
    source = project(tmp_path / "s", settings=terms, terms={"n": "dog", "k": "wolf"}, **books)
    books = {"MAT": chapters(targets[:180]), "MRK": chapters(targets[180:])}
    target = project(tmp_path / "t", settings=terms, terms={"n": "caballo", "k": "zorro"}, **books)
    for folder in (source, target):
        listed = '<Term Id="n"><Category>PN</Category></Term><Term Id="k"><Category>FA</Category></Term>'
        (folder / "Own.xml").write_text(f"<BiblicalTermsList>{listed}</BiblicalTermsList>")
    options = {"parent_model_name": str(trained), "train_params": {"do_train": False}}
    selection = {"trainOnAll": True, "pretranslateTextIds": ["LUK"], "trialTextIds": ["MRK"]}
    run = tmp_path / "run"
    output = cli("build", job(tmp_path, [source], [target], options, ("en", "es"), **selection), f"--workdir={run}")

    first, second = records_in(run, "trg")
    assert "caballo" in first["translation"]
    assert (second["translation"], second["targetRefs"]) == ("El lobo oye el pájaro.", ["LUK 1:2"])
    assert second["translationTokens"] == second["translation"].split()
    assert len(second["alignment"].split()) == 5
    assert second["sequenceConfidence"] == second["confidence"] > 0.5
    (draft,) = (run / "drafts").iterdir()
    assert re.match(
        r"\\id LUK - Machine draft.*\n\\c 1\n\\rem Machine draft of LUK 1 from s, by ", draft.read_text("utf-8")
    )
    assert str(tmp_path.parent) not in draft.read_text("utf-8")

    ((book, verdict),) = json.loads((run / "quality.json").read_bytes()).items()
    assert (book, verdict["label"], list(verdict["chapters"]["1"]["verses"])) == (
        "LUK",
        "green",
        ["LUK 1:1", "LUK 1:2"],
    )
    assert f"LUK (Luke): green, with a predicted chrF3 of {verdict['chrf3']}." in output.out
    page = html5lib.parse((run / "review.html").read_bytes(), namespaceHTMLElements=False)
    notes = []
    for cell in page.iter("td"):
        for note in cell.findall("p"):
            notes.append(note.text)
            cell.remove(note)
    rows = {row.get("id"): ["".join(cell.itertext()) for cell in row.findall("td")] for row in page.iter("tr")}
    assert "Key term \u2068wolf\u2069: the draft does not have your \u2068zorro\u2069." in notes
    trial = [rows[f"b2-MRK 1:{verse}"] for verse in range(1, 21)]
    assert [(cells[0], cells[2]) for cells in trial] == list(zip(sources[180:], targets[180:], strict=True))
    true = sacrebleu.corpus_chrf([cells[1] for cells in trial], [targets[180:]], beta=3).score
    assert f"with chrF3 {true:.1f} against your own text" in output.out
    assert not list(page.iter("script"))

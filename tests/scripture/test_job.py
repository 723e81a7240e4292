"""Jobs that are made from flags, mistakes in a job file's syntax, and Serval's options."""

import json
import runpy
import shutil
from importlib import resources

import pytest

from nmt_jax.scripture import serval_options
from nmt_jax.scripture.job import _OPTION_KEYS, read_job
from tests import helpers
from tests.helpers import shared
from tests.scripture.projects import job, pairs_in, project, records_in

VERSES = "\\c 1\n\\p\n\\v 1 {0} one\n\\c 2\n\\p\n\\v 1 {0} two"


@pytest.fixture
def build(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    books = {book: VERSES.format(book.lower()) for book in ("GEN", "1KI", "MAT", "MRK")}
    project(tmp_path / "Their Bible", settings="<LanguageIsoCode>en:::</LanguageIsoCode>", **books)
    ours = {book: VERSES.format("слово") for book in ("MAT", "MRK")}
    project(tmp_path / "ours", settings="<LanguageIsoCode>kbd:::</LanguageIsoCode>", **ours)

    def run(*flags, status=0):
        return cli("build", "--source=Their Bible", "--target=ours/", "--prepare_only", *flags, status=status)

    return run


def test_the_saved_job_does_what_the_flags_did_in_the_same_folder(build, cli, tmp_path):
    output = build("--draft=GEN", "--parent=none", "--minutes=2", "--config.decode.beam=3")
    assert json.loads(output.out).items() >= {"NumTrainRows": 4, "TargetLanguageResolved": "kbd_Cyrl"}.items()
    assert "4 verses are too little text to train from nothing" in output.err
    workdir = tmp_path / "runs" / "Their Bible-ours"
    before, saved = helpers.snapshot(tmp_path / "runs"), read_job(str(workdir / "job.json"))
    assert (saved.parent, saved.settings["train.minutes"], saved.beam) == ("", 2, 3)
    assert cli("build", workdir / "job.json", "--prepare_only").out == output.out
    assert helpers.snapshot(tmp_path / "runs") == before


@pytest.mark.parametrize(
    ("books", "expected"),
    [
        ("gen, 1ki", "GEN 1:1,GEN 2:1,1KI 1:1,1KI 2:1"),
        ("GEN 1KI", "GEN 1:1,GEN 2:1,1KI 1:1,1KI 2:1"),
        ("OT", "GEN 1:1,GEN 2:1,1KI 1:1,1KI 2:1"),
        ("Genesis 2; 1 Kings 1-1", "GEN 2:1,1KI 1:1"),
        ("GEN1,2,", "GEN 1:1,GEN 2:1"),
    ],
)
def test_books_as_people_list_them(build, tmp_path, books, expected):
    build(f"--draft={books}", "--workdir=run")
    assert [record["refs"][0] for record in records_in(tmp_path / "run")] == expected.split(",")


def test_a_trial_is_neither_learnt_nor_pretranslated(build, tmp_path):
    assert "2 verses are too little text: a model needs at least 600" in build("--trial=Mark", "--draft=NT").err
    workdir = tmp_path / "runs" / "Their Bible-ours-trial-MRK"
    assert ([source for source, target in pairs_in(workdir) if target], records_in(workdir)) == (
        ["mat one", "mat two"],
        [],
    )


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "--draft=JON,RUT"),
        (["--draft=Jon"], "has no JON (Jonah)"),
        (["--draft=Gensis"], "Did you mean Genesis?"),
        (["--draft=7"], "no book"),
        (["--trial=GEN"], "no text of your own in GEN (Genesis)"),
        (["--draft=Mark"], "lacks no verse of MRK"),
        (["--draft=GEN 9"], "no text in GEN 9"),
        (["--draft=GEN 1:1-5"], "List books or whole chapters"),
        (["--draft=GEN 2-1"], "List books or whole chapters"),
        (["--draft=GEN", "--parent=ours/model"], "There is no model ours/model"),
        (["--draft=GEN", "--target=Their Bible"], "both source and target"),
        (["--draft=GEN", "--target=nowhere"], "There is no nowhere"),
        (["--draft=GEN", "--minutes=soon"], "it takes a number"),
        (["--draft=GEN,", "1KI"], "with commas and no spaces"),
    ],
)
def test_a_mistake_in_the_flags_is_named_and_nothing_is_written(build, tmp_path, flags, message):
    assert message in build(*flags, status=2).err
    assert not (tmp_path / "runs").exists()


def test_the_languages_of_extracts_are_found(cli, tmp_path):
    named = shutil.copy(shared("ebible/portft.txt.gz"), tmp_path / "quz-quzNT.txt.gz")
    flags = f"--source={shared('ebible/portft.txt.gz')}", f"--target={named}", "--trial=3JN"
    summary = json.loads(cli("build", *flags, f"--workdir={tmp_path / 'run'}", "--prepare_only").out)
    assert (summary["SourceLanguageResolved"], summary["TargetLanguageResolved"]) == ("por_Latn", "quz_Latn")


@pytest.mark.parametrize(
    ("line", "remedy", "pointed"),
    [
        ('"a": [1, 2,]', "Remove this comma", ",]"),
        ('"a": "C:\\My Paratext"', "Write each \\ of a path as /", "\\My"),
        ("“a”: 1", "Use plain quotation marks", "“a"),
        ('"a": 1 // one', "Remove this comment", "//"),
        ('"a": [1\n2]', "A comma or a closing bracket is missing", ""),
    ],
)
def test_a_syntax_error_is_shown_in_its_line(cli, tmp_path, line, remedy, pointed):
    (tmp_path / "job.json").write_text(f'{{"b": 1,\r\n\t{line}\n}}', "utf-8-sig")
    message, shown, caret = cli("build", tmp_path / "job.json", status=2).err.splitlines()[-3:]
    assert f"job.json, line 2 is not valid JSON. {remedy}" in message
    assert shown.strip() == line.partition("\n")[0]
    assert shown[caret.index("^") :].startswith(pointed)


def test_every_option_of_serval_is_known():
    serval = runpy.run_path(str(resources.files("machine") / "jobs/nmt_build_options.py"))  # Its package needs ClearML.
    assert set(serval["NmtBuildOptions"].model_fields) <= {*_OPTION_KEYS, *serval_options.KEYS}
    assert set(serval["TrainParams"].model_fields) <= set(serval_options._TRAIN_KEYS)
    assert set(serval["GenerateParams"].model_fields) <= set(serval_options._GENERATE_KEYS)


@pytest.mark.parametrize("encode", [dict, json.dumps])
def test_servals_options_become_our_keys(tmp_path, encode):
    train = {"per_device_train_batch_size": 16, "gradient_accumulation_steps": 4, "learning_rate": 1e-4}
    train |= {"max_steps": 9, "optim": "adamw_torch", "lr_scheduler_type": "linear", "fp16": True, "warmup_steps": 5}
    options = {"max_steps": 20, "train_params": train, "generate_params": {"num_beams": 1}, "tags": ["a"]}
    options |= {"align_pretranslations": False, "config": {"optimizer.warmup_steps": 7}}
    read = read_job(str(job(tmp_path, [], [], encode(options))))
    expected = {"train.steps": 20, "data.batch_sentences": 64, "train.accumulate": 4, "optimizer.warmup_steps": 7}
    expected |= {"optimizer.learning_rate": 1e-4, "optimizer.relative": False, "optimizer.decay": 1.0}
    assert read.settings.items() >= expected.items()
    assert (read.beam, read.lists_alignments, read.trains) == (1, False, True)

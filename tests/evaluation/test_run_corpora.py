"""`evaluate`, `score` and `shortlist` read a run's corpora as the run did, and know what it was trained on."""

import json
import shlex
import shutil
import unicodedata
from pathlib import Path

import numpy as np
import pytest

from nmt_jax import UserError
from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.schema import DataConfig
from nmt_jax.data import encoding, spool, store
from nmt_jax.evaluation import run_corpora
from nmt_jax.evaluation.runs import Run
from nmt_jax.records import Direction, Example
from nmt_jax.training import run_setup
from tests import helpers
from tests.data.helpers import set_up_run

PAIRS = list(dict.fromkeys(helpers.pairs(400, seed=3)))
TEST, DEV, TRAIN = PAIRS[:20], PAIRS[20:30], PAIRS[30:]
AS_WRITTEN = {"data.columns": "2,1", "data.encoding": "cp1252"}
FILES = {"data.train": ("a.tsv",), "data.dev": ("dev.tsv",), "data.exclude": ("t.tsv",)}


def table(name, pairs, swapped=True, encoding="cp1252"):
    rows = (pair[::-1] if swapped else pair for pair in pairs)
    Path(name).write_bytes("".join("\t".join(row) + "\n" for row in rows).encode(encoding))


def make_run(name, settings, model=None):
    """A workdir with the data of `settings`. It borrows the `model` of another run, so that nothing is trained."""
    setup, workdir = set_up_run({"vocab.size": 450, **settings}), Workdir(name)
    workdir.path.mkdir(parents=True)
    setup.save_data(workdir)
    setup.save_config(workdir, setup.config)
    if model:
        shutil.copytree(model / "model", workdir.model)
    return Run(Workdir(Path(name).resolve()))


def forget_places(run):
    """Release 0.1.0 did not note where a run's corpora were."""
    record = json.loads(run.workdir.data.read_text())
    del record["corpora_read"]
    run.workdir.data.write_text(json.dumps(record))
    return Run(run.workdir)


def read(run, name, languages=(), **flags):
    corpus = run_corpora.resolve(name, [str(run.workdir.path)], Direction(*languages), flags)
    model_data = DataConfig(task=run.data.task, source_lang=run.data.source_lang, target_lang=run.data.target_lang)
    return [(example.source, example.target) for example in corpus.open(model_data)]


def evaluate(cli, *flags):
    out, err = cli("evaluate", "--json", "--beam=1", *flags)
    return [json.loads(line) for line in out.splitlines()], err


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current directory. Its tables have the target first, in cp1252."""
    (tmp_path / "project").mkdir()
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    for name, pairs in {"a.tsv": TRAIN, "dev.tsv": DEV, "t.tsv": TEST}.items():
        table(name, pairs)
    return tmp_path / "project"


def test_every_command_reads_the_corpora_as_the_run_did(cli, project, trained, monkeypatch):
    make_run("run", {**FILES, **AS_WRITTEN}, trained)
    table("plain.tsv", TEST, swapped=False, encoding="utf-8")
    table("plain_train.tsv", TRAIN, swapped=False, encoding="utf-8")
    monkeypatch.chdir("../elsewhere")
    table("t.tsv", DEV)
    model = f"--model={project / 'run'}"
    (row,), _ = evaluate(cli, model)
    assert row["bleu"] > 90 and row["sentences"] == len(TEST) and "training_overlap" not in row
    rows, _ = evaluate(cli, f"--model={trained}", model, "--compare", "--test=../project/t.tsv")
    assert [compared["bleu"] for compared in rows] == [row["bleu"]] * 2
    scores = [cli("score", f"{model}/model", f"--input=../project/{name}").out for name in ("t.tsv", "plain.tsv")]
    assert scores[0] == scores[1]
    for name in ("a", "plain_train"):
        cli("shortlist", model, f"--train=../project/{name}.tsv", f"--output={name}.lex")
    assert Path("a.lex").read_bytes() == Path("plain_train.lex").read_bytes()


@pytest.mark.parametrize("release", ["this", "first"])
def test_a_corpus_is_known_under_any_spelling_and_a_namesake_is_not(project, monkeypatch, caplog, release):
    run = make_run("run", {**FILES, **AS_WRITTEN})
    run = forget_places(run) if release == "first" else run
    monkeypatch.chdir("../elsewhere")
    monkeypatch.setenv("HOME", str(project))
    Path("link").symlink_to(project)
    for name in (str(project / "t.tsv"), "../project/./t.tsv", "link/t.tsv", "~/t.tsv"):
        assert read(run, name) == TEST
    assert (read(run, "link/a.tsv"), read(run, "link/dev.tsv")) == (TRAIN, DEV)
    table("t.tsv", DEV, swapped=False, encoding="utf-8")
    assert read(run, "t.tsv") == DEV
    assert "with columns='2,1', and t.tsv is read without" in caplog.text
    assert read(run, run.locate(*run.tests)) == TEST


def test_a_copy_is_known_and_flags_win(project):
    run = make_run("run", {**FILES, **AS_WRITTEN})
    assert read(run, shutil.copy("t.tsv", "copy.tsv")) == TEST
    assert read(run, "t.tsv", columns=("1", "2")) == [pair[::-1] for pair in TEST]
    table("t.tsv", TEST, encoding="utf-8")
    assert read(run, "t.tsv", encoding="utf-8") == TEST


@pytest.mark.parametrize("release", ["this", "first"])
def test_a_test_set_is_found_after_a_move_and_never_replaced_by_a_namesake(project, monkeypatch, release):
    run = make_run("runs/run", {**FILES, **AS_WRITTEN})
    if release == "first":
        forget_places(run)
    monkeypatch.chdir("../elsewhere")
    moved = project.rename(project.with_name("moved"))
    table("t.tsv", DEV)
    run = Run(Workdir(moved / "runs/run"))
    assert read(run, run.locate(*run.tests)) == TEST
    (moved / "t.tsv").unlink()
    with pytest.raises(UserError, match=r"t.tsv has other text\. Say where it is now, with test"):
        run.locate(*run.tests)


def test_a_test_set_that_was_edited_is_used_with_a_warning(project, caplog):
    run = make_run("run", {**FILES, **AS_WRITTEN})
    table("t.tsv", TEST + DEV[:1])
    assert read(run, run.locate(*run.tests)) == TEST + DEV[:1]
    assert "may have changed since" in caplog.text


def test_a_prepared_folder_passes_on_its_test_set(cli, project, monkeypatch):
    flags = ["--train=a.tsv", "--test=t.tsv", "--columns=2,1", "--encoding=cp1252", "--config.vocab.size=450"]
    cli("prepare", *flags, "--output=data")
    monkeypatch.chdir("../elsewhere")
    run = make_run("run", {"data.train": ("../project/data",)})
    assert read(run, run.locate(*run.tests)) == TEST
    assert read(run, "../project/a.tsv") == TRAIN
    assert str(project / "a.tsv") in run.files()


@pytest.mark.parametrize("task", ["translation", "classification"])
def test_the_held_out_test_takes_neither_the_columns_nor_the_encoding(project, task):
    if task == "classification":
        table("a.tsv", [("label", "first", "second"), *((pair[1][-6:], *pair) for pair in TRAIN)], swapped=False)
        reading = {"data.fields": ("first", "second", "label"), "data.encoding": "cp1252"}
        expected = {("\t".join(pair), pair[1][-6:].strip()) for pair in TRAIN}
    else:
        reading, expected = AS_WRITTEN, set(TRAIN)
    run = make_run("run", {"data.train": ("a.tsv",), "data.memory": True, "data.task": task, **reading})
    pairs = read(run, *run.held_out_tests())
    assert len(pairs) > 5 and set(pairs) <= expected


def test_a_direction_stays_with_its_corpus(project):
    for name, pairs in {"a.tsv": TRAIN, "t.tsv": TEST}.items():
        table(name, [("en", "es"), *pairs], encoding="utf-8")
    both_ways = {"data.train": ("en:es:a.tsv", "es:en:a.tsv"), "data.memory": True}
    run = make_run("run", {**both_ways, "data.exclude": ("es:en:t.tsv",)})
    assert read(run, "./t.tsv") == [pair[::-1] for pair in TEST]
    assert read(run, "en:es:t.tsv") == TEST
    assert run_corpora.resolve("a.tsv", ["run"], Direction("", "es"), {}).name == "en:es:a.tsv"
    with pytest.raises(UserError, match="several directions"):
        read(run, "a.tsv")
    assert make_run("other", both_ways).held_out_tests() == [
        f"{direction}:{project}/other/held_out_test.jsonl" for direction in ("en:es", "es:en")
    ]


def test_runs_that_read_a_test_set_differently_are_not_compared(cli, project, trained):
    make_run("run", {**FILES, **AS_WRITTEN}, trained)
    make_run("reverse", {**FILES, "data.encoding": "cp1252"}, trained)
    flags = ["--model=run", "--model=reverse", "--compare", "--beam=1"]
    assert "read t.tsv differently" in cli("evaluate", *flags, status=2).err


def test_a_problem_keeps_its_folder_and_yields_to_the_runs_test(cli, project, trained, monkeypatch):
    Path("texts").mkdir()
    for split, pairs in {"train": TRAIN, "dev": DEV, "test": DEV[:5]}.items():
        for language, lines in zip(("en", "de"), zip(*pairs, strict=True), strict=True):
            helpers.write_lines(Path(f"texts/{split}.{language}"), lines)
    problem = {"problem.name": "wmt14_en_de", "problem.path": "texts"}
    make_run("run", problem, trained)
    make_run("with_test", {**problem, "data.exclude": ("texts/dev.en,texts/dev.de",)}, trained)
    monkeypatch.chdir("../elsewhere")
    Path("texts").mkdir()
    assert evaluate(cli, "--model=../project/run")[0][0]["sentences"] == 5
    assert evaluate(cli, "--model=../project/with_test")[0][0]["sentences"] == len(DEV)


def test_a_config_says_how_to_read_a_test_set_of_hypotheses(cli, project):
    Path("config.json").write_text(json.dumps({"data": {"columns": "2,1", "encoding": "cp1252"}}))
    Path("out").write_bytes("".join(f"{target}\n" for _, target in TEST).encode("utf-8-sig"))
    assert evaluate(cli, "--hypotheses=out", "--test=t.tsv", "--config=config.json")[0][0]["chrf"] == 100


def test_the_share_of_a_test_set_that_was_trained_on_is_told(cli, project, trained):
    make_run("run", {**FILES, **AS_WRITTEN}, trained)
    near = [(source.upper().replace(".", "!"), target) for source, target in TRAIN[5:8]]
    table("mixed.tsv", TEST[:12] + TRAIN[:5] + near, swapped=False, encoding="utf-8")
    (row,), err = evaluate(cli, "--model=run", "--test=mixed.tsv")
    assert (row["training_overlap"], row["training_overlap_exact"]) == pytest.approx((40, 25))
    assert "40.0% of its sentences (8 of 20; 5 exact copies and 3 near-copies)" in err and "mixed.tsv:13" in err
    shutil.rmtree("run/prepared")
    (row,), err = evaluate(cli, "--model=run", "--test=mixed.tsv")
    assert "training_overlap" not in row and "training data" not in err


@pytest.mark.parametrize("has_near_keys", [True, False])
@pytest.mark.parametrize("dev", [(), ("dev.tsv",)])
def test_only_the_pairs_that_the_filters_kept_count_as_trained_on(project, monkeypatch, has_near_keys, dev):
    monkeypatch.setenv("NMT_JAX_CACHE", str(project / "cache"))
    monkeypatch.setattr(spool, "_CHUNK_PAIRS", 50)
    monkeypatch.setattr(encoding, "_SHARD_BYTES", 2000)
    rows = [*TEST[:3], *DEV[:3], ("long " * 70, "largo " * 70), ("Lopsided", "gato " * 30), ("Café", "Té"), *TRAIN]
    table("a.tsv", rows)
    table("unused.tsv", [("Never drawn", "Nunca")] * 30)
    keys = {"data.dev": dev, "data.max_length": 64, "data.max_ratio": 3, "data.weights": (0, 1)}
    run = make_run("run", {**FILES, **AS_WRITTEN, **keys, "data.train": ("unused.tsv", "a.tsv")})
    setup = run_setup.RunSetup.from_message(
        {"config": json.loads(run.workdir.config.read_text()), "planned": 0}, run.workdir
    )
    kept = set(map(setup.dataset.vocab.decode, setup.dataset.train["source"])) - {"Never drawn"}
    if not has_near_keys:  # As release 0.1.0 prepared it, with no near-copy of a dev or test source to drop.
        fields = [name for name in store.PAIR.names if name != "near_key"]
        shards = [{**shard, store.PAIRS: shard[store.PAIRS][fields]} for shard in setup.store.shards]
        for number, shard in enumerate(shards):
            shard[store.PAIRS] = shard[store.PAIRS].astype([(name, store.PAIR[name]) for name in fields])
            setup.store.manifest.checksums[number] = store.write_shard(run.workdir.prepared, number, shard)
        store.finish_folder(run.workdir.prepared, setup.store.manifest, setup.store.vocab)
    sources = ["Never drawn", *(source for source, _ in rows)]
    expected = [source in kept for source in sources]
    respelt = [unicodedata.normalize("NFD", f"{source.upper()} 1") for source in sources]
    matches = run.find_trained_on([Example({"source": text, "target": "x"}, "t", 1) for text in sources + respelt])
    assert len(setup.store.shards) > 3 and 5 <= expected.count(False) < 40
    np.testing.assert_array_equal(matches.exact, expected + [False] * len(sources))
    np.testing.assert_array_equal(matches.near, expected * 2)


@pytest.mark.full
def test_the_command_that_train_prints_scores_the_test_the_right_way_round(cli, project):
    flags = ["--train=a.tsv", "--test=t.tsv", "--columns=2,1", "--encoding=cp1252", "--config.train.steps=300"]
    printed = cli("train", *flags, *helpers.flags_of(helpers.TINY), "--workdir=run").out.splitlines()[-1]
    assert json.loads(cli(*shlex.split(printed)[1:], "--json").out)["bleu"] > 60

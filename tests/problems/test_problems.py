"""Problems, through the commands."""

import gzip
import json

import pytest

from nmt_jax import Problem, UserError
from nmt_jax.config.schema import Config
from nmt_jax.metrics.matches import accuracy
from tests import helpers
from tests.data.helpers import set_up_run
from tests.problems.helpers import isolated_problems, read

CONFIG = """
from nmt_jax import Problem, register

def more():
    yield "Five", "Fünf\\n"
    {}

register(Problem("mine", train=["data/a.tsv", more], test="data/t.en,data/t.de", source_lang="en", target_lang="de",
                 settings={{"vocab.kind": "byte", "train.steps": 7}}, description="Numbers."))

def get_config():
    return {{"problem.name": "mine"}}
"""


@pytest.fixture(autouse=True)
def scratch_problems():
    with isolated_problems():
        yield


@pytest.fixture
def config(tmp_path):
    """The flag of a config file that lies outside the working directory."""
    (tmp_path / "data").mkdir()
    helpers.write_lines(tmp_path / "data/a.tsv", ["de\ten", "Eins\tOne", "Zwei\tTwo"])
    helpers.write_lines(tmp_path / "data/t.en", ["Three", "Four"])
    helpers.write_lines(tmp_path / "data/t.de", ["Drei", "Vier"])
    (tmp_path / "mine.py").write_text(CONFIG.format(""), "utf-8")
    return f"--config={tmp_path / 'mine.py'}"


def test_a_config_adds_to_the_list(cli, config):
    before, after = (cli("problems", *flags).out.splitlines() for flags in ([], [config]))
    assert [line.split() for line in after if line not in before] == [["mine", "Numbers."]]


@pytest.mark.parametrize(
    ("suffix", "sides"),
    [("", (0, 1)), ("_rev", (1, 0)), ("_copy", (0, 0)), ("_rev_copy", (1, 1)), ("_copy_rev", (1, 1))],
)
def test_suffixes_act_on_texts_and_languages(cli, config, suffix, sides):
    pairs = [("One", "Eins"), ("Two", "Zwei"), ("Five", "Fünf")]
    assert read(cli, f"problem:mine{suffix}:train", config) == [tuple(pair[side] for side in sides) for pair in pairs]
    data = json.loads(cli("config", config, f"--config.problem.name=mine{suffix}").out)["data"]
    assert [data["source_lang"], data["target_lang"]] == [("en", "de")[side] for side in sides]
    assert data["train"] == [f"problem:mine{suffix}:train/{number}" for number in (1, 2)]


def test_a_problems_settings_are_only_defaults(cli, config):
    record = json.loads(cli("config", config, "--config.train.epochs=2").out)
    assert (record["vocab"]["kind"], record["train"]["steps"], record["train"]["epochs"]) == ("byte", 0, 2)


def test_a_changed_file_is_prepared_again(cli, config, tmp_path):
    flags = [config, "--train=problem:mine:train/1", "--dev=problem:mine:test", f"--output={tmp_path / 'out'}"]
    assert "Prepared 2 training pairs" in cli("prepare", *flags).out
    helpers.write_lines(tmp_path / "data/a.tsv", ["One\tEins"])
    assert "Prepared 1 training pairs" in cli("prepare", *flags).out


def test_published_sets_are_read_from_a_folder(cli, tmp_path):
    for language, text in {"en": "A dog", "cs": "Pes"}.items():
        (tmp_path / f"val.{language}.gz").write_bytes(gzip.compress(text.encode()))
        helpers.write_lines(tmp_path / f"dev.{language}", [f"{text}!"])
    assert read(cli, f"problem:multi30k_en_cs:dev:{tmp_path}") == [("A dog", "Pes")]
    assert read(cli, f"problem:wmt14_en_cs_rev:dev:{tmp_path}") == [("Pes!", "A dog!")]


def test_hypotheses_are_scored_on_the_test_split(cli, config, tmp_path):
    hypotheses = f"--hypotheses={helpers.write_lines(tmp_path / 'out', ['Drei ', 'vier'])}"
    assert (
        json.loads(cli("evaluate", hypotheses, config, "--config.train.metrics=accuracy", "--json").out)["accuracy"]
        == 50
    )
    assert accuracy(["a  b", "", "", "c"], [["x", "a b"], ["", ""], ["y", ""], ["c", ""]]) == pytest.approx(200 / 3)


@pytest.mark.full
def test_reversal_is_learnt_and_resumes_without_its_code(cli, tmp_path):
    sizes = {**helpers.TINY, "model.width": 64, "model.dropout": 0, "optimizer.learning_rate": 0.01}
    flags = ["--config.problem.name=reverse", *helpers.flags_of(sizes)]
    cli("train", *flags, "--config.train.steps=10", f"--workdir={tmp_path}")
    with isolated_problems(without="reverse"):
        resumed = cli("train", "--config.train.steps=600", f"--workdir={tmp_path}")
    assert "Resuming at step 10" in resumed.err
    assert f"accuracy {max(row.get('dev/accuracy', 0) for row in helpers.metrics(tmp_path)):.1f}" in resumed.out
    assert json.loads(cli("evaluate", f"--model={tmp_path}", "--json").out)["accuracy"] > 80


@pytest.mark.parametrize(("rows", "as_is"), [(["1+2\t3", "4+4\t8", "x\t0"], True), (["1\t1", "a\tb", "c\td"], False)])
def test_a_model_of_symbols_is_given_the_lines_that_others_copy(tmp_path, rows, as_is):
    corpus = (str(helpers.write_lines(tmp_path / "a.tsv", rows)),)
    assert set_up_run({"data.train": corpus, "data.dev": corpus, "vocab.kind": "byte"}).config.decode.as_is == as_is


def test_long_pairs_are_cut_and_counted(tmp_path):
    corpus = str(helpers.write_lines(tmp_path / "a.tsv", ["abcdefgh\txy", "ab\tx", "a\tstuvwxyz"]))
    settings = {"data.train": (corpus,), "data.dev": (corpus,), "vocab.kind": "byte", "data.max_length": 4}
    dropped, cut = (set_up_run({**settings, "data.cut_long": cuts}).dataset for cuts in (False, True))
    assert (dropped.record["train"]["dropped"], cut.record["train"]["cut"]) == ({"too_long": 2}, 2)
    assert [cut.vocab.decode(ids) for ids in cut.train["target"]] == ["xy", "x", "stuv"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("config --config.problem.name=revers", "Did you mean reverse?"),
        ("config --config.problem.name=copy_rev --train=a.tsv", "acts on the problem's own corpora"),
        ("config --config.problem.path=a", "Set problem.name too"),
        ("config --config.train.metrics=bleu,blue", "train.metrics has 'blue'"),
        ("read problem:copy", "write problem:NAME:SPLIT"),
        ("read problem:copy:train/2", "no such train corpus"),
        ("read problem:copy:dev:folder", "is generated"),
        ("read problem:copy:dev --config.seed=1", "has no effect"),
        ("evaluate --hypotheses=a", "There is no test set"),
    ],
)
def test_mistakes_are_named(cli, arguments, cause):
    assert cause in cli(*arguments.split(), status=2).err


@pytest.mark.parametrize(
    ("line", "cause"), [("1 / 0", "mine.py, line 6: ZeroDivisionError"), ("yield 1, 2", "example 2: it is (1, 2)")]
)
def test_a_faulty_generator_is_named(cli, config, tmp_path, line, cause):
    (tmp_path / "mine.py").write_text(CONFIG.format(line), "utf-8")
    assert cause in cli("read", "problem:mine:train", config, status=2).err


@pytest.mark.parametrize(
    "fields", [{"train": iter([])}, {"train": []}, {"dev": {"de": "b"}}, {"name": "a:b"}, {"metrics": ["x"]}]
)
def test_a_faulty_definition_is_refused(fields):
    with pytest.raises(UserError):
        Problem(**{"name": "a", "train": "a.tsv", **fields})


def test_metrics_may_be_typed_as_one_text():
    assert Config().updated({"train.metrics": "chrF, BLEU"}).train.metric_names == ["chrf", "bleu"]

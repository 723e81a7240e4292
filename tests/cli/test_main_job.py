"""The real commands on a generated task."""

import concurrent.futures
import gzip
import json
import os
import subprocess
import sys

import pytest

from tests import helpers


def test_the_task_is_learnt(cli, trained, task):
    scores = json.loads(cli("evaluate", f"--model={trained}", f"--test={helpers.corpus(task, 'test')}", "--json").out)
    assert scores["bleu"] > 95
    assert scores["chrf"] > 95


def test_the_workdir_tells_what_happened(trained):
    records = helpers.metrics(trained)
    assert [record["step"] for record in records] == list(range(50, 301, 50))
    assert [record["step"] for record in records if "dev/bleu" in record] == [100, 200, 300]
    assert records[-1]["train/loss"] < records[0]["train/loss"] / 2
    assert b"dev/bleu" in next((trained / "tensorboard").iterdir()).read_bytes()
    assert "Training data: read" in (trained / "train.log").read_text("utf-8")
    assert json.loads((trained / "config.json").read_text())["data"]["target_lang"] == "es"


def test_every_checkpoint_can_be_evaluated(cli, trained, task):
    flags = [f"--test={helpers.corpus(task, 'dev')}", "--step=all", "--beam=1", "--json"]
    rows = [json.loads(line) for line in cli("evaluate", f"--model={trained}", *flags).out.splitlines()]
    expected = {record["step"]: record["dev/bleu"] for record in helpers.metrics(trained) if "dev/bleu" in record}
    assert {row["step"]: row["bleu"] for row in rows} == pytest.approx(expected, abs=0.01)


def test_an_open_pipe_is_answered_in_utf8_whatever_the_locale(trained):
    environment = {**os.environ, "LC_ALL": "C", "PYTHONIOENCODING": "ascii"}
    command = [*helpers.COMMAND, "translate", f"--model={trained}"]
    exchanges = [("", ""), ("The child sees the small bird.", "El niño ve el pájaro pequeño.")]
    with (
        concurrent.futures.ThreadPoolExecutor() as pool,
        subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, env=environment, bufsize=0) as child,
    ):
        for question, answer in exchanges:
            child.stdin.write(f"{question}\n".encode())
            try:
                assert pool.submit(child.stdout.readline).result(timeout=180).decode() == f"{answer}\n"
            except TimeoutError:
                child.kill()
                raise
    assert child.returncode == 0


def test_n_best_gives_n_lines_for_every_line(cli, trained, tmp_path):
    source = helpers.write_lines(tmp_path / "source", ["The cat sees the dog.", ""])
    flags = [f"--input={source}", f"--output={tmp_path / 'out.gz'}", "--n_best=3", "--format=jsonl"]
    cli("translate", f"--model={trained}", *flags)
    rows = [json.loads(line) for line in gzip.decompress((tmp_path / "out.gz").read_bytes()).splitlines()]
    assert [(row["line"], row["rank"]) for row in rows] == [(line, rank) for line in (1, 2) for rank in (1, 2, 3)]
    assert [rows[index]["translation"] for index in (0, 3)] == ["El gato ve el perro.", ""]


def test_score_prefers_the_right_translation_and_skips_no_line(cli, trained, tmp_path):
    lines = ["The cat sees the dog.\tEl gato ve el perro.", "", "The cat sees the dog.\tEl perro ve el gato."]
    corpus = helpers.write_lines(tmp_path / "pairs.tsv", lines)
    right, blank, wrong = map(float, cli("score", f"--model={trained}", f"--input={corpus}").out.split())
    assert blank == float("-inf") < wrong < right - 2 < -2


def test_read_and_help_do_not_load_jax(tmp_path):
    corpus = helpers.write_lines(tmp_path / "a.tsv", ["Good day\tGuten\u2028Tag", "alone\t"])
    script = "import sys, nmt_jax.main as m\ntry: m.run()\nfinally: assert 'jax' not in sys.modules"
    command = [sys.executable, "-c", script]
    out, err = helpers.process("read", corpus, command=command)
    assert [json.loads(line) for line in out.splitlines()] == [{"source": "Good day", "target": "Guten\u2028Tag"}]
    assert "dropped 1" in err
    for name in ("train", "translate", "evaluate", "score", "export", "config"):
        assert name in helpers.process(name, "--help", command=command).out


@pytest.mark.full
def test_a_cached_program_that_was_cut_short_is_made_again(trained, tmp_path):
    def translate():
        environment = {**os.environ, "NMT_JAX_CACHE": str(tmp_path)}
        return helpers.process("translate", f"--model={trained}", text="The cat sees the dog.\n", env=environment)

    first = translate()
    largest = max((tmp_path / "compiled").iterdir(), key=lambda file: file.stat().st_size)
    largest.write_bytes(largest.read_bytes()[:1000])
    assert translate() == first
    assert largest.stat().st_size > 1000

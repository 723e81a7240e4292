"""The Python API does what the commands do, and leaves the process that calls it alone."""

import json
import shutil
import sys

import pytest

import nmt_jax
from tests import helpers

SHORT = {**helpers.TINY, "train.steps": 20}
UNTOUCHED = """
import ctypes, os, signal, sys, warnings
import jax, flax, grain, orbax.checkpoint.experimental.v1, nmt_jax

def process_state():
    handlers = signal.getsignal(signal.SIGINT), signal.getsignal(signal.SIGTERM)
    return dict(jax.config.values), warnings.showwarning, sys.unraisablehook, handlers

lookups = []
sys.addaudithook(lambda event, details: event == "ctypes.dlsym" and lookups.append(details[1]))
before = process_state()
for _ in range(2):
    nmt_jax.train(workdir=sys.argv[1])
nmt_jax.Translator(sys.argv[1]).translate(["The cat sees the dog."])
assert process_state() == before and "mallopt" not in lookups
nmt_jax.configure_process()
assert jax.config.values["jax_compilation_cache_dir"]
"""


def pairs_of(task, split):
    return list(zip(*(helpers.read_lines(task / f"{split}.{language}") for language in ("en", "es")), strict=True))


def losses(result):
    return [(record["step"], record["train/loss"], record.get("dev/loss")) for record in result.history]


@pytest.mark.full
def test_files_lists_of_pairs_and_prepared_data_give_the_same_run(task, tmp_path):
    files = {split: helpers.corpus(task, split) for split in ("train", "dev")}
    lists = {"train": pairs_of(task, "train"), "dev": pairs_of(task, "dev"), "source_lang": "en", "target_lang": "es"}
    expected = losses(nmt_jax.train(SHORT, **files, workdir=tmp_path / "files"))
    assert losses(nmt_jax.train(SHORT, **lists, workdir=tmp_path / "lists")) == expected
    assert nmt_jax.train({**SHORT, "train.steps": 22}, **lists, workdir=tmp_path / "lists").steps == 22

    prepared = nmt_jax.prepare(SHORT, **lists, output=tmp_path / "data")
    assert prepared.pairs == len(lists["train"])
    assert losses(nmt_jax.train(SHORT, train=prepared.folder, workdir=tmp_path / "prepared")) == expected


def test_evaluate_and_export_agree_with_their_commands(cli, task, trained, tmp_path):
    exported = nmt_jax.export(trained, tmp_path / "python", format="model")
    cli("export", f"--model={trained}", f"--output={tmp_path / 'command'}", "--format=model")
    assert helpers.snapshot(tmp_path / "python") == helpers.snapshot(tmp_path / "command")
    printed = json.loads(cli("evaluate", f"--model={trained}", f"--test={helpers.corpus(task, 'test')}", "--json").out)
    scores = nmt_jax.evaluate(exported, pairs_of(task, "test")).scores
    assert (scores["bleu"], scores["chrf"]) == pytest.approx((printed["bleu"], printed["chrf"]))


def test_an_error_names_an_argument_as_the_caller_spelt_it(cli, task, tmp_path):
    (tmp_path / "config.json").write_text("{}")
    with pytest.raises(nmt_jax.UserError, match=r"Give another workdir\."):
        nmt_jax.train(train=helpers.corpus(task, "train"), workdir=tmp_path)
    assert "Give another --workdir." in cli("train", *helpers.task_flags(task), f"--workdir={tmp_path}", status=2).err


def test_only_configure_process_changes_the_process_and_train_says_so_once(trained, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run")
    printed = helpers.process("-c", UNTOUCHED, run, command=[sys.executable])
    assert printed.err.count("nmt_jax.configure_process()") == 1


@pytest.mark.parametrize("part", ["name", int, lambda: 0, nmt_jax.Callback()], ids=lambda part: type(part).__name__)
def test_register_refuses_what_is_no_part(part):
    with pytest.raises(nmt_jax.UserError, match="register takes a Problem"):
        nmt_jax.register(part)


def test_a_built_in_part_cannot_be_replaced_and_a_part_needs_a_name():
    with pytest.raises(nmt_jax.UserError, match="cross_entropy is built in"):
        nmt_jax.register(type("Mine", (nmt_jax.Loss,), {"name": "cross_entropy"}))
    with pytest.raises(nmt_jax.UserError, match="Mine has the name None"):
        nmt_jax.register(type("Mine", (nmt_jax.Callback,), {}))


def test_a_class_replaces_only_its_own_earlier_definition():
    for _ in range(2):
        nmt_jax.register(type("First", (nmt_jax.Callback,), {"name": "defined_twice"}))
    with pytest.raises(nmt_jax.UserError, match="Second has the name defined_twice, which First has"):
        nmt_jax.register(type("Second", (nmt_jax.Callback,), {"name": "defined_twice"}))


def test_evaluate_takes_no_other_set_for_an_empty_one_and_names_a_missing_model(trained, tmp_path):
    with pytest.raises(nmt_jax.UserError, match="test is empty"):
        nmt_jax.evaluate(trained, [])
    with pytest.raises(nmt_jax.UserError, match="no such folder"):
        nmt_jax.evaluate(tmp_path / "missing")

"""`--init` accepts the config that its parent was trained with, and refuses one that asks for another vocabulary."""

import json
import shutil

import pytest

from tests import helpers

pytestmark = pytest.mark.full


@pytest.fixture(scope="module")
def parent(task, tmp_path_factory):
    """A run in which every key of the vocabulary differs from what its model folder shows."""
    workdir = tmp_path_factory.mktemp("parent") / "run"
    vocab = helpers.flags_of({"vocab.kind": "word", "vocab.min_count": 2, "vocab.target_size": 15, "vocab.size": 90})
    helpers.process("train", *helpers.task_flags(task), *vocab, "--config.train.steps=1", f"--workdir={workdir}")
    return workdir


@pytest.mark.parametrize("part", ["", "model"])
def test_the_parents_config_is_accepted_and_another_vocabulary_is_not(cli, parent, part):
    flags = [f"--config={parent / 'config.json'}", f"--config.init.model={parent / part}"]
    printed = cli("config", *flags)
    assert json.loads(printed.out)["model"] == json.loads((parent / "config.json").read_text())["model"]
    assert "whatever is set" not in printed.err
    refusal = cli("config", *flags, "--config.vocab.min_count=3", "--config.vocab.size=91", status=2).err
    assert "vocab.size is 90 and not 91; vocab.min_count is 2 and not 3" in refusal


def test_a_copied_model_folder_keeps_its_vocabulary_and_says_so(cli, parent, tmp_path):
    shutil.copytree(parent / "model", tmp_path / "copy")
    printed = cli("config", f"--config={parent / 'config.json'}", f"--config.init.model={tmp_path / 'copy'}")
    assert "is used as it is, whatever is set as vocab.size and vocab.min_count and vocab.target_size" in printed.err


def test_the_child_trains_with_the_parents_vocabulary_and_resumes(cli, parent, tmp_path):
    flags = [f"--config={parent / 'config.json'}", f"--init={parent}", f"--workdir={tmp_path}"]
    cli("train", *flags)
    cli("train", *flags, "--config.train.steps=2")
    assert (tmp_path / "model/vocab.model").read_bytes() == (parent / "model/vocab.model").read_bytes()

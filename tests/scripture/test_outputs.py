"""A job replaces only the files that a job has written."""

import pytest

from nmt_jax.scripture.split import _without_near_copies
from tests import helpers
from tests.scripture.projects import job, project


@pytest.fixture
def sides(tmp_path):
    source = project(tmp_path / "source", MAT="\\c 1\n\\p\n\\v 1 The cat sees the dog.\n\\v 2 The wolf hears the bird.")
    return [source], [project(tmp_path / "target", MRK="\\c 1\n\\p\n\\v 1 Uno")]


@pytest.mark.parametrize("name", ["train.src.txt", "pretranslate.trg.json", "split/dev.trg.txt", "build_files.json"])
def test_the_users_own_file_is_refused(cli, sides, tmp_path, name):
    (mine := tmp_path / "work" / name).parent.mkdir(parents=True)
    mine.write_text("mine")
    arguments = job(tmp_path, *sides, pretranslateAll=True), f"--workdir={tmp_path / 'work'}", "--prepare_only"
    assert f"{name} is not as a job has written it" in cli("build", *arguments, status=2).err
    assert helpers.snapshot(tmp_path / "work") == {name: b"mine"}


def test_a_corrected_draft_is_kept_and_an_untouched_one_is_replaced(cli, sides, trained, tmp_path):
    def build(**selection):
        file = job(tmp_path, *sides, {"parent_model_name": str(trained)}, ("en", "es"), **selection)
        return cli("build", file, f"--workdir={tmp_path / 'run'}")

    build(pretranslateAll=True)
    (draft,) = (tmp_path / "run/drafts").iterdir()
    book = next(sides[0][0].glob("*MAT*"))
    book.write_text(book.read_text().replace("cat", "horse"))
    build(pretranslateAll=True)
    assert "caballo" in draft.read_text("utf-8")

    draft.write_text(corrected := draft.read_text("utf-8").replace("caballo", "corcel"), "utf-8")
    assert "may hold corrections" in build(pretranslateAll=True).err
    assert draft.read_text("utf-8") == corrected
    assert "caballo" in draft.with_name(f"{draft.name}.new").read_text("utf-8")


def test_near_copies_of_held_out_verses_are_not_trained_on():
    pairs = [("The sons of Arah, 775.", "a"), ("The sons of Zattu, 945.", "b"), ("He wept.", "c")]
    assert _without_near_copies(pairs, {"the sons of Arah: 652"}) == pairs[1:]

"""What a release stored must open in every later one. Never make an archive again: migrate what it holds."""

import json
import shutil
from pathlib import Path

import pytest

from tests.stored.make import MODELS, answers, next_losses

# The first release's archive is quick to check. The later ones hold a decoder-only model, which is slow to compile.
FIRST, *LATER = sorted(Path(__file__).parent.glob("*.zip"))
ARCHIVES = [FIRST, *(pytest.param(archive, marks=pytest.mark.full) for archive in LATER)]


@pytest.fixture(params=ARCHIVES, ids=lambda archive: archive.stem)
def expected(request, tmp_path, monkeypatch):
    shutil.unpack_archive(request.param, tmp_path)
    monkeypatch.chdir(tmp_path)
    return json.loads(Path("expected.json").read_text("utf-8"))


@pytest.mark.parametrize("model", MODELS)
def test_a_model_translates_and_scores_as_it_did(expected, model, cli):
    translations, scores = answers(cli, model)
    assert translations == expected[model][0]
    assert scores == pytest.approx(expected[model][1], abs=1e-3)


def test_a_run_goes_on_from_its_checkpoint_and_prepared_data(expected, cli):
    assert len(expected["losses"]) == 4
    assert next_losses(cli, "run") == pytest.approx(expected["losses"], rel=1e-2)

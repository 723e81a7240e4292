"""The real commands learn a task that needs two sources and a factor, and predict its factors and its alignment."""

import json

import numpy as np
import pytest

import nmt_jax
from nmt_jax.checkpoints import model_folder
from nmt_jax.io.paths import path
from tests import helpers
from tests.streams.task import ALL, INPUTS, files, flags

LSTM = {"model.name": "rnn", "model.cell": "lstm", "model.encoder_layers": 2, "model.decoder_layers": 2}
LSTM |= {"model.recurrent_dropout": 0.1, "model.source_word_dropout": 0.02, "model.target_word_dropout": 0.05}
SHARED = {"vocab.shared_factors": "source_factor1,target_factor1", "vocab.kind": "word"}
MODELS = [
    {"model.source_factor_combine": "concat", "model.source_factor_widths": 4},
    {"model.name": "rnn", "model.target_factor_combine": "average"},
    {**LSTM, "mesh.fsdp": 2, "model.remat": True},
    {**SHARED, "mesh.tensor": 2, "train.accumulate": 2},
]


def share_right(lines, file):
    return np.mean([line == expected for line, expected in zip(lines, helpers.read_lines(file), strict=True)])


@pytest.mark.full
@pytest.mark.parametrize("settings", MODELS, ids=str)
def test_every_stream_is_learnt_and_survives_an_export(cli, stream_task, tmp_path, settings):
    run, model = tmp_path / "run", tmp_path / "model"
    cli("train", *flags(stream_task, **settings), "--config.train.steps=300", f"--workdir={run}")
    cli("export", f"--model={run}", f"--output={model}", "--format=model")
    input_flag = f"--input={files(stream_task, 'test', INPUTS, ['en'])}"
    rows = list(map(json.loads, cli("translate", f"--model={model}", input_flag, "--format=jsonl").out.splitlines()))
    assert share_right([row["translation"] for row in rows], stream_task / "test.es") >= 0.9
    assert share_right([" ".join(row["factors"][0]) for row in rows], stream_task / "test.pos") >= 0.9
    assert share_right([row["alignment"] for row in rows], stream_task / "test.align") >= 0.9

    words = zip(rows[0]["translation"].split(), rows[0]["factors"][0], strict=True)
    assert cli("translate", f"--model={model}", input_flag, "--format=factors").out.startswith(
        " ".join(map("|".join, words))
    )
    scores = cli("evaluate", f"--model={model}", f"--test={files(stream_task, 'test')}", "--json").out
    assert json.loads(scores)["bleu"] > 90
    assert "lacks source2" in cli("translate", f"--model={model}", f"--input={stream_task / 'test.en'}", status=2).err
    for form, cause in {"jax": "source2", "ctranslate2": "model."}.items():
        assert cause in cli("export", f"--model={run}", f"--output={tmp_path / form}", f"--format={form}", status=2).err


@pytest.mark.full
@pytest.mark.parametrize("settings", [{}, LSTM], ids=str)
def test_a_run_resumes_exactly_and_scores_what_it_searches(cli, stream_task, tmp_path, settings):
    common = [
        *flags(stream_task, **settings),
        "--config.optimizer.schedule=inverse_sqrt",
        "--config.optimizer.warmup_steps=5",
    ]
    for name, steps in (("whole", 60), ("parts", 30), ("parts", 60)):
        limits = f"--config.train.steps={steps}", "--config.train.eval_every=30"
        cli("train", *common, *limits, f"--workdir={tmp_path / name}")
    whole, parts = (model_folder.load(path(tmp_path / name / "model")) for name in ("whole", "parts"))
    assert whole.step == 60
    assert model_folder.checksum(whole.weights) == model_folder.checksum(parts.weights)

    translator = nmt_jax.Translator(tmp_path / "whole")
    line = {"source": "red cat does dog", "source2": "it sees", "source_factor": "- many - one"}
    (best,) = translator.n_best([line], 1, align=True)[0]
    assert translator.score([line], [best.text]) == [pytest.approx(best.log_probability, abs=0.05)]
    assert translator.score([{**line, "target_factor": " ".join(best.factors[0])}], [best.text])[0] < 0
    scored = cli("score", f"--model={tmp_path / 'whole'}", f"--input={files(stream_task, 'test', ALL)}").out
    assert len(scored.split()) == 40

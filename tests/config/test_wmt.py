import json
import math
import re
from pathlib import Path

import pytest

from nmt_jax.config.loading import load_settings, shipped_configs
from nmt_jax.config.schema import Config
from nmt_jax.models.network import Network
from nmt_jax.records import SpecialIds
from nmt_jax.training.schedules import learning_rate
from tests import helpers

VARIANTS = ["base", "big", "paper", "3b"]
SAMPLE = Path(__file__).parents[3] / "shared/data/wmt"
SHRUNK = {
    "model.width": 64,
    "model.ffn_width": 128,
    "model.heads": 2,
    "model.encoder_layers": 1,
    "model.decoder_layers": 1,
    "vocab.size": 2000,
    "data.batch_tokens": 1024,
    "data.max_length": 128,
    "data.held_out": 50,
    "optimizer.learning_rate": 0.005,
    "optimizer.warmup_steps": 20,
    "train.steps": 150,
    "train.log_every": 10,
    "train.eval_every": 150,
}


def variant(name):
    return Config().updated(load_settings(f"wmt:{name}"))


def weights(config):
    network = Network(config.model, config.vocab.size, SpecialIds(0, 1, ()), "float32")
    return sum(map(math.prod, network.shapes.values()))


def test_paper_has_the_weights_of_the_published_big_model():
    width, inner, layers = 1024, 4096, 6
    attention, ffn, norm = 4 * (width * width + width), 2 * width * inner + inner + width, 2 * width
    expected = 37000 * width + layers * (attention + ffn + 2 * norm) + layers * (2 * attention + ffn + 3 * norm)
    assert weights(variant("paper")) == expected == pytest.approx(213e6, rel=0.01)


@pytest.mark.parametrize(("name", "about"), [("base", 65e6), ("big", 213e6), ("3b", 3e9)])
def test_our_variants_have_the_weights_that_their_names_suggest(name, about):
    config = variant(name)
    model, width = config.model, config.model.width
    attention, ffn = 4 * width * width + width, 3 * width * model.ffn_width + width
    layers = model.encoder_layers * (attention + ffn) + model.decoder_layers * (2 * attention + ffn)
    assert weights(config) == config.vocab.size * width + layers + 2 * width == pytest.approx(about, rel=0.07)


@pytest.mark.parametrize("name", VARIANTS)
def test_the_docstring_states_the_weights(name):
    count, unit = re.search(rf"{name} +(\d+) (.illion) weights", shipped_configs()["wmt"].read_text()).groups()
    assert int(count) == round(weights(variant(name)) / {"million": 1e6, "billion": 1e9}[unit])


@pytest.mark.parametrize("step", [1, 2, 100, 3999, 4000, 4001, 50_000, 300_000])
def test_paper_follows_the_published_learning_rate(step):
    config = variant("paper")
    published = 1024**-0.5 * min(step**-0.5, step * 4000**-1.5)
    assert learning_rate(config.optimizer, step - 1, config.train.steps) == pytest.approx(published)


@pytest.mark.full
@pytest.mark.skipif(not SAMPLE.is_dir(), reason="needs the WMT sample in ../shared")
def test_a_shrunk_run_learns_from_local_files_and_is_scored_on_newstest2014(tmp_path):
    train = f"--train={SAMPLE}/train10k.tok.en.gz,{SAMPLE}/train10k.tok.de.gz"
    sizes = [f"--config.{key}={value}" for key, value in SHRUNK.items()]
    resolved = helpers.process("config", "--config=wmt:paper", train, *sizes)
    assert "tfds:" not in resolved.out  # So the run needs no network.

    helpers.process("--config=wmt:paper", train, *sizes, f"--workdir={tmp_path}")
    losses = [record["train/loss"] for record in helpers.metrics(tmp_path) if "train/loss" in record]
    assert losses[-1] < losses[0] - 0.5

    test = f"--test={SAMPLE}/newstest2014.en,{SAMPLE}/newstest2014.de"
    scores = json.loads(helpers.process("evaluate", f"--model={tmp_path}", test, "--beam=1", "--json").out)
    assert scores["chrf"] > 0
    assert "tok:13a" in scores["signature"]

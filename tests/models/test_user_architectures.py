"""A user's architecture, with stock `nnx` layers, is trained, sharded, stored and opened as the built-in ones are."""

import json

import jax
import numpy as np
import pytest
from flax import nnx

import nmt_jax
from nmt_jax import UserError
from nmt_jax.checkpoints import quantization
from nmt_jax.config.loading import shipped_configs
from nmt_jax.config.schema import Config
from nmt_jax.models import lora
from nmt_jax.models.network import Network
from nmt_jax.models.params import ParamKind
from nmt_jax.parallel.mesh import make_mesh, weight_shardings
from nmt_jax.training.trainable import TrainableParams
from tests import helpers
from tests.models.test_contract import pack
from tests.models.user_architectures import BagConfig, BagOfWords, all_architectures, scratch_registry
from tests.training.test_step import CONFIG, SPECIAL, losses


@pytest.fixture
def registered():
    with all_architectures():
        yield


def bag_network(dtype="float32", name="bag"):
    return Network(BagConfig(name=name, width=16, heads=2, decoder_layers=2), 11, SPECIAL, dtype)


@pytest.mark.full
def test_the_shipped_example_trains_resumes_and_translates(cli, task, tmp_path):
    workdir, config = tmp_path / "run", "--config=custom_model"
    train = ["train", config, *helpers.task_flags(task), "--config.model.gate_bias=1", f"--workdir={workdir}"]
    translate = ["translate", f"--model={workdir}", f"--input={task / 'test.en'}"]
    with scratch_registry():
        cli(*train, "--config.train.steps=200", "--config.mesh.fsdp=2")
    with scratch_registry():
        cli(*train, "--config.train.steps=300", "--config.mesh.fsdp=2")
    steps = [record["step"] for record in helpers.metrics(workdir)]
    assert steps == sorted(steps) and steps[-1] == 300
    stored = json.loads((workdir / "model/model.json").read_text())["config"]["model"]
    assert (stored["name"], stored["gate_bias"]) == ("gated", 1)

    refusal = cli(*translate, status=2).err
    assert "no architecture named gated" in refusal and "--config" in refusal and "damaged" not in refusal
    assert "no architecture named gated" in cli("evaluate", f"--model={workdir}", status=2).err
    example = shipped_configs()["custom_model"].read_text("utf-8")
    for old, new in [("gate_bias", "opening"), ("self.gate", "self.renamed")]:
        (tmp_path / "edited.py").write_text(example.replace(old, new), "utf-8")
        for command in (translate, ["train", f"--workdir={workdir}"]):
            with scratch_registry():
                assert "as it was in training" in cli(*command, f"--config={tmp_path / 'edited.py'}", status=2).err
    with scratch_registry():
        translations = cli(*translate, config).out.splitlines()
        assert np.mean(np.array(translations) == helpers.read_lines(task / "test.es")) >= 0.8
        export = ["export", config, f"--model={workdir}", f"--output={tmp_path / 'exported'}"]
        assert "model.name=gated" in cli(*export, "--format=ctranslate2", status=2).err


@pytest.mark.full
@pytest.mark.parametrize("name", ["gated", "bag"])
def test_any_mesh_takes_the_same_steps(registered, name):
    config = CONFIG.updated({"model.name": name})
    expected = losses(config, make_mesh(1))
    assert expected[-1] < expected[0]
    for shape in ((1, 2, 1), (1, 1, 2)):
        np.testing.assert_allclose(losses(config, make_mesh(*shape)), expected, rtol=1e-3)


@pytest.mark.parametrize("shape", [(1, 2, 1), (1, 1, 2)])
def test_a_stock_kernel_is_sharded(registered, shape):
    network = bag_network()
    sharding = weight_shardings(make_mesh(*shape), network.axes, network.shapes)["layers.0.kernel"]
    assert sharding.shard_shape((16, 16)) == ((8, 16) if shape[1] == 2 else (16, 8))


def test_stock_parameters_are_known_by_type_and_keep_their_initializers(registered):
    network = bag_network()
    kinds = {name: network.params[name].kind for name in ("layers.1.kernel", "positions.embedding", "norm.scale")}
    assert list(kinds.values()) == [ParamKind.MATRIX, ParamKind.EMBEDDING, ParamKind.OTHER]
    first, second = map(jax.jit(network.initial_weights), (0, 1))
    assert (first["norm.scale"] == 1).all()
    assert not np.allclose(first["layers.0.kernel"], first["layers.1.kernel"])
    assert not np.allclose(first["layers.0.kernel"], second["layers.0.kernel"])


def test_names_mean_nothing_and_stated_axes_are_kept(registered):
    class Misleading(BagOfWords):
        name = "misleading"

        def __init__(self, config, spec, rngs):
            super().__init__(config, spec, rngs)
            self.norm.matrix = nnx.Param(np.ones(4, np.float32))
            self.embedding_bias = nnx.Linear(16, 16, kernel_metadata={"out_sharding": ("heads", "embed")}, rngs=rngs)

    nmt_jax.register(Misleading)
    network = bag_network(name="misleading")
    assert network.params["norm.matrix"].kind is ParamKind.OTHER
    assert list(network.quantizable) == ["embedding.matrix"]
    stated = network.params["embedding_bias.kernel"]
    assert (stated.kind, stated.axes) == (ParamKind.MATRIX, ("heads", "embed"))


def test_int8_leaves_stock_layers_in_float32(registered):
    network, rng = bag_network(), np.random.default_rng(0)
    weights = {name: rng.normal(0, 0.3, shape).astype("f4") for name, shape in network.shapes.items()}
    quantized, batch = quantization.convert_weights(network, weights, "int8"), pack([[0, 1]], 12)
    assert (quantization.dtype_of(quantized), quantized["layers.0.kernel"].dtype) == ("int8", np.float32)
    exact, rounded = jax.jit(
        lambda weights, quantized: (
            network.bind(weights).logits(batch),
            bag_network("int8").bind(quantized).logits(batch),
        )
    )(weights, quantized)
    np.testing.assert_allclose(rounded, exact, atol=0.05)


def test_lora_adapts_stock_kernels_and_merges_into_them(registered):
    settings = {**helpers.TINY, "model.name": "gated", "init.model": "parent", "init.lora_rank": 2}
    config, rng, batch = Config().updated(settings), np.random.default_rng(0), pack([[0, 1]], 12)
    trainable, plain = TrainableParams(config, 11, SPECIAL, added=2), Network(config.model, 11, SPECIAL, "float32")
    assert "encoder.layers.0.self_attention.gate.kernel" in {spec.base for spec in trainable.params.values()}
    frozen, trained = (
        {name: rng.normal(0, 0.3, shape).astype("f4") for name, shape in part.shapes.items()}
        for part in (plain, trainable)
    )
    merged = lora.merge_adapters(frozen, trained)
    assert merged.keys() == frozen.keys()
    adapted = jax.jit(lambda *weights: trainable.network.bind(trainable.combine(*weights)).logits(batch))(
        frozen, trained
    )
    np.testing.assert_allclose(adapted, jax.jit(lambda weights: plain.bind(weights).logits(batch))(merged), atol=1e-4)


def test_mistakes_in_an_architecture_are_named(registered):
    class Nameless(BagOfWords):
        pass

    class Unfinished(nmt_jax.Model):
        name = "unfinished"

    class UndecoratedConfig(nmt_jax.ModelConfig):
        depth: int = 2

    class Undecorated(BagOfWords):
        name, config_class = "undecorated", UndecoratedConfig

    class Usurper(BagOfWords):
        name = "rnn"

    causes = {Nameless: "no name", Unfinished: "decode_step", Undecorated: "no dataclass", Usurper: "built in"}
    for model_class, cause in causes.items():
        with pytest.raises(UserError, match=cause):
            nmt_jax.register(model_class)


def test_state_that_is_no_parameter_is_refused(registered):
    class Stateful(BagOfWords):
        name = "stateful"

        def __init__(self, config, spec, rngs):
            super().__init__(config, spec, rngs)
            self.drop = nnx.Dropout(0.1, rngs=rngs)

    nmt_jax.register(Stateful)
    with pytest.raises(UserError, match=r"drop\.rngs.*nmt_jax\.dropout"):
        bag_network(name="stateful")


@pytest.mark.parametrize(
    ("method", "wrong"),
    [
        ("encode", lambda self, batch, rng: self.embed_source(batch, "source", rng)),
        ("decode", lambda self, x, *_: x),
        ("decode", lambda self, x, *_: nmt_jax.DecoderOutput(self.output(x))),
        ("decode_step", lambda self, cache, x, position: x),
        ("__init__", lambda self, *_: None),
    ],
)
def test_a_method_that_breaks_the_contract_is_named(registered, method, wrong):
    def use(batch):
        network = bag_network(name="broken")
        model = network.bind(network.initial_weights(0))
        model.logits(batch)
        model.step(model.prefill(batch, 1, 4), np.ones((1, 1), int), np.zeros(1, int))

    nmt_jax.register(type("Broken", (BagOfWords,), {"name": "broken", method: wrong}))
    with pytest.raises(UserError, match=rf"Broken\.{method} must"):
        jax.eval_shape(use, pack([[0]], 7))

"""However a model is stored or fetched, the same weights arrive, or the refusal names the cause."""

import hashlib
import http.server
import json
import os
import pickle
import shutil
import sys
import threading
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from nmt_jax import Translator, UserError
from nmt_jax.checkpoints.load import network_of, open_model
from nmt_jax.checkpoints.pretrained.tensors import Tensor
from nmt_jax.parallel import mesh as meshes
from tests import helpers


@pytest.fixture
def copy(nllb, tmp_path):
    return Path(shutil.copytree(nllb, tmp_path / "copy"))


def weights_of(name):
    return {key: np.asarray(weight) for key, weight in open_model(name).weights.items()}


def take_weights(folder):
    weights = safetensors.numpy.load((folder / "model.safetensors").read_bytes())
    (folder / "model.safetensors").unlink()
    return weights


def in_shards(folder, weights, name, save):
    shard_of = {key: f"{number % 3}-{name}" for number, key in enumerate(weights)}
    for shard in set(shard_of.values()):
        save({key: weight for key, weight in weights.items() if shard_of[key] == shard}, folder / shard)
    (folder / f"{name}.index.json").write_text(json.dumps({"weight_map": shard_of}))


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_shards_of_any_precision_give_the_same_weights(nllb, copy, dtype):
    weights = {name: weight.astype(dtype) for name, weight in take_weights(copy).items()}
    in_shards(copy, weights, "model.safetensors", safetensors.numpy.save_file)
    expected = {name: weight.astype(dtype).astype(np.float32) for name, weight in weights_of(f"hf:{nllb}").items()}
    np.testing.assert_equal(weights_of(f"hf:{copy}"), expected)


def test_each_device_reads_only_its_part_of_a_weight(nllb):
    model, name, read = open_model(f"hf:{nllb}"), "encoder.layers.0.ffn.up.matrix", []
    network, stored = network_of(model), model.weights[name]
    sharding = meshes.weight_shardings(meshes.make_mesh(1, 2), network.axes, network.shapes)[name]
    placed = meshes.put_sharded(Tensor(lambda index: read.append(stored[index]) or read[-1], stored.shape), sharding)
    assert [part.shape for part in read] == [(64, 16), (64, 16)]
    np.testing.assert_array_equal(placed, np.asarray(stored))


def test_the_devices_of_a_cpu_share_one_copy_of_a_whole_weight():
    placed = meshes.put_sharded(np.ones((301, 64), np.float32)[1:], meshes.replicated(meshes.make_mesh()))
    assert len({shard.data.unsafe_buffer_pointer() for shard in placed.addressable_shards}) == 1


@pytest.mark.full
@pytest.mark.parametrize("form", ["zip", "legacy", "shards"])
def test_pytorch_files_give_the_same_weights(nllb, copy, form):
    torch = pytest.importorskip("torch")
    weights = {name: torch.from_numpy(weight.copy()) for name, weight in take_weights(copy).items()}
    weights["lm_head.weight"] = weights["model.encoder.embed_tokens.weight"] = weights["model.shared.weight"]
    if form == "shards":
        in_shards(copy, weights, "pytorch_model.bin", torch.save)
    else:
        torch.save(weights, copy / "pytorch_model.bin", _use_new_zipfile_serialization=form == "zip")
    np.testing.assert_equal(weights_of(f"hf:{copy}"), weights_of(f"hf:{nllb}"))


@pytest.mark.full
def test_a_pytorch_file_with_code_is_refused_and_not_run(copy):
    pytest.importorskip("torch")

    class Call:
        def __reduce__(self):
            return os.mkdir, (str(copy / "ran"),)

    take_weights(copy)
    (copy / "pytorch_model.bin").write_bytes(pickle.dumps(Call(), protocol=2))
    with pytest.raises(UserError, match="holds more than weights"):
        open_model(f"hf:{copy}")
    assert not (copy / "ran").exists()


def test_a_pytorch_file_names_the_extra_that_reads_it(copy, monkeypatch):
    (copy / "model.safetensors").rename(copy / "pytorch_model.bin")
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(UserError, match=r"nmt-jax\[torch\]"):
        open_model(f"hf:{copy}")


def with_config(**changes):
    def change(folder):
        file = folder / "config.json"
        file.write_text(json.dumps(json.loads(file.read_text()) | changes))

    return change


def with_weights(**changes):
    return lambda folder: safetensors.numpy.save_file(take_weights(folder) | changes, folder / "model.safetensors")


def with_file(name, content):
    return lambda folder: (folder / name).unlink() if content is None else (folder / name).write_text(content)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (with_config(model_type="bart"), "of type 'bart'"),
        (with_config(activation_function="mish"), "cannot express: model.activation is 'mish'"),
        (with_config(decoder_ffn_dim=8), "encoder_ffn_dim and decoder_ffn_dim differ"),
        (with_config(encoder_layers=9), "lacks the weight model.encoder.layers.1"),
        (with_config(encoder_layers=10**9), "no model has more than 1,000 layers"),
        (with_config(d_model=64), "do not fit its config"),
        (with_config(eos_token_id=10**6), "not in the vocabulary"),
        (with_config(decoder_layers="six"), "incomplete or damaged"),
        (with_weights(extra=np.ones(2, np.float32)), "has the weight extra"),
        (with_weights(**{"model.shared.weight": np.ones((9, 32), np.int8)}), "is quantised"),
        (with_weights(**{"model.shared.weight": np.ones((9, 32), np.float32)}), "has 9 embeddings"),
        (with_file("model.safetensors", "version https://git-lfs"), "model.safetensors is damaged"),
        (with_file("model.safetensors", None), "neither model.safetensors nor pytorch_model.bin"),
        (with_file("model.safetensors.index.json", '{"weight_map": {"a": "../b"}}'), "not beside its others"),
        (with_file("sentencepiece.bpe.model", None), "has no sentencepiece.bpe.model"),
        (with_file("sentencepiece.bpe.model", "x"), "sentencepiece.bpe.model is damaged"),
        (with_file("tokenizer_config.json", '{"legacy_behaviour": true}'), "legacy_behaviour"),
    ],
)
def test_what_cannot_be_imported_is_refused_by_name(copy, change, message):
    change(copy)
    with pytest.raises(UserError, match=message):
        open_model(f"hf:{copy}")


def test_a_folder_without_the_prefix_or_the_languages_gets_a_hint(nllb):
    with pytest.raises(UserError, match=f"Give it as hf:{nllb}"):
        Translator(nllb)
    with pytest.raises(UserError, match="give it as hf:google-t5/t5-small"):
        Translator("google-t5/t5-small")
    with pytest.raises(UserError, match="Did you mean en"):
        Translator(f"hf:{nllb}", source_lang="English", target_lang="es")
    with pytest.raises(UserError, match="needs source_lang and target_lang"):
        Translator(f"hf:{nllb}")
    with pytest.raises(UserError, match=r"target_lang='apd': .* It has arb_Arab"):
        Translator(f"hf:{nllb}", source_lang="en", target_lang="apd")


def test_an_export_keeps_the_licence_and_the_translations(nllb, cli, tmp_path):
    languages = ["--source_lang=en-GB", "--target_lang=zh-TW", "--beam=1"]
    source = helpers.write_lines(tmp_path / "in.txt", ["The cat sees the dog.", "", "The ɓird.", "spa_Latn The cat."])
    direct = cli("translate", f"--model=hf:{nllb}", f"--input={source}", *languages)
    assert "cc-by-nc-4.0, which allows no commercial use" in direct.err
    assert "eng_Latn to zho_Hant" in direct.err
    assert "Line 3: it has characters that the model does not know" in direct.err
    assert "Line 4: it begins with a language token" in direct.err
    cli("export", f"--model=hf:{nllb}", f"--output={tmp_path / 'out'}", "--format=model")
    origin = json.loads((tmp_path / "out" / "model.json").read_text())["config"]["origin"]
    assert origin == {"model": "tiny-nllb", "revision": "", "licence": "cc-by-nc-4.0"}
    assert cli("translate", f"--model={tmp_path / 'out'}", f"--input={source}", *languages).out == direct.out


@pytest.mark.full
def test_a_model_comes_from_a_hub_once_and_then_works_without_it(nllb, tmp_path):
    commit, sent = "a" * 40, []

    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            names, name = [file.name for file in nllb.iterdir()], self.path.rpartition("/")[2]
            listing = {"id": "us/tiny", "sha": commit, "siblings": [{"rfilename": name} for name in names]}
            body = (nllb / name).read_bytes() if name in names else json.dumps(listing).encode()
            self.send_response(200 if "us/tiny/" in self.path else 404)
            for header in {
                "X-Repo-Commit": commit,
                "ETag": hashlib.sha1(body).hexdigest(),
                "Content-Length": len(body),
            }.items():
                self.send_header(*header)
            self.end_headers()
            return body

        def do_GET(self):
            sent.append(self.path.rpartition("/")[2])
            self.wfile.write(self.do_HEAD())

    def export(name, status=0):
        flags = [f"--model=hf:{name}", f"--output={tmp_path / 'out'}", "--format=model"]
        return helpers.process("export", *flags, env=environment, status=status).err

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        environment = {**os.environ, "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        assert "Check the name" in export("us/other", status=2)
        export("us/tiny")
        export("us/tiny")
        server.shutdown()
    assert sent.count("model.safetensors") == 1
    assert "us/tiny, whose licence is cc-by-nc-4.0" in export("us/tiny")
    assert open_model(tmp_path / "out").config.origin.revision == commit
    np.testing.assert_equal(weights_of(tmp_path / "out"), weights_of(f"hf:{nllb}"))

"""Checks nmt-jax on this machine's accelerator, then measures it beside PyTorch. It needs no network.

    python -m benchmarks.accelerator [--multi30k FOLDER] [--shrunk]

Each part is a process of its own, which prints a line of JSON. One that fails or takes 10 minutes is passed over.
Text is generated, with the lengths of WMT, but for the time to quality: FOLDER holds Multi30k's .gz files.
"""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import nmt_jax
from nmt_jax.config.keys import Settings
from nmt_jax.config.layers import Layers, resolve
from nmt_jax.config.loading import load_settings
from nmt_jax.config.model import TransformerConfig
from nmt_jax.config.schema import Config
from nmt_jax.inference.backends.base import SearchOptions, encoded_requests
from nmt_jax.records import SIDES, SpecialIds

if TYPE_CHECKING:  # JAX is imported late, so that it takes no memory from the PyTorch baseline's device.
    from nmt_jax.data.batches import Batches
    from nmt_jax.inference.backends.jax_backend import JaxBackend
    from nmt_jax.training.step import TrainStep

_SPECIAL = SpecialIds(bos=1, eos=1, suppressed=(0,))
_SMALL = {"model.width": 64, "model.ffn_width": 96, "model.heads": 2, "vocab.size": 500, "data.batch_tokens": 1024}
_SMALL |= {"model.encoder_layers": 1, "model.decoder_layers": 1}
_MULTI30K: Any = {"model.width": 256, "model.ffn_width": 768, "model.encoder_layers": 4, "model.decoder_layers": 3}
_MULTI30K |= {"model.dropout": 0.25, "data.batch_tokens": 4096, "optimizer.learning_rate": 0.004, "train.epochs": 30}
_MULTI30K |= {"train.eval_every": 10**6}


def _config(variant: str, shrunk: bool, overrides: Settings | None = None) -> Config:
    """Returns the config `wmt:VARIANT` in bfloat16, with a tiny model if `shrunk`."""
    flags = {"model.dtype": "bfloat16", **(_SMALL if shrunk else {}), **(overrides or {})}
    return resolve(Layers(file=load_settings(f"wmt:{variant}"), flags=flags))


def _transformer(config: Config) -> TransformerConfig:
    assert isinstance(config.model, TransformerConfig)
    return config.model


def _pairs(config: Config, count: int) -> list[tuple[list[int], list[int]]]:
    """Returns random pairs of 29 tokens a side on average and at most 128, with Zipf's frequencies."""
    rng = np.random.default_rng(0)
    lengths = (rng.gamma(3.5, 8.3, (count, 1)) * rng.lognormal(0, 0.1, (count, 2))).clip(2, 128).astype(int)
    ids = (config.vocab.size ** rng.random(lengths.sum())).astype(int).clip(2, config.vocab.size - 1)
    ids[np.cumsum(lengths) - 1] = _SPECIAL.eos
    sequences = [part.tolist() for part in np.split(ids, np.cumsum(lengths)[:-1])]
    return list(zip(sequences[::2], sequences[1::2], strict=True))


def _batches(config: Config, steps: int) -> "Batches":
    from nmt_jax.data.batches import Batches
    from nmt_jax.data.tokens import Sequences

    sides = zip(*_pairs(config, steps * config.data.batch_tokens // 25), strict=True)
    return Batches(dict(zip(SIDES, map(Sequences.of, sides), strict=True)), config.data.batch_tokens, seed=0)


def _train_step(config: Config, devices: Sequence[Any]) -> "TrainStep":
    from nmt_jax.training.step import TrainStep
    from nmt_jax.training.trainable import TrainableParams

    trainable = TrainableParams(config, config.vocab.size, _SPECIAL)
    return TrainStep(config, trainable, trainable.make_mesh(config, devices))


def _backend(config: Config, devices: Sequence[Any], dtype: str) -> "JaxBackend":
    """Returns a backend with random weights."""
    import jax

    from nmt_jax.checkpoints import quantization
    from nmt_jax.inference.backends.jax_backend import JaxBackend
    from nmt_jax.models.network import Network
    from nmt_jax.parallel import mesh as meshes

    weights = jax.jit(Network(config.model, config.vocab.size, _SPECIAL, "float32").initial_weights)(0)
    network, mesh = Network(config.model, config.vocab.size, _SPECIAL, dtype), meshes.make_mesh(devices=devices)
    backend = JaxBackend(network, _SPECIAL, config, mesh)
    weights = quantization.convert_weights(network, jax.device_get(weights), dtype)
    backend.weights = jax.device_put(weights, meshes.replicated(mesh))
    return backend


def checks(flags: argparse.Namespace) -> dict[str, Any]:
    """Compares the device with this machine's CPU in float32, and the fused kernel with plain attention."""
    import jax

    from nmt_jax.training import attention_trial

    config, cpu, device = _config("base", shrunk=True), jax.devices("cpu")[:1], jax.devices()[:1]
    batches = _batches(config, 10)

    def losses(devices: Sequence[Any], settings: Settings) -> np.ndarray:
        train_step = _train_step(config.updated(settings), devices)
        state, history = train_step.init_state(), []
        for step in range(10):
            state, metrics = train_step(state, batches.for_step(step), np.int32(step), np.float32(0.003))
            history.append(metrics.loss.cross_entropy / metrics.loss.tokens)
        return np.array(history)

    expected = losses(cpu, {"model.dtype": "float32"})
    errors = {kind: abs(losses(device, {"model.attention": kind}) / expected - 1).max() for kind in ("plain", "fused")}
    errors["kernel"] = attention_trial.trial(_transformer(config), batches.for_step(0)).error
    requests = encoded_requests([source[-12:] for source, _ in _pairs(config, 16)])
    hypotheses = [best for best, *_ in _backend(config, device, "bfloat16").search(requests, SearchOptions(4, 1.0))]
    targets = [[*best.ids, _SPECIAL.eos] for best in hypotheses]
    scores = zip(hypotheses, targets, _backend(config, cpu, "float32").score(requests, targets), strict=True)
    errors["search"] = max(abs(best.score * len(target) / score - 1) for best, target, score in scores)
    passed = all(error < attention_trial.TOLERANCE for error in errors.values())
    return {"device": device[0].device_kind, "passed": passed, **{name: float(error) for name, error in errors.items()}}


def training(flags: argparse.Namespace) -> dict[str, Any]:
    """Times the training of Transformer big on one device, with the baseline's optimizer."""
    import jax

    from nmt_jax.training import attention_trial

    config, steps = _config("big", flags.shrunk, {"optimizer.name": "adamw"}), 4 if flags.shrunk else 20
    batches = list(map(_batches(config, steps).for_step, range(steps)))
    attention = attention_trial.choose(_transformer(config), batches[0])
    train_step = _train_step(config.updated({"model.attention": attention}), jax.devices()[:1])
    state = train_step.init_state()
    for run in (batches[:2], batches):  # The first run compiles.
        start, history = time.perf_counter(), []
        for step, batch in enumerate(run):
            state, metrics = train_step(state, batch, np.int32(step), np.float32(1e-4))
            history.append(metrics)
        history = jax.device_get(history)
    seconds = time.perf_counter() - start
    flops_per_second = sum(float(metrics.flops) for metrics in history) / seconds
    return {
        "target_tokens_per_s": sum(float(metrics.loss.tokens) for metrics in history) / seconds,
        "utilisation": train_step.peak_flops and flops_per_second / train_step.peak_flops,
        "attention": attention,
    }


def baseline(flags: argparse.Namespace) -> dict[str, Any]:
    """Times the training of the same model in PyTorch."""
    import torch

    from benchmarks.torch_baseline import tokens_per_second

    if not (flags.shrunk or torch.cuda.is_available()):
        sys.exit("This PyTorch sees no GPU. Install one that is built for CUDA.")
    config, steps = _config("big", flags.shrunk), 4 if flags.shrunk else 20
    pairs = _pairs(config, 100 * config.data.batch_tokens // 25)  # A large pool, so that a batch has little padding.
    rate = tokens_per_second(_transformer(config), config.vocab.size, pairs, config.data.batch_tokens, steps)
    return {"target_tokens_per_s": rate}


def decoding(flags: argparse.Namespace) -> dict[str, Any]:
    """Times Transformer base with random weights. They never write EOS, so each stops 10 tokens past its source."""
    import jax

    config = _config("base", flags.shrunk, {"decode.length_ratio": 1.0})
    backend = _backend(config, jax.devices()[:1], "bfloat16")
    requests = encoded_requests([source for source, _ in _pairs(config, 8 if flags.shrunk else 3003)])
    for _ in range(2):  # The first run compiles.
        start = time.perf_counter()
        results = backend.search(requests, SearchOptions(4, 1.0))
    rate = len(requests) / (time.perf_counter() - start)
    return {"sentences_per_s": rate, "mean_tokens": float(np.mean([len(best.ids) + 1 for best, *_ in results]))}


def quality(flags: argparse.Namespace) -> dict[str, Any]:
    """Trains on Multi30k, and returns BLEU, the seconds of the steps alone, and those with preparing and compiling."""
    import sacrebleu

    if not flags.multi30k:
        return {"skipped": "give --multi30k"}
    corpora = {name: f"{flags.multi30k}/{name}.en.gz,{flags.multi30k}/{name}.de.gz" for name in ("train", "val")}
    settings = {**_SMALL, "train.steps": 20} if flags.shrunk else _MULTI30K
    sources, references = (
        gzip.decompress(Path(flags.multi30k, f"test_2016_flickr.{side}.gz").read_bytes()).decode().splitlines()
        for side in ("en", "de")
    )
    with tempfile.TemporaryDirectory() as folder:
        start = time.monotonic()
        result = nmt_jax.train(settings, train=corpora["train"], dev=corpora["val"], workdir=folder)
        whole = {"whole_seconds": time.monotonic() - start, "dev_loss": result.dev_loss, "dev_bleu": result.dev_bleu}
        records = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
        translations = nmt_jax.Translator(folder).translate(sources, as_is=True)
    tokens = np.diff([0, *(record["step"] for record in records)]) * settings["data.batch_tokens"]
    seconds = sum(tokens / [record["train/target_tokens_per_s"] for record in records])
    return {"training_seconds": seconds, **whole, "bleu": sacrebleu.corpus_bleu(translations, [references]).score}


_PARTS = {part.__name__: part for part in (checks, training, baseline, decoding, quality)}
_PART_SECONDS = 600  # Compiling and autotuning from cold can take minutes.


def _run_part(flags: argparse.Namespace) -> bool:
    """Runs `flags.part` in this process, and returns whether it passed."""
    part = _PARTS[flags.part]
    if part is not baseline:
        nmt_jax.configure_process()
    start, result = time.monotonic(), part(flags)
    print(json.dumps({"part": flags.part, **result, "part_seconds": time.monotonic() - start}), flush=True)
    return result.get("passed", True)


def _run_all_parts(flags: argparse.Namespace) -> bool:
    """Runs each part in a process of its own, and returns whether all passed."""
    passed = True
    for part in _PARTS:
        command = [sys.executable, "-m", "benchmarks.accelerator", *sys.argv[1:], f"--part={part}"]
        try:
            subprocess.run(command, check=True, timeout=None if flags.shrunk else _PART_SECONDS)
        except subprocess.SubprocessError as error:
            print(json.dumps({"part": part, "failed": type(error).__name__}), flush=True)
            passed = False
    return passed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--multi30k", metavar="FOLDER")
    parser.add_argument("--shrunk", action="store_true", help="tiny models and no time limits, to try it on a CPU")
    parser.add_argument("--part", choices=list(_PARTS), help="run only this, with no time limit")
    flags = parser.parse_args()
    passed = _run_part(flags) if flags.part else _run_all_parts(flags)
    sys.exit(0 if passed else 1)


if __name__ == "__main__":
    main()

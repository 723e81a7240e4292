"""Checks nmt-jax on this machine's accelerator, then measures it beside PyTorch. It needs no network.

    python -m benchmarks.accelerator [--multi30k FOLDER] [--shrunk]

Each part is a process of its own with a time limit, so the whole ends within 8 minutes, and prints a line of JSON.
Text is generated, with the lengths of WMT, but for the time to quality: FOLDER holds Multi30k's .gz files.
"""

import argparse
import gzip
import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from nmt_jax.config.loading import load_settings
from nmt_jax.config.schema import Config
from nmt_jax.records import SIDES, SpecialIds

_SPECIAL = SpecialIds(bos=1, eos=1, suppressed=(0,))
_SMALL = {"model.width": 64, "model.ffn_width": 96, "model.heads": 2, "vocab.size": 500, "data.batch_tokens": 1024}
_SMALL |= {"model.encoder_layers": 1, "model.decoder_layers": 1}
_MULTI30K: Any = {"model.width": 256, "model.ffn_width": 768, "model.encoder_layers": 4, "model.decoder_layers": 3}
_MULTI30K |= {"model.dropout": 0.25, "data.batch_tokens": 4096, "optimizer.learning_rate": 0.004, "train.epochs": 30}
_MULTI30K |= {"train.eval_every": 10**6}


def _config(variant: str, shrunk: bool, **more: Any) -> Config:
    return Config().updated(
        {**load_settings(f"wmt:{variant}"), "model.dtype": "bfloat16", **(_SMALL if shrunk else {}), **more}
    )


def _pairs(config: Config, count: int) -> list[tuple[list[int], list[int]]]:
    """29 tokens on average and at most 128, with Zipf's frequencies."""
    rng = np.random.default_rng(0)
    lengths = (rng.gamma(3.5, 8.3, (count, 1)) * rng.lognormal(0, 0.1, (count, 2))).clip(2, 128).astype(int)
    ids = (config.vocab.size ** rng.random(lengths.sum())).astype(int).clip(2, config.vocab.size - 1)
    ids[np.cumsum(lengths) - 1] = _SPECIAL.eos
    sequences = [part.tolist() for part in np.split(ids, np.cumsum(lengths)[:-1])]
    return list(zip(sequences[::2], sequences[1::2], strict=True))


def _batches(config: Config, steps: int, shards: int = 1) -> Any:
    from nmt_jax.data.batches import Batches
    from nmt_jax.data.tokens import Sequences

    sides = zip(*_pairs(config, steps * config.data.batch_tokens // 25), strict=True)
    return Batches(dict(zip(SIDES, map(Sequences.of, sides), strict=True)), config.data.batch_tokens, 0, shards)


def _stepper(config: Config, devices: Any = None) -> Any:
    from nmt_jax.training.step import TrainStep
    from nmt_jax.training.trainable import TrainableParams

    tuning = TrainableParams(config, config.vocab.size, _SPECIAL)
    return TrainStep(config, tuning, tuning.mesh(config, devices))


def _backend(config: Config, devices: Any, dtype: str) -> Any:
    import jax

    from nmt_jax.checkpoints import quantization
    from nmt_jax.inference.backends.jax_backend import JaxBackend
    from nmt_jax.models.network import Network
    from nmt_jax.parallel import mesh as meshes

    weights = jax.jit(Network(config.model, config.vocab.size, _SPECIAL, "float32").initial_weights)(0)
    mesh = meshes.make_mesh(devices=devices)
    backend = JaxBackend(Network(config.model, config.vocab.size, _SPECIAL, dtype), _SPECIAL, config.decode, mesh)
    backend.weights = jax.device_put(quantization.convert(jax.device_get(weights), dtype), meshes.replicated(mesh))
    return backend


def checks(flags: argparse.Namespace) -> dict[str, Any]:
    """The device against this machine's CPU in float32, and the fused kernel against plain attention."""
    import jax

    from nmt_jax.inference.backends.base import SearchOptions
    from nmt_jax.training import attention_trial

    config, cpu, device = _config("base", shrunk=True), jax.devices("cpu")[:1], jax.devices()[:1]
    batches = _batches(config, 10)

    def losses(devices: Any, settings: dict[str, Any]) -> np.ndarray:
        stepper = _stepper(config.updated(settings), devices)
        state, found = stepper.start(), []
        for step in range(10):
            state, outcome = stepper.step(state, batches.at(step), np.int32(step), np.float32(0.003))
            found.append(outcome.losses.plain / outcome.losses.tokens)
        return np.array(found)

    expected = losses(cpu, {"model.dtype": "float32"})
    errors = {kind: abs(losses(device, {"model.attention": kind}) / expected - 1).max() for kind in ("plain", "fused")}
    errors["kernel"] = attention_trial.trial(config.model, batches.at(0)).error
    sources = [source[-12:] for source, _ in _pairs(config, 16)]
    found = [best for best, *_ in _backend(config, device, "bfloat16").search(sources, SearchOptions(4, 1.0))]
    targets = [[*best.ids, _SPECIAL.eos] for best in found]
    scores = zip(found, targets, _backend(config, cpu, "float32").score(sources, targets), strict=True)
    errors["search"] = max(abs(best.score * len(target) / score - 1) for best, target, score in scores)
    passed = all(error < attention_trial.TOLERANCE for error in errors.values())
    return {"device": device[0].device_kind, "passed": passed, **{name: float(error) for name, error in errors.items()}}


def training(flags: argparse.Namespace) -> dict[str, Any]:
    """Transformer big on one device, with the baseline's optimizer."""
    import jax

    from nmt_jax.training import attention_trial

    config, steps = _config("big", flags.shrunk, **{"optimizer.name": "adamw"}), 4 if flags.shrunk else 20
    batches = _batches(config, steps)
    config = config.updated({"model.attention": attention_trial.choose(config.model, batches.at(0))})
    stepper, ready = _stepper(config, jax.devices()[:1]), [batches.at(step) for step in range(steps)]
    state = stepper.start()
    for part in (ready[:2], ready):
        start, outcomes = time.perf_counter(), []
        for step, batch in enumerate(part):
            state, outcome = stepper.step(state, batch, np.int32(step), np.float32(1e-4))
            outcomes.append(outcome)
        outcomes = jax.device_get(outcomes)
    seconds = time.perf_counter() - start
    flops = sum(float(outcome.flops) for outcome in outcomes) / seconds
    return {
        "target_tokens_per_s": sum(float(outcome.losses.tokens) for outcome in outcomes) / seconds,
        "utilisation": stepper.peak_flops and flops / stepper.peak_flops,
        "attention": config.model.attention,
    }


def baseline(flags: argparse.Namespace) -> dict[str, Any]:
    import torch

    from benchmarks.torch_baseline import tokens_per_second

    if not (flags.shrunk or torch.cuda.is_available()):
        sys.exit("This PyTorch sees no GPU. Install one that is built for CUDA.")
    config, steps = _config("big", flags.shrunk), 4 if flags.shrunk else 20
    pairs = _pairs(config, 100 * config.data.batch_tokens // 25)  # A large pool, so that a batch has little padding.
    return {
        "target_tokens_per_s": tokens_per_second(
            config.model, config.vocab.size, pairs, config.data.batch_tokens, steps
        )
    }


def decoding(flags: argparse.Namespace) -> dict[str, Any]:
    """Transformer base with random weights. They never end a sentence, so each stops 10 tokens past its source."""
    import jax

    from nmt_jax.inference.backends.base import SearchOptions

    config = _config("base", flags.shrunk, **{"decode.length_ratio": 1.0})
    backend = _backend(config, jax.devices()[:1], "bfloat16")
    sources = [source for source, _ in _pairs(config, 8 if flags.shrunk else 3003)]
    for _ in range(2):
        start = time.perf_counter()
        found = backend.search(sources, SearchOptions(4, 1.0))
    rate = len(sources) / (time.perf_counter() - start)
    return {"sentences_per_s": rate, "mean_tokens": float(np.mean([len(best.ids) + 1 for best, *_ in found]))}


def quality(flags: argparse.Namespace) -> dict[str, Any]:
    """The seconds of training are those of its steps, without preparing and compiling."""
    import sacrebleu

    import nmt_jax

    if not flags.multi30k:
        return {"skipped": "give --multi30k"}
    corpora = {name: f"{flags.multi30k}/{name}.en.gz,{flags.multi30k}/{name}.de.gz" for name in ("train", "val")}
    settings = {**_SMALL, "train.steps": 20} if flags.shrunk else _MULTI30K
    sources, references = (
        gzip.decompress(Path(flags.multi30k, f"test_2016_flickr.{side}.gz").read_bytes()).decode().splitlines()
        for side in ("en", "de")
    )
    with tempfile.TemporaryDirectory() as folder:
        nmt_jax.train(settings, train=corpora["train"], dev=corpora["val"], workdir=folder)
        records = [json.loads(line) for line in Path(folder, "metrics.jsonl").read_text().splitlines()]
        translations = nmt_jax.Translator(folder).translate(sources, as_is=True)
    tokens = np.diff([0, *(record["step"] for record in records)]) * settings["data.batch_tokens"]
    seconds = sum(tokens / [record["train/target_tokens_per_s"] for record in records])
    return {"training_seconds": seconds, "bleu": sacrebleu.corpus_bleu(translations, [references]).score}


_PARTS: dict[Callable[..., dict[str, Any]], int] = {
    checks: 70,
    training: 100,
    baseline: 110,
    decoding: 60,
    quality: 130,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--multi30k", metavar="FOLDER")
    parser.add_argument("--shrunk", action="store_true", help="tiny models and no time limits, to try it on a CPU")
    parser.add_argument("--part", choices=[part.__name__ for part in _PARTS], help="run only this, with no time limit")
    flags, failed, deadline = parser.parse_args(), False, time.monotonic()
    for part, seconds in _PARTS.items():
        if flags.part == part.__name__:
            if part is not baseline:
                from nmt_jax import runtime

                runtime.configure_process()
            found = part(flags)
            print(json.dumps({"part": flags.part, **found}), flush=True)
            failed = not found.get("passed", True)
        elif not flags.part:
            deadline += seconds  # What one part leaves, the next may use.
            command = [sys.executable, "-m", "benchmarks.accelerator", *sys.argv[1:], f"--part={part.__name__}"]
            try:
                limit = None if flags.shrunk else deadline - time.monotonic()
                subprocess.run(command, check=True, timeout=limit)
            except subprocess.SubprocessError as error:
                print(json.dumps({"part": part.__name__, "failed": type(error).__name__}), flush=True)
                failed = True
    sys.exit(int(failed))


if __name__ == "__main__":
    main()

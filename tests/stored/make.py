"""Freezes what this release stores: `python -m tests.stored.make`. Run it when a format's version changes.

Its model must need the newest version of each format, as a decoder-only one does.
"""

import contextlib
import json
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from tests import helpers
from tests.checkpoints.pretrained import language_models

MODELS = ("run", "ctranslate2")
MORE_STEPS = ["--config.train.steps=204", "--config.train.log_every=1"]


def answers(run, model):
    """`run` runs a command in the folder of an archive."""
    scores = run("score", f"--model={model}", "--input=test.en,test.es").out.split()
    return run("translate", f"--model={model}", "--input=test.en").out, list(map(float, scores))


def next_losses(run, workdir):
    run("train", "--train=data", *MORE_STEPS, f"--workdir={workdir}")
    return [record["train/loss"] for record in helpers.metrics(Path(workdir)) if record["step"] > 200]


def main():
    archive, run = Path(__file__).resolve().with_name(version("nmt-jax")), helpers.process
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        task = helpers.write_task(Path())
        shutil.unpack_archive(language_models.ARCHIVE, "parents", filter="data")
        shutil.copytree("parents/gemma3_text", "parent", copy_function=shutil.copyfile)
        Path("parent").touch()  # A zip takes no date before 1980.
        corpora = [f"--{name}={helpers.corpus(task, name)}" for name in ("train", "dev")]
        run("prepare", *corpora, "--init=hf:parent", "--output=data")
        settings = {"init.lora_rank": 8, "optimizer.learning_rate": 0.05, "model.dtype": "float32"}
        settings |= {"train.steps": 200, "train.checkpoint_every": 200, "train.eval_every": 200}
        run("train", "--train=data", *helpers.flags_of(settings), "--workdir=run")
        run("export", "--model=run", "--format=ctranslate2", "--output=ctranslate2")
        expected = {model: answers(run, model) for model in MODELS}
        expected["losses"] = next_losses(run, shutil.copytree("run", "further"))
        Path("expected.json").write_text(json.dumps(expected), "utf-8")
        for name in ("further", "parents", "run/tensorboard"):
            shutil.rmtree(name)
        for name in ("run/train.log", "train.en", "train.es", "dev.en", "dev.es"):
            Path(name).unlink()
        shutil.make_archive(str(archive), "zip")


if __name__ == "__main__":
    main()

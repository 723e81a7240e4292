"""The job that every system is given, and helpers for running it. Peers import this, so it must not import nmt_jax."""

import dataclasses
import gzip
import importlib.metadata
import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

WARM_UPDATES, TIMED_UPDATES = 20, 40
PREFIX = "translate English to German: "
OURS = [sys.executable, "-m", "nmt_jax.main"]
NEWS = "newstest2014"
T5 = "google-t5/t5-small"
_SECONDS_TO_SAVE = 2
_WARMUP = 0.08


@dataclasses.dataclass(frozen=True)
class Job:
    """One run of one system: `minutes` of training and a translation of `test`, or else the measurement of a rate.

    The defaults describe the model whose rate of training is compared. Each system reads the fields that it has a use
    for. Our timed runs take their settings from `flags` alone.
    """

    data: str
    minutes: float = 0
    test: str = "test_2016_flickr"
    started: float = 0  # When the process was launched, in seconds since 1970.
    home: str = ""  # A folder that outlasts the run.
    dtype: str = "bfloat16"
    pieces: int = 8000
    encoder_layers: int = 3
    decoder_layers: int = 3
    width: int = 256
    ffn_width: int = 1024
    heads: int = 4
    dropout: float = 0.1
    batch_tokens: int = 2048
    rate: float = 0.0005
    weight_decay: float = 0
    modern: bool = False  # Whatever the toolkit has of gated feed-forward blocks and rotary positions.
    workers: int = 1
    sentences: int = 32  # In a peer's batch, when it decodes.
    every: int = 10  # Decoding takes each such line of newstest2014.
    flags: Sequence[str] = ()  # For the command of ours that the system runs.

    @classmethod
    def from_argv(cls) -> "Job":
        return cls(**json.loads(sys.argv[1]))

    def seconds(self) -> float:
        """Returns the time since the process was launched."""
        return time.time() - self.started

    def corpus_flags(self) -> list[str]:
        """Returns the flags that give Multi30k to `nmt-jax train`."""
        sets = {"train": "train", "dev": "val"}
        return [f"--{flag}={self.file(name, 'en')},{self.file(name, 'de')}" for flag, name in sets.items()]

    def file(self, name: str, language: str) -> Path:
        return Path(self.data, "multi30k", f"{name}.{language}.gz")

    def lines(self, name: str, language: str) -> list[str]:
        return gzip.decompress(self.file(name, language).read_bytes()).decode().splitlines()

    def news(self, language: str) -> list[str]:
        """Returns the lines of newstest2014 that a rate of decoding is measured on."""
        return Path(self.data, "wmt", f"{NEWS}.{language}").read_text("utf-8").split("\n")[:-1][:: self.every]

    def write_subwords(self) -> None:
        """Writes train, val and test in subwords, as `NAME.LANGUAGE`. Peers validate on 100 lines, to save time."""
        import sentencepiece

        text = iter(self.lines("train", "en") + self.lines("train", "de"))
        options: Any = {"vocab_size": self.pieces, "model_type": "bpe", "character_coverage": 1.0, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=text, model_prefix="pieces", **options)
        tokenizer = sentencepiece.SentencePieceProcessor(model_file="pieces.model")
        for split, name, limit in (("train", "train", None), ("val", "val", 100), ("test", self.test, None)):
            for language in ("en", "de"):
                tokenised = tokenizer.encode(self.lines(name, language)[:limit], out_type=str)
                Path(f"{split}.{language}").write_text("".join(" ".join(line) + "\n" for line in tokenised), "utf-8")


class UpdateMeter:
    """Counts a PyTorch peer's updates. In a timed run it makes the learning rate follow the clock."""

    def __init__(self, job: Job) -> None:
        from torch.optim.optimizer import register_optimizer_step_pre_hook

        self._job, self._until = job, job.started + 60 * job.minutes - _SECONDS_TO_SAVE
        self._updates: list[tuple[float, int]] = []
        if job.minutes:
            register_optimizer_step_pre_hook(self._set_learning_rate)

    def is_last(self, target_tokens: int) -> bool:
        """Records an update, and returns whether training should stop."""
        self._updates.append((time.time(), target_tokens))
        return time.time() > self._until if self._job.minutes else len(self._updates) >= WARM_UPDATES + TIMED_UPDATES

    def figures(self) -> dict[str, float]:
        """Returns the target tokens a second after the warm-up, and the seconds since the process started."""
        times, tokens = zip(*self._updates[WARM_UPDATES - 1 :], strict=True)
        return {"rate": sum(tokens[1:]) / (times[-1] - times[0]), "seconds": self._job.seconds()}

    def _set_learning_rate(self, optimizer: Any, *_: Any) -> None:
        first = self._updates[0][0] if self._updates else time.time()
        progress = (time.time() - first) / (self._until - first)
        for group in optimizer.param_groups:
            group["lr"] = self._job.rate * max(0, min(progress / _WARMUP, (1 - progress) / (1 - _WARMUP)))


def read_detokenised(file: str) -> list[str]:
    """Reads a peer's output of SentencePiece subwords as plain text."""
    lines = Path(file).read_text("utf-8").splitlines()
    return [line.replace(" ", "").replace("\u2581", " ").strip() for line in lines]


def write_result(packages: Sequence[str], **figures: Any) -> None:
    """Saves `figures` and the versions of `packages`, for `environments.run` to read."""
    versions = {name: importlib.metadata.version(name) for name in packages}
    Path("result.json").write_text(json.dumps({"versions": versions, **figures}))

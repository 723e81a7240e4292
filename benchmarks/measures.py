"""What is compared, and each system's settings. Choose those of timed runs with `tune.py`, on validation text."""

from typing import Any, NamedTuple

from benchmarks.systems.job import NEWS
from nmt_jax.parallel.cpu import cores, has_bfloat16


class Entry(NamedTuple):
    """One row of the table: a system with its settings."""

    label: str
    system: str
    settings: dict[str, Any]  # Fields of a `Job`.


class Measure(NamedTuple):
    """Entries that are compared, and how often each is run."""

    runs: int
    entries: list[Entry]
    warms_up: bool = False  # Whether a first run of each entry, which converts models and fills caches, is discarded.


_DTYPE = "bfloat16" if has_bfloat16() else "float32"  # The faster for each system, at width 256.
_SMALL = {"pieces": 4000, "encoder_layers": 3, "decoder_layers": 2, "width": 128, "ffn_width": 512, "dropout": 0}
_SOCKEYE = {**_SMALL, "dtype": "float32", "batch_tokens": 512, "rate": 0.002}
_EOLE = {**_SMALL, "dtype": _DTYPE, "batch_tokens": 1024, "rate": 0.003, "modern": True, "ffn_width": 384}
_OUR_PRECISIONS = dict.fromkeys(["float32", _DTYPE, "int8"])
_THREADINGS = {f"{workers} × {cores() // workers} threads": workers for workers in sorted({1, cores()})}

MEASURES = {
    "training": Measure(
        3,
        [
            Entry(f"nmt-jax {_DTYPE}", "our_training", {}),
            Entry(f"Sockeye {_DTYPE}", "sockeye", {"dtype": _DTYPE}),
            Entry(f"Eole {_DTYPE}", "eole", {"dtype": _DTYPE}),
            Entry("Marian float32", "marian", {}),
        ],
    ),
    "decoding": Measure(
        3,
        [
            *(Entry(f"nmt-jax {dtype}", "our_decoding", {"test": NEWS, "dtype": dtype}) for dtype in _OUR_PRECISIONS),
            *(
                Entry(f"CTranslate2 {dtype}, {name}", "ctranslate2", {"test": NEWS, "dtype": dtype, "workers": workers})
                for dtype in ("float32", "int8")
                for name, workers in _THREADINGS.items()
            ),
            Entry("transformers float32", "transformers", {"test": NEWS, "sentences": 16}),
        ],
        warms_up=True,
    ),
    "small_model": Measure(
        3,
        [
            Entry("nmt-jax float32", "our_small_model", {}),
            Entry(
                "its CTranslate2 int8 export", "our_small_model", {"flags": ["--format=ctranslate2", "--dtype=int8"]}
            ),
        ],
        warms_up=True,
    ),
    "first_step": Measure(3, [Entry("nmt-jax", "our_first_step", {"flags": ["--config.train.minutes=5"]})]),
    "start": Measure(
        3,
        [
            Entry(
                "a model of `--config=multi30k`",
                "our_start",
                {"flags": ["--config=multi30k", "--config.train.steps=100"]},
            ),
            Entry("t5-small", "our_start", {}),
        ],
    ),
    "quality": Measure(
        1,
        [
            Entry("nmt-jax", "our_training", {"minutes": 5}),
            Entry("Sockeye", "sockeye", {**_SOCKEYE, "minutes": 5}),
            Entry("Eole", "eole", {**_EOLE, "minutes": 5}),
            Entry("nmt-jax", "our_training", {"minutes": 3}),
            Entry("Sockeye", "sockeye", {**_SOCKEYE, "minutes": 15, "dropout": 0.1, "batch_tokens": 768}),
            Entry("Eole", "eole", {**_EOLE, "minutes": 15, "dropout": 0.1, "weight_decay": 0.1}),
        ],
    ),
    "long": Measure(1, [Entry("nmt-jax", "our_training", {"minutes": 75, "flags": ["--config=multi30k:long"]})]),
}

"""Our rate of decoding t5-small, from text to text, once it is compiled."""

import time
from typing import Any

import nmt_jax
from benchmarks.systems.job import T5, Job, write_result
from nmt_jax.inference.backends.base import SearchOptions


def main() -> None:
    job = Job.from_argv()
    translator = nmt_jax.Translator(f"hf:{T5}", dtype=job.dtype, source_lang="en", target_lang="de")
    lines = job.news("en")
    engine: Any = translator._engine
    engine._backend.compile_search(engine.vocab.encode(lines), SearchOptions(4, 1.0))
    translator.translate(lines[:8], beam=4, as_is=True)
    start = time.monotonic()
    translations = translator.translate(lines, beam=4, as_is=True)
    write_result(["nmt-jax", "jax"], rate=len(lines) / (time.monotonic() - start), translations=translations)


if __name__ == "__main__":
    main()

"""Our rate of decoding t5-small, from text to text, after a pass that compiles."""

import time

import nmt_jax
from benchmarks.systems.job import T5, Job, answer


def main() -> None:
    job = Job.given()
    translator = nmt_jax.Translator(f"hf:{T5}", dtype=job.dtype, source_lang="en", target_lang="de")
    lines = job.news("en")
    translator.translate(lines, beam=4, as_is=True)
    start = time.monotonic()
    translations = translator.translate(lines, beam=4, as_is=True)
    answer(["nmt-jax", "jax"], rate=len(lines) / (time.monotonic() - start), translations=translations)


if __name__ == "__main__":
    main()

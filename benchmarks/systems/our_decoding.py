"""Our rate of decoding t5-small, from text to text, once it is compiled."""

import time

import nmt_jax
from benchmarks.systems.job import T5, Job, write_result
from nmt_jax.inference.backends.base import SearchOptions, encoded_requests
from nmt_jax.inference.backends.jax_backend import JaxBackend


def main() -> None:
    job = Job.from_argv()
    nmt_jax.configure_process()
    translator = nmt_jax.Translator(f"hf:{T5}", dtype=job.dtype, source_lang="en", target_lang="de")
    lines = job.news("en")
    backend = translator._model.backend  # Compiling ahead is quicker than translating all the lines twice.
    assert isinstance(backend, JaxBackend)
    backend.compile_search(encoded_requests(translator.tokenizer.encode(lines)), SearchOptions(4, 1.0))
    translator.translate(lines[:8], beam=4, as_is=True)
    start = time.monotonic()
    translations = translator.translate(lines, beam=4, as_is=True)
    write_result(["nmt-jax", "jax"], rate=len(lines) / (time.monotonic() - start), translations=translations)


if __name__ == "__main__":
    main()

"""Our rate of decoding t5-small, over the whole process."""

import nmt_jax
from benchmarks.systems.job import T5, Job, write_result


def main() -> None:
    job = Job.from_argv()
    nmt_jax.configure_process()
    translator = nmt_jax.Translator(f"hf:{T5}", dtype=job.dtype, source_lang="en", target_lang="de")
    translations = translator.translate(job.news("en"), beam=4, as_is=True)
    write_result(["nmt-jax", "jax"], rate=len(translations) / job.seconds(), translations=translations)


if __name__ == "__main__":
    main()

"""CTranslate2's rate of decoding t5-small, over the whole process."""

import os
import subprocess
import sys
from pathlib import Path

import huggingface_hub
import sentencepiece

from benchmarks.systems.job import PREFIX, T5, Job, write_result


def main() -> None:
    job, folder = Job.from_argv(), Path(sys.prefix, "t5-small")
    if not folder.exists():
        converter = Path(sys.executable).with_name("ct2-transformers-converter")
        subprocess.run([str(converter), f"--model={T5}", f"--output_dir={folder}"], check=True)
    vars(sys)["modules"]["torch"] = None  # Its threads would compete.
    import ctranslate2

    threads = max(1, int(os.environ["OMP_NUM_THREADS"]) // job.workers)
    model = ctranslate2.Translator(
        str(folder), compute_type=job.dtype, inter_threads=job.workers, intra_threads=threads
    )
    tokenizer = sentencepiece.SentencePieceProcessor(model_file=huggingface_hub.hf_hub_download(T5, "spiece.model"))

    sources = [[*tokenizer.encode(PREFIX + line, out_type=str), "</s>"] for line in job.news("en")]
    results = model.translate_batch(sources, beam_size=4, max_batch_size=job.sentences, max_decoding_length=256)
    translations = [tokenizer.decode([piece for piece in each.hypotheses[0] if piece != "<unk>"]) for each in results]
    write_result(["ctranslate2"], rate=len(translations) / job.seconds(), translations=translations)


if __name__ == "__main__":
    main()

"""The rate at which `transformers` decodes t5-small, from text to text, in batches sorted by length."""

import time

import transformers

from benchmarks.systems.job import PREFIX, T5, Job, write_result


def main() -> None:
    job = Job.from_argv()
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(T5)

    def translate(lines: list[str]) -> list[str]:
        by_length = sorted(lines, key=lambda line: len(tokenizer.encode(line)))
        by_source: dict[str, str] = {}
        for start in range(0, len(by_length), job.sentences):
            sources = by_length[start : start + job.sentences]
            batch = tokenizer([PREFIX + line for line in sources], padding=True, return_tensors="pt")
            ids = model.generate(**batch, num_beams=4, do_sample=False, max_new_tokens=256)
            by_source.update(zip(sources, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True))
        return [by_source[line] for line in lines]

    lines = job.news("en")
    translate(lines[:2])
    start = time.monotonic()
    translations = translate(lines)
    write_result(["transformers", "torch"], rate=len(lines) / (time.monotonic() - start), translations=translations)


if __name__ == "__main__":
    main()

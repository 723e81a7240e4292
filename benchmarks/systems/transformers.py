"""The rate at which `transformers` decodes t5-small, over the whole process, in batches sorted by length."""

import transformers

from benchmarks.systems.job import PREFIX, T5, Job, write_result


def main() -> None:
    job = Job.from_argv()
    tokenizer = transformers.AutoTokenizer.from_pretrained(T5)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(T5)

    lines = job.news("en")
    by_length = sorted(lines, key=lambda line: len(tokenizer.encode(line)))
    by_source: dict[str, str] = {}
    for start in range(0, len(by_length), job.sentences):
        sources = by_length[start : start + job.sentences]
        batch = tokenizer([PREFIX + line for line in sources], padding=True, return_tensors="pt")
        ids = model.generate(**batch, num_beams=4, do_sample=False, max_new_tokens=256)
        by_source.update(zip(sources, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True))
    translations = [by_source[line] for line in lines]
    write_result(["transformers", "torch"], rate=len(lines) / job.seconds(), translations=translations)


if __name__ == "__main__":
    main()

"""The peer of language_models.py: `generate` on sorted batches, and `Trainer` with PEFT's LoRA and no validation."""

import argparse
import gzip
import json
import sys
import time
from pathlib import Path
from typing import Any

import torch
import transformers

from benchmarks.transformers_trainer import Deadline

_SECONDS_TO_SAVE = 5
_NO_LOSS = -100


def prompt_ids(tokenizer: Any, sources: list[str]) -> list[list[int]]:
    """Returns the prompt that nmt-jax gives the model."""
    instruction = "Translate this English text into German. Reply with the translation only.\n\n"
    chats = [[{"role": "user", "content": instruction + source.strip()}] for source in sources]
    return list(tokenizer.apply_chat_template(chats, add_generation_prompt=True, return_dict=True)["input_ids"])


def decode(model: Any, tokenizer: Any, flags: argparse.Namespace) -> dict[str, Any]:
    sources, outputs, start = json.load(sys.stdin), {}, time.monotonic()
    prompts = prompt_ids(tokenizer, sources)
    order = sorted(range(len(prompts)), key=lambda index: len(prompts[index]))
    for first in range(0, len(order), flags.sentences):
        indices = order[first : first + flags.sentences]
        batch = tokenizer.pad({"input_ids": [prompts[i] for i in indices]}, padding_side="left", return_tensors="pt")
        with torch.inference_mode():
            written = model.generate(**batch, max_new_tokens=flags.max_tokens, do_sample=False)
        for index, ids in zip(indices, written[:, batch["input_ids"].shape[1] :].tolist(), strict=True):
            outputs[index] = ids[: [*ids, tokenizer.eos_token_id].index(tokenizer.eos_token_id)]
    return {"seconds": round(time.monotonic() - start, 1), "ids": [outputs[index] for index in range(len(sources))]}


def train(model: Any, tokenizer: Any, flags: argparse.Namespace) -> dict[str, Any]:
    import peft

    sources, targets = (
        gzip.decompress(Path(name).read_bytes()).decode().splitlines() for name in flags.corpus.split(",")
    )
    answers = ([*ids, tokenizer.eos_token_id] for ids in tokenizer(list(map(str.strip, targets)))["input_ids"])
    examples = [
        {"input_ids": prompt + answer, "labels": [_NO_LOSS] * len(prompt) + answer}
        for prompt, answer in zip(prompt_ids(tokenizer, sources), answers, strict=True)
    ]
    lora = peft.LoraConfig(r=flags.rank, lora_alpha=2 * flags.rank, target_modules="all-linear", task_type="CAUSAL_LM")
    model = peft.get_peft_model(model, lora)
    pad, lengths = transformers.DataCollatorForSeq2Seq(tokenizer), list[int]()

    def collate(batch: list[dict[str, list[int]]]) -> Any:
        """Also has the logits computed only from the first answer on, which spares the peer most of the prompts'."""
        lengths.extend(len(example["input_ids"]) for example in batch)
        padded, first = pad(batch), min(example["labels"].count(_NO_LOSS) for example in batch) - 1
        return {**padded, "labels": padded["labels"][:, first:], "logits_to_keep": padded["labels"].shape[1] - first}

    arguments = transformers.TrainingArguments(
        flags.output,
        per_device_train_batch_size=flags.sentences,
        num_train_epochs=100,
        train_sampling_strategy="group_by_length",
        use_cpu=True,
        save_strategy="no",
        logging_steps=50,
        disable_tqdm=True,
    )
    deadline = Deadline(flags.until - _SECONDS_TO_SAVE)
    trained = [weight for weight in model.parameters() if weight.requires_grad]
    optimizer = torch.optim.AdamW(trained, flags.rate, weight_decay=0, fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, deadline.rate)
    trainer = transformers.Trainer(
        model, arguments, collate, examples, optimizers=(optimizer, schedule), callbacks=[deadline]
    )
    seconds = trainer.train().metrics["train_runtime"]
    model.merge_and_unload().save_pretrained(flags.output)
    tokenizer.save_pretrained(flags.output)
    seen = lengths[: trainer.state.global_step * flags.sentences]
    return {"steps": trainer.state.global_step, "pairs": len(seen), "real_tokens_per_s": round(sum(seen) / seconds)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=("decode", "train"))
    parser.add_argument("model")
    parser.add_argument("--sentences", type=int, default=8, help="in a batch")
    parser.add_argument("--max_tokens", type=int)
    parser.add_argument("--corpus")
    parser.add_argument("--output")
    parser.add_argument("--until", type=float, help="when to have ended, in seconds since 1970")
    parser.add_argument("--rank", type=int)
    parser.add_argument("--rate", type=float, default=3e-3)
    flags = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(flags.model)
    model = transformers.AutoModelForCausalLM.from_pretrained(flags.model, dtype=torch.float32)
    print(json.dumps((decode if flags.job == "decode" else train)(model, tokenizer, flags)))


if __name__ == "__main__":
    main()

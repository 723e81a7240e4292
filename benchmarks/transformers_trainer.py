"""The peer of fine_tuning.py: `Seq2SeqTrainer`, with a schedule that follows the clock, and no validation."""

import argparse
import gzip
import time
from pathlib import Path
from typing import Any

import torch
import transformers

_SECONDS_TO_SAVE = 3
_WARMUP = 0.05


class Deadline(transformers.TrainerCallback):
    """Stops training at the time `until`, and gives a learning rate schedule that follows the clock."""

    def __init__(self, until: float) -> None:
        self._start, self._until = time.time(), until

    def rate(self, step: int) -> float:
        progress = (time.time() - self._start) / (self._until - self._start)
        return max(0, min(progress / _WARMUP, (1 - progress) / (1 - _WARMUP)))

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_training_stop = time.time() > self._until


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("model", "corpus", "output"):
        parser.add_argument(name)
    parser.add_argument("--until", type=float, required=True, help="when to have ended, in seconds since 1970")
    parser.add_argument("--rate", type=float, default=1e-3)
    parser.add_argument("--sentences", type=int, default=32)
    parser.add_argument("--dropout", type=float, default=0)
    parser.add_argument("--dtype", choices=("float32", "bfloat16"), default="bfloat16")
    flags = parser.parse_args()
    sides = (gzip.decompress(Path(name).read_bytes()).decode().splitlines() for name in flags.corpus.split(","))
    sources, targets = sides
    tokenizer = transformers.AutoTokenizer.from_pretrained(flags.model)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(flags.model, dropout_rate=flags.dropout)
    encoded = tokenizer([f"translate English to German: {source}" for source in sources], text_target=targets)
    arguments = transformers.Seq2SeqTrainingArguments(
        flags.output,
        per_device_train_batch_size=flags.sentences,
        num_train_epochs=100,
        train_sampling_strategy="group_by_length",
        bf16=flags.dtype == "bfloat16",
        use_cpu=True,
        save_strategy="no",
        logging_steps=50,
        disable_tqdm=True,
    )
    deadline = Deadline(flags.until - _SECONDS_TO_SAVE)
    optimizer = torch.optim.AdamW(model.parameters(), flags.rate, weight_decay=0, fused=True)
    trainer = transformers.Seq2SeqTrainer(
        model,
        arguments,
        data_collator=transformers.DataCollatorForSeq2Seq(tokenizer, model),
        train_dataset=[{name: rows[index] for name, rows in encoded.items()} for index in range(len(sources))],
        processing_class=tokenizer,
        optimizers=(optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, deadline.rate)),
        callbacks=[deadline],
    )
    trainer.train()
    print(f"{trainer.state.global_step} steps, {trainer.state.epoch:.2f} epochs.")
    trainer.save_model()


if __name__ == "__main__":
    main()

"""Eole's rate of training, or its quality after a fixed time."""

import collections
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from eole import trainer
from eole.bin import main as command

from benchmarks.systems.job import Job, UpdateMeter, read_detokenised, write_result


def eole_config(job: Job) -> dict[str, Any]:
    positions = "Rotary" if job.modern else "SinusoidalInterleaved"
    model = {
        "architecture": "transformer",
        "hidden_size": job.width,
        "heads": job.heads,
        "transformer_ff": job.ffn_width,
        "encoder": {"layers": job.encoder_layers},
        "decoder": {"layers": job.decoder_layers},
        "share_embeddings": True,
        "share_decoder_embeddings": True,
        "embeddings": {"word_vec_size": job.width, "position_encoding_type": positions},
    }
    if job.modern:  # Its RMS norm starts from unset memory, and a model whose rope_config is the default does not load.
        model |= {"mlp_activation_fn": "gated-silu", "rope_config": {"rotary_interleave": False}}
    training = {
        "model_path": "model",
        "train_steps": 10**6,
        "save_checkpoint_steps": 10**6,
        "batch_type": "tokens",
        "batch_size": job.batch_tokens * 8 // 7,  # It counts padding and the longer side.
        "bucket_size": 29000,
        "num_workers": 0,
        "normalization": "tokens",
        "optim": "adamw",
        "adam_beta2": 0.98,
        "weight_decay": job.weight_decay,
        "learning_rate": job.rate,
        "dropout": [job.dropout],
        "attention_dropout": [0.0],
        "label_smoothing": 0.1,
        "param_init_method": "xavier_uniform",
        "compute_dtype": "bf16" if job.dtype == "bfloat16" else "fp32",
        "self_attn_backend": "pytorch",
    }
    data = {"corpus_1": {"path_src": "train.en", "path_tgt": "train.de"}}
    return {"data": data, "src_vocab": "vocab", "share_vocab": True, "seed": 1, "model": model, "training": training}


def main() -> None:
    job = Job.from_argv()
    job.write_subwords()
    counts = collections.Counter(
        piece for side in ("en", "de") for piece in Path(f"train.{side}").read_text("utf-8").split()
    )  # As `eole build_vocab` writes them, without the seconds of starting Eole twice.
    Path("vocab").write_text("".join(f"{piece}\t{count}\n" for piece, count in counts.most_common()), "utf-8")
    Path("config.yaml").write_text(json.dumps(eole_config(job)))
    meter, updates = UpdateMeter(job), trainer.Trainer._accum_batches

    def metered_batches(self: Any, iterator: Any) -> Iterator[Any]:
        for batches, normalization in updates(self, iterator):
            yield batches, normalization
            if meter.is_last(int(batches[0]["tgt"][:, 1:].ne(self.train_loss.padding_idx).sum())):
                return

    trainer.Trainer._accum_batches = metered_batches
    sys.argv[1:] = ["train", "-config", "config.yaml"]
    command.main()
    figures: dict[str, Any] = meter.figures()
    if job.minutes:
        options = "-model_path model -src test.en -output out -beam_size 4 -batch_size 32 -compute_dtype fp32"
        eole = Path(sys.executable).with_name("eole")
        subprocess.run([str(eole), "predict", *options.split(), "-self_attn_backend", "pytorch"], check=True)
        figures["translations"] = read_detokenised("out")
    write_result(["eole", "torch"], **figures)


if __name__ == "__main__":
    main()

"""Sockeye's rate of training, or its quality after a fixed time."""

import subprocess
import sys
from typing import Any

import torch
from sockeye import train, training

from benchmarks.systems.job import Job, UpdateMeter, read_detokenised, write_result


def flags(job: Job) -> list[str]:
    return f"""
        --use-cpu -s train.en -t train.de -vs val.en -vt val.de -o model --shared-vocab
        --weight-tying-type src_trg_softmax
        --num-layers {job.encoder_layers}:{job.decoder_layers} --transformer-model-size {job.width}
        --transformer-feed-forward-num-hidden {2 * job.ffn_width if job.modern else job.ffn_width}
        --transformer-attention-heads {job.heads}
        --transformer-dropout-prepost {job.dropout} --transformer-dropout-attention 0 --transformer-dropout-act 0
        --label-smoothing 0.1 --label-smoothing-impl torch --batch-type word --batch-size {job.batch_tokens}
        --bucket-width 4 --optimizer-betas 0.9:0.98 --initial-learning-rate {job.rate}
        --learning-rate-scheduler-type none --max-updates 1000000 --checkpoint-interval 1000000 --decode-and-evaluate 0
        {"--amp" if job.dtype == "bfloat16" else ""} {"--transformer-feed-forward-use-glu" if job.modern else ""}
    """.split()


def main() -> None:
    job = Job.from_argv()
    job.write_subwords()
    meter, step = UpdateMeter(job), training.EarlyStoppingTrainer._step

    def metered_step(trainer: Any, batch: Any) -> bool:
        updated = step(trainer, batch)
        if meter.is_last(int((batch.labels["target_label"] != 0).sum())):
            trainer.config.max_updates = trainer.state.updates
        return updated

    training.EarlyStoppingTrainer._step = metered_step
    # Its mixed precision is for CUDA alone, so it is pointed at the CPU's.
    vars(torch.cuda.amp)["autocast"] = lambda **options: torch.autocast("cpu", torch.bfloat16, **options)
    sys.argv[1:] = flags(job)
    train.main()
    figures: dict[str, Any] = meter.figures()
    if job.minutes:
        options = ["-m", "model", "--use-cpu", "--beam-size", "4", "--batch-size", "32", "-i", "test.en", "-o", "out"]
        subprocess.run([sys.executable, "-m", "sockeye.translate", *options], check=True)
        figures["translations"] = read_detokenised("out")
    write_result(["sockeye", "torch"], **figures)


if __name__ == "__main__":
    main()

"""Marian's rate of training. On a CPU it trains only in float32."""

import os
import re
import statistics
import subprocess
import sys
from pathlib import Path

from benchmarks.systems.job import TIMED_UPDATES, WARM_UPDATES, Job, write_result


def main() -> None:
    job = Job.from_argv()
    job.write_subwords()
    flags = f"""
        --type transformer -m model.npz -t train.en train.de -v v.yml v.yml
        --cpu-threads {os.environ["OMP_NUM_THREADS"]}
        --sync-sgd --enc-depth {job.encoder_layers} --dec-depth {job.decoder_layers} --dim-emb {job.width}
        --transformer-dim-ffn {job.ffn_width} --transformer-heads {job.heads} --transformer-ffn-activation relu
        --tied-embeddings-all --transformer-dropout {job.dropout} --label-smoothing 0.1 --max-length 100 -w 1024
        --mini-batch-words {job.batch_tokens} --mini-batch 1000 --maxi-batch 30
        --disp-freq {WARM_UPDATES} --after {WARM_UPDATES + TIMED_UPDATES}u --log log
    """.split()
    subprocess.run([str(Path(sys.executable).with_name("pymarian")), "train", *flags], check=True)
    rates = re.findall(r"([\d.]+) words/s", Path("log").read_text("utf-8"))
    write_result(["pymarian"], rate=statistics.harmonic_mean(map(float, rates[1:])))


if __name__ == "__main__":
    main()

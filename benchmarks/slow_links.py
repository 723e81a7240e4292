"""The bytes that two hosts send as they train on Multi30k, and the BLEU that they reach, with and without local steps.

    unshare --net --map-root-user sh -c 'ip link set lo up && python -m benchmarks.slow_links FOLDER'

The hosts are two processes with one CPU device each. Bytes are counted on the loopback interface, from the start of the
command to its end, so nothing else may use that: `unshare` sees to it. FOLDER holds Multi30k's .gz files.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import portpicker
import psutil

from benchmarks.systems.job import OURS

ROWS = {"dense": [], "slow_links": ["--config.optimizer.sync_every=4", "--config.optimizer.drop_rate=0.99"]}


def train_on_two_hosts(flags: list[str]) -> int:
    """Runs `train` in two processes, and returns the bytes that both sent."""
    address = f"127.0.0.1:{portpicker.pick_unused_port()}"
    environment = {**os.environ, "JAX_NUM_CPU_DEVICES": "1", "JAX_COORDINATOR_BIND_ADDRESS": address}
    command = [*OURS, "train", *flags, f"--coordinator_address={address}", "--num_processes=2"]
    before = psutil.net_io_counters(pernic=True)["lo"].bytes_sent
    hosts = [subprocess.Popen([*command, f"--process_id={n}"], env=environment, stdout=sys.stderr) for n in (0, 1)]
    if [host.wait() for host in hosts] != [0, 0]:
        sys.exit("A host failed.")
    return psutil.net_io_counters(pernic=True)["lo"].bytes_sent - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", choices=ROWS)
    flags, extra_flags = parser.parse_known_args()
    train, dev, test = (
        f"{flags.folder / name}.en.gz,{flags.folder / name}.de.gz" for name in ("train", "val", "test_2016_flickr")
    )
    for row in [flags.only] if flags.only else ROWS:
        with tempfile.TemporaryDirectory() as folder:
            run = ["--config=multi30k", "--config.model.dtype=float32", f"--train={train}", f"--dev={dev}"]
            sent = train_on_two_hosts([*run, f"--workdir={folder}", *ROWS[row], *extra_flags])
            last = json.loads(Path(folder, "metrics.jsonl").read_text().splitlines()[-1])
            scores = json.loads(
                subprocess.check_output([*OURS, "evaluate", f"--model={folder}", f"--test={test}", "--json"])
            )
            result = {"row": row, "bytes": sent, "steps": last["step"], "dev_bleu": last["dev/bleu"]}
            print(json.dumps({**result, "test_bleu": scores["bleu"]}), flush=True)


if __name__ == "__main__":
    main()

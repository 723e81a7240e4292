"""t5-small fine-tuned on Multi30k English to German, by nmt-jax and by the trainer of `transformers`, in equal time.

    python -m benchmarks.fine_tuning FOLDER [--minutes 10] [--set val] [--only ROW] [--config.KEY=VALUE ...]

FOLDER holds {train,val,test_2016_flickr}.{en,de}.gz. Nothing else should be running. Tune with `--set val` only.
It needs pip install ".[peers]".
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.environments import KEEP_MEMORY
from benchmarks.systems.job import OURS

PARENT = "google-t5/t5-small"
ROWS = ("untouched", "nmt-jax", "transformers")


def corpus(data: Path, name: str) -> str:
    return f"{data / name}.en.gz,{data / name}.de.gz"


def train(row: str, data: Path, minutes: float, folder: Path, extra_flags: list[str]) -> str:
    """Runs one process, with nothing compiled beforehand. Returns the MODEL that it made."""
    if row == "untouched":
        return f"hf:{PARENT}"
    if row == "transformers":
        trainer = Path(__file__).with_name("transformers_trainer.py")
        arguments = [PARENT, corpus(data, "train"), str(folder), f"--until={time.time() + 60 * minutes}"]
        environment = {**os.environ, **KEEP_MEMORY}
        subprocess.run(
            [sys.executable, trainer, *arguments, *extra_flags], check=True, stdout=sys.stderr, env=environment
        )
        return f"hf:{folder}"
    flags = [f"--train={corpus(data, 'train')}", f"--dev={corpus(data, 'val')}", f"--config.train.minutes={minutes}"]
    command = [*OURS, "train", f"--init=hf:{PARENT}", f"--workdir={folder}", *flags, *extra_flags]
    subprocess.run(command, check=True, stdout=sys.stderr, env={**os.environ, "NMT_JAX_CACHE": str(folder)})
    return str(folder)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=float, default=10)
    parser.add_argument("--set", choices=("val", "test_2016_flickr"), default="test_2016_flickr")
    parser.add_argument("--only", choices=ROWS, help="other flags go to the trainer of this row")
    flags, extra_flags = parser.parse_known_args()
    for row in [flags.only] if flags.only else ROWS:
        with tempfile.TemporaryDirectory() as folder:
            start = time.monotonic()
            model = train(row, flags.folder, flags.minutes, Path(folder), extra_flags)
            seconds = round(time.monotonic() - start)
            test = [f"--test={corpus(flags.folder, flags.set)}", "--as_is", "--json"]
            scores = json.loads(subprocess.check_output([*OURS, "evaluate", f"--model={model}", *test]))
        print(json.dumps({"row": row, "set": flags.set, "wall_seconds": seconds, **scores}), flush=True)


if __name__ == "__main__":
    main()

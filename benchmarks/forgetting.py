"""How much a model gains on a little new text, and how much it loses on its own, with and without distillation.

    python -m benchmarks.forgetting MODEL --new CORPUS --old CORPUS [--only ROW] [--config.KEY=VALUE ...]

Every fifth pair of the new text is held out, to validate on and to measure the gain. The old text is of the parent's
domain. No run sees it, and it plays no part in choosing a model.
It prints a line of JSON for the parent, for the default fine-tuning, and for one with `init.distill=0`.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.systems.job import OURS

ROWS = {"parent": None, "default": [], "plain": ["--config.init.distill=0"]}  # The flags of each row's training.


def scores(model: str, corpus: str) -> dict[str, float]:
    """Returns BLEU and chrF. The model reads each line as it is, so that only its weights are measured."""
    command = [*OURS, "evaluate", f"--model={model}", f"--test={corpus}", "--as_is", "--json"]
    result = json.loads(subprocess.check_output(command))
    return {metric: result[metric] for metric in ("bleu", "chrf")}


def split(corpus: str, folder: Path) -> tuple[Path, Path]:
    """Writes the training and the held-out pairs of `corpus`, and returns their files."""
    records = subprocess.check_output([*OURS, "read", corpus]).splitlines(keepends=True)
    train, dev = folder / "train.jsonl", folder / "dev.jsonl"
    train.write_bytes(b"".join(record for index, record in enumerate(records) if index % 5))
    dev.write_bytes(b"".join(records[::5]))
    return train, dev


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    for name in ("new", "old"):
        parser.add_argument(f"--{name}", required=True, metavar="CORPUS")
    parser.add_argument("--only", choices=ROWS)
    flags, extra_flags = parser.parse_known_args()
    for row in [flags.only] if flags.only else ROWS:
        with tempfile.TemporaryDirectory() as folder:
            model, (train, dev) = flags.model, split(flags.new, Path(folder))
            if (row_flags := ROWS[row]) is not None:
                model = str(Path(folder, "run"))
                data = [f"--init={flags.model}", f"--train={train}", f"--dev={dev}", f"--workdir={model}"]
                subprocess.run([*OURS, "train", *data, *row_flags, *extra_flags], check=True, stdout=sys.stderr)
            print(json.dumps({"row": row, "new": scores(model, str(dev)), "old": scores(model, flags.old)}), flush=True)


if __name__ == "__main__":
    main()

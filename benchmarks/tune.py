"""Tries one system with other settings. It scores Multi30k's validation set, never its test set.

python -m benchmarks.tune FOLDER sockeye '{"minutes": 5, "width": 128, "rate": 0.003}'
python -m benchmarks.tune FOLDER our_training '{"minutes": 5, "flags": ["--config.model.dropout=0.1"]}'
"""

import argparse
import json
from pathlib import Path

from benchmarks import environments
from benchmarks.compare import HOME
from benchmarks.scoring import score_result
from benchmarks.systems.job import Job


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("system", help="a module of benchmarks/systems")
    parser.add_argument("settings", type=json.loads, help="fields of a Job, as JSON")
    parser.add_argument("--home", type=Path, default=HOME, help="where the peers are installed")
    flags = parser.parse_args()
    job = Job(str(flags.folder.resolve()), **{**flags.settings, "test": "val"})
    print(json.dumps(score_result(environments.run(flags.system, job, flags.home.resolve()), job)))


if __name__ == "__main__":
    main()

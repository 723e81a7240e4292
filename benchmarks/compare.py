"""Runs nmt-jax and its peers in turn on this machine, and writes the table and plot of docs/benchmarks.md.

    make benchmark DATA=FOLDER [ONLY="training decoding"]

FOLDER holds multi30k/{train,val,test_2016_flickr}.{en,de}.gz and wmt/newstest2014.{en,de}. Nothing else should be
running. All measures take about three hours on 2 cores, and each is saved as it ends.
"""

import argparse
import json
import platform
import sys
from pathlib import Path
from typing import Any

import cpuinfo

from benchmarks import environments, report
from benchmarks.measures import MEASURES, Measure
from benchmarks.scoring import score_result
from benchmarks.systems.job import Job
from nmt_jax.parallel.cpu import cores, has_bfloat16

RESULTS = Path(__file__).with_name("results.json")
HOME = environments.ROOT / "build" / "peers"


def hardware() -> str:
    cpu = cpuinfo.get_cpu_info()
    model = f"{cpu['brand_raw']} (family {cpu.get('family')}, model {cpu.get('model')})"
    bfloat16 = "with" if has_bfloat16() else "without"
    return f"{cores()} cores of an {model} {bfloat16} bfloat16, Python {platform.python_version()}"


def run_measure(measure: Measure, data: Path, home: Path) -> dict[str, Any]:
    """Returns a measure's entry for results.json. Systems take turns, so a drift in speed falls on all."""
    rows: list[dict[str, Any]] = [{"label": entry.label, "runs": []} for entry in measure.entries]
    versions: dict[str, str] = {}
    for entry in measure.entries:
        environments.python_for(entry.system, home)
        if measure.warms_up:
            environments.run(entry.system, Job(str(data.resolve()), **entry.settings), home)
    for _ in range(measure.runs):
        for entry, row in zip(measure.entries, rows, strict=True):
            job = Job(str(data.resolve()), **entry.settings)
            figures = score_result(environments.run(entry.system, job, home), job)
            versions |= figures.pop("versions")
            row["runs"].append({name: round(value, 2) for name, value in figures.items()})
            if job.minutes:
                row["minutes"] = job.minutes
            print(entry.label, row["runs"][-1], file=sys.stderr, flush=True)
    return {"hardware": hardware(), "versions": versions, "rows": rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="*", choices=MEASURES, default=list(MEASURES), help="others keep their figures")
    parser.add_argument("--home", type=Path, default=HOME, help="where the peers are installed")
    flags = parser.parse_args()
    job = Job(str(flags.folder))
    for needed in (job.file("train", "en"), flags.folder / "wmt" / "newstest2014.en"):
        if not needed.exists():
            parser.error(f"{needed} is missing.")
    results = json.loads(RESULTS.read_text("utf-8")) if RESULTS.exists() else {}
    for name in flags.only:
        results[name] = run_measure(MEASURES[name], flags.folder, flags.home.resolve())
        RESULTS.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n", "utf-8")
    report.write(results, environments.ROOT / "docs")


if __name__ == "__main__":
    main()

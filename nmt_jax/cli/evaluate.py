"""`nmt-jax evaluate`."""

import argparse
import dataclasses
from collections.abc import Sequence

from nmt_jax.cli import flags as shared
from nmt_jax.cli import translators
from nmt_jax.cli.output import json_line
from nmt_jax.evaluation import robustness
from nmt_jax.evaluation.comparison import Comparison, SystemScores
from nmt_jax.evaluation.evaluate import CONFIG_KEYS, evaluate
from nmt_jax.io import url_secrets
from nmt_jax.metrics import METRICS

# The flags that `evaluate` takes under the same names.
_ARGUMENTS = (
    *("model", "test", "compare", "report", "step", "overrides", "source_lang", "target_lang", "columns", "encoding"),
    *("beam", "length_penalty", "batch_size", "as_is", "unknown", "no_repeat_ngram", "mbr", "robustness", "command"),
    *("prefix", "average", "dtype", "weights", "ensemble", "glossary", "shortlist", "shortlist_size", "devices"),
)


@dataclasses.dataclass(frozen=True)
class _FileName:
    """Marks a name as a file's, where `evaluate` takes lines of text too. `Path` would garble a URL."""

    name: str

    def __fspath__(self) -> str:
        return self.name


def add_flags(parser: shared.Parser) -> None:
    shared.add_model(parser, required=False, all_steps=True)
    parser.add_argument(
        "--hypotheses",
        action="append",
        type=url_secrets.redact,
        metavar="FILE",
        help="translations to score, in place of a model's; repeat to compare",
    )
    parser.add_argument(
        "--compare", action="store_true", help="score each --model by itself, beside the settings in which they differ"
    )
    parser.add_argument(
        "--robustness",
        action="store_true",
        help="also translate the test set in capitals, with typos, new names, emoji, markup and so on",
    )
    parser.add_argument(
        "--report", metavar="FILE.html", help="a page with scores by length, and the sentences that differ most"
    )
    parser.add_argument(
        "--test",
        action="append",
        type=url_secrets.redact,
        metavar="CORPUS",
        help=f"SOURCE,REF1,REF2 or {shared.CORPUS}; repeatable (default: the run's or the problem's)",
    )
    shared.add_config(parser, CONFIG_KEYS)
    parser.add_argument(
        "--command", metavar="PROGRAM", help="a further metric, which prints a score for the file or for each sentence"
    )
    parser.add_argument("--json", action="store_true", help="print a JSON object for each checkpoint and test set")
    shared.add_reading(parser)
    shared.add_decoding(parser)
    shared.add_ensemble(parser)
    shared.add_hosts(parser)


def run(flags: argparse.Namespace) -> None:
    if flags.model:
        translators.join_hosts(flags)
    is_comparison = flags.compare or flags.report or len(flags.hypotheses or ()) > 1
    print_scores = _print_json if flags.json else _ScoreTable().print_rows
    result = evaluate(
        hypotheses=list(map(_FileName, flags.hypotheses)) if flags.hypotheses else None,
        config=flags.file_settings,
        on_scores=None if is_comparison else print_scores,
        **{name: getattr(flags, name) for name in _ARGUMENTS},
    )
    for comparison in result.comparisons:
        if flags.json:
            print(*map(json_line, comparison.to_json()), sep="\n")
        else:
            _print_comparison(comparison, with_title=len(result.comparisons) > 1)
    if flags.robustness and not flags.json:
        _print_robustness(result.systems)


def _print_json(systems: Sequence[SystemScores]) -> None:
    for system in systems:
        print(json_line(system.to_json()), flush=True)


class _ScoreTable:
    """Prints a row for each checkpoint and test set, as soon as the checkpoint has been scored."""

    def __init__(self) -> None:
        self._titles: dict[str, str] = {}  # By the metric's name, padded to the width of its column.

    def print_rows(self, systems: Sequence[SystemScores]) -> None:
        """`systems` has the scores of one checkpoint on each test set."""
        if not self._titles:
            self._print_header(systems)
        for system in systems:
            cells = [f"{system.step or '-':>8}"]
            for name, title in self._titles.items():
                cells.append(f"{system.scores[name]:{METRICS[name].number_format}}".rjust(len(title)))
            if len(systems) > 1:
                cells.append(" " + "  ".join(filter(None, [system.direction, system.test])))
            print(*cells, flush=True)

    def _print_header(self, systems: Sequence[SystemScores]) -> None:
        self._titles = {name: f"{METRICS[name].title:>6}" for name in METRICS if name in systems[0].scores}
        for name in systems[0].signatures:
            for signature in dict.fromkeys(system.signatures[name] for system in systems):
                print(f"{METRICS[name].title}: {signature}")
        if systems[0].signatures:
            print()
        header = [f"{'step':>8}", *self._titles.values()]
        if len(systems) > 1:
            header.append(" test")
        print(*header)


def _print_comparison(comparison: Comparison, with_title: bool) -> None:
    if with_title:
        print(f"{comparison.test}:")
    for table in filter(None, (comparison.table(), comparison.seed_table())):
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        print(*("  ".join(map(str.ljust, row, widths)).rstrip() for row in table), "", sep="\n")
    for note in comparison.notes():
        print(note)


def _print_robustness(systems: Sequence[SystemScores]) -> None:
    """Prints a table for each test set, with a column for each system."""
    for test in dict.fromkeys(system.test for system in systems):
        columns = [(system.name, system.robustness) for system in systems if system.test == test]
        table = robustness.table(columns if len(columns) > 1 else [("Result", columns[0][1])])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        print(f"\nRobustness on {test} (BLEU without case):")
        for row in table:
            texts, numbers = map(str.ljust, row[:2], widths), map(str.rjust, row[2:-1], widths[2:])
            print("  ".join([*texts, *numbers, row[-1]]).rstrip())

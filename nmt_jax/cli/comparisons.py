"""How `evaluate` shows several systems side by side."""

import argparse
import logging
from collections.abc import Mapping, Sequence

from nmt_jax import pages
from nmt_jax.cli.output import json_line
from nmt_jax.errors import UserError
from nmt_jax.evaluation.comparison import Comparison, System
from nmt_jax.evaluation.evaluator import Evaluator
from nmt_jax.io import writing
from nmt_jax.parallel import hosts

log = logging.getLogger(__name__)


def show(flags: argparse.Namespace, systems: Sequence[System], evaluations: Mapping[str, Evaluator]) -> None:
    each = {test: Comparison(own, [one for one in systems if one.test == test]) for test, own in evaluations.items()}
    for test, comparison in each.items():
        if flags.json:
            print(*map(json_line, comparison.rows), sep="\n")
            continue
        table = comparison.table()
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        rows = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in table)
        print(*[f"{test}:"] * (len(each) > 1), *rows, "", *comparison.notes(), sep="\n")
    if flags.report:
        if not all(own.translates for own in evaluations.values()):
            raise UserError("--report shows translations, and this is another task. Leave it out.")
        page = pages.render("comparison", title="Evaluation", tests=[own.page() for own in each.values()])
        hosts.from_primary(lambda: writing.write_packed(flags.report, page))
        log.info("Wrote %s.", flags.report)

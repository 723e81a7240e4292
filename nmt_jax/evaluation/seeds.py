"""Groups the runs of a comparison that differ only in their seed, and compares the groups."""

import collections
import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from nmt_jax.checkpoints.workdir import Workdir
from nmt_jax.config.keys import Settings
from nmt_jax.config.schema import KEYS


class SeedGroup(NamedTuple):
    """Runs of one config."""

    members: list[int]  # Their indices among the systems.
    scores: dict[str, list[float]]  # Theirs, by the metric's name.

    def mean_and_deviation(self, metric: str) -> tuple[float, float | None]:
        """The deviation is that of a sample, so a single run has none."""
        scores = self.scores[metric]
        return statistics.fmean(scores), statistics.stdev(scores) if scores[1:] else None

    def p_value(self, metric: str, baseline: "SeedGroup") -> float | None:
        """Returns that of Welch's t-test, or None if a group has one run, or no score varies."""
        deviations = [group.mean_and_deviation(metric)[1] for group in (self, baseline)]
        if None in deviations or not any(deviations):
            return None
        from scipy import stats  # It is slow to import.

        return float(stats.ttest_ind(self.scores[metric], baseline.scores[metric], equal_var=False).pvalue)


def group_by_seed(settings: Sequence[Settings], scores: Sequence[Mapping[str, float]]) -> list[SeedGroup]:
    """Returns the groups of some systems, or none unless two differ only in their seed."""
    groups: dict[object, list[int]] = collections.defaultdict(list)
    for index, own in enumerate(settings):
        group = _without_chance(own) if "seed" in own else index
        # A seed comes twice among the checkpoints of one run, which are no independent samples.
        is_repeat = any(settings[member]["seed"] == own["seed"] for member in groups.get(group, ()))
        groups[index if is_repeat else group].append(index)
    if len(groups) == len(settings):
        return []
    metrics = [name for name in scores[0] if all(name in own for own in scores)]
    return [
        SeedGroup(members, {name: [scores[index][name] for index in members] for name in metrics})
        for members in groups.values()
    ]


def _without_chance(settings: Settings) -> str:
    """Leaves out the seed, and what a run works out by the clock or names by chance."""
    ignored = {"seed", *(name for name in settings if KEYS[name].planned)}
    if settings.get("train.minutes") or settings.get("train.epochs"):
        ignored.add("train.steps")

    def stable(value: Any) -> Any:
        if isinstance(value, tuple):
            return [stable(item) for item in value]
        return "stages" if isinstance(value, str) and Workdir.is_stage_file(value) else value

    return repr([(name, stable(value)) for name, value in sorted(settings.items()) if name not in ignored])

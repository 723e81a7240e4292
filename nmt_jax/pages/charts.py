"""The geometry of charts, which `templates/parts.html` draws. Both axes run from 0 to 1."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

_MAX_POINTS = 300
_MAX_X_LABELS = 8
_HISTOGRAM_BINS = 24
Points = Sequence[tuple[float, float]]
Ticks = list[tuple[float, str]]  # The position and the label of each.


class Chart(NamedTuple):
    """A line chart or a bar chart, with its points scaled to the axes."""

    title: str
    unit: str  # Of the horizontal axis.
    series: dict[str, Points]
    x_ticks: Ticks
    y_ticks: Ticks
    bar_width: float = 0.0  # 0 for lines.


def lines(title: str, unit: str, series: Mapping[str, Points], from_zero: bool = True) -> Chart | None:
    """Returns a chart with a line for each series, or None if there are no points."""
    if not (series := {name: _downsample(points) for name, points in series.items() if points}):
        return None
    xs, ys = zip(*(point for points in series.values() for point in points), strict=True)
    x_ticks = _round_ticks(0, max(xs), min_step=1)
    y_ticks = _round_ticks(min(0, *ys) if from_zero else min(ys), max(ys))
    scaled: dict[str, Points] = {
        name: [(_scale(x, x_ticks), _scale(y, y_ticks)) for x, y in points] for name, points in series.items()
    }
    return Chart(title, unit, scaled, _label(x_ticks), _label(y_ticks))


def bars(title: str, unit: str, labels: Sequence[str], series: Mapping[str, Sequence[float]]) -> Chart:
    """Returns a chart that has a group for each label, with a bar for each series."""
    y_ticks = _round_ticks(0, max(max(values) for values in series.values()))
    bar_width = 0.8 / len(labels) / len(series)
    scaled: dict[str, Points] = {}
    for number, (name, values) in enumerate(series.items()):
        scaled[name] = [
            ((group + 0.1) / len(labels) + number * bar_width, _scale(value, y_ticks))
            for group, value in enumerate(values)
        ]
    x_ticks = [((group + 0.5) / len(labels), label) for group, label in enumerate(labels)]
    return Chart(title, unit, scaled, x_ticks[:: math.ceil(len(labels) / _MAX_X_LABELS)], _label(y_ticks), bar_width)


def histogram(title: str, unit: str, series: Mapping[str, np.ndarray]) -> Chart:
    """Returns a bar chart of the distribution of each series of positive integers."""
    largest = max(int(values.max()) for values in series.values())
    bin_size = math.ceil(largest / _HISTOGRAM_BINS)
    counts = {
        name: np.bincount((values - 1) // bin_size, minlength=math.ceil(largest / bin_size)).tolist()
        for name, values in series.items()
    }
    return bars(title, unit, [str(end) for end in range(bin_size, largest + bin_size, bin_size)], counts)


def _downsample(points: Points) -> Points:
    if len(points) <= _MAX_POINTS:
        return points
    return [tuple(window.mean(axis=0)) for window in np.array_split(np.array(points), _MAX_POINTS)]


def _round_ticks(low: float, high: float, min_step: float = 0) -> list[float]:
    """Returns about five multiples of a round step, which cover `low` to `high`."""
    rough_step = max(((high - low) or abs(high) or 1) / 5, min_step)
    power = 10.0 ** math.floor(math.log10(rough_step))
    step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough_step)
    first = math.floor(low / step)
    return [step * count for count in range(first, max(first + 1, math.ceil(high / step)) + 1)]


def _scale(value: float, ticks: Sequence[float]) -> float:
    return (value - ticks[0]) / (ticks[-1] - ticks[0])


def _label(ticks: Sequence[float]) -> Ticks:
    return [(_scale(tick, ticks), f"{tick:,.0f}" if abs(tick) >= 1000 else f"{tick:.4g}") for tick in ticks]

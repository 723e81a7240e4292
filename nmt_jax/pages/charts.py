"""The geometry of charts, which `templates/parts.html` draws. Both axes run from 0 to 1."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

_MOST_POINTS = 300
Points = Sequence[tuple[float, float]]


class Chart(NamedTuple):
    title: str
    unit: str  # Of the horizontal axis.
    series: dict[str, Points]
    across: list[tuple[float, str]]  # The place and label of each tick.
    up: list[tuple[float, str]]
    bar_width: float = 0.0  # 0 for lines.


def lines(title: str, unit: str, series: Mapping[str, Points], from_zero: bool = True) -> Chart | None:
    if not (series := {name: _thinned(own) for name, own in series.items() if own}):
        return None
    xs, ys = zip(*(point for own in series.values() for point in own), strict=True)
    across, up = _ticks(0, max(xs), whole=True), _ticks(min(0, *ys) if from_zero else min(ys), max(ys))
    placed = {name: [(_share(x, across), _share(y, up)) for x, y in own] for name, own in series.items()}
    return Chart(title, unit, dict(placed), _labelled(across), _labelled(up))


def bars(title: str, unit: str, labels: Sequence[str], series: Mapping[str, Sequence[float]]) -> Chart:
    """A group for each label, with a bar for each series."""
    up, width = _ticks(0, max(max(own) for own in series.values())), 0.8 / len(labels) / len(series)
    placed: dict[str, Points] = {
        name: [((at + 0.1) / len(labels) + number * width, _share(value, up)) for at, value in enumerate(own)]
        for number, (name, own) in enumerate(series.items())
    }
    across = [((at + 0.5) / len(labels), label) for at, label in enumerate(labels)]
    return Chart(title, unit, placed, across[:: math.ceil(len(labels) / 8)], _labelled(up), width)


def histogram(title: str, unit: str, series: Mapping[str, np.ndarray]) -> Chart:
    longest = max(int(own.max()) for own in series.values())
    size = math.ceil(longest / 24)
    counts = {
        name: np.bincount((own - 1) // size, minlength=math.ceil(longest / size)).tolist()
        for name, own in series.items()
    }
    return bars(title, unit, [str(end) for end in range(size, longest + size, size)], counts)


def _thinned(points: Points) -> Points:
    if len(points) <= _MOST_POINTS:
        return points
    return [tuple(part.mean(axis=0)) for part in np.array_split(np.array(points), _MOST_POINTS)]


def _ticks(low: float, high: float, whole: bool = False) -> list[float]:
    rough = max(((high - low) or abs(high) or 1) / 5, whole)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(size * power for size in (1, 2, 5, 10) if size * power >= rough)
    first = math.floor(low / step)
    return [step * count for count in range(first, max(first + 1, math.ceil(high / step)) + 1)]


def _share(value: float, ticks: Sequence[float]) -> float:
    return (value - ticks[0]) / (ticks[-1] - ticks[0])


def _labelled(ticks: Sequence[float]) -> list[tuple[float, str]]:
    return [(_share(tick, ticks), f"{tick:,.0f}" if abs(tick) >= 1000 else f"{tick:.4g}") for tick in ticks]

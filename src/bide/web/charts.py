"""Bar charts, laid out in percent of their size from the top left."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

_MOST_TICKS = 6


class Part(NamedTuple):
    amount: float
    colour: int | str
    title: str


class Bar(NamedTuple):
    x: str
    y: str
    width: str
    height: str
    colour: int | str
    title: str


class Chart(NamedTuple):
    bars: list[Bar]
    levels: list[tuple[float, str]]
    ticks: list[tuple[float, str]]


def stacked(
    stacks: Sequence[Sequence[Part]],
    labels: Sequence[str],
    show: Callable[[float], str],
    *,
    least: float,
    levels: int = 4,
    ticks: int = _MOST_TICKS,
) -> Chart:
    """Each stack is one bar, under its label. The scale reaches at least `least`."""
    top = _round_up(max([least, *(sum(part.amount for part in stack) for stack in stacks)]))
    slot, bars = 100 / len(stacks), list[Bar]()
    width = f"{0.72 * slot:.3f}"
    for number, stack in enumerate(stacks):
        y = 100.0
        for part in (part for part in stack if part.amount):
            height = 100 * part.amount / top
            y -= height
            bars.append(
                Bar(f"{(number + 0.14) * slot:.2f}", f"{y:.2f}", width, f"{height:.3f}", part.colour, part.title)
            )
    every = math.ceil(len(stacks) / ticks)
    return Chart(
        bars,
        [(100 - 100 * step / levels, show(top * step / levels)) for step in range(levels + 1)],
        [((number + 0.5) * slot, label) for number, label in enumerate(labels) if number % every == every // 2],
    )


def _round_up(highest: float) -> float:
    """To a number whose halves and quarters are round too."""
    power = 10.0 ** math.floor(math.log10(highest))
    return next(power * factor for factor in (1, 1.2, 1.6, 2, 4, 6, 8, 10) if power * factor >= highest)

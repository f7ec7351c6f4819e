"""A workflow's steps, placed in columns from left to right."""

from collections import defaultdict
from graphlib import TopologicalSorter
from statistics import fmean
from typing import NamedTuple

import bide

_WIDTH, _HEIGHT, _ACROSS, _DOWN, _MARGIN = 184, 56, 56, 20, 4


class Node(NamedTuple):
    name: str
    after: tuple[str, ...]
    state: str
    note: str
    job: str
    run: int | None = None


class Drawing(NamedTuple):
    width: int
    height: int
    nodes: list[tuple[int, int, Node]]
    edges: list[str]
    box: tuple[int, int] = (_WIDTH, _HEIGHT)


def of_definition(steps: tuple[bide.Step, ...]) -> Drawing:
    return _draw([Node(step.name, step.after, "ahead", _plan(step), step.call.job) for step in steps])


def of_run(steps: list[bide.StepInfo]) -> Drawing:
    return _draw([Node(s.name, s.after, *_standing(s), s.job, s.run.id if s.run else None) for s in steps])


def _plan(step: bide.Step) -> str:
    notes = (
        step.each and "for each item",
        step.event and f"on {step.event}",
        step.delay and f"after {step.delay}",
        step.compensate and "can be undone",
    )
    return ", ".join(str(note) for note in notes if note) or "runs once"


def _standing(step: bide.StepInfo) -> tuple[str, str]:
    if step.awaits and step.state == "running":
        return "waiting", f"awaits {step.awaits}"
    if step.run and step.run.interrupted:
        return "interrupted", "interrupted"
    state = str(step.run.state if step.run and step.state == "running" else step.state)
    if step.total > 1 and step.failed:
        return state, f"{step.failed:,} of {step.total:,} failed"
    items = f", {step.total - step.open:,} of {step.total:,}" if step.total > 1 else ""
    return state, state.replace("_", " ") + items


def _draw(nodes: list[Node]) -> Drawing:
    depths: dict[str, int] = {}
    after = {node.name: node.after for node in nodes}
    for name in TopologicalSorter(after).static_order():
        depths[name] = max((depths[earlier] + 1 for earlier in after[name]), default=0)
    columns = defaultdict[int, list[Node]](list)
    for node in nodes:
        columns[depths[node.name]].append(node)
    tallest, places = max(map(len, columns.values())), dict[str, tuple[int, int]]()
    for depth, column in sorted(columns.items()):
        # In this order fewer edges cross.
        column.sort(key=lambda node: fmean([places[name][1] for name in node.after] or [0]))
        for row, node in enumerate(column):
            top = (2 * row + tallest - len(column)) * (_HEIGHT + _DOWN) // 2
            places[node.name] = _MARGIN + depth * (_WIDTH + _ACROSS), _MARGIN + top
    return Drawing(
        len(columns) * (_WIDTH + _ACROSS) - _ACROSS + 2 * _MARGIN,
        tallest * (_HEIGHT + _DOWN) - _DOWN + 2 * _MARGIN,
        [(*places[node.name], node) for node in nodes],
        [_edge(places[name], places[node.name]) for node in nodes for name in node.after],
    )


def _edge(source: tuple[int, int], target: tuple[int, int]) -> str:
    """It stays level with its source until the last gap, where it bends."""
    start, end, middle = source[1] + _HEIGHT // 2, target[1] + _HEIGHT // 2, target[0] - _ACROSS // 2
    return f"M{source[0] + _WIDTH} {start}H{target[0] - _ACROSS}C{middle} {start} {middle} {end} {target[0] - 2} {end}"

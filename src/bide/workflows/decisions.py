"""What a workflow does next, given where its steps stand. Pure."""

from collections.abc import Mapping

from bide.model.graphs import Graph, Step
from bide.store.flows import StepRow

Steps = Mapping[str, StepRow]
BUSY = ("running", "compensating")


def startable(graph: Graph, steps: Steps) -> list[Step]:
    return [
        step
        for step in graph.steps
        if steps[step.name].state == "ahead" and all(steps[name].state == "done" for name in step.after)
    ]


def is_busy(steps: Steps) -> bool:
    return any(row.state in BUSY for row in steps.values())


def is_complete(steps: Steps) -> bool:
    return all(row.state == "done" for row in steps.values())


def to_compensate(graph: Graph, steps: Steps) -> Step | None:
    """The latest to have ended of those that declared how. A step that failed may have items that did not."""
    ended = (row for row in steps.values() if row.state in ("done", "failed") and graph[row.name].compensate)
    latest = max((row for row in ended if row.position), key=lambda row: row.position, default=None)
    return graph[latest.name] if latest else None


def may_retry(steps: Steps) -> bool:
    """From its failed step if nothing has been compensated, or from a compensation that failed."""
    states = {row.state for row in steps.values()}
    return "compensation_failed" in states or "compensated" not in states


def last_steps(graph: Graph) -> list[Step]:
    followed = {name for step in graph.steps for name in step.after}
    return [step for step in graph.steps if step.name not in followed]

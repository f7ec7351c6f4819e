"""Where a workflow stands, for people."""

from bide.model.errors import NotFound
from bide.model.states import State
from bide.model.views import RunInfo, StepInfo
from bide.store import flows, history
from bide.store.base import Connection
from bide.workflows.decisions import BUSY

_TROUBLED = (*BUSY, "failed", "compensation_failed")


def steps_of(db: Connection, id: int) -> list[StepInfo]:
    flow, rows = flows.find(db, id), flows.steps(db, id)
    return [
        StepInfo(
            step.name,
            step.call.job,
            step.after,
            row.state,
            row.total,
            row.open,
            run=_telling_run(db, id, step.name) if row.state in _TROUBLED else None,
            awaits=None if row.heard or row.state not in ("ahead", "running") else step.event,
            compensation=step.compensate.job if step.compensate else None,
            failed=flows.count_failed(db, id, step.name) if row.state not in ("ahead", "done") else 0,
        )
        for step in (flow.graph.steps if flow else ())
        for row in [rows[step.name]]
    ]


def _telling_run(db: Connection, flow: int, step: str) -> RunInfo | None:
    runs = [item.run for state in _TROUBLED for item in flows.items_in(db, flow, step, state, 20)]
    try:
        infos = [history.run(db, run) for run in runs]
    except NotFound:
        return None
    return min(infos, key=lambda info: (info.state is not State.UNKNOWN, info.state is State.CANCELLED), default=None)


def describe(step: StepInfo) -> str:
    run = step.run
    doing = "is being compensated" if step.state == "compensating" else "is running"
    if step.awaits:
        doing = f"waits for the event {step.awaits}"
    elif run and run.state is State.UNKNOWN:
        doing = f"is unknown (run {run.id})"
    elif run and run.state is not State.RUNNING:
        doing = f"{'has a compensation that ' * (step.state == 'compensating')}is {run.state.replace('_', ' ')}"
    left = f", with {step.open:,} of {step.total:,} items left" if step.total > 1 else ""
    failed = f", and {step.failed:,} failed" if step.total > 1 and step.failed else ""
    return f"step {step.name} {doing}{left}{failed}"


def stage(steps: list[StepInfo]) -> str:
    done = sum(step.state == "done" for step in steps)
    busy = [describe(step) for step in steps if step.state in BUSY]
    return "; ".join([f"{done} of {len(steps)} steps done", *busy[:3]])

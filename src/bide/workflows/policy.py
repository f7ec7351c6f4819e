"""Moving workflows on, in the same transaction that ends each step's run."""

import logging
from collections import Counter

import msgspec

from bide.engine import completion, triggers
from bide.engine.work import Work
from bide.model.errors import BideError, InvalidInput, gist
from bide.model.graphs import MAX_JOINED, Step
from bide.model.states import State
from bide.model.units import format_size
from bide.model.work import RESULT_NOT_KEPT, Attempt
from bide.store import flows, pending
from bide.store.base import as_json
from bide.store.flows import Flow, Item
from bide.store.pending import RunRef
from bide.workflows import decisions
from bide.workflows.step_runs import enqueue, values_of

_LOST = "lost"  # not JSON. The item is done, and can be compensated, but nothing can follow it


class Conductor:
    def begin(self, work: Work, run: RunRef) -> None:
        """For the first time, or again after a retry."""
        db, graph = work.db, work.job(run.job_id).spec.graph
        if graph and flows.find(db, run.id) is None:  # it was enqueued while this name was a plain job's
            try:
                flows.add(db, run.id, graph, run.payload or "{}")
            except InvalidInput as error:
                completion.close_pending(work, run, State.FAILED, str(error))
                return
        flow = _flow(work, run.id)
        pending.set_going(db, run.id, work.now)
        steps = flows.steps(db, flow.id)
        if stuck := [name for name, row in steps.items() if row.state == "compensation_failed"]:
            self._compensate(work, flow, flow.graph[stuck[0]])
        else:
            flows.set_phase(db, flow.id, "forward", None)
            for name in [name for name, row in steps.items() if row.state == "failed"]:
                flows.change_step(db, flow.id, name, state="ahead", position=0)
        self._advance(work, flow.id)

    def may_retry(self, work: Work, run: RunRef) -> bool:
        return decisions.may_retry(flows.steps(work.db, run.id))

    def cancel(self, work: Work, run: RunRef) -> None:
        self._turn_back(work, _flow(work, run.id), State.CANCELLED, None)
        self._advance(work, run.id)

    def supply_results(self, work: Work, attempts: list[Attempt]) -> None:
        """Each sees the steps that it comes after, but not the list that it has one item of."""
        known: dict[tuple[int, str], tuple[dict[str, msgspec.Raw], str, bool]] = {}
        for attempt in attempts:
            if attempt.step is None or attempt.parent is None:
                continue
            place = flow, name = attempt.parent, attempt.step
            if place not in known:
                step = _flow(work, flow).graph[name]
                before = {other: _raw(flows.result(work.db, flow, other)) for other in step.after if other != step.over}
                known[place] = before, as_json(before), flows.state_of(work.db, *place) == "compensating"
            before, attempt.results, compensating = known[place]
            if compensating and (item := flows.item(work.db, flow, name, attempt.item or 0)):
                attempt.results = as_json(before | {name: _raw(None if item.result == _LOST else item.result)})

    def step_ended(self, work: Work, run: RunRef, state: State, result: str | None, error: str | None) -> None:
        db, name, number = work.db, run.step or "", run.item or 0
        db.exclusive()
        item = flows.item(db, run.parent or 0, name, number)
        if item is None or item.run != run.id or item.state not in decisions.BUSY:
            return
        flow, forward = _flow(work, run.parent), item.state == "running"
        succeeded = state is State.SUCCEEDED
        if succeeded and result is None and error and error.startswith(RESULT_NOT_KEPT):
            result = _LOST
        ending = ("done", "failed") if forward else ("compensated", "compensation_failed")
        flows.end_item(db, flow.id, name, number, ending[not succeeded], result if forward else None)
        left, size = flows.count_item(db, flow.id, name, len(result or "") if forward else 0)
        if left == 0:
            self._close_step(work, flow, flow.graph[name], forward)
        if forward and (problem := _problem(name, state, result, error, size)):
            self._turn_back(work, flow, State.FAILED, problem)
        if left == 0:
            self._advance(work, flow.id)

    def _close_step(self, work: Work, flow: Flow, step: Step, forward: bool) -> None:
        db, items = work.db, flows.items(work.db, flow.id, step.name)
        if not forward:
            failed = any(item.state == "compensation_failed" for item in items)
            flows.change_step(db, flow.id, step.name, state="compensation_failed" if failed else "compensated")
            return
        results = [item.result or "null" for item in items]
        joined = f"[{','.join(results)}]" if step.each else results[0]
        whole = (
            all(item.state == "done" and item.result != _LOST for item in items)
            and len(joined) <= MAX_JOINED + 5 * len(items) + 2
        )
        position = 1 + max(row.position for row in flows.steps(db, flow.id).values())
        flows.change_step(
            *(db, flow.id, step.name),
            state="done" if whole else "failed",
            result=joined if whole else None,
            position=position if any(item.state == "done" for item in items) else 0,
        )

    def _turn_back(self, work: Work, flow: Flow, ending: State, error: str | None) -> None:
        """What is running may have its effect, so it finishes and is compensated. What waits is cancelled."""
        if _flow(work, flow.id).phase != "forward":
            return
        flows.set_phase(work.db, flow.id, ending.value, error)
        self._cancel_waiting(work, flow)

    def step_put_off(self, work: Work, flow: int) -> None:
        work.db.exclusive()
        if (found := flows.find(work.db, flow)) and found.phase != "forward":
            self._cancel_waiting(work, found)

    def _cancel_waiting(self, work: Work, flow: Flow) -> None:
        cancelled = flows.cancel_waiting(work.db, flow.id, work.now, "its workflow will not go on")
        for name, count in Counter(step for _, _, step in cancelled).items():
            if flows.count_item(work.db, flow.id, name, 0, count)[0] == 0:
                self._close_step(work, flow, flow.graph[name], forward=True)
        for run, job, _ in cancelled:
            if work.job(job).spec.extension:
                work.grants.run_ended(work, work.job(job), run)
        self._advance(work, flow.id)

    def _advance(self, work: Work, id: int) -> None:
        db = work.db
        db.notify_others()
        while (run := pending.find(db, id)) and run.state is State.RUNNING:
            flow, steps = _flow(work, id), flows.steps(db, id)
            if flow.phase == "forward" and (ready := decisions.startable(flow.graph, steps)):
                self._start(work, flow, run, ready[0], bool(steps[ready[0].name].heard))
            elif decisions.is_busy(steps):
                return
            elif flow.phase == "forward" and decisions.is_complete(steps):
                self._end(work, flow, run, State.SUCCEEDED, None)
            elif stuck := [name for name, row in steps.items() if row.state == "compensation_failed"]:
                after = flow.error or "it was cancelled"
                self._end(work, flow, run, State.FAILED, f"the compensation of step {stuck[0]!r} failed, after {after}")
                pending.set_attention(db, id, True)
            elif step := decisions.to_compensate(flow.graph, steps):
                self._compensate(work, flow, step)
            else:
                self._end(work, flow, run, State.CANCELLED if flow.phase == "cancelled" else State.FAILED, flow.error)

    def _start(self, work: Work, flow: Flow, run: RunRef, step: Step, heard: bool) -> None:
        db = work.db
        try:
            with db.savepoint():
                before = flows.items(db, flow.id, step.name)
                items = before or [
                    Item(step.name, n, 0, "", value, None) for n, value in enumerate(values_of(work, flow, step))
                ]
                todo = [item for item in items if item.state != "done"]
                enqueue(work, flow, run, step, step.call, todo, "running", waits=step.event is not None and not heard)
                flows.change_step(db, flow.id, step.name, state="running", total=len(items), open=len(todo))
        except BideError as error:
            flows.change_step(db, flow.id, step.name, state="failed")
            self._turn_back(work, flow, State.FAILED, f"step {step.name!r} could not start: {error}")
            return
        if not todo:
            self._close_step(work, flow, step, forward=True)
            if flows.state_of(db, flow.id, step.name) == "failed":
                self._turn_back(work, flow, State.FAILED, _too_large(step.name))

    def _compensate(self, work: Work, flow: Flow, step: Step) -> None:
        db, run = work.db, pending.find(work.db, flow.id)
        assert run is not None
        assert step.compensate is not None
        todo = [item for item in flows.items(db, flow.id, step.name) if item.state in ("done", "compensation_failed")]
        try:
            with db.savepoint():
                enqueue(work, flow, run, step, step.compensate, todo, "compensating", waits=False)
        except BideError:  # its job is gone
            flows.change_step(db, flow.id, step.name, state="compensation_failed")
        else:
            flows.change_step(db, flow.id, step.name, state="compensating" if todo else "compensated", open=len(todo))

    def _end(self, work: Work, flow: Flow, run: RunRef, state: State, error: str | None) -> None:
        db, job = work.db, work.job(run.job_id)
        if state is State.SUCCEEDED:
            last = {
                step.name: msgspec.Raw(flows.result(db, flow.id, step.name).encode())
                for step in decisions.last_steps(flow.graph)
            }
            pending.set_result(db, run.id, as_json(last))
        if state is State.SUCCEEDED or job.spec.extension:
            flows.forget_data(db, flow.id)
        completion.close_pending(work, run, state, error)
        message = f"{job.spec.name}: run {run.id} {state}{f': {error}' if error else ''}"
        discreet = message.replace(error, gist(error, None)) if error else message
        work.log(logging.WARNING if state is State.FAILED else logging.INFO, "%s", discreet)
        if state is State.FAILED:
            triggers.raise_alert(work, "failed", job, message, run.id)


def _flow(work: Work, id: int | None) -> Flow:
    flow = flows.find(work.db, id)
    assert flow is not None
    return flow


def _raw(text: str | None) -> msgspec.Raw:
    return msgspec.Raw((text or "null").encode())


def _too_large(step: str) -> str:
    return f"the results of step {step!r} are over their budget of {format_size(MAX_JOINED)}"


def _problem(step: str, state: State, result: str | None, error: str | None, size: int) -> str | None:
    if state is not State.SUCCEEDED:
        return f"step {step!r} {'was cancelled' if state is State.CANCELLED else state}{f': {error}' if error else ''}"
    if result == _LOST:
        return f"step {step!r} succeeded, but {error}"
    return _too_large(step) if size > MAX_JOINED else None

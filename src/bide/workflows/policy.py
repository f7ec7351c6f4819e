"""Moving workflows on, in the same transaction that ends each step's run."""

import logging
from collections import Counter
from collections.abc import Collection, Iterable, Sequence

import msgspec

from bide.engine import alerts, completion
from bide.engine.policies.limits import count_starts
from bide.engine.policy import Policy
from bide.engine.work import BATCH, Work
from bide.model.errors import BideError, InvalidInput, gist
from bide.model.graphs import MAX_JOINED, Graph, Step
from bide.model.records import JobRecord, Lane
from bide.model.spec import JobSpec
from bide.model.states import PENDING, State
from bide.model.units import format_size
from bide.model.work import RESULT_NOT_KEPT, Attempt, NewRun
from bide.store import claims, flows, pending
from bide.store.base import Connection, as_json
from bide.store.flows import Flow, Item
from bide.store.meta import CANCEL
from bide.store.pending import RunRef
from bide.workflows import decisions, events
from bide.workflows.step_runs import enqueue, values_of

_LOST = "lost"
"""In place of a result that was not kept. The item is done and can be compensated, but nothing can follow it."""
_MOST_BEGUN = 100
_MOST_STEPS_SEEN = 10 * BATCH
_MOST_GRAPHS_KEPT = 256


class WorkflowPolicy(Policy):
    """A workflow is a run that no owner holds and that takes no slot. Its steps are ordinary runs."""

    def __init__(self) -> None:
        self._graphs: dict[int, Graph] = {}

    def on_admitted(self, db: Connection, spec: JobSpec, ids: Sequence[int], runs: Sequence[NewRun]) -> None:
        """From this moment a workflow has its graph for good, and hears the events that its steps will wait for."""
        if graph := spec.graph:
            for id, run in zip(ids, runs, strict=True):
                flows.add(db, id, graph, run.payload)

    def on_event(self, db: Connection, name: str, scope: str | None) -> int:
        return events.deliver(db, name, scope)

    def runs_within(self, db: Connection, runs: Collection[int]) -> Iterable[int]:
        steps = flows.open_runs(db, runs, _MOST_STEPS_SEEN)
        if len(steps) == _MOST_STEPS_SEEN:  # Those may all be held, while runs of another kind are not.
            steps += (run for flow in runs for run in flows.open_runs_of_each_kind(db, flow))
        return steps

    def claim(self, work: Work, job: JobRecord, lane: Lane) -> list[Attempt] | None:
        """Its first steps become ready, and the engine's next step claims them."""
        if job.spec.graph is None:
            return None
        work.db.exclusive()
        ready = claims.first_ready(work.db, lane, 1 if work.catalog.is_limited(job.spec) else _MOST_BEGUN)
        if not ready:
            work.look_again_soon()
        for id in ready:
            count_starts(work, job.spec)
            if run := pending.find(work.db, id):
                self._begin(work, run)
            work.again = True
        return []

    def watches(self, job: JobRecord, attempts: Sequence[Attempt]) -> bool:
        for attempt in attempts:  # noqa: SIM110 - A generator would cost each batch more than the loop does.
            if attempt.step is not None:
                return True
        return False

    def on_request(self, work: Work, run: RunRef, kind: str) -> bool:
        if kind == CANCEL:
            in_flight = run.state is State.RUNNING and flows.is_in_flight(work.db, run.id)
            if in_flight:
                self._cancel(work, run)
            return in_flight
        if run.step:  # Once a step has ended, its workflow has gone on from there.
            return run.state not in (*PENDING, State.UNKNOWN)
        is_workflow = work.job(run.job_id).spec.graph is not None
        return kind == "retry" and is_workflow and not decisions.may_retry(flows.steps(work.db, run.id))

    def on_removal(self, work: Work, job: JobRecord) -> bool:
        if job.removal != "cancel" or job.spec.graph is None:
            return True
        running = pending.in_state(work.db, job.id, State.RUNNING, BATCH)
        for run in running:
            self.on_request(work, pending.find(work.db, run.id) or run, CANCEL)
        return len(running) < BATCH

    def _flow(self, work: Work, id: int | None) -> Flow:
        """Only workflows that have begun are asked for, and their graphs no longer change."""
        flow = flows.find(work.db, id, self._graphs.get(id or 0))
        assert flow is not None
        if len(self._graphs) >= _MOST_GRAPHS_KEPT:
            self._graphs.clear()
        if not flow.unreadable:
            self._graphs[flow.id] = flow.graph
        return flow

    def _begin(self, work: Work, run: RunRef) -> None:
        """For the first time, or again after a retry."""
        db, graph = work.db, work.job(run.job_id).spec.graph
        if graph and flows.find(db, run.id) is None:  # It was enqueued while this name was a plain job's.
            try:
                flows.add(db, run.id, graph, run.payload or "{}")
            except InvalidInput as error:
                completion.close_pending(work, run, State.FAILED, str(error))
                return
        self._graphs.pop(run.id, None)
        flow = self._flow(work, run.id)
        pending.set_going(db, run.id, work.now)
        if flow.unreadable:
            self._advance(work, flow.id)
            return
        steps = flows.steps(db, flow.id)
        if stuck := [name for name, row in steps.items() if row.state == "compensation_failed"]:
            self._compensate(work, flow, flow.graph[stuck[0]])
        else:
            flows.set_phase(db, flow.id, "forward", None)
            for name in [name for name, row in steps.items() if row.state == "failed"]:
                flows.change_step(db, flow.id, name, state="ahead", position=0)
        self._advance(work, flow.id)

    def _cancel(self, work: Work, run: RunRef) -> None:
        self._turn_back(work, self._flow(work, run.id), State.CANCELLED, None)
        self._advance(work, run.id)

    def on_claim(self, work: Work, job: JobRecord, lane: Lane, attempts: list[Attempt]) -> None:
        """Each sees the steps that it comes after, but not the list that it has one item of."""
        known: dict[tuple[int, str], tuple[dict[str, msgspec.Raw], str, bool]] = {}
        for attempt in attempts:
            if attempt.step is None or attempt.parent is None:
                continue
            place = flow, name = attempt.parent, attempt.step
            if place not in known:
                step = self._flow(work, flow).graph[name]
                before = {other: _raw(flows.result(work.db, flow, other)) for other in step.after if other != step.over}
                known[place] = before, as_json(before), flows.state_of(work.db, *place) == "compensating"
            before, attempt.results, compensating = known[place]
            if compensating and (item := flows.item(work.db, flow, name, attempt.item or 0)):
                attempt.results = as_json(before | {name: _raw(None if item.result == _LOST else item.result)})

    def on_end(self, work: Work, run: RunRef, state: State, result: str | None, error: str | None) -> None:
        if run.step is None or state is State.UNKNOWN:
            return
        db, name, number = work.db, run.step or "", run.item or 0
        db.exclusive()
        item = flows.item(db, run.parent or 0, name, number)
        if item is None or item.run != run.id or item.state not in decisions.BUSY:
            return
        flow, forward = self._flow(work, run.parent), item.state == "running"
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
        if left == 0 and not (forward and self._start_followers(work, flow.id, name)):
            self._advance(work, flow.id)

    def _start_followers(self, work: Work, id: int, ended: str) -> bool:
        """The usual way on, which reads only the step's neighbours. Returns whether there is nothing more to do."""
        db, flow, run = work.db, self._flow(work, id), pending.find(work.db, id)
        db.notify_others()
        if flow.unreadable:
            return False
        for step in flow.graph.followers(ended):
            if run is None or run.state is not State.RUNNING or self._flow(work, id).phase != "forward":
                return False
            row = flows.step(db, id, step.name)
            if row.state == "ahead" and all(flows.state_of(db, id, name) == "done" for name in step.after):
                self._start(work, flow, run, step, bool(row.heard))
                if flows.state_of(db, id, step.name) != "running":  # It had no items, so its own followers are next.
                    return False
        return flows.has_busy_step(db, id)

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
        position = 1 + flows.last_position(db, flow.id)
        flows.change_step(
            db,
            flow.id,
            step.name,
            state="done" if whole else "failed",
            result=joined if whole else None,
            position=position if any(item.state == "done" for item in items) else 0,
        )

    def _turn_back(self, work: Work, flow: Flow, ending: State, error: str | None) -> None:
        """What is running may have its effect, so it finishes and is compensated. What waits is cancelled."""
        if self._flow(work, flow.id).phase != "forward":
            return
        flows.set_phase(work.db, flow.id, ending.value, error)
        self._cancel_waiting(work, flow)

    def on_wait(self, work: Work, job: JobRecord, attempt: Attempt) -> None:
        """A step's run should not wait again if its workflow has turned back."""
        if attempt.step is None:
            return
        work.db.exclusive()
        if (found := flows.find(work.db, attempt.parent)) and found.phase != "forward":
            self._cancel_waiting(work, found)

    def _cancel_waiting(self, work: Work, flow: Flow) -> None:
        cancelled = flows.cancel_waiting(work.db, flow.id, work.now, "its workflow will not go on")
        for name, count in Counter(step for _, _, step in cancelled).items():
            if flows.count_item(work.db, flow.id, name, 0, count)[0] == 0:
                self._close_step(work, flow, flow.graph[name], forward=True)
        for id, job, _ in cancelled:
            work.changed_jobs.add(job)
            if run := pending.find(work.db, id):
                for policy in work.policies[Policy.on_end]:
                    if policy is not self:
                        policy.on_end(work, run, State.CANCELLED, None, None)
        self._advance(work, flow.id)

    def _advance(self, work: Work, id: int) -> None:
        db = work.db
        db.notify_others()
        while (run := pending.find(db, id)) and run.state is State.RUNNING:
            flow, steps = self._flow(work, id), flows.steps(db, id)
            if flow.phase == "forward" and not flow.unreadable and (ready := decisions.startable(flow.graph, steps)):
                self._start(work, flow, run, ready[0], bool(steps[ready[0].name].heard))
            elif decisions.is_busy(steps):
                return
            elif flow.unreadable:  # Nothing is compensated, so a retry by a release that can read it goes on from here.
                self._end(work, flow, run, State.FAILED, f"its stored graph cannot be read: {flow.unreadable}")
                pending.set_attention(db, id, True)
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
        except BideError:  # Its job is gone.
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
            alerts.raise_alert(work, "failed", job, message, run.id)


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

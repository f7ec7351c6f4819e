"""Several real engines on one store, stepping in a seeded order, with partitions, queues, failures and crashes.

No owner is restarted once the faults stop, so work that an engine has lost sight of stays undone and is noticed.
"""

import json
import random
from collections import Counter, defaultdict
from contextlib import ExitStack

import pytest

import bide
from bide.engine.ports import Purpose
from bide.engine.step import Engine
from bide.model.errors import ErrorClass
from bide.model.work import Ended, Outcome
from bide.runtime.wiring import surroundings
from bide.store import meta
from bide.testing import Simulator
from bide.testing.world import SimFiles

RATE = bide.Rate(3, "10s")
PARTITIONS = {
    "send": bide.Partition("key", ordered=True, name="chat"),
    "edit": bide.Partition("key", ordered=True, name="chat"),
    "bill": bide.Partition("key", concurrency=2, rate=RATE),
    "plain": None,
}
SERVED = [{}, {"mail": 2}, {"mail": 1, "default": None}]


class Owner:
    """An engine, and the runner of its attempts, which end when the test says so."""

    def __init__(self, fleet, queues):
        self.fleet, self.queues, self.batches, self.began_at = fleet, queues, [], None
        runtime, self.stack = fleet.runtime, ExitStack()
        ownership = runtime.store.ownership()
        assert ownership.take()
        self.stack.callback(ownership.release)
        ownership.listen(lambda: None)
        around = surroundings(runtime, self, runtime.readings(), SimFiles(runtime.clock), ownership.presence)
        self.engine = Engine(runtime.store, around, runtime.limits, Purpose(queues=queues), lambda: None)

    def start(self, batch, report):
        self.batches.append((batch, report))
        self.fleet.check_start(self, batch)
        return self

    def end_one(self, ending):
        batch, report = self.batches.pop(self.fleet.chance.randrange(len(self.batches)))
        (attempt,) = batch.attempts
        error_class = ErrorClass.TRANSPORT if ending is bide.Ending.FAILED else None
        delay = 3000 if ending is bide.Ending.DEFERRED else None
        report(Ended(batch.slot, [Outcome(attempt.run, ending, error_class=error_class, delay=delay)], last=True))

    def crash(self):
        with self.fleet.runtime.store.write() as db:
            meta.set_lease(db, self.engine.lease.id or 0, 1)
        self.stack.close()

    def recall(self):
        """No run of these jobs is claimed ahead."""

    def stop(self):
        raise AssertionError("nothing here gives the engine cause to stop an attempt")


class Fleet:
    def __init__(self, app, seed):
        self.app, self.runtime, self.chance = app, app.internals.runtime, random.Random(seed)
        self.jobs = {
            name: app.job(name=name, partition=partition, retry=bide.Fixed("2s", attempts=2), timeout="30d")(
                lambda ctx, key: None
            )
            for name, partition in PARTITIONS.items()
        }
        self.runs, self.chats, self.bills = {}, defaultdict(list), defaultdict(list)
        self.owners = []
        self.owners += [Owner(self, queues) for queues in (SERVED if self.runtime.store.shared else SERVED[:1])]

    def check_start(self, owner, batch):
        (attempt,), name, now = batch.attempts, batch.spec.name, self.runtime.clock.wall()
        key, queue = self.runs[attempt.run]
        assert not owner.queues or queue in owner.queues, "an owner ran another's queue"
        in_queue = sum(self.runs[each.attempts[0].run][1] == queue for each, _ in owner.batches)
        assert in_queue <= (owner.queues.get(queue) or 100), "a queue passed its limit"
        going = Counter(
            (
                PARTITIONS[each.spec.name] and PARTITIONS[each.spec.name].ordered,
                json.loads(each.attempts[0].payload)["key"],
            )
            for other in self.owners
            for each, _ in other.batches
        )
        if name == "bill":
            self.bills[key].append(now)
            assert going[False, key] <= 2, "a partition passed its concurrency"
            assert sum(now - RATE.per < start for start in self.bills[key]) <= RATE.count, "a partition passed its rate"
        elif name != "plain":
            assert going[True, key] == 1, "an ordered partition overlapped"
            self.chats[key].append(attempt.run)
            assert self.chats[key] == sorted(self.chats[key]), "a run started before an earlier one had ended"

    def enqueue(self):
        pick = self.chance.choice
        job, key, queue = pick(list(self.jobs.values())), pick("abc"), pick(["default", "mail"])
        options = job.options(queue=queue, priority=pick(["normal", "core"]), delay=pick([None, None, "2s"]))
        self.runs |= {run.id: (key, queue) for run in options.enqueue_many([{"key": key}] * pick([1, 1, 4]))}

    def step_all(self):
        for owner in self.chance.sample(self.owners, len(self.owners)):
            while owner.engine.step().wait == 0:
                pass

    def pass_time(self):
        self.runtime.clock.now += 1000
        self.runtime.clock.waked += 1000

    def end_one(self, endings):
        if busy := [owner for owner in self.owners if owner.batches]:
            self.chance.choice(busy).end_one(self.chance.choice(endings))

    def crash_one(self):
        place = self.chance.randrange(len(self.owners))
        self.owners[place].crash()
        self.owners[place] = Owner(self, self.owners[place].queues)

    def resolve(self, verdicts):
        stuck = [run for state in ("failed", "unknown") for run in self.app.runs(state=state, limit=1000)]
        with self.runtime.store.write() as db:
            for run in (run for run in stuck if run.needs_attention):
                meta.add_request(db, self.chance.choice(verdicts), run.id)
        self.step_all()

    def live(self):
        endings = [*[bide.Ending.SUCCEEDED] * 4, bide.Ending.FAILED, bide.Ending.DEFERRED]
        actions = {
            self.enqueue: 5,
            lambda: self.end_one(endings): 12,
            lambda: self.chance.choice(self.owners).engine.step(): 12,
            self.pass_time: 3,
            self.crash_one: 0.4,
            lambda: self.resolve(["retry", "retry", "failed"]): 1,
        }
        for action in self.chance.choices(list(actions), list(actions.values()), k=300):
            action()
        for _ in range(300):
            self.resolve(["retry"])
            if not any(job.counts for job in self.app.status().jobs):
                return
            while any(owner.batches for owner in self.owners):
                self.end_one([bide.Ending.SUCCEEDED])
            self.pass_time()
        raise AssertionError(f"some work never finished: {[self.app.why(name).reasons for name in self.jobs]}")


@pytest.fixture
def live(store_url):
    def live(seed):
        app = bide.App("test", lease="1h")
        with Simulator(app, store=store_url):
            fleet = Fleet(app, seed)
            try:
                fleet.live()
            finally:
                for owner in fleet.owners:
                    owner.stack.close()
        return fleet

    return live


@pytest.mark.parametrize("seed", range(3))
def test_order_and_limits_hold_across_owners_and_all_work_finishes(live, seed):
    fleet = live(seed)
    assert (len(fleet.chats), len(fleet.bills)) == (3, 3)


def test_it_notices_an_engine_that_ignores_the_order(live, monkeypatch):
    monkeypatch.setattr("bide.store.partitions.first_open", lambda *_, **__: None)
    with pytest.raises(AssertionError, match="before an earlier one had ended"):
        live(0)

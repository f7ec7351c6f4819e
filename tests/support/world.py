"""A whole system at random: the real engine and store, under faults, with the promises checked after every step.

`python -m support.world STEPS [FIRST_SEED]`, from the tests' folder, runs seeds until that many steps are done.
"""

import json
import logging
import random
import sqlite3
import sys
import tempfile
from collections import Counter
from contextlib import closing, contextmanager, suppress
from datetime import timedelta
from pathlib import Path

import bide
from bide.execution.handler import Handler
from bide.model.states import ACTIVE, TRANSITIONS
from bide.testing import Simulator
from bide.testing.lockstep import Turn

MANIFEST = """
id = "ext"
version = "1"
[jobs.tick]
handler = "code:tick"
every = "20m"
idempotent = true
[jobs.plain]
handler = "code:plain"
"""
WATCHING = """
CREATE TABLE moves (source TEXT, target TEXT);
CREATE TRIGGER moved AFTER UPDATE OF state ON bide_runs WHEN old.state <> new.state
BEGIN INSERT INTO moves VALUES (old.state, new.state); END;
CREATE TABLE effects (key TEXT, job TEXT, run INTEGER, flow INTEGER);
"""
ORDERED = bide.Partition("key", ordered=True, on_failure="continue", name="ordered")
ABOUT_OTHER_RUNS = ("running", "delayed", "retry_scheduled", "failed", "last_failed", "unknown")
HARMLESS = ("healthy", "poisonous", "odd")
CONDITIONS = {bide.Mains: ("power", "mains"), bide.Online: ("online", True), bide.Idle: ("idle", True)}


def locked():
    error = sqlite3.OperationalError("database is locked")
    error.sqlite_errorcode = sqlite3.SQLITE_BUSY
    return error


class World(Simulator):
    def __init__(self, seed, folder):
        self.chance, self.seed, self.steps = random.Random(seed), seed, 0
        self.calm, self.broken, self.error_rate = False, [], 0
        self.accepted, self.unsettled, self.locked_runs = [], set(), set()
        self.extension = Path(folder, "extension")
        self.extension.mkdir()
        (self.extension / "bide-extension.toml").write_text(MANIFEST)
        (self.extension / "code.py").touch()
        app = bide.App("world", concurrency=self.chance.randint(2, 5), history="30000d")
        super().__init__(app, seed=seed, store=f"sqlite:///{folder}/world.db")
        self.db = sqlite3.connect(f"{folder}/world.db", isolation_level=None, check_same_thread=False)
        self.db.executescript(WATCHING)
        self._inject_errors(self._runtime.store)
        self.jobs = [self._random_job(f"job{number}") for number in range(self.chance.randint(2, 6))]
        self.flow = self._random_workflow()
        self.healthy = app.job(name="healthy", idempotent=True, essential=True, priority="security")(self._be_healthy)
        self.poisonous = app.job(name="poisonous", idempotent=True, isolation="process")(self._be_poisonous)
        self.template = app.job(name="template", template=True, idempotent=True)(self._be_healthy)
        app.policy.set_built_in(children=2, depth=2)
        self.install()

    # What there is to run.

    def _random_job(self, name, triggered=True):
        pick = self.chance.choice
        triggers = [bide.Every("10m", flex="2m"), bide.Cron("*/30 * * * *", tz="Europe/Berlin"), bide.Event("ping")]
        options = {
            "on": pick([None, None, *triggers]) if triggered else None,
            "when": [kind() for kind in CONDITIONS if self.chance.random() < 0.2],
            "idempotent": pick([True, False]),
            "retry": pick([None, bide.Fixed("30s"), bide.Exponential(attempts=4)]),
            "concurrency": pick([None, None, 1, 2]),
            "isolation": pick([None, "process"]),
            "priority": pick(["normal", "normal", "core", "background"]),
            "expires": pick([None, None, "2h"]) if triggered else None,
            "pool": pick([None, None, bide.Pool("pool", concurrency=2, rate=bide.Rate(20, "1m"))]),
            "breaker": pick([None, None, bide.Breaker("breaker")]),
            "queue": pick([None, "mail"]),
            "partition": pick([None, None, bide.Partition("key", concurrency=2), ORDERED]),
        }
        return self.app.job(name=name, timeout="2m", on_commit=self._record, **options)(self._work)

    def _random_workflow(self):
        flow, steps = self.app.workflow("flow"), []
        for number in range(4):
            undo = self._random_job(f"undo step{number}", triggered=False) if self.chance.random() < 0.7 else None
            after = [step for step in steps if self.chance.random() < 0.6]
            steps.append(flow.step(self._random_job(f"step{number}", triggered=False), after=after, compensate=undo))
        return flow

    def _be_healthy(self, ctx):
        """It has no effect, and gives no trouble."""

    def _be_poisonous(self, ctx, poison: bool = False):
        if poison:
            self.die()

    def _work(self, ctx, key: int = 0):
        spec = self._engine._catalog.named[ctx.job].spec
        self._check_start(ctx, spec)
        self.unsettled.add(ctx.key)
        act = (
            "finish"
            if self.calm
            else self.chance.choice([*["finish"] * 8, "slow", "slow", "fail", "defer", "hang", "die"])
        )
        if act in ("slow", "hang"):
            self.block(f"{self.chance.randint(1, 60)}s" if act == "slow" else "5m")
        if act == "die":
            self.die()
        if not ctx.state:
            if spec.extension and not self.calm and self.chance.random() < 0.1:
                self.app.extensions.set_interactive("ext", [])  # a new epoch, an instant before the commit
            ctx.state["done"] = True
            self._have_children(ctx, spec)
            ctx.commit(None if spec.extension else [ctx.key, ctx.job, ctx.run_id, ctx.attempt, ctx._attempt.parent])
            if spec.extension:
                self.must(ctx._attempt.epoch == self._grant()["epoch"], "an attempt committed under an old grant")
        if act == "fail":
            raise ConnectionError
        if act == "defer":
            raise bide.Defer("1m")

    def _have_children(self, ctx, spec):
        if spec.extension and ctx._attempt.depth < 2 and self.chance.random() < 0.5:
            ctx.enqueue(self.app.get("ext/plain"))
        elif not spec.extension and ctx._attempt.parent is None and self.chance.random() < 0.2:
            ctx.enqueue(self.jobs[0])

    def _record(self, sql, effect):
        key, job, run, attempt, parent = effect
        trouble = None if self.calm else self.chance.choice([*[None] * 12, "slow", "refused", "retry", "locked"])
        if trouble == "slow":
            self._clock.now += 1200
            self._clock.waked += 1200
        elif trouble == "locked":
            self.locked_runs.add(run)
        elif trouble:
            raise ValueError if trouble == "refused" else bide.Retry(after="10s")
        if run in self.locked_runs and not self.calm:
            raise locked()
        held = sql.execute("SELECT state, attempts FROM bide_runs WHERE id = ?", [run]).fetchone()
        self.must(held == ("running", attempt), "an attempt committed without holding its fencing token")
        self.must(
            not sql.execute("SELECT 1 FROM effects WHERE run = ?", [run]).fetchone(), "an effect was stored twice"
        )
        sql.execute("INSERT INTO effects VALUES (?, ?, ?, ?)", [key, job, run, parent])

    def _boot(self, purpose):
        """Extensions run here as scripted handlers that are slow to die, to leave room for races with the engine."""
        super()._boot(purpose)
        engine, runner = self._engine, self._engine._around.runner
        step, start, handler = engine.step, runner.start, Handler("extension", self._work, self._runtime)

        def checked_step():
            while True:
                with suppress(bide.StoreBusy):
                    result = step()
                    break
            self.steps += 1
            self._check_step()
            return result

        def start_anywhere(batch, report):
            if not batch.spec.extension:
                return start(batch, report)
            self._turns.append(turn := Turn(batch, handler, report, self._clock, in_worker=True))
            return turn

        engine.step, runner.start = checked_step, start_anywhere

    def _inject_errors(self, store):
        real = store.step

        @contextmanager
        def step(ahead=None):
            fault = self.chance.choice(["before", "after"]) if self.chance.random() < self.error_rate else None
            with real(ahead) as db:
                yield db
                if fault == "before":
                    raise bide.StoreBusy("the commit failed")
            if fault == "after":
                raise bide.StoreBusy("the commit's answer was lost")

        store.step = step

    # The promises.

    def must(self, holds, otherwise):
        """Noted, not raised, since the engine would take it for a handler's failure."""
        if not holds:
            self.broken.append(otherwise)

    def _grant(self):
        row = self.db.execute("SELECT record FROM bide_extensions").fetchone()
        return json.loads(row[0]) if row else {"epoch": None, "standing": None}

    def _check_start(self, ctx, spec):
        query = """SELECT origin, expires_at, paused_at, quarantined_at
            FROM bide_runs JOIN bide_jobs j ON j.id = job_id WHERE bide_runs.id = ?"""
        origin, expires_at, paused_at, quarantined_at = self.db.execute(query, [ctx.run_id]).fetchone()
        levels = self.sensor.levels
        endings = self.db.execute(
            "SELECT ending FROM bide_attempts WHERE run_id = ? ORDER BY number DESC LIMIT 1", [ctx.run_id]
        )
        cut_short = (endings.fetchone() or ["failed"])[0] not in ("failed", "deferred")
        self.must(spec.idempotent or not cut_short or ctx.key not in self.unsettled, "a run was repeated blindly")
        self.must(
            all(levels[CONDITIONS[type(c)][0]] == CONDITIONS[type(c)][1] for c in spec.when),
            "it started without its conditions",
        )
        self.must(quarantined_at is None and (paused_at is None or origin >= 3), "it started while paused")
        self.must(expires_at is None or self._clock.now < expires_at, "it started after it had expired")
        self.must(levels["battery"] > 5 or levels["power"] == "mains", "it started at critical battery")
        self.must(not spec.extension or self._grant()["standing"] == "enabled", "an extension started without a grant")
        self.must(not spec.extension or ctx._attempt.depth <= 2, "an extension nested too deep")

    def _check_step(self):
        for source, target in self.db.execute("DELETE FROM moves RETURNING source, target").fetchall():
            self.must(target in TRANSITIONS[source], f"a run went from {source} to {target}")
        slots, concurrency = list(self._engine.slots), self._runtime.limits.concurrency
        self.must(len(slots) <= concurrency, "too many attempts ran at once")
        for slot in slots:
            spec = slot.job.spec
            self.must(
                sum(other.job.id == slot.job.id for other in slots) <= (spec.most_at_once or concurrency),
                "a job overlapped",
            )
            self.must(
                all(attempt.spent < spec.max_attempts for attempt in slot.open.values()), "a run had too many attempts"
            )
        parts = Counter(attempt.part for slot in slots for attempt in slot.open.values() if attempt.part)
        self.must(
            all(count <= (1 if "ordered" in part else 2) for part, count in parts.items()), "a partition overflowed"
        )
        pools = Counter(slot.job.spec.pool.name for slot in slots if slot.job.spec.pool)
        self.must(pools["pool"] <= 2 and pools["ext/extension"] <= 1, "a pool overflowed")
        assert not self.broken, f"seed {self.seed}, step {self.steps}: {self.broken[0]}"

    # What happens to it.

    def install(self):
        self.app.extensions.install(self.app.extensions.review(self.extension))

    def enqueue(self):
        pick = self.chance.choice
        job = pick([*self.jobs, self.flow, None]) or self.app.get("ext/plain")
        options = pick(
            [{}, {}, {"delay": "5m"}, {"unique": "a"}, {"unique": "b", "if_exists": "replace", "delay": "1m"}]
        )
        many = not options and job in self.jobs and self.chance.random() < 0.2
        runs = job.enqueue_many([{"key": n % 3} for n in range(12)]) if many else [job.options(**options).enqueue()]
        self.accepted += runs if job.name != "ext/plain" else []  # an extension keeps only its last status

    def poison(self):
        self.accepted += self.poisonous.enqueue_many([{"poison": True}, {}])

    def damage_a_definition(self):
        """As if a newer release had stored it."""
        self.accepted.append(self.app.add("odd", self.template, replace=True).enqueue())
        self.db.execute("UPDATE bide_store SET revision = revision + 1")
        self.db.execute("""UPDATE bide_jobs SET spec = json_set(spec, '$.colour', 'blue'),
            revision = (SELECT revision FROM bide_store) WHERE name = 'odd'""")

    def stop_gracefully(self):
        """An ordinary stop leaves no run unknown. A timeout or a crash during it still may."""
        self.run()
        self.stop()
        query = """SELECT count(*) FROM bide_runs AS run JOIN bide_attempts ON run_id = id AND number = attempts
            WHERE state = 'unknown' AND run.error = 'its owner shut down'"""
        self.must(self.db.execute(query).fetchone() == (0,), "an ordinary stop left a run unknown")
        self.restart()

    def check_that_healthy_work_finishes(self):
        """Whatever the other jobs are doing, and with no help but a new owner for one that has died."""
        run = self.healthy.now()
        for _ in range(40):
            if self._engine is None:
                self.restart()
            self.run()
            if run.state == "succeeded":
                break
            self.advance("30s")
        self.must(run.state == "succeeded", "healthy work did not finish")
        for job in self.app.status().jobs if self._engine else ():
            if job.counts.get("ready") and not job.held:
                waits = [why for why in self.app.why(job.name).reasons if why.code not in ABOUT_OTHER_RUNS]
                self.must(waits, f"{job.name} has a due run that nothing holds, and the engine has left it")

    def steer(self):
        run = self.app.run(self.chance.choice(self.app.runs(limit=30) or [None]).id) if self.accepted else None
        if run and self.chance.random() < 0.5:
            run.cancel(wait=False)
        elif run and run.state in ("failed", "unknown"):
            self.resolve(run, self.chance.choice(["retry", "failed"]))

    def resolve(self, run, verdict):
        self.unsettled.discard(run.info().key)
        if verdict == "retry":  # of a workflow, this is the person's word for the steps that they cancelled too
            self.unsettled -= {step.run.key for step in run.steps() if step.run and step.run.state == "cancelled"}
        run.resolve(verdict)

    def freeze_and_thaw(self):
        """An owner that was given up for dead wakes, and its handlers try to commit."""
        old, turns = self._engine, [turn for turn in self._turns if turn.alive and turn.wake_at]
        if old is None or not turns:
            return
        old.inbox.close = lambda: None
        self.restart()
        for turn in turns:
            turn.alive = True
            turn.take_turn()
            with suppress(bide.StoreBusy):
                old.inbox.commits.apply(self._runtime.store, old._work, self._runtime.registry, self._clock)
            turn.alive = False

    def act(self):
        app, chance, pick = self.app, self.chance, self.chance.choice
        name = pick(self.jobs).name
        actions = [
            (25, self.enqueue),
            (25, lambda: self.advance(pick(["1s", "20s", "3m", "20m"]))),
            (6, self.steer),
            (
                8,
                lambda: self.set(
                    power=pick(["mains", "battery"]), battery=pick([3, 15, 90]), online=chance.random() < 0.7
                ),
            ),
            (
                4,
                lambda: self.set(
                    power="mains", online=True, idle=chance.random() < 0.8, energy_saver=chance.random() < 0.2
                ),
            ),
            (3, lambda: app.emit("ping")),
            (2, lambda: self.accepted.append(app.get(name).now())),
            (2, lambda: app.pause(pick([name, None]))),
            (6, lambda: app.resume(pick([name, None]))),
            (6, self.restart),
            (1, self.crash),
            (2, self.stop_gracefully),
            (2, self.poison),
            (1, self.damage_a_definition),
            (4, self.check_that_healthy_work_finishes),
            (1, lambda: app.pause(queue="mail")),
            (3, lambda: app.resume(queue="mail")),
            (2, self.freeze_and_thaw),
            (2, lambda: self.suspend(pick(["1m", "9h"]))),
            (2, lambda: self.set_clock(self.now + timedelta(minutes=pick([-3000, -2, 7, 90_000])))),
            (1, lambda: app.extensions.revoke("ext")),
            (1, lambda: app.extensions.disable("ext")),
            (4, self.renew_grant),
            (2, lambda: setattr(self, "error_rate", pick([0, 0, 0.2]))),
        ]
        with suppress(bide.NotFound, bide.Conflict, bide.StoreBusy):
            chance.choices([action for _, action in actions], [weight for weight, _ in actions])[0]()

    def renew_grant(self):
        self.install()
        self.app.extensions.enable("ext")

    def come_to_rest(self):
        """Once the faults stop, everything must end."""
        self.calm, self.error_rate, app = True, 0, self.app
        self.restart()
        self.set(power="mains", battery=100, online=True, idle=True, energy_saver=False)
        self.renew_grant()
        app.resume()
        app.resume(queue="mail")
        app.add("odd", self.template, replace=True)
        newest = self.db.execute("SELECT coalesce(max(id), 0) FROM bide_runs").fetchone()[0]
        for _ in range(30):
            for job in app.status().jobs:
                app.resume(job.name)
            for info in app.runs(state="unknown", limit=10_000):
                self.resolve(app.run(info.id), "retry")
            self.advance("30m")
            if not (
                left := [run for state in (*ACTIVE, "unknown") for run in app.runs(state=state, before=newest + 1)]
            ):
                break
        self.must(not left, f"these never ended: {left[:3]}")
        self._check_the_end()
        assert not self.broken, f"seed {self.seed}, at the end: {self.broken[0]}"

    def _check_the_end(self):
        runs = {run.id: run for run in self.app.runs(limit=10**6)}
        effects = self.db.execute("SELECT run, job, flow FROM effects ORDER BY rowid").fetchall()
        hosts = {
            id
            for (id,) in self.db.execute(
                "SELECT r.id FROM bide_runs r JOIN bide_jobs j ON j.id = job_id WHERE extension IS NULL"
            )
        }
        self.must({run.id for run in self.accepted} <= hosts, "an accepted run is gone")
        done = {
            run.id for run in runs.values() if run.state == "succeeded" and run.job not in ("flow", *HARMLESS)
        } & hosts
        self.must(done <= {run for run, _, _ in effects}, "a run succeeded without its effect")
        for flow in (run for run in runs.values() if run.job == "flow" and run.started_at):
            steps = self.app.run(flow.id).steps()
            states = {step.state for step in steps}
            owed = [step for step in steps if step.state == "done" and step.compensation]
            self.must((flow.state == "succeeded") <= (states == {"done"}), "a workflow succeeded with steps left")
            self.must(
                flow.state == "succeeded" or not owed or "compensation_failed" in states,
                "a step was left uncompensated",
            )

    def close(self):
        self.db.close()
        super().close()


def live(seed, actions=150):
    """Returns how many steps the engine took."""
    logging.disable()
    try:
        with tempfile.TemporaryDirectory() as folder, closing(World(seed, folder)) as world:
            for _ in range(actions):
                world.act()
            world.come_to_rest()
            return world.steps
    except Exception as error:
        error.add_note(f"To see it again: cd tests && python -m support.world 1 {seed}")
        raise
    finally:
        logging.disable(logging.NOTSET)


if __name__ == "__main__":
    steps, seed = 0, int(sys.argv[2]) if len(sys.argv) > 2 else 0
    while steps < int(sys.argv[1]):
        steps, seed = steps + live(seed), seed + 1
    print(f"{steps:,} steps kept every promise. The next seed is {seed}.")

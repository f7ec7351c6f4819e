"""Real owners and workers under seeded faults, checked against a ledger outside the store.

cd tests && python -m chaos.run --store sqlite --faults 200 --seed 1

The seed fixes the work and the order of the faults. What each fault meets depends on timing.
"""

import argparse
import importlib
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from contextlib import ExitStack, closing, suppress
from itertools import count, pairwise
from pathlib import Path

from chaos.faults import Owners, PostgresFaults, SqliteFaults
from support.links import Link
from support.postgres import Postgres

import bide
from bide.extensions.sandbox.confinement import obstacle

FAULTS_PER_STORE = 250  # A longer run goes on with a new store, so that its checks stay quick.
MOST_PENDING = 150
SETTLING = 90
EVERY_RUN = 1_000_000


class Trial:
    def __init__(self, jobs, folder, chance):
        self.jobs, self.app, self.folder, self.chance = jobs, jobs.app, folder, chance
        self.accepted = {}  # The kind and number of each run, by its id.
        self._numbers = count(1)
        self._enqueuers = {
            "pay": jobs.pay.enqueue,
            "count": jobs.count.enqueue,
            "squares": lambda number: jobs.squares.enqueue(numbers=[1, 2, number]),
            **{talk: lambda number, talk=talk: jobs.send.enqueue(talk, number) for talk in ("talk-a", "talk-b")},
        }
        (folder / "ledger").touch()
        self.app.migrate()
        self.app.tables.migrate("chaos", jobs.TABLES)
        if not obstacle():
            (extension := folder / "teller").mkdir()
            (extension / "bide-extension.toml").write_text(jobs.MANIFEST)
            (extension / "teller.py").write_text(jobs.CODE)
            self.app.extensions.install(self.app.extensions.review(extension))

    def feed(self):
        kinds = ["pay", *self.chance.choices(list(self._enqueuers), k=4)]
        with_extension = self.chance.random() < 0.15 and not obstacle()
        with suppress(bide.StoreError):  # Such a run was not accepted, and may or may not be there.
            if len(self.pending()) > MOST_PENDING:
                return
            for kind in kinds:
                number = next(self._numbers)
                self.accepted[self._enqueuers[kind](number).id] = kind, number
            if with_extension:
                number = next(self._numbers)
                self.accepted[self.app.get("teller/main").enqueue(number=number).id] = "extension", number

    def pending(self):
        with self.app.tables.read() as sql:  # In one snapshot, or a run that moves on could be missed.
            query = "SELECT id FROM bide_runs WHERE state IN ('waiting', 'ready', 'running', 'retry_scheduled')"
            return [id for (id,) in sql.execute(query).fetchall()]

    def ledger(self):
        lines = (self.folder / "ledger").read_text().splitlines()
        return [(what, kind, int(number)) for what, kind, number in map(str.split, lines)]

    def is_paying(self):
        last = [what for what, kind, _ in self.ledger()[-20:] if kind == "pay"][-1:]
        return last == ["began"]

    def act_as_operator(self):
        """Poison runs in a row quarantine their job, and a healthy run whose workers keep dying looks like one."""
        if "quarantined" in self.app.why("child").codes:
            self.app.resume("child")
        for run in self.app.runs(state="failed", limit=EVERY_RUN):
            if "keeps killing its process" in (run.error or "") and not self.is_poison(run):
                self.app.run(run.id).retry()

    def is_poison(self, run):
        return run.job == "child" and run.parent is None

    def check(self):
        runs = {run.id: run for run in self.app.runs(limit=EVERY_RUN)}
        assert (lost := self.accepted.keys() - runs.keys()) == set(), f"accepted runs are lost: {sorted(lost)}"
        ledger = self.ledger()
        events = Counter(ledger)
        repeated = [event for event, times in events.items() if event[1] == "pay" and times > 1]
        assert not repeated, f"payments were repeated blindly: {repeated}"
        for run in runs.values():
            fine = ["failed"] if self.is_poison(run) else ["succeeded", "unknown" if run.job == "pay" else None]
            assert run.state in fine, f"healthy work did not finish: {run}"
        with self.app.tables.read() as sql:
            rows = sql.execute("SELECT kind, number FROM stored ORDER BY place").fetchall()
        stored = Counter(map(tuple, rows))
        assert set(stored.values()) <= {1}, f"commits were stored twice: {stored.most_common(3)}"
        for id, (kind, number) in self.accepted.items():
            if kind == "squares":
                assert self.app.run(id).result() == {"add_up": 5 + number**2}, f"workflow {id} has a wrong result"
            elif kind == "count":
                assert stored["count", number] == stored["child", number] == 1, f"run {id} or its child had no effect"
            elif runs[id].state == "succeeded":
                assert events["ended", kind, number], f"run {id} succeeded without having its effect"
        self._check_order(ledger, rows)
        damage = [problem for problem in self.app.check_store() if "fsync off" not in problem]
        assert not damage, damage
        return Counter(str(run.state) for run in runs.values())

    def _check_order(self, ledger, rows):
        """A stale attempt may thaw and go on late. So only what is new to the ledger counts, and what is stored."""
        orders = defaultdict(list)
        for what, kind, number in dict.fromkeys(ledger):
            if kind.startswith("talk"):
                orders[kind, "in the ledger"].append((number, what))
        for kind, number in rows:
            if kind.startswith("talk"):
                orders[kind, "in the store"].append(number)
        for (talk, where), order in orders.items():
            wrong = [pair for pair in pairwise(order) if pair[0] >= pair[1]]
            assert not wrong, f"{talk} is out of order {where}: {wrong}"


def wait_until(condition, seconds, *chores):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        for chore in chores:
            chore()
        with suppress(bide.StoreBusy):
            if condition():
                return True
        time.sleep(0.02)
    return False


def set_up(stack, options, chance):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bide-chaos-"))).resolve()
    (disk := folder / "disk").mkdir()
    if options.store == "postgres":
        server = stack.enter_context(Postgres(fsync="off"))  # It is the server that is killed, and not its machine.
        link = stack.enter_context(Link(server.port))
        url = server.new_database()
        owners_url = link.reroute(url)
    else:
        url = owners_url = f"sqlite:///{disk}/store.db"
        if options.own_mounts:
            subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64m", "none", disk], check=True)
            stack.callback(subprocess.run, ["umount", "--lazy", disk], check=True)
    os.environ.update(CHAOS_FOLDER=str(folder), CHAOS_STORE=url, HOME=str(folder), XDG_STATE_HOME=str(folder))
    sys.modules.pop("chaos.jobs", None)
    jobs = importlib.import_module("chaos.jobs")
    stack.callback(jobs.app.close)
    trial = Trial(jobs, folder, chance)
    owners = stack.enter_context(closing(Owners(folder, owners_url, {"CHAOS_WITHOUT": options.without or ""})))
    common = (random.Random(chance.random()), owners, jobs.app, folder)
    if options.store == "postgres":
        return trial, owners, PostgresFaults(*common, server=server, link=link, url=url)
    return trial, owners, SqliteFaults(*common, disk=disk if options.own_mounts else None, copy_folder=jobs.copy_folder)


def live(options, seed, wanted):
    """Returns the faults that hit, and how the runs ended."""
    chance, hits = random.Random(seed), Counter()
    with ExitStack() as stack:
        trial, owners, faults = set_up(stack, options, chance)
        kinds, deck = options.only or list(faults.kinds), []
        try:
            while hits.total() < wanted:
                deck = deck or chance.sample(kinds, len(kinds))  # Even a short run draws every kind.
                trial.feed()
                wait_until(trial.is_paying, options.pause, owners.keep_running, faults.mend)
                if faults.kinds[kind := deck.pop()]():
                    hits[kind] += 1
                time.sleep(0.05)
                if not deck:
                    with suppress(bide.StoreError):
                        trial.act_as_operator()
            faults.mend(everything=True)

            def has_settled():
                with suppress(bide.StoreError):
                    trial.act_as_operator()
                    return not trial.pending()

            settled = wait_until(has_settled, SETTLING, owners.keep_running)
            stuck = [] if settled else [trial.app.run(id).info() for id in trial.pending()[:3]]
            assert settled, f"work is stuck: {[(run, trial.app.why(run.job).reasons) for run in stuck]}"
            endings = trial.check()
            assert not owners.crashes, f"owners ended by themselves: {owners.crashes}"
            errors = [line for line in owners.log.read_text().splitlines() if "the owner has stopped" in line]
            assert not errors, f"errors ended running owners: {errors}"
        except AssertionError as failure:
            lines = owners.log.read_text().splitlines()
            print(*[line for line in lines if "succeeded" not in line][-60:], sep="\n", file=sys.stderr)
            sys.exit(f"seed {seed}, after {hits.total()} faults: {failure}")
        finally:
            faults.mend(everything=True)
    return hits, endings


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--store", choices=["sqlite", "postgres"], required=True)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--only", action="append", help="draw only this kind of fault")
    parser.add_argument("--pause", type=float, default=0.6, help="how long a fault waits for a payment to be under way")
    parser.add_argument("--without", choices=["idempotency-check"], help="take a safeguard out of the owners")
    parser.add_argument("--own-mounts", action="store_true", help="it runs in `unshare -Urm`, and can fill a real disk")
    options = parser.parse_args()
    hits, endings = Counter(), Counter()
    for seed, done in enumerate(range(0, options.faults, FAULTS_PER_STORE), options.seed):
        its_hits, its_endings = live(options, seed, min(FAULTS_PER_STORE, options.faults - done))
        hits, endings = hits + its_hits, endings + its_endings
        print(f"{options.store}, seed {seed}: {hits.total()} faults so far; runs: {dict(endings)}", flush=True)
    print(", ".join(f"{kind} {times}" for kind, times in sorted(hits.items())))


if __name__ == "__main__":
    main()

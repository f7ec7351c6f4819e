"""SIGKILL, at seeded random moments."""

import random
import subprocess
import time
from collections import Counter

from support.project import eventually

import bide

KILLS, RUNS = 50, 2000
JOBS = """
def record(sql, key):
    sql.execute("INSERT INTO effects VALUES (?)", [key])

@app.job(idempotent=True)
def quick(ctx):
    note(ctx.key)

@app.job(idempotent=True, on_commit=record)
def committing(ctx):
    if not ctx.state:
        ctx.state["done"] = True
        ctx.commit(ctx.key)
    time.sleep(0.004)

@app.job
def once(ctx):
    note(ctx.key)
    time.sleep(0.004)

@app.job(idempotent=True, isolation="process")
def parent(ctx):
    subprocess.run(["sleep", "0.03" if os.path.exists("calm") or ctx.attempt > 1 else "600"], start_new_session=True)

if __name__ == "__main__":
    with app.running(workers=sys.argv[1] == "workers", concurrency=8) as owner:
        print("running", flush=True)
        owner.wait()
"""


def test_fifty_kills_lose_nothing_repeat_nothing_blindly_and_leave_no_child(project):
    jobs, chance, accepted = project.write(JOBS), random.Random(2030), []
    app = jobs.app
    app.tables.migrate("test", ["CREATE TABLE effects (key TEXT)"])
    script = "echo $BIDE_KEY >> notes; sleep 600 & sleep 0.05"
    command = app.add("command", bide.Command(script, shell=True, cwd=project.folder))

    for _ in range(KILLS):
        for job, count in ((jobs.quick, 16), (jobs.committing, 9), (jobs.once, 13), (jobs.parent, 1), (command, 1)):
            accepted += job.enqueue_many([{}] * count)
        owner = project.start("jobs.py", chance.choice(["threads", "threads", "workers"]), stdout=subprocess.PIPE)
        if chance.random() < 0.9:  # otherwise while it starts and recovers
            owner.stdout.readline()
        time.sleep(chance.choice([0.03, 0.3]) * chance.random())
        owner.kill()
        owner.wait()
    eventually(lambda: not project.descendants())
    (project.folder / "calm").touch()
    project.bide("run", "--until-idle", "--quiet")

    runs, starts = app.runs(limit=RUNS + 1), Counter(project.notes())
    assert sorted(run.id for run in runs) == [run.id for run in accepted]
    assert len(runs) == RUNS
    for run in runs:
        if run.job in ("once", "command"):
            assert (run.state, starts[run.key]) in (("succeeded", 1), ("unknown", 1), ("unknown", 0)), run
        else:
            assert run.state == "succeeded", run
            assert run.job != "quick" or starts[run.key] >= 1
    with app.tables.read() as sql:
        effects = sorted(key for (key,) in sql.execute("SELECT key FROM effects"))
    assert effects == sorted(run.key for run in runs if run.job == "committing")
    assert sum(run.state == "unknown" for run in runs) >= 5, "the kills must land in mid-attempt"
    assert project.descendants() == []


def test_a_client_that_dies_right_after_its_commit_strands_nothing(project):
    jobs = project.write("""
        @app.job
        def job(ctx):
            note("ran")

        if __name__ == "__main__":
            from bide.store.sqlite.dialect import SqliteConnection

            app.status()
            run = SqliteConnection.run
            SqliteConnection.run = lambda db, sql, *values: (run(db, sql, *values), sql == "COMMIT" and os._exit(9))[0]
            job.enqueue()
    """)
    project.start_owner()
    assert project.start("jobs.py").wait() == 9
    assert jobs.app.run(1).wait("30s").state == "succeeded"


def test_the_next_owner_waits_until_the_old_ones_children_are_gone(project):
    project.write("")
    script = (
        'test -s pid && { kill -0 $(cat pid) 2>/dev/null && grep -qv "Z" /proc/$(cat pid)/stat && exit 7; exit 0; }'
    )
    script += "; setsid env -i sleep 600 & echo $! > pid; wait"
    project.bide("add", "job", "--idempotent", "--shell", "--", script)
    first = project.start_owner()
    project.start_bide("run")
    project.bide("now", "job", "--detach")
    eventually(lambda: project.notes("pid"))
    first.kill()
    eventually(lambda: project.json("runs")[0]["finished_at"])
    assert [receipt["ending"] for receipt in project.json("logs", "job")] == ["interrupted", "succeeded"]

import os
import signal
import textwrap

import pytest
from support.project import eventually, is_gone
from support.times import endings

SHARED = ("--concurrency", "50", "--processes", "1")
GATE = """
import asyncio

def is_open():
    return os.path.exists("open")

@app.job
async def waits(ctx, name: str = "") -> int:
    note(os.getpid())
    print("from", name)
    while not is_open():
        await asyncio.sleep(0.02)
    return os.getpid()
"""


def write(project, source=""):
    return project.write(GATE + textwrap.dedent(source))


def test_many_attempts_share_few_workers_and_each_keeps_its_own_output_and_commits(project):
    jobs = write(
        project,
        """
        @app.job(on_commit=lambda sql, batch: batch * 2)
        def plain(ctx, number: int) -> tuple[int, bool]:
            note(os.getpid())
            while not is_open():
                time.sleep(0.02)
            print(number)
            return ctx.commit(number), ctx.isolated
        """,
    )
    waiting = jobs.waits.enqueue_many({"name": str(n)} for n in range(100))
    plain = jobs.plain.enqueue_many({"number": n} for n in range(20))
    project.start_owner("--concurrency", "300", "--processes", "2", "--quiet")
    eventually(lambda: len(project.notes()) == 120)
    (project.folder / "open").touch()
    assert [run.result("30s") for run in plain] == [(2 * n, False) for n in range(20)]
    assert len({run.result("30s") for run in waiting}) == len(set(project.notes())) == 2
    assert [run.receipts()[0].output for run in waiting] == [f"from {n}\n" for n in range(100)]
    assert [run.receipts()[0].output for run in plain] == [f"{n}\n" for n in range(20)]


def test_isolated_attempts_have_a_worker_each_and_their_number_is_bounded(project):
    jobs = write(
        project,
        """
        @app.job(isolation="process")
        def alone(ctx) -> bool:
            note(os.getpid(), "alone")
            while not is_open():
                time.sleep(0.05)
            return ctx.isolated
        """,
    )
    runs = jobs.alone.enqueue_many([{}] * 12)
    project.start_owner(*SHARED)
    eventually(lambda: len(project.notes("alone")) == 8, 60)
    assert (runs[-1].cancel(), runs[-1].state) == (True, "cancelled")
    jobs.waits.enqueue()
    assert eventually(project.notes)[0] not in project.notes("alone")
    assert len(project.notes("alone")) == len(set(project.notes("alone"))) == 8
    (project.folder / "open").touch()
    assert {run.result("30s") for run in runs[:-1]} == {True}


def test_a_shared_worker_is_killed_for_one_attempt_only_once_its_others_have_finished(project):
    jobs = write(
        project,
        """
        @app.job(timeout="300ms", stop_grace="50ms")
        def hangs(ctx):
            while not ctx.stopping:
                time.sleep(0.01)
            time.sleep(0.5)
            note("", "overdue")
            time.sleep(600)
        """,
    )
    project.start_owner(*SHARED)
    beside = jobs.waits.enqueue()
    (doomed,) = eventually(project.notes)
    hung = jobs.hangs.enqueue()
    eventually(lambda: project.notes("overdue"))
    later = jobs.waits.enqueue()
    eventually(lambda: len(project.notes()) == 2)
    assert (is_gone(doomed), hung.state) == (False, "running")
    (project.folder / "open").touch()
    assert beside.result("30s") == int(doomed) != later.result("30s")
    assert (hung.wait("30s").state, endings(hung), is_gone(doomed)) == ("unknown", ["timed_out"], True)


def test_what_was_sent_to_a_frozen_worker_begins_elsewhere(project):
    jobs = write(project)
    project.start_owner(*SHARED)
    first = jobs.waits.enqueue()
    frozen = int(eventually(project.notes)[0])
    os.kill(frozen, signal.SIGSTOP)
    (project.folder / "open").touch()
    later = jobs.waits.enqueue()
    assert (later.result("30s") != frozen, endings(later)) == (True, ["succeeded"])
    os.kill(frozen, signal.SIGCONT)
    assert first.result("30s") == frozen
    eventually(lambda: is_gone(frozen))
    assert len(project.notes()) == 2


def test_a_cancel_in_a_shared_worker_stops_that_attempt_alone(project):
    jobs = write(project)
    project.start_owner(*SHARED)
    kept, cancelled = jobs.waits.enqueue(), jobs.waits.enqueue()
    eventually(lambda: len(project.notes()) == 2)
    assert (cancelled.cancel(), cancelled.state) == (True, "cancelled")
    (project.folder / "open").touch()
    assert kept.result("30s") == jobs.waits.enqueue().result("30s")


@pytest.mark.parametrize("limit", [("--max-runs", "3"), ("--max-memory", "150MiB")])
def test_a_worker_is_replaced_between_attempts(project, limit):
    jobs = project.write("""
        leaked = []

        @app.job(idempotent=True)
        def leaks(ctx) -> int:
            leaked.append(b"x" * (48 << 20))
            return os.getpid()
    """)
    runs = jobs.leaks.enqueue_many([{}] * 7)
    project.bide("run", "--until-idle", "--concurrency", "1", *limit)
    pids = [run.result() for run in runs]
    assert [pids.count(pid) for pid in dict.fromkeys(pids)] == [3, 3, 1]
    assert {tuple(endings(run)) for run in runs} == {("succeeded",)}


def test_workers_are_shared_once_the_stored_concurrency_is_raised(project):
    jobs = write(project)
    project.start_owner()
    project.bide("config", "concurrency=40")
    jobs.waits.enqueue_many([{}] * 40)
    eventually(lambda: len(project.notes()) == 40)
    assert len(set(project.notes())) == 6

import socket
import subprocess

import pytest
from support.project import eventually, is_gone
from support.times import endings

from bide.execution.runners import workers


def test_workers_stay_warm_keep_output_and_commit(project):
    jobs = project.write("""
        @app.job(concurrency=1, on_commit=lambda sql, batch: batch + 1)
        def job(ctx) -> int:
            print("hello", ctx.commit(1))
            ctx.enqueue(child)
            return os.getpid()

        @app.job(priority="background")
        async def child(ctx):
            raise KeyError("oh")
    """)
    runs = jobs.job.enqueue_many([{}] * 3)
    output = project.bide("run", "--until-idle", "--concurrency", "1")
    assert (len({run.result() for run in runs}), output.count("hello 2")) == (1, 3)
    assert runs[0].receipts()[0].output == "hello 2\n"
    assert 'raise KeyError("oh")' in project.bide("logs", "child")


def test_an_idle_worker_exits(project, monkeypatch):
    monkeypatch.setattr(workers, "_LINGER", (0.05, 0.05))
    monkeypatch.syspath_prepend(project.folder)
    jobs = project.write("job = app.job(name='job', isolation='process')(lambda ctx: os.getpid())")
    with jobs.app.running():
        pid = jobs.job.enqueue().result("30s")
        eventually(lambda: is_gone(pid))
        assert jobs.job.enqueue().result("30s") != pid


def test_a_hang_in_native_code_is_killed_with_its_grandchildren_and_later_runs_go_on(project):
    jobs = project.write("""
        @app.job(timeout="500ms", stop_grace="100ms", concurrency=1)
        def job(ctx, hang: bool):
            if hang:
                note(subprocess.Popen(["sleep", "600"], start_new_session=True, env={}).pid)
                note(os.getpid())
                import ctypes
                ctypes.PyDLL(None).sleep(600)  # holds the interpreter's lock
    """)
    hung, later = jobs.job.enqueue(True), jobs.job.enqueue(False)
    project.bide("run", "--until-idle")
    assert (hung.state, endings(hung), later.state) == ("unknown", ["timed_out"], "succeeded")
    assert [is_gone(pid) for pid in project.notes()] == [True, True]


def test_reservations_leave_a_worker_that_hangs_in_native_code(project):
    jobs = project.write("""
        @app.job(idempotent=True)
        def job(ctx, hang: bool = False):
            if hang:
                import ctypes
                ctypes.PyDLL(None).sleep(600)
    """)
    runs = jobs.job.enqueue_many({"hang": n == 3000} for n in range(4000))
    project.start_owner()
    eventually(lambda: jobs.job.info().counts == {"running": 1})
    assert runs[3000].state == "running"
    assert {run.attempts for run in jobs.app.runs(limit=4000)} == {1}


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_cancel_reaches_a_handler_in_a_worker(project, kind):
    jobs = project.write(f"""
        import asyncio

        @app.job(stop_grace="10m")
        {kind} job(ctx):
            ctx.cleanup(lambda: note("cleaned"))
            ctx.progress(1, 2)
            {"ctx.sleep('10m')" if kind == "def" else "await asyncio.sleep(600)"}
    """)
    project.start_owner()
    run = jobs.job.enqueue()
    eventually(lambda: run.info().progress)
    assert "is cancelled" in project.bide("cancel", run.id)
    assert project.notes() == ["cleaned"]


def test_budgets(project):
    jobs = project.write("""
        @app.job(budget=bide.Budget(cpu="300ms"), idempotent=True, retry=bide.Fixed())
        def spin(ctx):
            subprocess.run([sys.executable, "-c", "while True: pass"])

        @app.job(budget=bide.Budget(memory="100MiB"))
        def swell(ctx, mebibytes: int):
            held = b"x" * (mebibytes << 20)
            time.sleep(600 if mebibytes > 100 else 0.1)
    """)
    spin, large, small = jobs.spin.enqueue(), jobs.swell.enqueue(300), jobs.swell.enqueue(10)
    project.bide("run", "--until-idle")
    assert [(run.state, endings(run)) for run in (spin, large, small)] == [
        ("failed", ["over_budget"]),
        ("unknown", ["over_budget"]),
        ("succeeded", ["succeeded"]),
    ]
    assert "over its budget of 100 MiB" in large.info().error


def test_a_run_that_kills_its_worker_fails_and_its_batch_is_not_blamed(project):
    jobs = project.write("""
        @app.job(idempotent=True)
        def job(ctx, poison: bool = False):
            if poison:
                os.kill(os.getpid(), 9)
    """)
    runs = jobs.job.enqueue_many({"poison": n == 300} for n in range(400))
    project.bide("run", "--until-idle", "--quiet")
    assert (endings(runs[300]), runs[300].state) == (["died"] * 4, "failed")
    assert {(run.state, run.attempts) for run in jobs.app.runs(limit=400) if run.id != 301} == {("succeeded", 1)}


def test_runs_whose_module_fails_to_import_are_held_and_shown(project):
    jobs = project.write("job = app.job(name='job')(lambda ctx: None)")
    project.start_owner()
    source = (project.folder / "jobs.py").read_text()
    (project.folder / "jobs.py").write_text("import nothing_of_that_name")
    run = jobs.job.enqueue()
    (reason,) = eventually(lambda: [reason for reason in jobs.app.why("job").reasons if not reason.passing])
    assert (reason.code, "nothing_of_that_name" in reason.message, run.info().attempts) == ("handler_missing", True, 0)
    (project.folder / "jobs.py").write_text(source)
    jobs.app.resume("job")
    assert run.wait("30s").state == "succeeded"


def test_a_script_can_have_workers_but_not_start_the_app_when_imported(project):
    project.write("""
        from dataclasses import dataclass

        @dataclass
        class Point:
            x: int

        @app.job(isolation="process")
        def job(ctx, point: Point):
            note(point)

        if __name__ == "__main__" or "CARELESS" in os.environ:
            job.enqueue(Point(1))
            app.drain()
    """)
    assert (project.start("jobs.py").wait(), project.notes()) == (0, ["Point(x=1)"])
    careless = project.start("-c", "import os, runpy; os.environ['CARELESS'] = ''; import jobs", stderr=subprocess.PIPE)
    assert "move that under `if __name__ == '__main__':`" in careless.communicate()[1]


def test_a_worker_uses_the_store_that_the_command_line_chose(project):
    project.write("""
        first = app.job(name="first")(lambda ctx: second.enqueue().id)
        second = app.job(name="second")(lambda ctx: None)
    """)
    project.options += ["--data-dir", "elsewhere"]
    project.bide("now", "first")
    assert [run["job"] for run in project.json("runs")] == ["second", "first"]


def test_a_slow_run_at_the_end_of_a_batch_holds_no_outcome_back_and_can_be_cancelled(project):
    jobs = project.write(
        "job = app.job(name='job', idempotent=True)(lambda ctx, slow=False: slow and ctx.sleep('10m') or None)"
    )
    project.start_owner()
    jobs.job.enqueue_many([{}] * 2000)[-1].wait("30s")
    *quick, slow = jobs.job.enqueue_many({"slow": n == 9} for n in range(10))
    assert quick[-1].wait("30s").state == "succeeded"
    assert (slow.cancel(), slow.state) == (True, "cancelled")


def test_a_worker_that_is_killed_while_starting_is_tried_again(project):
    jobs = project.write("""
        job = app.job(name="job")(lambda ctx: print("to a reader that has gone"))
        if "BIDE_TREE" in os.environ and not os.path.exists("notes"):
            note("killed")
            os.kill(os.getpid(), 9)
    """)
    project.start_owner(stdout=subprocess.PIPE).stdout.close()
    run = jobs.job.enqueue()
    assert (run.wait("30s").state, endings(run), project.notes()) == ("succeeded", ["succeeded"], ["killed"])


def test_an_error_on_import_is_told_by_its_kind_and_place_and_not_its_words(project):
    jobs = project.write("@app.job\ndef work(ctx): pass\n")
    jobs.work.enqueue()
    with open(jobs.__file__, "a") as file:
        file.write("if '-c' in sys.argv: raise RuntimeError('a secret')")
    owner = project.start("-m", "bide", *project.options, "run", stderr=subprocess.PIPE)
    eventually(lambda: "handler_missing" in jobs.app.why("work").codes)
    owner.terminate()
    (said,) = (line for line in owner.communicate()[1].splitlines() if "held" in line)
    assert ("RuntimeError in jobs.py, line" in said, "secret" in said) == (True, False)


@pytest.mark.parametrize("workers", [False, True])
def test_runs_share_no_context_variable_and_survive_an_exit_in_anothers_task(project, workers):
    project.write(f"""
        import asyncio, contextvars
        tenant = contextvars.ContextVar("tenant", default=None)

        @app.job(idempotent=True)
        def plain(ctx):
            assert tenant.get() is None
            tenant.set(ctx.key)

        @app.job(idempotent=True)
        async def awaiting(ctx):
            plain(ctx)

        @app.job
        async def exits(ctx):
            async def library():
                sys.exit(3)

            await asyncio.create_task(library())

        if __name__ == "__main__":
            runs = [exits.enqueue(), *plain.enqueue_many([{{}}] * 40), *awaiting.enqueue_many([{{}}] * 40)]
            app.drain(workers={workers})
            note([run.info().error for run in runs if run.state != "succeeded"])
    """)
    assert (project.start("jobs.py").wait(60), project.notes()) == (0, ["['SystemExit: 3']"])


@pytest.mark.parametrize("where", ["owner", "owner and worker"])
def test_a_default_socket_timeout_does_not_reach_a_workers_wire(project, where):
    project.write(f"""
        import socket

        if "worker" in {where!r} or __name__ == "__main__":
            socket.setdefaulttimeout(0.05)

        @app.job(isolation="process", on_commit=lambda sql, batch: time.sleep(0.2))
        def job(ctx) -> int:
            time.sleep(0.2)
            ctx.commit(1)
            return os.getpid()

        if __name__ == "__main__":
            with app.running():
                first = job.enqueue().result("20s")
                time.sleep(0.2)
                note(job.enqueue().result("20s") == first)
    """)
    socket.setdefaulttimeout(None)  # writing the module imported it here too
    assert (project.start("jobs.py").wait(60), project.notes()) == (0, ["True"])


def test_quick_attempts_that_wait_in_one_worker_are_not_blamed_for_a_crash_or_held_by_a_hang(project):
    jobs = project.write("""
        @app.job
        def job(ctx, number: int):
            if number in (200, 401):
                os.kill(os.getpid(), 9)
            if number == 600:
                import ctypes
                ctypes.PyDLL(None).sleep(600)
            os.write(effects, b"%d\\n" % number)

        effects = os.open(os.path.join(os.path.dirname(__file__), "notes"), os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    """)
    runs = jobs.job.enqueue_many({"number": n} for n in range(800))
    project.start_owner("--quiet")
    eventually(lambda: jobs.job.info().counts == {"running": 1, "unknown": 2})
    assert [runs[n].state for n in (200, 401, 600)] == ["unknown", "unknown", "running"]
    assert sorted(map(int, project.notes())) == sorted(set(range(800)) - {200, 401, 600})

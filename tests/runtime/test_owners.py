import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
import time
from collections import Counter
from contextlib import closing

import psutil
import pytest
from support.project import eventually, is_gone

import bide

JOB = """
@app.job
def job(ctx, seconds: float = 0):
    note(os.getppid())
    time.sleep(seconds)
    return os.getppid()
"""


def test_an_owner_sees_another_processs_job_and_run_at_once(project):
    jobs = project.write(JOB)
    owner = project.start_owner()
    assert jobs.job.enqueue().result("30s") == owner.pid
    added = jobs.app.add("added", bide.Command(["true"]), on=bide.Once())
    eventually(lambda: added.info().last)


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM])
def test_a_second_owner_stands_by_and_takes_over(project, how):
    jobs = project.write(JOB)
    first, second = project.start_owner(), project.start_bide("run", stderr=subprocess.PIPE)
    assert "standing by" in second.stderr.readline()
    assert jobs.job.enqueue().result("30s") == first.pid
    first.send_signal(how)
    assert first.wait() == (0 if how == signal.SIGTERM else -how)
    assert jobs.job.enqueue().result("30s") == second.pid


def test_four_processes_that_each_start_the_scheduler_fire_each_time_once(project):
    project.write("""
        @app.job(on=bide.Every("1s"))
        def tick(ctx):
            note(ctx.cause.due_at)

        if __name__ == "__main__":
            with app.running() as owner:
                owner.wait()
    """)
    for _ in range(4):
        project.start("jobs.py")
    eventually(lambda: len(project.notes()) >= 3)
    assert set(Counter(project.notes()).values()) == {1}


def test_drain_waits_on_the_real_owner(project):
    jobs = project.write(JOB)
    owner = project.start_owner()
    runs = jobs.job.enqueue_many([{"seconds": 0.05}] * 12)
    jobs.app.drain()
    assert ({run.state for run in runs}, set(project.notes())) == ({"succeeded"}, {str(owner.pid)})


def test_drain_takes_over_if_that_owner_dies(project):
    jobs = project.write(JOB)
    owner = project.start_owner("--concurrency", "1")
    first, second = jobs.job.enqueue(600), jobs.job.enqueue()
    eventually(project.notes)
    threading.Timer(0.2, owner.kill).start()
    jobs.app.drain()
    assert (first.state, second.state) == ("unknown", "succeeded")


def test_shutdown_gives_a_grace_and_a_second_signal_ends_it(project):
    jobs = project.write(JOB)
    owner = project.start_owner("--grace", "10m", "--concurrency", "2")
    short, long, queued = jobs.job.enqueue_many([{"seconds": 1}, {"seconds": 600}, {}])
    eventually(lambda: len(project.notes()) == 2)
    owner.terminate()
    assert short.wait("30s").state == "succeeded"
    owner.terminate()
    assert (owner.wait(), long.state, queued.state, project.descendants()) == (0, "unknown", "ready", [])


def test_a_process_without_the_apps_code_is_only_a_client(project):
    jobs = project.write(JOB)
    project.bide("run", "--until-idle")
    run = jobs.job.enqueue()
    project.options = ["--store", f"sqlite:///{jobs.app.status().store}"]
    assert "use bide --app jobs:app" in project.bide("run", expect=1)
    assert "No owner is running" in project.bide("now", "job", expect=75)
    assert "the app's owner will carry it out" in project.bide("cancel", run.id)
    jobs.app.drain()
    assert [info.state for info in jobs.app.runs()] == ["succeeded", "cancelled"]


def test_a_thread_that_will_not_stop_keeps_the_lock_and_blocks_only_its_own_run(app):
    release, stranger = threading.Event(), bide.App("test")
    hung = app.job(name="hung", timeout="10ms", stop_grace="10ms")(lambda ctx: release.wait()).enqueue()
    other = app.job(name="other")(lambda ctx: ctx.commit())
    app.drain()
    assert hung.state == "unknown"
    with stranger.running() as elsewhere:
        assert elsewhere.standing_by
    assert "run 1 will not stop" in app.why("other").reasons[0].message

    hung.retry()
    for _ in range(2):
        run = other.enqueue()
        app.drain()
        assert (run.state, hung.state, "stuck_thread" in app.why("hung").codes) == ("succeeded", "ready", True)
    assert app.finish([hung], timeout="30s")[0].state == "ready"
    with pytest.raises(ZeroDivisionError):
        app.finish([other.enqueue()], on_change=lambda runs: 1 / 0)
    app.drain()
    assert hung.state == "ready"
    release.set()
    eventually(lambda: not app.status().owners)
    app.drain()
    assert hung.state == "succeeded"
    stranger.close()


def test_finish_waits_for_a_run_that_another_process_is_just_claiming(project):
    jobs = project.write(JOB)
    project.start_owner("--quiet")
    assert {jobs.app.finish([jobs.job.enqueue()])[0].state for _ in range(200)} == {"succeeded"}


def test_the_command_gives_the_hosts_tables_to_the_store_that_it_is_told_of(project):
    (project.folder / "shop.py").write_text(
        "import bide; app = bide.App('shop'); app.tables.migrate('own', ['CREATE TABLE products (id INTEGER)'])"
    )
    project.bide("--app", "shop:app", "--data-dir", "other", "run", "--until-idle")
    with closing(bide.App("shop", data_dir=project.folder / "other")) as app, app.tables.read() as sql:
        assert sql.execute("SELECT count(*) FROM products").fetchone() == (0,)
    assert not os.path.exists(os.path.join(os.environ["BIDE_HOME"], "shop"))


def test_the_command_refuses_a_module_that_writes_when_it_is_imported(project):
    (project.folder / "shop.py").write_text("import bide; app = bide.App('shop'); app.add('a', bide.Command(['true']))")
    assert "move that under" in project.bide("--app", "shop:app", "status", expect=(1, 2))


def test_now_says_when_a_worker_cannot_load_the_handler(project):
    with open(project.write(JOB).__file__, "a") as file:
        file.write("if '-c' in sys.argv: raise RuntimeError")
    said = project.bide("now", "job", expect=75)
    assert ("RuntimeError in jobs.py" in said, "could not be loaded" in said, "No owner" in said) == (True, True, False)


def test_async_handlers_share_the_callers_loop_and_are_cancelled_there(app):
    async def main():
        loop, cleaned = asyncio.get_running_loop(), asyncio.Event()

        @app.job
        async def same_loop(ctx) -> bool:
            return asyncio.get_running_loop() is loop

        @app.job(timeout="20ms", idempotent=True)
        async def slow(ctx):
            @ctx.cleanup
            async def tidy():
                cleaned.set()

            await asyncio.sleep(600)

        async with app.running():
            assert await same_loop.enqueue().result_async("30s")
            with pytest.raises(bide.RunFailed, match="timed out"):
                await slow.enqueue().result_async("30s")
        assert cleaned.is_set()

    asyncio.run(main())


def test_async_handlers_run_together_on_a_loop_of_their_own(app):
    barrier = asyncio.Barrier(4)

    @app.job(timeout="30s")
    async def meet(ctx):
        await barrier.wait()

    runs = meet.enqueue_many([{}] * 4)
    app.drain()
    assert {run.state for run in runs} == {"succeeded"}


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_a_client_with_its_own_connection_and_no_lock(app):
    job, fork = app.job(name="job")(lambda ctx: None), multiprocessing.get_context("fork")
    enqueued, go_on = fork.Event(), fork.Event()

    def child():
        job.enqueue()
        enqueued.set()
        go_on.wait()
        job.enqueue()

    with app.running():
        process = fork.Process(target=child)
        process.start()
        enqueued.wait()
        assert app.run(1).wait("30s").state == "succeeded"
    with app.running() as again:
        assert not again.standing_by
    app.close()  # as the last connection would, if the child's locks were only inherited
    go_on.set()
    process.join()
    assert (process.exitcode, len(app.runs())) == (0, 2)


def test_a_hosts_own_sensor_comes_first(tmp_path):
    class Tunnel:
        up, changed = False, None

        def read(self, signals):
            return {bide.Signal.ANONYMOUS_PATH: bide.Reading(self.up, "our tunnel")}

        def watch(self, signals, changed):
            self.changed = changed
            return bide.Subscription(frozenset({bide.Signal.ANONYMOUS_PATH}), lambda: None)

    tunnel = Tunnel()
    app = bide.App("sensing", data_dir=tmp_path, sensors=[tunnel])
    run = app.job(name="job", when=[bide.AnonymousPath()])(lambda ctx: None).enqueue()
    with app.running():
        eventually(lambda: tunnel.changed)
        stranger = bide.App("other", data_dir=tmp_path)
        assert "our tunnel" in stranger.why("job").reasons[0].message
        tunnel.up = True
        tunnel.changed()
        assert run.wait("30s").state == "succeeded"


def test_requests_to_a_running_owner_leave_no_threads_behind(app):
    later = app.job(name="job")(lambda ctx: None).options(delay="1h")
    with app.running():
        before = threading.active_count()
        assert all(later.enqueue().cancel() for _ in range(50))
        eventually(lambda: threading.active_count() <= before + 1)


def test_an_async_handler_that_blocks_the_loop_does_not_block_later_runs(app):
    release = threading.Event()

    @app.job(timeout="50ms", stop_grace="10ms")
    async def job(ctx, block: bool):
        if block:
            release.wait()

    with app.running():
        blocker, *others = job.enqueue_many({"block": n == 0} for n in range(6))
        assert [run.wait("30s").state for run in (blocker, *others)] == ["unknown"] + ["succeeded"] * 5
        release.set()


def test_being_cancelled_while_starting_leaves_no_owner(app):
    async def serve():
        async with app.running():
            await asyncio.sleep(600)

    async def main():
        task = asyncio.create_task(serve())
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert app.status().owners == []


def test_a_watch_over_the_store_is_not_set_off_by_the_store(tmp_path):
    app = bide.App("inside", data_dir=tmp_path / "data")
    app.job(name="job", on=bide.Watch(tmp_path, debounce="10ms"))(lambda ctx: None)
    other = app.job(name="other")(lambda ctx: None)
    app.status()
    with app.running():
        other.options(delay="300ms").enqueue().wait("30s")
        assert app.runs("job") == []
        (tmp_path / "file").touch()
        eventually(lambda: app.runs("job"))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux lets a sender choose the thread")
@pytest.mark.parametrize("words", [["run"], ["ui", "--no-open"], ["now", "slow"]])
def test_a_signal_is_obeyed_whichever_thread_receives_it(project, words):
    project.bide("add", "slow", "--", "sleep", "600")
    process = psutil.Process(project.start_bide(*words).pid)

    def other_threads_once_asleep():
        before = process.num_ctx_switches(), process.cpu_times()
        others = [thread.id for thread in process.threads() if thread.id != process.pid]
        time.sleep(0.2)
        return before == (process.num_ctx_switches(), process.cpu_times()) and others

    os.kill(eventually(other_threads_once_asleep)[0], signal.SIGTERM)
    eventually(lambda: is_gone(process.pid))


def test_an_event_loop_still_hears_of_a_signal_that_came_during_a_wait(project):
    project.write("""
        import asyncio, signal

        @app.job
        def job(ctx):
            time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGUSR1)

        async def main():
            heard = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, heard.set)
            job.enqueue()
            app.drain()
            await heard.wait()

        if __name__ == "__main__":
            asyncio.run(main())
    """)
    assert project.start("jobs.py").wait(30) == 0


def test_a_child_that_is_forked_while_the_app_runs_can_leave_the_block(project):
    project.write("""
        if __name__ == "__main__":
            with app.running():
                if child := os.fork():
                    note(os.waitpid(child, 0)[1])
    """)
    assert (project.start("jobs.py").wait(30), project.notes()) == (0, ["0"])


def test_an_async_function_behind_a_plain_decorator_is_cancelled_at_its_timeout(app):
    run = app.job(name="job", timeout="10ms", stop_grace="1m")(lambda ctx: asyncio.sleep(600)).enqueue()
    assert "timed out" in app.finish([run], timeout="30s")[0].error

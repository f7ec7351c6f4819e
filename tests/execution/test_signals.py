"""Ordinary stops, and the helper processes of an owner."""

import os
import signal
import subprocess
import sys

import psutil
import pytest
from support.project import eventually, is_gone
from support.times import endings

import bide

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="it needs POSIX signals")
PAYMENT = """
@app.job
def pay(ctx):
    note("began")
    while not os.path.exists("paid"):
        ctx.sleep("20ms")
"""


def wait_until_stopping(owner):
    assert any("stopping" in line for line in owner.stderr)


@pytest.mark.parametrize("number", ["SIGTERM", "SIGINT"])
def test_a_signal_to_every_process_lets_attempts_finish(project, number):
    jobs = project.write(
        PAYMENT + "import signal\nif 'BIDE_TREE' in os.environ: signal.signal(15, lambda *_: sys.exit())"
    )
    owner, run = project.start_owner(stderr=subprocess.PIPE), jobs.pay.enqueue()
    eventually(project.notes)
    for process in (*psutil.Process(owner.pid).children(recursive=True), owner):
        process.send_signal(signal.Signals[number])
    wait_until_stopping(owner)
    (project.folder / "paid").touch()
    assert (owner.wait(30), endings(run)) == (0, ["succeeded"])


def test_a_sigterm_to_every_process_makes_no_command_unknown_and_repeats_none_blindly(project):
    app = project.write("").app
    owner = project.start_owner()
    command = bide.Command(["sh", "-c", "echo began >> notes; exec sleep 600"], cwd=project.folder)
    once = app.add("once", command, retry=bide.Fixed("1ms", attempts=3)).now()
    again = app.add("again", command, idempotent=True).now()
    eventually(lambda: len(project.notes()) == 2)
    others = psutil.Process(owner.pid).children(recursive=True)
    owner.terminate()
    eventually(lambda: app.status().owners[0].stopping)
    for process in others:
        process.terminate()
    assert (owner.wait(30), once.state, again.state) == (0, "failed", "ready")
    assert once.info().error == "was ended by a SIGTERM that Bide did not send"
    assert once.info().gist == "was ended by a SIGTERM"


@pytest.mark.parametrize("how", ["a second signal", "a grace"])
def test_an_attempt_that_cannot_be_repeated_is_cut_short_only_on_request(project, how):
    jobs = project.write(PAYMENT)
    owner, run = (
        project.start_owner(*(["--grace", "100ms"] if how == "a grace" else []), stderr=subprocess.PIPE),
        jobs.pay.enqueue(),
    )
    eventually(project.notes)
    owner.terminate()
    if how == "a second signal":
        wait_until_stopping(owner)
        owner.send_signal(signal.SIGINT)
    assert (owner.wait(30), run.state, endings(run)) == (0, "unknown", ["stopped"])


def test_a_handlers_children_heed_sigterm(project):
    jobs = project.write("""
        @app.job
        def job(ctx) -> list[int]:
            import multiprocessing

            forked = multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,))
            forked.start()
            program = subprocess.Popen(["sleep", "600"])
            forked.terminate()
            program.terminate()
            forked.join()
            return [forked.exitcode, program.wait()]
    """)
    project.start_owner()
    assert jobs.job.enqueue().result("30s") == [-signal.SIGTERM] * 2


def test_a_command_does_not_inherit_the_signals_that_its_owner_ignores(project):
    project.write("""
        if __name__ == "__main__":
            import signal

            signal.signal(signal.SIGINT, signal.SIG_IGN)
            signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
            for name in ("INT", "USR1"):
                run = app.add(name, bide.Command([sys.executable, "-c", f'''if 1:
                    import os, signal, time
                    os.kill(os.getpid(), signal.SIG{name})
                    time.sleep(1)'''])).now()
                app.drain()
                note(run.info().error)
    """)
    assert project.start("jobs.py").wait(60) == 0
    assert project.notes() == ["was killed by SIGINT", "was killed by SIGUSR1"]


def guardians(owner):
    found = []
    for child in psutil.Process(owner.pid).children():
        if not is_gone(child.pid) and "guardian" in " ".join(child.cmdline()):
            found.append(child)
    return found


def test_a_guardian_that_is_killed_is_replaced(project):
    jobs = project.write("")
    owner = project.start_owner()
    jobs.app.add("long", bide.Command(["sh", "-c", "echo $$ > notes; exec sleep 600"], cwd=project.folder)).now()
    (program,) = eventually(project.notes)
    (first,) = guardians(owner)
    first.kill()
    eventually(lambda: is_gone(first.pid) and guardians(owner))
    jobs.app.add("short", bide.Command(["true"])).now().wait("30s")  # The replacement has been told of all by now.
    owner.kill()
    eventually(lambda: is_gone(program))


@pytest.mark.parametrize("kind", ["command", "function"])
def test_work_is_held_with_the_true_cause_while_the_owners_python_is_gone(project, monkeypatch, kind):
    monkeypatch.syspath_prepend(project.folder)
    jobs = project.write("job = app.job(name='function', isolation='process')(lambda ctx: None)")
    jobs.app.add("command", bide.Command(["true"]))
    real, moved = sys.executable, project.folder / "python"
    monkeypatch.setattr(sys, "executable", str(moved))
    with jobs.app.running():
        run = jobs.app.get(kind).now()
        (reason,) = eventually(lambda: [each for each in jobs.app.why(kind).reasons if each.code == "handler_missing"])
        assert f"moved or rebuilt, and {moved} is gone" in reason.message
        sys.executable = real
        assert (run.wait("30s").state, endings(run)) == ("succeeded", ["succeeded"])


def test_reload_starts_the_owner_again_with_changed_code_even_after_an_error(project):
    jobs = project.write("job = app.job(name='job')(lambda ctx: 'old')")
    source = (path := project.folder / "jobs.py").read_text()
    supervisor = project.start_bide("run", "--reload", stderr=subprocess.PIPE)
    try:
        assert jobs.job.enqueue().result("30s") == "old"
        path.write_text("(")
        assert any("SyntaxError" in line for line in supervisor.stderr)
        path.write_text(source.replace("'old'", "'newer'"))
        assert jobs.job.enqueue().result("30s") == "newer"
    finally:
        supervisor.terminate()
    assert (supervisor.wait(30), project.descendants()) == (0, [])


@pytest.mark.parametrize("first", ["import bide", ""])
def test_under_gevent_a_client_enqueues_and_waits_and_an_owner_is_refused(project, store_url, first):
    project.settings = f"store={store_url!r}"
    project.write("job = app.job(name='job')(lambda ctx, n: time.sleep(0.2) or n)").app.migrate()
    project.start_owner()
    (project.folder / "web.py").write_text(f"""{first}
from gevent import monkey; monkey.patch_all()
import bide, gevent
from jobs import app, job, note

waiters = [gevent.spawn(lambda n: job.enqueue(n).result("30s"), n) for n in range(5)]
note([job.enqueue(9).result("30s"), *(waiter.get() for waiter in waiters)])
note(app.finish([job.enqueue(1)])[0].state)
try:
    app.drain()
except bide.Conflict as error:
    note("gevent" in str(error))
""")
    assert project.start("web.py", env=os.environ).wait(60) == 0
    assert project.notes() == ["[9, 0, 1, 2, 3, 4]", "succeeded", "True"]


def test_health_and_doctor_notice_a_frozen_owner(project, store_url):
    project.settings = f"store={store_url!r}"
    project.write("").app.migrate()
    assert "no owner is running on this machine" in project.bide("health", expect=1)
    owner = project.start_owner()
    assert f"process {owner.pid}, is stepping" in project.bide("health", "--timeout", "30s")
    if store_url.startswith("postgres"):
        assert "no owner" in project.bide("health", expect=1, env={**os.environ, "BIDE_DEVICE": "another"})
    owner.send_signal(signal.SIGSTOP)
    assert "did not step within 300ms" in project.bide("health", "--timeout", "300ms", expect=1)
    if store_url.startswith("sqlite"):
        assert "frozen" in project.bide("doctor", expect=1)
    owner.send_signal(signal.SIGCONT)
    project.bide("health", "--timeout", "30s")

"""Owners, workers and commands as real Windows processes."""

import os
import sys
import threading

import pytest

if sys.platform != "win32":
    pytest.skip("these need Windows: make test-windows", allow_module_level=True)

import psutil
from support.project import eventually, is_gone
from support.times import endings

import bide
from bide.execution.runners.trees import Guardian, Tree
from bide.system.registration import write_whole
from bide.usage.reader.log_files import open_log
from bide.usage.reader.scan import _is_busy

JOBS = """
@app.job(idempotent=True)
def where(ctx):
    print(chr(0x6570))
    return os.getpid()


@app.job(idempotent=True, stop_grace="200ms")
def hang(ctx):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
    note(f"{os.getpid()}\\n{child.pid}")
    time.sleep(600)


@app.job
def patient(ctx):
    note("started")
    ctx.sleep("10m")
"""


def start_owner(project, app):
    """Its process id is not that of the process that is started, where a virtual environment's launcher is between."""
    before = app.status().owners
    project.start_bide("run")
    return psutil.Process(eventually(lambda: [each for each in app.status().owners if each not in before], 90)[0].pid)


def test_a_notification_wakes_the_owner_and_a_worker_runs_the_job(project):
    jobs = project.write(JOBS)
    owner = start_owner(project, jobs.app)
    run = jobs.where.enqueue()
    eventually(lambda: run.state == "succeeded", 50)  # unnotified, the owner would wait for ever
    assert run.result() in [child.pid for child in owner.children(recursive=True)]
    assert run.receipts()[0].output == "数\n"
    stopped = jobs.patient.enqueue()
    eventually(project.notes)
    stopped.cancel()
    assert endings(stopped) == ["cancelled"]


def test_attempts_share_a_worker_and_commit_through_it(project):
    jobs = project.write("""
        @app.job(on_commit=lambda sql, batch: len(batch))
        async def job(ctx, text: str) -> tuple[int, int]:
            return os.getpid(), await ctx.commit_async(text)
    """)
    runs = jobs.job.enqueue_many([{"text": "x" * 100_000}] * 10)
    project.bide("run", "--until-idle", "--concurrency", "10", "--processes", "1")
    assert {run.result() for run in runs} == {(runs[0].result()[0], 100_000)}


def test_a_dead_owners_tree_dies_and_the_one_standing_by_takes_over(project):
    jobs = project.write(JOBS)
    owner = start_owner(project, jobs.app)
    run = jobs.hang.enqueue()
    tree = eventually(project.notes, 90)
    jobs.app.pause()
    with jobs.app.running() as successor:
        assert successor.standing_by
        owner.kill()
        eventually(lambda: all(map(is_gone, tree)) and endings(run) == ["interrupted"])
        assert not successor.standing_by


def test_cancelling_kills_a_workers_whole_tree(project):
    jobs = project.write(JOBS)
    start_owner(project, jobs.app)
    run = jobs.hang.enqueue()
    tree = eventually(project.notes, 90)
    run.cancel()
    assert (run.state, [is_gone(pid) for pid in tree]) == ("cancelled", [True, True])


def finish(app, command, **options):
    run = app.add("job", command, replace=True, **options).now()
    app.finish([run])
    return run


def test_a_command_gets_its_arguments_as_text_and_its_own_path(app, tmp_path):
    words = ["a b", 'q"q', "%PATH%", "数据", "&", "end\\"]
    show = [sys.executable, "-c", "import sys; print(ascii(sys.argv[1:]))"]
    assert finish(app, bide.Command([*show, *words])).receipts()[0].output.strip() == ascii(words)
    (tmp_path / "tool.cmd").write_text("@echo %1 %GIVEN%\n@exit /b 3")
    run = finish(app, bide.Command(["tool", "x"], env={"Path": str(tmp_path), "given": "y"}))
    assert (run.info().error, run.receipts()[0].output) == ("exited with code 3", "x y\r\n")
    with pytest.raises(bide.InvalidInput, match="as code"):
        app.add("other", bide.Command([tmp_path / "tool.cmd", "a&calc"]))
    assert finish(app, bide.Command("echo one&& echo two", shell=True)).receipts()[0].output.split() == ["one", "two"]


def test_a_command_that_crashes_or_overruns_is_unknown(app):
    crash = [sys.executable, "-c", "import os; os._exit(-1073741819)"]
    info = finish(app, bide.Command(crash)).info()
    assert (info.state, info.error) == ("unknown", "crashed with status 0xc0000005")
    run = finish(app, bide.Command([sys.executable, "-c", "while True: pass"]), timeout="1s", stop_grace="1s")
    assert (run.state, endings(run)) == ("unknown", ["timed_out"])


def test_an_extension_runs_if_it_is_trusted(app, tmp_path):
    (folder := tmp_path / "x").mkdir()
    (folder / "bide-extension.toml").write_text('id = "x"\nversion = "1.0.0"\n[jobs.main]\nhandler = "code_:main"')
    (folder / "code_.py").write_text("def main(ctx): return 7")
    app.extensions.install(app.extensions.review(folder), trusted=True)
    (info,) = app.finish([app.get("x/main").now()])
    assert (info.state, info.error) == ("succeeded", None)


def test_a_job_object_limits_memory():
    import ctypes

    if hasattr(ctypes.windll.ntdll, "wine_get_version"):
        pytest.skip("Wine accepts a Job Object's limits and ignores them")
    argv = [sys.executable, "-c", "import time; time.sleep(1); bytearray(2**29)"]
    tree = Tree(Guardian(None), argv, bide.Command("x").inherited)
    tree.limit(memory=2**27, cpu_milliseconds=60_000)
    assert (tree.process.wait(), tree.end()) == (1, 1)


def test_the_collector_neither_blocks_an_agent_nor_gives_up_on_a_locked_log(tmp_path):
    import _winapi

    (log := tmp_path / "log.jsonl").write_bytes(b"a\r\n\x1a")
    with open_log(str(log)) as reading:
        log = log.rename(tmp_path / "archived.jsonl")
        assert os.read(reading.fileno(), 9) == b"a\r\n\x1a"
    alone = _winapi.CreateFile(str(log), _winapi.GENERIC_WRITE, 0, 0, _winapi.OPEN_EXISTING, 0, 0)
    with pytest.raises(PermissionError) as refusal:
        open_log(str(log))
    _winapi.CloseHandle(alone)
    assert _is_busy(refusal.value)


def test_a_file_is_replaced_once_its_reader_lets_go(tmp_path):
    (path := tmp_path / "file").write_text("old")
    threading.Timer(0.2, path.open().close).start()
    write_whole(str(path), b"new")
    assert [file.read_text() for file in tmp_path.iterdir()] == ["new"]

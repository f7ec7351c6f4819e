import os
import sys

import pytest
from support.project import eventually, is_gone
from support.times import endings

import bide


@pytest.fixture
def run_script(app, project):
    def run_script(script, command=None, **options):
        job = app.add(
            "job", bide.Command(script, shell=True, cwd=project.folder, **command or {}), replace=True, **options
        )
        run = job.enqueue()
        app.drain()
        return run

    return run_script


def test_a_command_has_the_same_folder_and_variables_under_every_owner(project, tmp_path):
    (tools := tmp_path / "tools").mkdir()
    (tools / "report").write_text('#!/bin/sh\necho "$PWD|$1|$GIVEN|$SECRET|$OWNERS|$BIDE_JOB|$BIDE_ATTEMPT"')
    (tools / "report").chmod(0o755)
    adder = {**os.environ, "PATH": f"{tools}:{os.environ['PATH']}", "SECRET": "s"}
    project.bide("add", "job", "--env", "GIVEN=a=b", "--", "report", "$HOME; 'x'", env=adder)
    output = project.bide("now", "job", cwd=tmp_path, env={**os.environ, "OWNERS": "o"})
    assert output.startswith(f"{project.folder}|$HOME; 'x'|a=b|||job|1\n")


def test_an_env_file_is_read_at_run_time_as_people_save_it(app, project):
    path = project.folder / "env"
    path.write_text("A=old")
    job = app.add("job", bide.Command('echo "$A|$B|$C"', shell=True, env_file=path))
    path.write_bytes("\ufeff# note\r\nexport A = 'x y'\r\n\r\nB=\"é\\$A\"  # why\r\nC=p#ss".encode())
    (info,) = app.finish([run := job.now()])
    assert (info.state, run.receipts()[0].output) == ("succeeded", "x y|é$A|p#ss\n")
    path.write_text("A=1\n\nhunter2 oops\n")
    (info,) = app.finish([job.now()])
    assert info.error == f"line 3 of the env file {path} is not NAME=VALUE: correct it"


def test_the_stop_signal_and_success_codes_are_the_jobs_own(run_script, project):
    partial = run_script("exit 3", {"ok_exit": [3]})
    assert (partial.state, partial.result()) == ("succeeded", 3)
    assert run_script("exit 4", {"ok_exit": [3]}).info().error == "exited with code 4"
    tool = "import time\ntry: time.sleep(600)\nexcept KeyboardInterrupt: time.sleep(0.2); print('lock released')"
    (project.folder / "tool.py").write_text(tool)
    stopped = run_script(f"{sys.executable} tool.py; true", {"stop_signal": "INT"}, timeout="1s")
    assert (stopped.state, endings(stopped), stopped.receipts()[0].output) == (
        "unknown",
        ["timed_out"],
        "lock released\n",
    )


def test_a_command_that_ignores_its_signal_is_killed_with_its_tree(run_script, project):
    script = "trap '' TERM; (setsid sleep 600 & echo $! >> notes); sleep 600 & echo $! >> notes; wait"
    run = run_script(script, timeout="500ms", stop_grace="100ms")
    assert (endings(run), [is_gone(pid) for pid in project.notes()]) == (["timed_out"], [True, True])


def test_what_a_command_leaves_in_its_group_is_killed(run_script, project):
    assert run_script("sleep 600 & echo $! > notes").state == "succeeded"
    eventually(lambda: is_gone(project.notes()[0]))


def test_a_command_that_is_killed_from_outside_is_unknown(run_script):
    info = run_script("kill -9 $$", retry=bide.Fixed()).info()
    assert (info.state, info.error) == ("unknown", "was killed by SIGKILL")


def test_only_the_end_of_the_output_is_kept(run_script):
    output = run_script("seq 500000; printf '\\377\\0end' >&2").receipts()[0].output
    assert output.startswith("[earlier output is not kept]")
    assert output.endswith("500000\n\ufffd\ufffdend")
    assert len(output) < 70_000


def test_output_shows_while_it_runs(app):
    run = app.add("job", bide.Command("echo started; sleep 600", shell=True)).enqueue()
    with app.running(grace="0"):
        eventually(lambda: [receipt.output for receipt in run.receipts()] == ["started\n"])


def test_a_program_that_has_gone_missing_fails_with_the_cause(app, project):
    (program := project.folder / "tool").touch(0o755)
    job = app.add("job", bide.Command([program]))
    program.unlink()
    assert app.finish([job.now()])[0].error == f"the program {program} does not exist: check its path"


def test_a_command_has_budgets_too(run_script):
    assert endings(run_script("while :; do :; done", budget=bide.Budget(cpu="100ms"))) == ["over_budget"]

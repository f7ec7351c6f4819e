import os
import re
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import pytest
from support.programs import run_in_namespaces
from support.project import eventually, is_gone

import bide
from bide.runtime.output import private_folder


def run_script(app, script, name="job", **options):
    run = app.add(name, bide.Command(script, shell=True, **options), replace=True).now()
    app.finish([run])
    return run


def log_folders(app):
    return sorted(Path(private_folder(app.internals.runtime, "logs")).glob("*"))


def numbers(count):
    return "".join(f"{number}\n" for number in range(1, count + 1))


def test_the_whole_output_is_kept_in_private_files(cli, own):
    run = run_script(own, "seq 400000")
    assert run.output() == bide.Output(numbers(400_000), len(numbers(400_000)), True)
    assert cli("logs job --all").partition("\n")[2] == numbers(400_000)
    assert "for more: bide logs --run 1 --all" in cli("logs job")
    assert {path.stat().st_mode & 0o077 for path in (*log_folders(own), *log_folders(own)[0].iterdir())} == {0}
    assert (run_script(own, "echo short").output().text, len(log_folders(own))) == ("short\n", 1)


def test_past_the_bound_the_start_and_the_end_are_kept(cli, own):
    cli("config log-size=256KiB")
    whole = numbers(400_000)
    head, left_out, tail = re.split(r"\n\[([\d,]+) bytes are left out\]\n", run_script(own, "seq 400000").output().text)
    assert (head, whole.endswith(tail), len(tail) > 100_000) == (whole[: 128 * 1024], True, True)
    assert len(head) + int(left_out.replace(",", "")) + len(tail) == len(whole)
    assert sum(path.stat().st_size for path in log_folders(own)[0].iterdir()) <= 256 * 1024


def test_reading_in_pieces_splits_no_character_and_no_colour(own):
    run, pieces = run_script(own, r"for i in $(seq 9000); do printf '\033[1;31m€\033[0m😀\r\n'; done"), []
    piece = bide.Output("", 0, False)
    while not piece.complete:
        pieces.append(piece := run.output(start=piece.end, limit=4099))
    assert "".join(piece.text for piece in pieces) == "€😀\n" * 9000


def test_output_cannot_steer_a_terminal(cli, own):
    run_script(own, r"printf 'a\033]0;title\007\033[2Jb\rc\033P\302\233\342\200\256\377'")
    assert cli("logs job").partition("\n")[2] == cli("logs job --all").partition("\n")[2] == "ab\nc�P���\n"


def test_logs_are_bounded_by_age_and_in_all(cli, own):
    runs = [run_script(own, "seq 30000") for _ in range(4)]
    old, *others = log_folders(own)
    for path in old.iterdir():
        os.utime(path, (0, 0))
    own.drain()
    assert (log_folders(own), runs[0].output().text.startswith("[earlier output is not kept]")) == (others, True)
    cli("config log-total=400KiB")
    own.drain()
    assert log_folders(own) == others[1:]


def test_logs_go_with_their_runs(cli, own, simulate):
    sim = simulate(own)
    cli("config history=1h log-age=36000d")
    for _ in range(2):
        run_script(own, "seq 30000")
    _, latest = log_folders(own)
    sim.advance("7h")
    sim.restart()
    assert ([run.id for run in own.runs()], log_folders(own)) == ([2], [latest])


def on_a_full_disk():
    app = bide.App("bide")
    app.time()
    os.makedirs(folder := private_folder(app.internals.runtime, "logs"))
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=64k", "tmpfs", folder], check=True)
    run = run_script(app, "seq 400000")
    text = run.output().text
    assert (run.state, text[:4], text[-7:], "bytes are left out" in text) == ("succeeded", "1\n2\n", "400000\n", True)


@pytest.mark.skipif(sys.platform != "linux", reason="it mounts a small disk")
def test_a_full_disk_fails_no_job_for_its_logs_sake():
    run_in_namespaces(on_a_full_disk)


def test_since_chooses_runs_by_time(cli, own):
    for word in ("one", "two"):
        run_script(own, f"echo {word}")
    for since in ("1h", "'2 hours ago'", "yesterday", "2001-01-01"):
        assert cli(f"logs job --since {since}").splitlines()[1::2] == ["one", "two"]
    assert cli("logs job --since 2999-01-01") == "No attempt has been made since then.\n"
    assert "is a time such as" in cli("logs job --since soon", expect=2)


WAITING = "echo first; until [ -e go ]; do sleep 0.02; done; rm go; echo second"


@pytest.mark.parametrize("other_owner", [False, True])
def test_now_streams_the_output_whoever_the_owner_is(project, own, other_owner):
    own.add("job", bide.Command(WAITING, shell=True, cwd=project.folder))
    with own.running() if other_owner else nullcontext():
        eventually(lambda: own.status().owned == other_owner)
        now = project.start_bide("now", "job", stdout=subprocess.PIPE)
        assert now.stdout.readline() == "first\n"
        (project.folder / "go").touch()
        assert (now.stdout.read(), now.wait()) == ("second\n", 0)


def test_follow_goes_on_to_the_jobs_later_runs(project, own):
    job = own.add("job", bide.Command(WAITING, shell=True, cwd=project.folder))
    with own.running():
        job.now()
        logs = project.start_bide("logs", "job", "--follow", stdout=subprocess.PIPE)
        for run in (1, 2):
            assert (logs.stdout.readline()[:9], logs.stdout.readline()) == (f"-- run {run},", "first\n")
            (project.folder / "go").touch()
            assert (logs.stdout.readline(), logs.stdout.readline()) == ("second\n", f"-- run {run}: succeeded\n")
            if run == 1:
                job.now()


def test_a_line_that_ends_in_the_background_is_waited_for(own):
    run = run_script(own, "(sleep 0.2; echo late; exit 3) &")
    assert (run.info().error, run.output().text) == ("exited with code 3", "late\n")


def test_what_a_command_leaves_running_is_killed_and_named_or_else_kept(own):
    assert "[killed, since the command had exited: sleep;" in run_script(own, "sleep 600 & sleep 0.2").output().text
    pid = int(run_script(own, "sleep 600 > /dev/null 2>&1 & echo $!", keep_children=True).output().text)
    assert not is_gone(pid)
    os.kill(pid, 9)

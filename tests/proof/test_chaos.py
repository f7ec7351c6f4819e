"""A short run of what `make chaos` does at length."""

import subprocess
import sys
from pathlib import Path

from support.programs import require, unavailable


def chaos(*options, before=()):
    argv = [*before, sys.executable, "-m", "chaos.run", "--seed", "1", *options]
    return subprocess.run(argv, cwd=Path(__file__).parents[1], capture_output=True, text=True)


def test_the_promises_hold_on_sqlite():
    unshare = [require("unshare"), "-Urm"]
    if subprocess.run([*unshare, "true"]).returncode:
        unavailable("needs user namespaces")
    done = chaos("--store", "sqlite", "--faults", "14", "--own-mounts", before=unshare)
    assert (done.returncode, "14 faults" in done.stdout) == (0, True), done.stderr


def test_the_promises_hold_on_postgresql(postgres):
    done = chaos("--store", "postgres", "--faults", "16")
    assert (done.returncode, "16 faults" in done.stdout) == (0, True), done.stderr


def test_it_notices_a_missing_safeguard():
    kills = ["--only", "SIGKILL worker", "--faults", "8", "--pause", "10"]
    done = chaos("--store", "sqlite", "--without", "idempotency-check", *kills)
    assert (done.returncode, "payments were repeated blindly" in done.stderr) == (1, True), done.stderr

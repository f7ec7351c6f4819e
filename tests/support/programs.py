"""System programs that tests depend on."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest


def unavailable(reason):
    """Skip the test, except in CI, where a skip would hide that nothing was tested."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def require(program):
    """The path of a system program, without which the test cannot run."""
    search = os.pathsep.join([os.environ.get("PATH", os.defpath), "/usr/sbin", "/sbin"])
    return shutil.which(program, path=search) or unavailable(f"{program} is not installed")


def python_command(function, *arguments):
    """A command that calls a test module's function in a new interpreter, with the arguments as strings."""
    tests = str(Path(__file__).parents[1])
    call = f"runpy.run_path({function.__code__.co_filename!r})[{function.__name__!r}](*sys.argv[1:])"
    return [sys.executable, "-c", f"import runpy, sys; sys.path.insert(0, {tests!r}); {call}", *map(str, arguments)]


def run_in_namespaces(function, *arguments, more=()):
    """Call the function as root of new user, network and mount namespaces, where its changes reach nothing else."""
    unshare = [require("unshare"), "--map-root-user", "--net", "--mount", *more]
    trial = subprocess.run([*unshare, "true"], capture_output=True, text=True)
    if trial.returncode != 0:
        unavailable(f"namespaces cannot be created: {trial.stderr.strip()}")
    result = subprocess.run([*unshare, *python_command(function, *arguments)], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Exception in thread" not in result.stderr, result.stderr

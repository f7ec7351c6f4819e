"""A user's project in a temporary folder, and the processes started in it."""

import importlib.util
import json
import os
import subprocess
import sys
import textwrap
import time
from contextlib import suppress

import psutil

PREAMBLE = """
import os, subprocess, sys, time
import bide

app = bide.App("project")


def note(text, name="notes"):
    with open(os.path.join(os.path.dirname(__file__), name), "a") as file:
        file.write(f"{text}\\n")

"""


def eventually(condition, seconds=30):
    """For what another process does in its own time."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)
    return result


def is_gone(pid):
    try:
        return psutil.Process(int(pid)).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Project:
    def __init__(self, folder):
        self.folder = folder
        self.options = []
        self.settings = ""
        self._started = []
        self._apps = []

    def write(self, source, name="jobs", ending=""):
        """Write a module of jobs, and return it as imported here, where it is a client."""
        path = self.folder / f"{name}.py"
        preamble = PREAMBLE.replace('"project"', f'"project", {self.settings}')
        path.write_text(preamble + textwrap.dedent(source) + ending)
        self.options = ["--app", f"{name}:app"]
        spec = importlib.util.spec_from_file_location(name, path)
        module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)
        self._apps.append(module.app)
        return module

    def notes(self, name="notes"):
        path = self.folder / name
        return path.read_text().splitlines() if path.exists() else []

    def start(self, *argv, **options):
        process = subprocess.Popen([sys.executable, *map(str, argv)], cwd=self.folder, text=True, **options)
        self._started.append(process)
        return process

    def start_bide(self, *words, **options):
        return self.start("-m", "bide", *self.options, *words, **options)

    def start_owner(self, *words, **options):
        process = self.start_bide("run", *words, **options)
        eventually(lambda: process.pid in [owner["pid"] for owner in self.json("status")["owners"]])
        return process

    def bide(self, *words, expect=0, **options):
        argv = [sys.executable, "-m", "bide", *self.options, *map(str, words)]
        done = subprocess.run(argv, **{"cwd": self.folder, **options}, text=True, capture_output=True, timeout=90)
        assert done.returncode in (expect if isinstance(expect, tuple) else [expect]), done.stdout + done.stderr
        return done.stdout + done.stderr

    def json(self, *words):
        return json.loads(self.bide(*words, "--json"))

    def descendants(self):
        """Every living process that works in this folder, whoever its parent is now."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.pid != os.getpid() and process.cwd() == str(self.folder) and not is_gone(process.pid):
                    found.append(process)
        return found

    def close(self):
        for process in self._started:
            with process:
                process.kill()
        for app in self._apps:
            app.close()

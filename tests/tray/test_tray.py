"""The tray, clicked on a virtual screen."""

import os
import re
import subprocess
import sys
from contextlib import ExitStack

import httpx
import pytest
from support.programs import require
from support.project import eventually, is_gone

import bide
from bide.tray.glance import glance

on_x11 = pytest.mark.skipif(sys.platform != "linux", reason="it needs Xvfb")
JOBS = """
@app.job(idempotent=True, stop_grace="100ms")
def stubborn(ctx):
    note(os.getpid())
    time.sleep(600)
"""


@pytest.fixture
def started():
    with ExitStack() as stack:

        def start(program, *words, **options):
            process = stack.enter_context(subprocess.Popen([require(program), *words], text=True, **options))
            stack.callback(process.terminate)
            return process

        yield start


@pytest.fixture
def screen(started, monkeypatch):
    server = started(
        "Xvfb", "-displayfd", "1", "-screen", "0", "640x480x24", "-nolisten", "tcp", "-noreset", stdout=subprocess.PIPE
    )
    monkeypatch.setenv("DISPLAY", f":{server.stdout.readline().strip()}")
    monkeypatch.setenv("QT_QPA_PLATFORM", "xcb")
    monkeypatch.delenv("WAYLAND_DISPLAY", raising=False)


def xdotool(*words):
    return subprocess.run([require("xdotool"), *map(str, words)], capture_output=True, text=True).stdout


def windows(name):
    """The position and size of each that shows."""
    found = xdotool("search", "--onlyvisible", "--class", name, "getwindowgeometry", "--shell", "%@").split("WINDOW=")
    return [{key: int(value) for key, value in (line.split("=") for line in each.split()[1:])} for each in found[1:]]


def click(window, row=0, rows=1):
    x, y = window["X"] + window["WIDTH"] // 2, window["Y"] + window["HEIGHT"] * (2 * row + 1) // (2 * rows)
    xdotool("mousemove", x - 1, y, "mousemove", x, y, "click", 1)


def menus():
    return sorted((each for each in windows("bide") if each["WIDTH"] > 60), key=lambda each: each["X"])


def choose(row):
    """The rows are the state, the dashboard, pause or resume, run now, and Exit."""
    eventually(lambda: not menus())
    xdotool("mousemove", 12, 12, "click", 3)
    click(eventually(menus)[0], row, 5)


@on_x11
def test_each_entry_of_the_menu(project, screen, started):
    jobs = project.write(JOBS)
    assert "this desktop has no tray" in project.bide("tray", expect=1)
    started("trayer", "--edge", "top", "--align", "left", "--height", "24", stderr=subprocess.DEVNULL)
    eventually(lambda: windows("trayer"))
    (browser := project.folder / "browser").write_text('#!/bin/sh\ncat "${1#file://}" > opened\n')
    browser.chmod(0o700)
    tray = project.start_bide("tray", env={**os.environ, "BROWSER": str(browser)})
    eventually(lambda: windows("bide") and jobs.app.status().owners)

    choose(1)
    address = re.search(r"url=([^\"]+)", eventually(lambda: project.notes("opened"))[0])[1]
    assert "Overview" in httpx.get(address, follow_redirects=True, trust_env=False).text
    choose(3)
    click(eventually(lambda: menus()[1:] or (menus() and click(menus()[0], 3, 5)))[0])
    (worker,) = eventually(project.notes)
    choose(2)
    eventually(lambda: jobs.app.status().paused)
    eventually(lambda: choose(2) or not jobs.app.status().paused)
    choose(4)
    assert (tray.wait(20), is_gone(worker), jobs.app.runs()[0].state) == (0, True, "ready")


@on_x11
def test_sigterm_lets_an_attempt_that_cannot_be_repeated_finish(project, screen, started):
    jobs = project.write("""
        @app.job(stop_grace="100ms")
        def pay(ctx):
            note("began")
            ctx.sleep("3.5s")  # This is longer than Exit waits.
    """)
    started("trayer", "--edge", "top", "--align", "left", "--height", "24", stderr=subprocess.DEVNULL)
    eventually(lambda: windows("trayer"))
    tray, run = project.start_bide("tray"), jobs.pay.enqueue()
    eventually(lambda: project.notes() and windows("bide"))
    tray.terminate()
    assert (tray.wait(30), run.state) == (0, "succeeded")


@on_x11
def test_without_a_desktop_it_says_so(project):
    env = {name: value for name, value in os.environ.items() if "DISPLAY" not in name}
    assert "use `bide run`" in project.bide("tray", expect=1, env=env)


def test_the_state_at_a_glance(app, simulate):
    sim = simulate(app)

    def seen():
        sim.run()
        return glance(app.status())[:2]

    assert seen() == ("idle", "Nothing is scheduled")
    job = app.job(name="sync", on=bide.Every("1h"), when=bide.Online())(lambda ctx: ctx.sleep("1m") or 1 / 0)
    assert seen()[1].startswith("Next: sync, ")
    sim.set(online=False)
    job.now()
    assert seen() == ("waiting", "sync: waiting for a network connection: the device is offline (simulated)")
    sim.set(online=True)
    assert seen() == ("running", "Running sync")
    assert glance(app.status()).exit == "Exit, and interrupt sync"
    app.pause()
    assert seen() == ("paused", "Paused")
    sim.advance("1m")
    assert seen() == ("attention", "Needs attention: sync")
    assert glance(app.status()).jobs == (("sync", "failed"),)
    app.run(app.runs("sync")[0].id).resolve("failed")
    assert seen() == ("paused", "Paused")

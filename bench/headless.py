"""What the on-demand form costs when the system starts it, against the start of a bare Python program."""

import os
import subprocess
import sys
import time

from harness import Trial, interleaved, run_parts, show
from msgspec.structs import replace

import bide
from bide import launch
from bide.cli.default_app import app
from bide.runtime import service_intent as intents

STARTS = 10


def headless():
    with Trial() as trial:
        app.configure(data_dir=trial.folder, import_path="bide.cli.default_app:app")
        app.add("nightly", bide.Command("true"), on=bide.Every("24h"), timeout="1m")
        # The intent alone, so that nothing is registered with this machine's system.
        here = app.service._here()
        os.makedirs(here.folder)
        intents.save(replace(here, forms={"on-demand"}))
        start = here.launch("on-demand").argv

        def timed(argv, before=lambda: None):
            def measure():
                total = 0
                for _ in range(STARTS):
                    before()
                    began = time.perf_counter()
                    subprocess.run(argv, check=True)
                    total += time.perf_counter() - began
                return 1000 * total / STARTS

            return measure

        subprocess.run(start, check=True)
        assert launch.alarm(here.folder) > time.time() + 3600
        times = interleaved(
            {
                "bare": timed([sys.executable, "-c", "import click, msgspec, sqlite3"]),
                "quiet": timed(start),
                "changed": timed(start, before=app.resume),
            }
        )
        app.close()
    for name, measure, most in (
        ("quiet", "headless start, nothing due", 2),
        ("changed", "headless start that must plan anew, as after a change", None),
    ):
        ratio = times[name] / times["bare"]
        show(
            measure, f"{times[name]:.0f} ms, {ratio:.2f} x bare", f"<= {most} x" if most else "", most and ratio <= most
        )


if __name__ == "__main__":
    run_parts([headless])

"""What many waiting attempts cost under `bide run`. Linux only."""

import time

from harness import Trial, run_parts, show

WAITING = 500


def resident_while_waiting(*options):
    with Trial() as trial:
        trial.do("fill", "waiting", WAITING)
        words = ("run", "--quiet", "--grace", "0s", "--concurrency", str(WAITING), *options)
        with trial.background(trial.bide(*words)) as owner:
            began = trial.folder / "began"
            while not began.exists() or began.stat().st_size < WAITING:
                time.sleep(0.2)
            processes = [owner, *owner.children(recursive=True)]
            return len(processes), sum(process.memory_info().rss for process in processes) / 2**20


def memory():
    for options in ((), ("--processes", "2")):
        count, resident = resident_while_waiting(*options)
        measure = f"{WAITING} waiting async attempts, {' '.join(options) or 'by default'}"
        show(measure, f"{resident:.0f} MiB resident in {count} processes", "<= 150 MiB", resident <= 150)


if __name__ == "__main__":
    run_parts([memory])

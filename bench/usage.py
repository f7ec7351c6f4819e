"""The usage collector beside ccusage, on generated logs.

    python bench/usage.py [--megabytes 1000] [--rounds 7] [--large]

Needs npm, and installs ccusage under .bench/. Both programs see only the generated home folder. Exits with 1 if a
total is wrong. A missed target is printed, and is no failure.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
WORK = HERE.parent / ".bench"
CCUSAGE = "20.0.20"
BIDE = [sys.executable, "-m", "bide", "usage"]
DAILY = [*BIDE, "daily", "--json", "--tz", "UTC"]
COUNTS = ("calls", "input", "output", "cache_read", "cache_write")
MIB = 2**20


class Sample(NamedTuple):
    wall: float
    cpu: float
    peak: int  # bytes, in the largest process of the tree
    output: bytes


def install_ccusage() -> list[str]:
    """Its native program, without the Node.js launcher, which would only add to its time."""
    prefix = WORK / f"ccusage-{CCUSAGE}"
    if not (prefix / "node_modules" / "@ccusage").exists():
        subprocess.run(["npm", "install", "--silent", "--prefix", str(prefix), f"ccusage@{CCUSAGE}"], check=True)
    program = next((prefix / "node_modules" / "@ccusage").glob("*/bin/ccusage"))
    program.chmod(0o755)
    return [str(program), "daily", "--json", "--offline", "--timezone", "UTC"]


def generate(home: Path, megabytes: int) -> None:
    print(f"Generating {megabytes:,} MB of logs...", file=sys.stderr)
    script = [sys.executable, str(HERE / "usage_corpus.py"), str(home), "--megabytes", str(megabytes)]
    subprocess.run(script, check=True, stdout=subprocess.DEVNULL)
    os.sync()  # or the first rounds would compete with the writing


def measure(command: list[str], home: Path, *, fresh: bool = False) -> Sample:
    if fresh:
        shutil.rmtree(home / "store", ignore_errors=True)
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "BIDE_HOME": str(home / "store")}
    began = time.perf_counter()
    with subprocess.Popen(command, env=environment, cwd=home, stdout=subprocess.PIPE) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, used = os.wait4(process.pid, 0)
    wall = time.perf_counter() - began
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return Sample(
        wall, used.ru_utime + used.ru_stime, used.ru_maxrss * (1 if sys.platform == "darwin" else 1024), output
    )


def check_against_truth(sample: Sample, home: Path) -> None:
    def by_day(rows: list[dict[str, Any]]) -> dict[str, Counter[str]]:
        days: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for row in rows:
            days[row["day"]].update({name: row.get(name, 0) for name in COUNTS})
        return days

    if by_day(json.loads(sample.output)["rows"]) != by_day(json.loads((home / "truth.json").read_bytes())["rows"]):
        sys.exit("the daily report differs from truth.json")


def memory_allowance(home: Path) -> int:
    longest = 0
    for path in home.glob(".*/**/*.jsonl"):
        with path.open("rb", buffering=MIB) as lines:
            longest = max(longest, max(map(len, lines), default=0))
    return 80 * MIB + 2 * longest


def verdict(what: str, value: float, most: float, unit: str) -> None:
    print(f"{what}: {value:.2f}{unit}, target at most {most:.2f}{unit}: {'met' if value <= most else 'MISSED'}")


def side_by_side(home: Path, rounds: int) -> None:
    steps = {
        "ccusage daily": (install_ccusage(), False),
        "bide: first collection": ([*BIDE, "collect"], True),
        "bide: first daily report": (DAILY, True),
        "bide: report, nothing new": (DAILY, False),
    }
    allowance = memory_allowance(home)  # this also brings the logs into the page cache
    samples = defaultdict(list)
    for _ in range(rounds):
        for name, (command, fresh) in steps.items():
            samples[name].append(sample := measure(command, home, fresh=fresh))
            if command is DAILY:
                check_against_truth(sample, home)
    print(f"{'Median of ' + str(rounds):28}{'wall s':>8}{'CPU s':>8}{'peak MiB':>10}{'ratio':>8}")
    ratios = {}
    for name, taken in samples.items():
        pairs = zip(taken, samples["ccusage daily"], strict=True)
        ratios[name] = statistics.median(ours.wall / theirs.wall for ours, theirs in pairs)
        wall, cpu = (statistics.median(sample[column] for sample in taken) for column in (0, 1))
        print(f"{name:28}{wall:8.2f}{cpu:8.2f}{max(sample.peak for sample in taken) / MIB:10.0f}{ratios[name]:8.2f}")
    peak = max(sample.peak for name, taken in samples.items() if name.startswith("bide") for sample in taken)
    verdict("First collection", ratios["bide: first collection"], 1.1, "x")
    verdict("Report with nothing new", ratios["bide: report, nothing new"], 0.25, "x")
    verdict("Largest process", peak / MIB, allowance / MIB, " MiB")


def join_transcripts(home: Path, size: int) -> None:
    with (home / ".claude" / "projects" / "joined.jsonl").open("wb") as joined:
        for path in sorted(home.glob(".claude/projects/*/*.jsonl")):
            with path.open("rb") as part:
                shutil.copyfileobj(part, joined)
            path.unlink()
            if joined.tell() >= size:
                return


def at_scale(home: Path) -> None:
    allowance = memory_allowance(home)
    for what, joined in (("10 GB", 0), ("10 GB, 2 GB of it in one file", 2 * 10**9)):
        if joined:
            join_transcripts(home, joined)
        first, again = measure(DAILY, home, fresh=True), measure(DAILY, home)
        check_against_truth(first, home)
        stored = sum(path.stat().st_size for path in home.glob("store/bide/bide.db*"))
        print(f"{what}: first report {first.wall:.1f} s, the next {again.wall:.2f} s, store {stored / MIB:.0f} MiB")
        verdict("Largest process", max(first.peak, again.peak) / MIB, allowance / MIB, " MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description="The usage collector beside ccusage.")
    parser.add_argument("--megabytes", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--large", action="store_true", help="also measure memory at 10 GB, and with a 2 GB file")
    given = parser.parse_args()
    WORK.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory(dir=WORK) as home:
        generate(Path(home), given.megabytes)
        side_by_side(Path(home), given.rounds)
    if given.large:
        with tempfile.TemporaryDirectory(dir=WORK) as home:
            generate(Path(home), 10_000)
            at_scale(Path(home))


if __name__ == "__main__":
    main()

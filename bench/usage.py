"""The usage collector beside ccusage, on generated logs.

    python bench/usage.py [--megabytes 1000] [--rounds 7] [--large]

Needs npm, and installs ccusage under .bench/. Both programs see only the generated home folder. Exits with 1 if a
total is wrong. A missed target is printed, and is no failure. It takes about two minutes, and --large five more.
"""

import argparse
import json
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter, defaultdict
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any, NamedTuple

HERE = Path(__file__).resolve().parent
WORK = HERE.parent / ".bench"
CCUSAGE = "20.0.20"
BIDE = [sys.executable, "-m", "bide", "usage"]
DAILY = [*BIDE, "daily", "--json", "--tz", "UTC"]
COUNTS = ("calls", "input", "output", "cache_read", "cache_write")
MIB = 2**20
STATUS = json.dumps({"session_id": "now", "model": {"id": "claude-opus-4-6", "display_name": "Opus"}}).encode()
LAST_GENERATED_DAY = "2026-06-01"
AGENTS = 14

sys.path.append(str(HERE.parent / "tests"))
sys.path.remove(str(HERE))  # This script has the name of the tests' package.
from usage import logs  # noqa: E402
from usage import more_logs as more  # noqa: E402


class Sample(NamedTuple):
    wall: float
    cpu: float
    peak: int  # This is in bytes, and of the largest process of the tree.
    written: int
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
    add_other_agents(home)
    os.sync()  # Otherwise the first rounds would compete with the writing.


def add_other_agents(home: Path) -> None:
    """A call of each of the other twelve, so that every adapter is loaded and has a source to look at."""
    logs.write(logs.chat(home), logs.reply("a", 5))
    logs.OpenCode(home).put(a=logs.message(1, 5))
    more.copilot_rows(home, more.copilot_row(1, 5))
    more.cline_session(home / ".cline" / "data" / "sessions", "s", more.cline_message("a", 5))
    more.task(more.root(home, "roo"), more.request(0, 5))
    more.task(more.root(home, "kilo", "kilo-code"), more.request(0, 5))
    logs.write(more.qwen_chat(home), more.qwen_telemetry("a", 5))
    logs.write(more.kimi_wire(home), more.kimi_record(0, 5))
    logs.write(more.pi_session(home), more.pi_header(), more.pi_message("a", 5))
    more.openclaw(home, transcript_events=[more.openclaw_event(0, more.pi_message("a", 5))])
    logs.database(home / ".hermes" / "state.db", sessions=[more.hermes_session(1, 5)])
    more.goose(home, sessions=[more.goose_session(1, 5)])


def measure(command: list[str], home: Path, *, fresh: bool = False) -> Sample:
    if fresh:
        shutil.rmtree(home / "store", ignore_errors=True)
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), "BIDE_HOME": str(home / "store")}
    began = time.perf_counter()
    with subprocess.Popen(command, env=environment, cwd=home, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdin
        assert process.stdout
        process.stdin.write(STATUS if "statusline" in command else b"")
        process.stdin.close()
        output = process.stdout.read()
        _, status, used = os.wait4(process.pid, 0)
    wall = time.perf_counter() - began
    if status:
        sys.exit(f"{' '.join(command)} failed")
    peak = used.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Sample(wall, used.ru_utime + used.ru_stime, peak, used.ru_oublock * 512, output)


def check_against_truth(sample: Sample, home: Path) -> None:
    def by_day(rows: list[dict[str, Any]]) -> dict[str, Counter[str]]:
        days: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for row in (row for row in rows if row["day"] <= LAST_GENERATED_DAY):
            days[row["day"]].update({name: row.get(name, 0) for name in COUNTS})
        return days

    if sum(source["state"] == "current" for source in json.loads(sample.output)["sources"]) != AGENTS:
        sys.exit("not every agent has been read")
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
        "bide: status line, a new call": ([*BIDE, "statusline"], False),
    }
    allowance = memory_allowance(home)  # This also brings the logs into the page cache.
    samples, conversation = defaultdict(list), logs.write(logs.transcript(home, "now"))
    for _ in range(rounds):
        for name, (command, fresh) in steps.items():
            if "statusline" in command:
                now = datetime.now(UTC).isoformat()
                logs.append(conversation, logs.response(now, at=now, model="claude-opus-4-6", sessionId="now"))
            samples[name].append(sample := measure(command, home, fresh=fresh))
            if "statusline" in command and b"block (" not in sample.output:
                sys.exit(f"the status line lacks the new call: {sample.output!r}")
            if command is DAILY:
                check_against_truth(sample, home)
    print(f"{'Median of ' + str(rounds):32}{'wall s':>8}{'CPU s':>8}{'peak MiB':>10}{'ratio':>8}")
    ratios = {}
    for name, taken in samples.items():
        pairs = zip(taken, samples["ccusage daily"], strict=True)
        ratios[name] = statistics.median(ours.wall / theirs.wall for ours, theirs in pairs)
        wall, cpu = (statistics.median(sample[column] for sample in taken) for column in (0, 1))
        print(f"{name:32}{wall:8.2f}{cpu:8.2f}{max(sample.peak for sample in taken) / MIB:10.0f}{ratios[name]:8.2f}")
    peak = max(sample.peak for name, taken in samples.items() if name.startswith("bide") for sample in taken)
    verdict("First collection", ratios["bide: first collection"], 1.1, "x")
    verdict("Report with nothing new", ratios["bide: report, nothing new"], 0.2, "x")
    verdict("Status line", ratios["bide: status line, a new call"], 0.12, "x")
    verdict("Largest process", peak / MIB, allowance / MIB, " MiB")


def bytes_written(calls: int) -> int:
    """By a first collection of so many calls, in conversations of 60 that are spread over 60 days."""
    rng = random.Random(1)
    with tempfile.TemporaryDirectory(dir=WORK) as folder:
        for _ in range(calls // 60):
            session = f"{rng.getrandbits(96):x}"
            began = datetime(2026, 3, 1, tzinfo=UTC) + timedelta(seconds=rng.randrange(60 * 86400))
            times = ((began + timedelta(seconds=30 * n)).isoformat() for n in range(60))
            lines = (logs.response(f"{session} {at}", at=at, sessionId=session, requestId=at) for at in times)
            logs.write(logs.transcript(Path(folder), session), *lines)
        return measure([*BIDE, "collect"], Path(folder)).written


def growth_of_writes() -> None:
    few, many = bytes_written(76_000), bytes_written(380_000)
    print(f"Written by a first collection: {few / 1e6:.0f} MB for 76,000 calls, {many / 1e6:.0f} MB for 380,000")
    if few:  # Some systems and file systems do not count it.
        verdict("Bytes written for 5 times the calls", many / few, 6, "x")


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
    growth_of_writes()
    if given.large:
        with tempfile.TemporaryDirectory(dir=WORK) as home:
            generate(Path(home), 10_000)
            at_scale(Path(home))


if __name__ == "__main__":
    main()

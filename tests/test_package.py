"""What the package promises as a whole: its names, its types, a light import, and its examples."""

import re
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

import bide

ROOT = Path(__file__).parents[1]
PUBLIC = """
    Activity BulkResult FailureGroup Histogram JobCounts JobTotals RunDetails RunFilters Selection parse_tags
    Admission Alert AnonymousPath App At BatteryAbove BideError Breaker Budget Cancelled Cause Charging Command
    Condition Conflict Context Continue Cron Daily Defer Delays DeviceReading DeviceState Duration Ending Enqueuer
    ErrorClass Event Every Explanation Exponential Fail Fixed Group HostSql
    HostDatabase Idle InvalidInput Job JobInfo LocalNetwork
    Mains NotFound OnAlert Once Online Pool Progress QueueFull Rate Reading Receipt Retry Run RunFailed RunInfo Running
    Sensor Signal Startup State Status StoreBusy StoreError Subscription ThermalBelow Trigger Unmetered Wakeups Watch
    ServiceError ServiceForm ServiceStatus
    Arrivals Denied ExtensionInfo PolicyInfo Review RouteDown Step StepInfo Workflow
    ExtensionChange ExtensionContext ExtensionFolder ExtensionSetting HostCall MissingExtra freeze_support
    Counters Upcoming Enqueue Workers
    Partition QueueInfo
    After Boot Check InterfaceUp Mounted Output
    Weekly Why find_zone local_zone formats parse_schedule
"""


def test_the_public_names_change_only_on_purpose_and_are_documented():
    assert sorted(bide.__all__) == sorted(PUBLIC.split())
    manual = " ".join(page.read_text() for page in (ROOT / "docs").rglob("*.md"))
    assert [name for name in bide.__all__ if not re.search(rf"\b{name}\b", manual)] == []


def test_importing_bide_loads_nothing_heavy():
    code = "import sys, bide; bide.App('a'); print(*sys.modules)"
    loaded = {
        name.partition(".")[0] for name in subprocess.check_output([sys.executable, "-c", code], text=True).split()
    }
    assert loaded & {"hashlib", "socket", "difflib"} == set()
    assert loaded & {"asyncio", "click", "rich", "psutil", "watchdog", "jeepney", "psycopg", "cryptography"} == set()


def test_arguments_and_results_are_checked_statically(tmp_path):
    (tmp_path / "user.py").write_text(
        textwrap.dedent("""\
        import bide
        app = bide.App("notes")
        @app.job
        def bare(ctx: bide.Context, n: int) -> str: return ""
        @app.job(retry=bide.Fixed(), on=bide.Every("1m"))
        async def later(ctx: bide.Context, n: int = 0) -> int:
            ctx.enqueue(bare.options(delay="1m"), n=1)
            ctx.enqueue(bare, m=1)  # wrong
            return n
        text: str = bare.enqueue(n=1).result()
        number: int = later.options(unique="a").enqueue(1).result()
        bare.enqueue(n="1")  # wrong
        later.options(delay="1m").enqueue("1")  # wrong
        text = later.enqueue().result()  # wrong
        app.job(timeout=5)  # wrong
        """)
    )
    argv = [sys.executable, "-m", "mypy", "--strict", "--cache-dir", str(ROOT / ".mypy_cache"), "user.py"]
    report = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True).stdout
    lines = (tmp_path / "user.py").read_text().splitlines()
    wrong = {number for number, line in enumerate(lines, 1) if line.endswith("# wrong")}
    assert set(map(int, re.findall(r"user.py:(\d+): error", report))) == wrong, report


def test_the_demo():
    output = subprocess.check_output([sys.executable, ROOT / "examples" / "outbox" / "demo.py"], text=True)
    assert "Each of the 60 messages arrived once." in output


def python_blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if python_blocks(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_python_examples_of_each_page_run_as_one_program(page, tmp_path):
    source = "\n".join(python_blocks(page))
    (tmp_path / "example.py").write_text(source)
    runner = ["-m", "pytest", "-q"] if "\ndef test_" in source else []
    done = subprocess.run([sys.executable, *runner, "example.py"], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout


def test_the_documented_transitions_are_those_in_the_code():
    from bide.model.states import TRANSITIONS

    drawn = set(re.findall(r"^\s+(\w+) --> (\w+)", (ROOT / "docs/concepts/lifecycle.md").read_text(), re.MULTILINE))
    assert drawn == {(source, target) for source, targets in TRANSITIONS.items() for target in targets}

"""How long each page takes, over HTTP, with a million runs in the history and then with a million more pending."""

import os
import statistics
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import httpx
from harness import HERE, Trial, run_parts, show

import bide
from bide.usage import Collector
from bide.web import Server

sys.path.extend(str(HERE.parent / folder) for folder in ("tests", "tests/usage"))
from logs import response, transcript, write
from support.postgres import Postgres

RUNS, JOBS, REQUESTS, TARGET = 1_000_000, 20, 15, 100
CALLS_A_DAY = 200
PAGES = (
    *("/", "/jobs", "/jobs/job0", "/runs", "/runs?state=failed", "/runs?state=ready", "/runs?job=job0&before=500000"),
    *("/runs/500000", "/extensions", "/usage", "/usage?range=12m&by=project", "/settings"),
)
NUMBERS = f"WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {RUNS})"
COLUMNS = "job_id, state, origin, priority, version, key, created_at"
JOB = f"CASE WHEN n % 3 > 0 THEN 1 ELSE 1 + n % {JOBS} END"  # the first job has two runs in three


def define(app):
    triggers = (bide.Every("1m"), bide.Cron("*/5 * * * *"), bide.Daily("02:30"), bide.Cron("0 9-17 * * 1-5"), None)
    for number in range(JOBS):
        app.add(f"job{number}", bide.Command(["true"]), on=triggers[number % len(triggers)], when=[bide.Mains()])
    app.extensions.install(app.extensions.review(HERE.parent / "examples" / "feeds"), trusted=True)


def add_history(db, now):
    db.script(
        f"""INSERT INTO bide_runs ({COLUMNS}, attempts, started_at, finished_at, error) {NUMBERS}
        SELECT {JOB}, CASE WHEN n % 97 = 0 THEN 'failed' ELSE 'succeeded' END, 1, 3, 1, 'key', {now} - {RUNS} + n, 1,
            {now} - {RUNS} + n, {now} - {RUNS} + n + 9, CASE WHEN n % 97 = 0 THEN 'exited with code 1' END
        FROM numbers"""
    )
    db.script(
        """INSERT INTO bide_attempts (run_id, number, ending, started_at, finished_at, commits, error)
        SELECT id, 1, state, started_at, finished_at, 0, error FROM bide_runs WHERE key = 'key'"""
    )


def add_backlog(db, now):
    """Half are due, three in ten delayed over a day, one in ten to be retried, and one in ten awaits a person."""
    state = "WHEN k < 5 THEN 'ready' WHEN k < 8 THEN 'waiting' WHEN k < 9 THEN 'retry_scheduled' ELSE 'failed'"
    db.script(
        f"""INSERT INTO bide_runs ({COLUMNS}, due_at, attention) {NUMBERS}
        SELECT {JOB}, CASE {state} END, 0, 3, 1, 'key', {now}, CASE WHEN k BETWEEN 5 AND 8 THEN {now} + n * 86 END,
            CASE WHEN k = 9 THEN 1 ELSE 0 END FROM (SELECT n, n / 61 % 10 AS k FROM numbers) AS kinds"""
    )


def add_a_year_of_usage(collector, home):
    models, today = ("claude-haiku-4-5", "claude-sonnet-4-5", "claude-opus-4-1"), datetime.now(UTC)
    for day in range(365):
        times = (today - timedelta(days=day, minutes=2 * call) for call in range(CALLS_A_DAY))
        calls = [
            response(f"{day}-{n}", at=at.isoformat(), model=models[n % 3], cwd=f"/code/{day % 12}", sessionId=f"s{day}")
            for n, at in enumerate(times)
        ]
        write(transcript(home, f"day{day}"), *calls)
    collector.collect()


def milliseconds(client, path):
    def once():
        began = time.perf_counter()
        client.get(path).raise_for_status()
        return 1000 * (time.perf_counter() - began)

    once()  # compiles the template
    times = [once() for _ in range(REQUESTS)]
    return statistics.median(times), max(times)


def measure(kind, store=None):
    with Trial() as trial, closing(bide.App("bench", store=store)) as app:
        agents = ("CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME", "OPENCODE_DB")
        for name in [name for name in os.environ if name in agents or name.startswith("XDG_")]:
            del os.environ[name]
        os.environ.update(HOME=str(trial.folder), BIDE_HOME=str(trial.folder))
        app.migrate()
        define(app)
        if store is None:
            add_a_year_of_usage(Collector(app), trial.folder)
        for filling, fill in (("history", add_history), ("backlog", add_backlog)):
            with app._runtime.store.write() as db:  # a million real runs would take minutes
                fill(db, int(time.time() * 1000))
                if store:
                    db.script("ANALYZE")  # as autovacuum would have
            with Server(app) as server, httpx.Client(trust_env=False) as client:
                client.base_url, client.headers["Authorization"] = (
                    server.url.partition("?")[0],
                    f"Bearer {server.token}",
                )
                for path in (*PAGES, "/metrics"):
                    median, worst = milliseconds(client, path)
                    verdict = (f"<= {TARGET} ms", median <= TARGET) if path in PAGES else ()
                    show(f"{kind}, {filling}: {path}", f"{median:.0f} ms, at worst {worst:.0f}", *verdict)


def sqlite():
    measure("SQLite")


def postgres():
    with Postgres() as server:
        measure("PostgreSQL", server.new_database())


if __name__ == "__main__":
    run_parts([sqlite, postgres])

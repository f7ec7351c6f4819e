"""How long each page and search takes over HTTP, with a million ended runs, a million pending and 10,000 jobs."""

import os
import statistics
import sys
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import httpx
from harness import HERE, Trial, run_parts, show

import bide
from bide.store import spans
from bide.usage import Collector
from bide.web import Server

sys.path.extend(str(HERE.parent / folder) for folder in ("tests", "tests/usage"))
from logs import response, transcript, write
from support.postgres import Postgres

RUNS, JOBS, REQUESTS, TARGET = 1_000_000, 10_000, 5, 100
CALLS_A_DAY, WEEK = 200, 7 * 86_400_000
PAGES = (
    *("/", "/?within=7d", "/jobs", "/jobs?q=9999", "/jobs?show=due", "/jobs?show=troubled", "/jobs?show=running"),
    *("/jobs/job1", "/jobs/job77", "/runs/500000", "/queues", "/queues/mail", "/owners", "/extensions", "/settings"),
    *("/runs", "/runs?state=failed", "/runs?state=ready", "/runs?state=succeeded", "/runs?state=unknown"),
    *("/runs?job=job1&before=500000", "/runs?job=job77", "/runs?tag=customer=1230", "/runs?tag=plan=free&state=failed"),
    *(
        "/runs?queue=mail&state=succeeded",
        "/runs?partition=1230",
        "/runs?error=KeyError",
        "/runs?job=job1&error=OSError",
    ),
    *("/runs?since=4d&until=3d", "/runs?until=5d&state=failed", "/failures", "/failures?job=job1"),
    "/bulk?verb=retry&job=job1&error=OSError",
)
USAGE_PAGES = ("/usage", "/usage?range=12m&by=project", "/usage?view=blocks", "/usage?view=sources")
COLUMNS = "job_id, state, origin, priority, version, key, created_at, part"
# The first job has half of the runs, and one in twenty of all runs is in a partition.
JOB = f"CASE WHEN n % 2 = 0 THEN 1 ELSE 1 + n / 2 % {JOBS} END"
PART = "CASE WHEN n % 20 = 10 THEN '#1=' || (n % 50000) END"


def numbers(db, count):
    if db.shared:
        return f"WITH numbers (n) AS (SELECT generate_series(1::bigint, {count}))"
    return f"WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})"


def define(app):
    """Ten jobs are added as a user would, and the others are copies of them."""
    triggers = (bide.Every("1h"), bide.Cron("*/5 * * * *"), bide.Daily("02:30"), bide.Cron("0 9-17 * * 1-5"), None)
    for number in range(1, 11):
        queue = "mail" if number == 3 else "default"
        app.add(f"job{number}", bide.Command(["true"]), on=triggers[number % 5], when=[bide.Mains()], queue=queue)
    with app._runtime.store.write() as db:
        db.script(
            f"""INSERT INTO bide_jobs (name, spec, revision, device, queue) {numbers(db, JOBS)}
            SELECT 'job' || n, replace(spec, '"' || name || '"', '"job' || n || '"'), revision, device, queue
            FROM numbers JOIN bide_jobs ON id = 1 + (n - 1) % 10 WHERE n > 10 ORDER BY n"""
        )
        db.script(
            """INSERT INTO bide_triggers (job_id, rule, anchored_at, due_at, opens_at, wake_at)
            SELECT job.id, rule, anchored_at, due_at, opens_at, wake_at
            FROM bide_jobs AS job JOIN bide_triggers ON job_id = 1 + (job.id - 1) % 10 WHERE job.id > 10"""
        )
    app.extensions.install(app.extensions.review(HERE.parent / "examples" / "feeds"), trusted=True)


def add_history(db, now):
    """They are spread over a week. About one in fifty has failed, and awaits a person."""
    kind = "CASE WHEN n % 47 = 0 THEN CASE n % 3 WHEN 0 THEN 'KeyError' WHEN 1 THEN 'OSError' ELSE 'Declined' END END"
    db.script(
        f"""INSERT INTO bide_runs ({COLUMNS}, attempts, started_at, finished_at, error_kind, error, attention, payload)
        {numbers(db, RUNS)}
        SELECT {JOB}, CASE WHEN kind IS NULL THEN 'succeeded' ELSE 'failed' END, 0, 3, 1, 'key', at, {PART}, 1, at,
            at + 9, kind, kind || ': it went wrong', CASE WHEN kind IS NULL THEN 0 ELSE 1 END,
            CASE WHEN kind IS NOT NULL THEN '{{}}' END
        FROM (SELECT n, {now - WEEK} + n * {WEEK // RUNS} AS at, {kind} AS kind FROM numbers) AS runs"""
    )
    db.script(
        """INSERT INTO bide_attempts (run_id, number, ending, started_at, finished_at, commits, error)
        SELECT id, 1, state, started_at, finished_at, 0, error FROM bide_runs WHERE error IS NOT NULL OR id = 500000"""
    )


def add_backlog(db, now):
    """Six in ten are due, three delayed over a day, and one is to be retried."""
    state = "WHEN k < 6 THEN 'ready' WHEN k < 9 THEN 'waiting' ELSE 'retry_scheduled'"
    db.script(
        f"""INSERT INTO bide_runs ({COLUMNS}, due_at) {numbers(db, RUNS)}
        SELECT {JOB}, CASE {state} END, 0, 3, 1, 'key', {now - RUNS} + n, {PART},
            CASE WHEN k > 5 THEN {now} + n * 86 END
        FROM (SELECT n, n / 61 % 10 AS k FROM numbers) AS kinds"""
    )


def add_tags_and_sums(db, now):
    """One run in ten has a rare tag and a common one. A thousand jobs have been busy in each hour of the week."""
    for tag in ("'customer=' || (n * 10 % 50000)", "'plan=free'"):
        db.script(f"INSERT INTO bide_tags {numbers(db, RUNS // 5)} SELECT {tag}, n * 10 FROM numbers ORDER BY 1, 2")
    db.script("DELETE FROM bide_sums")
    subject = "CASE n % 1000 WHEN 0 THEN 'q default' WHEN 999 THEN 'q mail' ELSE 'j job' || (n % 1000) END"
    db.script(
        f"""INSERT INTO bide_sums {numbers(db, 168_000)}
        SELECT 3600000, ({now // 3_600_000} - n / 1000) * 3600000, {subject}, 90 + n % 7, 88, 2, 90, 900, 800, 70, 60
        FROM numbers"""
    )
    spans.extend(db, RUNS)  # An owner does this as it goes.


def fill(app):
    """Two million real runs would take many minutes. The indexes are built afterwards, which is far quicker."""
    now = int(time.time() * 1000)
    with app._runtime.store.write() as db:
        indexes = db.rows(
            "SELECT indexname, indexdef FROM pg_indexes WHERE indexname ~ '^bide_runs_(?!pkey)'"
            if db.shared
            else "SELECT name, sql FROM sqlite_master WHERE type = 'index' AND tbl_name = 'bide_runs'"
        )
        for name, _ in indexes:
            db.script(f"DROP INDEX {name}")
        add_history(db, now)
        add_backlog(db, now)
        for _, definition in indexes:
            db.script(definition)
        add_tags_and_sums(db, now)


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


def milliseconds(client, path, requests):
    def once():
        began = time.perf_counter()
        client.get(path).raise_for_status()
        return 1000 * (time.perf_counter() - began)

    if requests > 1:
        once()  # This compiles the template.
    times = [once() for _ in range(requests)]
    return statistics.median(times), max(times)


def measure(kind, store=None):
    with Trial() as trial, closing(bide.App("bench", store=store)) as app:
        # With no other variable left, no agent's logs can be found but those that are written here.
        kept = {name: os.environ[name] for name in ("PATH", "LANG", "TZ") if name in os.environ}
        os.environ.clear()
        os.environ.update(kept, HOME=str(trial.folder), BIDE_HOME=str(trial.folder))
        app.migrate()
        define(app)
        if store is None:
            add_a_year_of_usage(Collector(app), trial.folder)
        fill(app)
        if store:
            import psycopg

            with psycopg.connect(store, autocommit=True) as connection:
                connection.execute("VACUUM ANALYZE")  # Autovacuum would have done this.
        with Server(app) as server, httpx.Client(trust_env=False, timeout=120) as client:
            client.base_url = server.url.partition("?")[0]
            client.headers["Authorization"] = f"Bearer {server.token}"
            for path in (*PAGES, *(() if store else USAGE_PAGES)):
                median, worst = milliseconds(client, path, REQUESTS)
                show(f"{kind}: {path}", f"{median:.0f} ms, at worst {worst:.0f}", f"<= {TARGET} ms", median <= TARGET)
            show(f"{kind}: /metrics", f"{milliseconds(client, '/metrics', 1)[0]:.0f} ms")


def sqlite():
    measure("SQLite")


def postgres():
    with Postgres() as server:
        measure("PostgreSQL", server.new_database())


if __name__ == "__main__":
    run_parts([sqlite, postgres])

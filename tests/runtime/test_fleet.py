"""Many real owners on one PostgreSQL."""

import random
import signal
import subprocess
import threading
import time
from collections import Counter
from contextlib import contextmanager

import psutil
import psycopg
import pytest
from support.postgres import PASSWORD, Postgres, free_port
from support.project import eventually, is_gone
from support.times import endings

import bide

SERVE = """
if __name__ == "__main__":
    with app.running() as owner:
        owner.wait()
"""


@pytest.fixture
def own_server(postgres):
    """One that the test may stop, and that syncs."""
    with Postgres() as server:
        yield server


@pytest.fixture
def fleet(project, postgres):
    def fleet(source, server=postgres, lease="2s", name="jobs"):
        project.settings = project.settings or f"store={server.new_store()!r}, lease={lease!r}"
        jobs = project.write(source, name, SERVE)
        jobs.app.migrate()
        return jobs

    return fleet


def start_owners(project, app, count, script="jobs.py", **options):
    owners = [project.start(script, **options) for _ in range(count)]
    eventually(lambda: {owner.pid for owner in owners} <= {owner.pid for owner in app.status().owners})
    return owners


@contextmanager
def frozen(*processes):
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        yield
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)


def test_kills_a_freeze_and_a_restart_lose_nothing_and_repeat_no_effect(project, fleet, own_server):
    source = """
        def record(sql, effect):
            sql.execute("INSERT INTO effects VALUES (?, ?)", effect)

        def work(ctx):
            time.sleep(0.002)
            if not ctx.state:
                ctx.state["done"] = True
                ctx.commit([ctx.run_id, ctx.attempt])

        safe = app.job(name="safe", idempotent=True, on_commit=record, retry=bide.Fixed("10ms"))(work)
        unsafe = app.job(name="unsafe", on_commit=record)(lambda ctx: note(ctx.run_id) or work(ctx))
    """
    jobs, chance, total = fleet(source, own_server), random.Random(5), 6000
    app = jobs.app
    app.tables.migrate("test", ["CREATE TABLE effects (run bigint, attempt integer)"])
    accepted = jobs.safe.enqueue_many([{}] * (total - 1500)) + jobs.unsafe.enqueue_many([{}] * 1500)

    def query(statement):
        with app.tables.read() as sql:
            return sql.execute(statement).fetchall()

    def until_done(count):
        eventually(lambda: time.sleep(0.1) or query("SELECT count(*) FROM effects")[0][0] >= count, 200)

    owners = start_owners(project, app, 4)
    for count in (200, 600, 1000):
        until_done(count)
        owners.pop(chance.randrange(4)).kill()
        owners += start_owners(project, app, 1)
    with frozen(owners[0]):
        eventually(lambda: len(query("SELECT id FROM bide_owners")) == 3)
    until_done(query("SELECT count(*) FROM effects")[0][0] + 200)
    own_server.stop()
    own_server.start()
    eventually(lambda: len(app.status().owners) == 4)
    until_done(total - 100)
    app.drain()

    runs, effects, starts = (
        app.runs(limit=total + 1),
        query("SELECT run, attempt FROM effects"),
        Counter(project.notes()),
    )
    assert sorted(run.id for run in runs) == [run.id for run in accepted]
    assert {(run.job, run.state) for run in runs} - {("unsafe", "unknown")} == {
        ("safe", "succeeded"),
        ("unsafe", "succeeded"),
    }
    assert set(Counter(run for run, _ in effects).values()) == set(starts.values()) == {1}
    assert {run.id for run in runs if run.state == "succeeded"} <= {run for run, _ in effects}
    # An effect from an attempt that had already been given up for dead would have no commit on its receipt.
    counted = query("SELECT run_id, number FROM bide_attempts WHERE commits = 1")
    assert set(effects) == set(counted)
    assert len(query("SELECT DISTINCT owner FROM bide_attempts WHERE ending = 'interrupted'")) >= 3


@pytest.mark.parametrize("idempotent", [True, False])
def test_a_lease_is_renewed_and_once_it_lapses_the_stale_owner_stores_nothing(project, fleet, idempotent):
    jobs = fleet(f"""
        @app.job(idempotent={idempotent}, stop_grace="1m")
        def job(ctx):
            while ctx.attempt == 1 and not os.path.exists("thawed"):
                time.sleep(0.01)
            ctx.state["by"] = ctx.attempt
            try:
                ctx.commit()
            except bide.Cancelled:
                note("refused")
            return ctx.state
    """)
    (first,), run = start_owners(project, jobs.app, 1), jobs.job.enqueue()
    eventually(lambda: run.state == "running")
    start_owners(project, jobs.app, 1)
    with pytest.raises(TimeoutError):
        run.wait("3s")
    with frozen(first):
        run.wait("30s")
        (project.folder / "thawed").touch()
    assert eventually(project.notes) == ["refused"]
    eventually(lambda: len(jobs.app.status().owners) == 2)
    if idempotent:
        assert (run.result(), endings(run)) == ({"by": 2}, ["interrupted", "succeeded"])
    else:
        assert (run.state, endings(run)) == ("unknown", ["interrupted"])


def test_an_owner_whose_server_hangs_kills_its_attempts_before_the_lease_ends(project, fleet, own_server):
    jobs = fleet("", own_server)
    script = "trap '' TERM; echo $$ >> notes; sleep 600"
    run = jobs.app.add("job", bide.Command(script, shell=True, cwd=project.folder), stop_grace="1h").enqueue()
    start_owners(project, jobs.app, 1)
    (pid,) = eventually(project.notes)
    with frozen(psutil.Process(own_server.pid), *psutil.Process(own_server.pid).children()):
        eventually(lambda: is_gone(pid))
    assert (run.wait("30s").state, run.info().error) == ("unknown", "its owner could not renew its lease")


def test_limits_and_schedules_hold_across_owners(project, fleet):
    jobs = fleet(
        """
        def overlap(ctx):
            note(1)
            time.sleep(0.01)
            note(-1)

        a, b = (app.job(name=name, pool=bide.Pool("p", concurrency=2))(overlap) for name in "ab")
        rated = app.job(name="rated", rate=bide.Rate(5, per="1h"))(lambda ctx: None)
        breaker = bide.Breaker("x", failures=3, cooldown="1h")
        broken = app.job(name="broken", concurrency=1, breaker=breaker)(lambda ctx: 1 / 0)
        tick = app.job(name="tick", on=bide.Every("1s"))(lambda ctx: note(ctx.cause.due_at, "ticks"))
    """,
        lease="30s",
    )
    start_owners(project, jobs.app, 4, stderr=subprocess.DEVNULL)
    for job in (jobs.rated, jobs.broken, jobs.a, jobs.b):
        job.enqueue_many([{}] * 40)
    eventually(lambda: len(project.notes()) == 160 and len(project.notes("ticks")) >= 3)
    levels = list(map(int, project.notes()))
    assert max(sum(levels[:end]) for end in range(len(levels))) == 2
    assert (jobs.rated.info().counts, jobs.broken.info().counts) == ({"ready": 35}, {"ready": 37, "failed": 3})
    assert set(Counter(project.notes("ticks")).values()) == {1}


def test_an_owner_hears_that_another_has_closed_a_breaker(project, fleet):
    jobs = fleet("""
        breaker = bide.Breaker("x", failures=1, cooldown="1h")
        call = app.job(name="call", breaker=breaker, queue="calls")(lambda ctx, n: 1 / n)
        probe = app.job(name="probe", breaker=breaker, queue="probes")(lambda ctx: None)
    """)
    with jobs.app.running(queues=["calls"]):
        jobs.call.enqueue(0).wait("30s")
        waiting = jobs.call.enqueue(1)
        jobs.app.drain(queues=["calls"])
        assert waiting.state == "ready"
        jobs.probe.now(force=True)
        jobs.app.drain(queues=["probes"])
        assert waiting.wait("30s").state == "succeeded"


def test_in_a_rolling_deploy_each_owner_claims_only_what_it_can_handle(project, fleet):
    old = fleet("job = app.job(name='job')(lambda ctx, n: 'old')", name="old")
    new = fleet(
        "job = app.job(name='job', version=2)(lambda ctx, m: 'new')\nextra = app.job(name='extra')(lambda ctx: 'new')",
        name="new",
    )
    start_owners(project, old.app, 1, "old.py")
    waiting = [new.job.enqueue(m=1), new.extra.enqueue()]
    assert (old.job.enqueue(n=1).result("30s"), new.app.why("job").codes) == ("old", ["payload_version"])
    start_owners(project, new.app, 1, "new.py")
    start_owners(project, old.app, 1, "old.py")
    runs = waiting + [old.job.enqueue(n=1) for _ in range(10)] + [new.job.enqueue(m=1) for _ in range(10)]
    assert [run.result("30s") for run in runs] == ["new"] * 2 + ["old"] * 10 + ["new"] * 10
    assert new.job.info().spec.version == 2


def test_a_command_and_an_override_stay_on_their_device(project, fleet, monkeypatch):
    jobs = fleet("powered = app.job(name='powered', when=[bide.Mains()])(lambda ctx: os.environ['BIDE_DEVICE'])")
    monkeypatch.setenv("BIDE_DEVICE", "laptop")
    jobs.app.device.set(power="battery")
    run = jobs.app.add("backup", bide.Command(["true"])).enqueue()
    monkeypatch.setenv("BIDE_DEVICE", "server")
    jobs.app.device.set(power="mains")
    start_owners(project, jobs.app, 1)
    assert jobs.app.why("backup").codes == ["other_device"]
    monkeypatch.setenv("BIDE_DEVICE", "laptop")
    start_owners(project, jobs.app, 1)
    assert run.wait("30s").state == "succeeded"
    assert {run.result("30s") for run in jobs.powered.enqueue_many([{}] * 20)} == {"server"}


def test_a_database_that_is_down_is_an_error_to_a_caller_and_a_wait_to_an_owner(project, fleet, own_server):
    jobs = fleet("job = app.job(name='job')(lambda ctx: 7)", own_server)
    start_owners(project, jobs.app, 1)
    own_server.stop()
    with pytest.raises(bide.StoreBusy, match=r"is not available \(Connection refused\), and nothing was changed"):
        jobs.job.enqueue()
    late = project.start_bide("run", stderr=subprocess.PIPE)
    log = next(line for line in late.stderr if "waiting for the store" in line)
    own_server.start()
    eventually(lambda: len(jobs.app.status().owners) == 2)
    assert (jobs.job.enqueue().result("30s"), PASSWORD in log) == (7, False)


@pytest.mark.parametrize(
    ("password", "database", "words"),
    [
        (PASSWORD, "nowhere", "does not exist"),
        ("wrong-marker", "postgres", "password authentication failed"),
        ("at@marker", "postgres", "percent-encoded"),
        ("slash/marker", "postgres", "percent-encoded"),
        ("ask?marker", "postgres", "percent-encoded"),
        ("%zz-marker", "postgres", "percent-encoded"),
    ],
)
def test_a_password_never_reaches_the_output(project, postgres, password, database, words):
    output = project.bide("--store", postgres.url(database).replace(PASSWORD, password), "status", expect=(1, 2))
    assert (words in output, "marker" in output, output.count("\n")) == (True, False, 1), output


def test_every_command_works_on_postgresql_once_it_is_migrated(project, postgres):
    project.options = ["--store", postgres.new_store()]
    assert "run `bide migrate`" in project.bide("status", expect=1)
    steps = [
        *("migrate", "migrate", "add job --every 1h -- test -e ok", "pause", "resume", "pause job", "resume job"),
        *("now job --detach", "cancel 1", "retry 1", "run --until-idle", "resolve 1 --as failed", "emit saved"),
        *("status", "runs", "logs job", "why job", "device", "device set power=battery", "device reset", "remove job"),
    ]
    output = "".join(project.bide(*step.split()) for step in steps)
    assert "exited with code 1" in output
    assert "fsync off" in project.bide("doctor", expect=1)
    assert PASSWORD not in output
    project.options = []
    assert "not available" in project.bide("--store", f"postgresql://127.0.0.1:{free_port()}/x", "runs", expect=1)


@pytest.mark.parametrize("autocommit", [False, True])
def test_enqueue_joins_the_callers_transaction(postgres, autocommit):
    app = bide.App("shop", store=(url := postgres.new_store()))
    ship = app.job(name="ship")(lambda ctx: None)
    app.migrate()
    with app.running(), psycopg.connect(url, autocommit=autocommit, row_factory=psycopg.rows.dict_row) as connection:
        with connection.transaction(force_rollback=True):
            ship.options(connection=connection).enqueue()
        with connection.transaction():
            run = ship.options(connection=connection).enqueue()
            assert app.runs() == []
        assert run.wait("30s").state == "succeeded"
        ship.options(connection=connection).enqueue()
        assert len(app.runs()) == 1 + autocommit
    app.close()


def test_a_run_locked_by_a_callers_transaction_starts_even_if_that_rolls_back(postgres):
    app = bide.App("shop", store=(url := postgres.new_store()))
    job = app.job(name="job")(lambda ctx: None)
    app.migrate()
    run = job.options(unique="a").enqueue()
    with psycopg.connect(url) as connection:
        assert job.options(unique="a", connection=connection).enqueue() == run
        with app.running():
            assert (job.enqueue().wait("30s").state, run.state) == ("succeeded", "ready")
            connection.rollback()
            assert run.wait("30s").state == "succeeded"
    app.close()


def test_racing_clients_share_a_unique_run(postgres):
    app = bide.App("shop", store=postgres.new_store())
    job = app.job(name="job")(lambda ctx: None)
    app.migrate()
    clients = [
        threading.Thread(target=lambda: [job.options(unique=str(n)).enqueue() for n in range(50)]) for _ in range(4)
    ]
    for client in clients:
        client.start()
    for client in clients:
        client.join()
    assert len(app.runs(limit=1000)) == 50
    app.close()


def test_a_permanent_error_in_on_commit_is_the_handlers_and_no_outage(postgres):
    app = bide.App("shop", store=postgres.new_store())
    app.migrate()
    app.tables.migrate("test", ["CREATE TABLE names (name text PRIMARY KEY)"])
    job = app.job(name="job", on_commit=lambda sql, name: sql.execute("INSERT INTO names VALUES (?)", [name]).rowcount)(
        lambda ctx: ctx.commit(random.Random(1).randbytes(8000).hex())
    )
    assert "on_commit raised ProgramLimitExceeded" in app.finish([job.enqueue()])[0].error
    app.close()


def test_a_callers_connection_reaches_the_apps_own_schema_and_no_other_database(postgres):
    first, second = (bide.App(name, store=postgres.new_store()) for name in "ab")
    job = first.job(name="job")(lambda ctx: None)
    first.migrate()
    second.migrate()
    with psycopg.connect(second._runtime.url) as connection:
        job.options(connection=connection).enqueue()
    with (
        psycopg.connect(postgres.new_database()) as connection,
        pytest.raises(bide.InvalidInput, match="another database"),
    ):
        job.options(connection=connection).enqueue()
    assert (len(first.runs()), second.status().jobs) == (1, [])
    first.close()
    second.close()


def test_an_app_can_have_a_store_that_was_migrated_without_it(project, postgres):
    project.bide("--store", url := postgres.new_store(), "migrate")
    project.write("job = app.job(name='job')(lambda ctx: None)")
    project.bide("--store", url, "migrate")
    project.bide("--store", url, "now", "job")


def test_the_hosts_tables_are_migrated_only_when_asked_and_old_code_goes_on(project, postgres):
    url, scripts = postgres.new_store(), ["CREATE TABLE products (id INTEGER)", "ALTER TABLE products ADD name TEXT"]
    for name, count in (("old", 1), ("new", 2)):
        source = f"import bide; app = bide.App('shop'); app.tables.migrate('own', {scripts[:count]})"
        (project.folder / f"{name}.py").write_text(source)
    project.bide("--app", "old:app", "--store", url, "migrate")
    assert "run `bide migrate`" in project.bide("--app", "new:app", "--store", url, "run", "--until-idle", expect=1)
    project.bide("--app", "new:app", "--store", url, "migrate")
    for name in ("old", "new"):
        project.bide("--app", f"{name}:app", "--store", url, "run", "--until-idle")

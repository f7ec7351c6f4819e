"""An enqueue within a request's transaction, in Bide and in Procrastinate, on one PostgreSQL that syncs."""

import asyncio
import statistics
import sys
import time

import django
import procrastinate
import psycopg
from django.conf import settings
from django.core.management import call_command
from django.db import connection, transaction
from harness import HERE, interleaved, run_parts, show_ratio

sys.path.append(str(HERE.parent / "tests"))
from support.postgres import PASSWORD, Postgres

import bide

REQUESTS = 500
ORDER = "INSERT INTO orders DEFAULT VALUES"


def confirm(ctx, order_id: int) -> None:
    pass


def peers_confirm(order_id):
    pass


def rates(begin, execute, enqueue):
    """Of enqueues, by the median time that one takes, and of whole transactions that also store an order."""
    took, began = [], time.perf_counter()
    for number in range(REQUESTS):
        with begin():
            execute(ORDER)
            before = time.perf_counter()
            enqueue(order_id=number)
            took.append(time.perf_counter() - before)
    return 1 / statistics.median(took), REQUESTS / (time.perf_counter() - began)


def compare(name, ours, theirs):
    for which, measure in enumerate(("an enqueue", "the whole transaction")):
        figures = interleaved({"ours": lambda: ours()[which], "theirs": lambda: theirs()[which]})  # noqa: B023
        show_ratio(f"{name}: {measure}", figures["ours"], figures["theirs"], "Procrastinate", None if which else 1)


def with_django():
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": server.new_database().rpartition("/")[2]}
    database |= {"HOST": "127.0.0.1", "PORT": server.port, "USER": "bide", "PASSWORD": PASSWORD}
    settings.configure(DATABASES={"default": database}, INSTALLED_APPS=["bide.django", "procrastinate.contrib.django"])
    django.setup()
    call_command("migrate", verbosity=0)
    from procrastinate.contrib.django import app as peer

    from bide.django import app

    job, task, execute = app.job(confirm), peer.task(name="confirm")(peers_confirm), connection.cursor().execute
    execute("CREATE TABLE orders (id serial PRIMARY KEY)")
    compare(
        "Django",
        lambda: rates(transaction.atomic, execute, job.enqueue),
        lambda: rates(transaction.atomic, execute, task.defer),
    )


def migrated():
    app = bide.App("bench", store=(url := server.new_database()))
    app.migrate()
    with psycopg.connect(url) as db:
        db.execute("CREATE TABLE orders (id serial PRIMARY KEY)")
    return app, url


def with_psycopg():
    app, url = migrated()
    peer = procrastinate.App(connector=procrastinate.SyncPsycopgConnector(conninfo=url))
    job, task = app.job(confirm), peer.task(name="confirm")(peers_confirm)
    with peer.open(), psycopg.connect(url, autocommit=True) as db:
        peer.schema_manager.apply_schema()
        compare(
            "psycopg",
            lambda: rates(db.transaction, db.execute, lambda **given: job.options(connection=db).enqueue(**given)),
            lambda: rates(db.transaction, db.execute, lambda **given: task.configure(connection=db).defer(**given)),
        )


def with_async_psycopg():
    app, url = migrated()
    peer = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url))
    job, task = app.job(confirm), peer.task(name="confirm")(peers_confirm)

    async def rate(enqueue):
        took = []
        for number in range(REQUESTS):
            async with db.transaction():
                await db.execute(ORDER)
                before = time.perf_counter()
                await enqueue(order_id=number)
                took.append(time.perf_counter() - before)
        return 1 / statistics.median(took)

    with asyncio.Runner() as loop:
        db = loop.run(psycopg.AsyncConnection.connect(url, autocommit=True))
        loop.run(peer.open_async().__aenter__())
        loop.run(peer.schema_manager.apply_schema_async())
        figures = interleaved(
            {
                "ours": lambda: loop.run(rate(lambda **given: job.options(connection=db).enqueue_async(**given))),
                "theirs": lambda: loop.run(rate(lambda **given: task.configure(connection=db).defer_async(**given))),
            }
        )
        show_ratio("async psycopg: an enqueue", figures["ours"], figures["theirs"], "Procrastinate", 1)
        loop.run(peer.close_async())


if __name__ == "__main__":
    with Postgres() as server:
        run_parts([with_django, with_psycopg, with_async_psycopg])

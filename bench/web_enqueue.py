"""An enqueue within a request's transaction, in Bide and in Procrastinate, on one PostgreSQL that syncs."""

import asyncio
import logging
import statistics
import sys
import time

import django
import procrastinate
import psycopg
from django.conf import settings
from django.core.management import call_command
from django.db import connection, transaction
from harness import HERE, run_parts, show_ratio

sys.path.append(str(HERE.parent / "tests"))
from support.postgres import PASSWORD, Postgres

import bide

REQUESTS = 1000
ORDER = "INSERT INTO orders DEFAULT VALUES"


def confirm(ctx, order_id: int) -> None:
    pass


def peers_confirm(order_id):
    pass


def request(begin, execute, enqueue):
    """A transaction that stores an order and enqueues. It returns how long the enqueue took."""

    def handle(number):
        with begin():
            execute(ORDER)
            began = time.perf_counter()
            enqueue(order_id=number)
            return time.perf_counter() - began

    return handle


def compare(name, ours, theirs):
    """The two take turns request by request, so that both meet the same machine."""
    enqueues, wholes = {ours: [], theirs: []}, {ours: [], theirs: []}
    for number in range(REQUESTS):
        for request in (ours, theirs):
            began = time.perf_counter()
            enqueues[request].append(request(number))
            wholes[request].append(time.perf_counter() - began)
    for measure, took, least in (("an enqueue", enqueues, 1), ("the whole transaction", wholes, None)):
        rate, peers_rate = (1 / statistics.median(took[request]) for request in (ours, theirs))
        show_ratio(f"{name}: {measure}", rate, peers_rate, "Procrastinate", least)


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
        request(transaction.atomic, execute, job.enqueue),
        request(transaction.atomic, execute, task.defer),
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
            request(db.transaction, db.execute, lambda **given: job.options(connection=db).enqueue(**given)),
            request(db.transaction, db.execute, lambda **given: task.configure(connection=db).defer(**given)),
        )


def with_async_psycopg():
    app, url = migrated()
    peer = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=url))
    job, task = app.job(confirm), peer.task(name="confirm")(peers_confirm)

    def async_request(enqueue):
        async def handle(number):
            async with db.transaction():
                await db.execute(ORDER)
                began = time.perf_counter()
                await enqueue(order_id=number)
                return time.perf_counter() - began

        return lambda number: loop.run(handle(number))

    with asyncio.Runner() as loop:
        db = loop.run(psycopg.AsyncConnection.connect(url, autocommit=True))
        loop.run(peer.open_async().__aenter__())
        loop.run(peer.schema_manager.apply_schema_async())
        compare(
            "async psycopg",
            async_request(lambda **given: job.options(connection=db).enqueue_async(**given)),
            async_request(lambda **given: task.configure(connection=db).defer_async(**given)),
        )
        loop.run(peer.close_async())


if __name__ == "__main__":
    logging.getLogger("procrastinate").setLevel(logging.ERROR)  # It warns of an app in the main script.
    with Postgres() as server:
        run_parts([with_django, with_psycopg, with_async_psycopg])

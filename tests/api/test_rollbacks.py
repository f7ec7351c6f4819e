"""A run whose enqueue was rolled back is gone, whichever run gets its id."""

import asyncio
import sqlite3
from contextlib import closing

import pytest

import bide


@pytest.fixture
def job(app, store_url):
    app.configure(store=store_url)
    app.migrate()
    job = app.job(name="mail")(lambda ctx, to: to)
    job.enqueue("first")
    return job


@pytest.fixture
def connection(job, store_url):
    connect = sqlite3.connect if store_url.startswith("sqlite") else pytest.importorskip("psycopg").connect
    with closing(connect(store_url.removeprefix("sqlite:///"))) as connection:
        yield connection


@pytest.mark.parametrize("options", [{}, {"unique": "u"}], ids=["plain", "unique"])
def test_its_handle_neither_reads_nor_cancels_the_next_run(app, job, connection, options):
    gone = job.options(connection=connection, **options).enqueue("ada")
    connection.rollback()
    other = job.enqueue("grace")
    for use in (gone.cancel, gone.retry, gone.arguments, gone.output):
        with pytest.raises(bide.NotFound):
            use()
    app.drain()
    for use in (lambda: gone.result("1s"), lambda: asyncio.run(gone.result_async("1s"))):
        with pytest.raises(bide.NotFound):
            use()
    assert other.result() == "grace"


@pytest.mark.parametrize("if_exists", ["keep", "replace"])
def test_handles_of_what_was_committed_work_even_if_it_merged(app, job, connection, if_exists):
    unique = job.options(connection=connection, unique="u", if_exists=if_exists)
    runs = [
        unique.enqueue("ada"),
        unique.enqueue("ada"),
        *job.options(connection=connection).enqueue_many([{"to": "ada"}]),
    ]
    connection.commit()
    app.drain()
    assert [run.result("0s") for run in runs] == ["ada"] * 3

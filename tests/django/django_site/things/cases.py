"""Django's own runner runs these, on each database."""

import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta
from functools import partial
from unittest import mock

import pytest
from asgiref.sync import ThreadSensitiveContext, async_to_sync, sync_to_async
from django.contrib.auth.models import User
from django.db import connection, transaction
from django.test import Client, TestCase, TransactionTestCase
from django.utils import timezone

import bide
from bide.django import app
from bide.django.tasks_api import exceptions, signals, task_backends
from bide.testing import Harness
from things import chores, jobs
from things.models import Thing


async def in_request(call):
    async with ThreadSensitiveContext():  # Under ASGI, Django gives each request a thread in this way.
        return await call()


class WithHarness(TestCase):
    def setUp(self):
        self.jobs = self.enterContext(Harness(app))

    def test_handlers_see_the_tests_rows_and_the_test_sees_theirs(self):
        Thing.objects.create(name="first")
        runs = jobs.count.enqueue(), jobs.count_async.enqueue()
        self.jobs.drain()
        assert [run.result() for run in runs] == [1, 1]
        self.jobs.call(jobs.make, "second")
        assert Thing.objects.count() == 2
        self.jobs.assert_enqueued(jobs.count, name="second")

    def test_a_rollback_takes_its_run_away(self):
        jobs.make.enqueue("kept")
        with suppress(ZeroDivisionError), transaction.atomic():
            jobs.make.enqueue("undone")
            raise ZeroDivisionError
        assert [each.arguments for each in self.jobs.enqueued(jobs.make)] == [{"name": "kept"}]
        self.jobs.drain()
        assert [thing.name for thing in Thing.objects.all()] == ["kept"]

    def test_a_rollback_takes_an_event_away_and_so_does_a_handlers(self):
        jobs.think_again.enqueue()
        with transaction.atomic():
            app.emit("changed")
            transaction.set_rollback(True)
        self.jobs.drain()
        assert (app.runs("recount"), Thing.objects.count()) == ([], 0)
        assert app.emit("changed") == 1
        self.jobs.drain()
        assert len(app.runs("recount")) == 1

    async def test_an_async_test(self):
        await Thing.objects.acreate(name="first")
        runs = await jobs.count.enqueue_async(), await jobs.count_async.enqueue_async()
        await self.jobs.assert_enqueued_async(jobs.count)
        await self.jobs.drain_async()
        assert [await run.result_async() for run in runs] == [1, 1]

    def test_a_tasks_result(self):
        heard = []
        for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
            signal.connect(note := lambda task_result, **_: heard.append(task_result.status), weak=False)
            self.addCleanup(signal.disconnect, note)
        result = chores.add.enqueue(1, b=2)
        assert chores.add.get_result(result.id).status == "READY"
        self.jobs.drain()
        result.refresh()
        assert (result.return_value, result.attempts, heard) == (3, 1, ["READY", "RUNNING", "SUCCESSFUL"])
        again = task_backends["default"].get_result(result.id)
        assert (again.args, again.kwargs, again.task.func) == ([1], {"b": 2}, chores.add.func)
        assert again.enqueued_at <= again.started_at <= again.finished_at
        for id in ("nonsense", "999-a", result.id + "0", f"{jobs.count.enqueue().id}-a"):
            with pytest.raises(exceptions.TaskResultDoesNotExist):
                chores.add.get_result(id)
        with pytest.raises(exceptions.TaskResultMismatch):
            chores.fail.get_result(result.id)
        with pytest.raises(TypeError):
            chores.add.enqueue(timezone.now())

    def test_a_failed_task(self):
        result = chores.fail.enqueue()
        self.jobs.drain(check=False)
        result.refresh()
        (error,) = result.errors
        assert (result.status, error.exception_class, "no such key" in error.traceback) == ("FAILED", KeyError, True)

    def test_a_task_that_exits_has_failed_of_that(self):
        result = chores.leave.enqueue()
        self.jobs.drain(check=False)
        result.refresh()
        assert (result.status, result.errors[0].exception_class) == ("FAILED", SystemExit)

    def test_a_permanent_error_finishes_a_task_that_has_attempts_left(self):
        heard = []
        signals.task_finished.connect(note := lambda task_result, **_: heard.append(task_result.status))
        chores.fail.using(backend="retrying").enqueue()
        self.jobs.drain(check=False)
        signals.task_finished.disconnect(note)
        assert heard == ["FAILED"]

    def test_the_backend_of_another_thread_declares_nothing_anew(self):
        declared = app.internals.runtime.registry.declared
        task_backends.create_connection("default")
        assert app.internals.runtime.registry.declared is declared

    def test_a_task_that_this_code_lacks_is_held_until_it_has_it(self):
        result = chores.add.enqueue(1)
        with mock.patch.object(chores, "add", None):
            self.jobs.drain()
        result.refresh()
        assert (result.status, result.attempts) == ("READY", 0)
        self.jobs.advance("1m")
        self.jobs.drain()
        result.refresh()
        assert (result.return_value, result.attempts) == (1, 1)

    def test_priorities_and_delays(self):
        chores.order.clear()
        for priority in (-100, 0, 10, 20, -10, -9, 100):
            chores.add.using(priority=priority).enqueue(priority)
        chores.add.using(run_after=timezone.now() + timedelta(hours=1), priority=100).enqueue(7)
        self.jobs.drain()
        assert chores.order == [100, 20, 10, 0, -9, -10, -100]
        self.jobs.advance("61m")
        self.jobs.drain()
        assert chores.order[7:] == [7]

    async def test_an_async_task_with_a_context_and_a_queue(self):
        result = await chores.look.aenqueue()
        assert [info.queue for info in await app.runs_async()] == ["mail"]
        await self.jobs.drain_async()
        await result.arefresh()
        assert result.return_value == [1, result.id, 0]


class WithoutHarness(TestCase):
    def test_a_run_is_seen_by_the_transaction_that_enqueued_it(self):
        assert jobs.count.enqueue().state == "ready"
        assert chores.add.get_result(chores.add.enqueue(1).id).status == "READY"

    def test_draining_says_what_to_use(self):
        with pytest.raises(bide.Conflict, match="Harness"):
            app.drain()


class Committing(TransactionTestCase):
    def setUp(self):
        if connection.vendor == "sqlite" and connection.is_in_memory_db():
            self.skipTest("no owner could reach this database")

    def test_an_event_counts_at_the_commit_or_never(self):
        with suppress(ZeroDivisionError), transaction.atomic():
            app.emit("changed")
            raise ZeroDivisionError
        with transaction.atomic():
            Thing.objects.create(name="first")
            assert (app.emit("changed"), app.emit("unheard of")) == (1, 0)
            if connection.vendor == "postgresql":  # The open transaction holds no owner up, and shows it nothing.
                with ThreadPoolExecutor() as threads:
                    threads.submit(app.drain).result(30)
                assert app.runs("recount") == []
        app.drain()
        assert [app.run(info.id).result() for info in app.runs("recount")] == [[1, 1]]

    def test_a_cancel_counts_at_the_commit_or_never(self):
        later = jobs.count.options(delay="1h", tags={"case": "cancel"})
        kept = later.enqueue()
        with transaction.atomic():
            assert (kept.cancel(), async_to_sync(kept.cancel_async)()) == (False, False)
            assert app.select(tags={"case": "cancel"}).cancel().stored == 1
            transaction.set_rollback(True)
        with transaction.atomic():
            (regretted := jobs.count.enqueue()).cancel()
        app.drain()
        assert (kept.state, regretted.state, kept.cancel()) == ("waiting", "cancelled", True)

    def test_a_transaction_on_an_event_loop_is_joined_where_django_allows_one(self):
        async def cell():
            with transaction.atomic():
                jobs.make.options(tags={"case": "notebook"}).enqueue("rolled back")
                transaction.set_rollback(True)
            connection.close()

        with mock.patch.dict(os.environ, DJANGO_ALLOW_ASYNC_UNSAFE="1"):
            asyncio.run(cell())
        assert app.runs(tags={"case": "notebook"}) == []

    def test_a_checkpoint_does_not_wait_for_its_own_handlers_lock(self):
        (info,) = app.finish([jobs.checkpoint_in_a_transaction.enqueue()])
        if connection.vendor == "sqlite":
            assert "the lock that your transaction has" in info.error
        else:
            assert info.state == "succeeded"

    def test_async_middleware_queries_in_the_transaction_of_a_plain_view(self):
        seen = []

        async def count_things(enqueue):
            seen.append(await Thing.objects.acount())
            yield

        def view():
            with suppress(ZeroDivisionError), transaction.atomic():
                Thing.objects.create(name="first")
                jobs.make.enqueue("rolled back")
                raise ZeroDivisionError
            connection.close()

        with mock.patch.object(app.internals.runtime.hooks, "around_enqueue", []):
            app.around_enqueue(count_things)
            asyncio.run(in_request(sync_to_async(view)))
        assert (seen, app.runs("make")) == ([1], [])

    def test_the_async_calls_of_many_requests_share_a_few_connections(self):
        async def requests():
            call = partial(app.tables.read_async, lambda sql: threading.current_thread())
            return await asyncio.gather(*(in_request(call) for _ in range(12)))

        assert len(set(asyncio.run(requests()))) <= 4

    def test_atomic_and_its_savepoints_decide(self):
        before = len(app.runs("make"))
        with transaction.atomic():
            Thing.objects.create(name="first")
            run = jobs.count.enqueue()
            with suppress(ZeroDivisionError), transaction.atomic():
                jobs.make.enqueue("undone")
                raise ZeroDivisionError
        with suppress(ZeroDivisionError), transaction.atomic():
            jobs.make.enqueue("rolled back")
            raise ZeroDivisionError
        app.finish([run, other := jobs.count_async.enqueue()])
        assert (run.result(), other.result(), len(app.runs("make"))) == (1, 1, before)


class Dashboard(TestCase):
    def setUp(self):
        self.enterContext(Harness(app))
        self.staff = User.objects.create_user("ada", is_staff=True)

    def test_only_staff_get_in(self):
        for path in ("/jobs/", "/jobs/changes", "/jobs/metrics"):
            assert self.client.get(path).url == f"/accounts/login/?next={path}"
        self.client.force_login(User.objects.create_user("bob"))
        assert self.client.get("/jobs/").status_code == self.client.post("/jobs/do/pause").status_code == 403

    def test_under_wsgi(self):
        client = Client(enforce_csrf_checks=True)
        client.force_login(self.staff)
        assert b'href="/jobs/jobs/count"' in client.get("/jobs/jobs").content
        assert client.get("/jobs/static/dashboard.js").status_code == 200
        assert client.get("/jobs/changes").content.endswith(b"data: polling\n\n")
        for origin, status, paused in (("https://example.org", 403, False), ("http://testserver", 200, True)):
            answer = client.post("/jobs/do/pause", "job=count", "text/plain", headers={"origin": origin})
            assert (answer.status_code, jobs.count.info().paused) == (status, paused)

    async def test_under_asgi(self):
        await self.async_client.aforce_login(self.staff)
        assert b'href="/jobs/jobs/count"' in (await self.async_client.get("/jobs/jobs")).content

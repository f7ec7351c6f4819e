"""Limits, turns and order for the runs that share an argument's value."""

from collections import Counter
from contextlib import contextmanager, suppress

import pytest
from support.platforms import ANY_PROGRAM

import bide


@pytest.fixture
def log():
    return []


@pytest.fixture
def partitioned(app, sim, log):
    """Declare a job that notes each start and end, and does `then(ctx, n)` between them."""

    def declare(partition, then=lambda ctx, n: ctx.sleep("1s"), name="job", **options):
        def work(ctx, customer: str = "nobody", n: int = 0):
            log.append(("start", customer, n, sim.now))
            then(ctx, n)
            log.append(("end", customer, n, sim.now))

        return app.job(name=name, partition=partition, **options)(work)

    return declare


def runs_of(customer, count):
    return [{"customer": customer, "n": n} for n in range(count)]


def seen(log, event="start", customer=None):
    return [n for kind, whose, n, _ in log if kind == event and customer in (None, whose)]


def most_at_once(log):
    going, most = Counter(), Counter()
    for kind, customer, *_ in log:
        going[customer] += 1 if kind == "start" else -1
        most[customer] = max(most[customer], going[customer])
    return dict(most)


@pytest.mark.parametrize(("concurrency", "expected"), [(1, 1), (2, 2), (None, 4)])
def test_concurrency_holds_for_each_value(sim, partitioned, log, concurrency, expected):
    job = partitioned(bide.Partition("customer", concurrency=concurrency))
    job.enqueue_many(runs_of("a", 20))
    job.enqueue(customer="b")
    sim.advance("1m")
    assert (most_at_once(log), seen(log, "end", "a")) == ({"a": expected, "b": 1}, list(range(20)))


def test_one_customers_backlog_does_not_delay_another(sim, partitioned, log):
    job = partitioned(bide.Partition("customer", concurrency=None))
    for customer in "abcdef":
        job.enqueue_many(runs_of(customer, 500))
    sim.advance("10s")
    late = job.enqueue(customer="late")
    sim.advance("3s")
    assert late.state == "succeeded"
    shares = Counter(customer for kind, customer, *_ in log if kind == "start" and customer != "late")
    assert (len(shares), max(shares.values()) - min(shares.values()) <= 1) == (6, True)


def test_a_rate_holds_for_each_value_and_wakes_the_owner_only_when_it_has_room(app, sim, partitioned, log):
    job, began = partitioned(bide.Partition("customer", rate=bide.Rate(2, "1m")), lambda ctx, n: None), sim.now
    job.enqueue_many(runs_of("a", 5) + runs_of("b", 1))
    sim.run()
    assert app.why("job").codes == ["partition_rate"]
    sim.advance("1h")
    starts = [(customer, (time - began).seconds) for kind, customer, _, time in log if kind == "start"]
    assert sorted(starts) == [("a", 0), ("a", 0), ("a", 60), ("a", 60), ("a", 120), ("b", 0)]
    assert sim.wakeups <= 2


def test_order_holds_through_retries_deferrals_and_crashes(sim, partitioned, log):
    def then(ctx, n):
        if ctx.attempt == 1 and n == 1:
            raise ConnectionError
        if ctx.attempt == 1 and n == 2:
            raise bide.Defer("5m")
        if ctx.attempt == 1 and n == 3:
            sim.die()

    job = partitioned(bide.Partition("customer", ordered=True), then, idempotent=True, retry=bide.Fixed("1m"))
    job.enqueue_many(runs_of("a", 4))
    job.options(priority="core").enqueue(customer="a", n=4)
    other = job.enqueue(customer="b")
    sim.run()
    assert other.state == "succeeded"
    sim.advance("10m")
    sim.restart()
    assert (seen(log, "start", "a"), seen(log, "end", "a")) == ([0, 1, 1, 2, 2, 3, 3, 4], [0, 1, 2, 3, 4])


def test_a_delayed_run_holds_its_ordered_partition_until_it_is_cancelled(app, sim, partitioned):
    job = partitioned(bide.Partition("customer", ordered=True))
    first, second = job.options(delay="1h").enqueue(customer="a"), job.enqueue(customer="a")
    sim.advance("1m")
    assert (
        app.why("job").reasons[0].message
        == f"run {second.id} comes after run {first.id} in its partition, which is waiting"
    )
    first.cancel()
    sim.advance("2s")
    assert second.state == "succeeded"


@pytest.mark.parametrize("verdict", ["retry", "failed", "succeeded"])
@pytest.mark.parametrize("fate", ["failed", "unknown"])
def test_a_run_that_awaits_a_person_holds_its_own_partition(app, sim, partitioned, log, fate, verdict):
    def then(ctx, n):
        if n == 1 and ctx.attempt == 1:
            ctx.sleep("1h") if fate == "unknown" else 1 / 0

    job = partitioned(bide.Partition("customer", ordered=True), then, timeout="1s")
    _, bad, last = job.enqueue_many(runs_of("a", 3))
    other = job.enqueue(customer="b")
    sim.advance("1d")
    reason = app.why("job").reasons[0]
    assert (bad.state, last.state, other.state) == (fate, "ready", "succeeded")
    assert (reason.code, reason.override) == ("partition_held", f"bide resolve {bad.id} --as retry")
    bad.resolve(verdict)
    sim.run()
    assert seen(log, "end", "a") == ([0, 1, 2] if verdict == "retry" else [0, 2])


def test_a_job_can_say_to_go_on_past_a_failure(sim, partitioned, log):
    job = partitioned(bide.Partition("customer", ordered=True, on_failure="continue"), lambda ctx, n: 1 / (n - 1))
    job.enqueue_many(runs_of("a", 3))
    sim.run()
    assert seen(log, "end") == [0, 2]


def test_jobs_share_partitions_by_name_whatever_they_call_the_argument(app, sim, partitioned, log):
    send = partitioned(bide.Partition("customer", ordered=True, name="chat"))

    @app.job(partition=bide.Partition("room", ordered=True, name="chat"))
    def edit(ctx, room: str, n: int):
        log.append(("start", room, n, sim.now))

    for n in range(6):
        edit.enqueue(room="a", n=n) if n % 2 else send.enqueue(customer="a", n=n)
    sim.advance("1m")
    assert seen(log) == list(range(6))


def test_a_paused_job_takes_nothing_from_an_unordered_partition_that_it_shares(app, sim, partitioned):
    shared = bide.Partition("customer", name="billing")
    paused, going = (partitioned(shared, name=name).enqueue(customer="a") for name in ("paused", "going"))
    app.pause("paused")
    sim.advance("2s")
    assert (paused.state, going.state) == ("ready", "succeeded")


def test_an_argument_left_to_its_default_is_in_that_values_partition(sim, partitioned, log):
    job = partitioned(bide.Partition("customer"))
    runs = [job.enqueue(), job.enqueue(customer="nobody")]
    sim.advance("1m")
    assert (most_at_once(log), {run.info().partition for run in runs}) == ({"nobody": 1}, {"nobody"})


def test_runs_from_before_the_job_had_partitions_get_theirs(app, sim, partitioned, log):
    old = partitioned(None)
    old.enqueue_many(runs_of("a", 3))
    partitioned(bide.Partition("customer", ordered=True))
    sim.run()
    old.enqueue(customer="a", n=3)
    sim.advance("1m")
    assert (most_at_once(log), seen(log, "end")) == ({"a": 1}, [0, 1, 2, 3])


def test_replacing_a_run_into_another_partition_releases_the_old_one(sim, partitioned):
    job = partitioned(bide.Partition("customer", ordered=True))
    job.options(unique="u", delay="1h").enqueue(customer="a")
    behind = job.enqueue(customer="a")
    sim.run()
    job.options(unique="u", delay="1h", if_exists="replace").enqueue(customer="b")
    sim.advance("2s")
    assert behind.state == "succeeded"


def test_a_partition_with_nothing_pending_leaves_no_row(app, sim, partitioned):
    job = partitioned(bide.Partition("customer", concurrency=2))
    job.enqueue_many([{"customer": str(n % 10)} for n in range(30)])
    job.enqueue(customer="cancelled").cancel()
    sim.advance("1m")
    with app.tables.read() as sql:
        assert sql.execute("SELECT count(*) FROM bide_turns").fetchone() == (0,)


def test_a_temporary_owner_runs_what_comes_first_in_an_ordered_partition(app, sim, partitioned, log):
    job = partitioned(bide.Partition("customer", ordered=True))
    sim.crash()
    runs = job.enqueue_many(runs_of("a", 3) + runs_of("b", 1))
    app.finish([runs[1]])
    assert [run.state for run in runs] == ["succeeded", "succeeded", "ready", "ready"]


def test_a_run_behind_a_held_one_is_held_for_that_reason_with_or_without_an_owner(app, sim, partitioned):
    shared = bide.Partition("customer", ordered=True, name="chat")
    sim.set(power="battery")
    sim.crash()
    partitioned(shared, name="first", when=bide.Mains()).enqueue()
    behind = partitioned(shared, name="second").enqueue()
    assert app.why("second").codes == ["no_owner", "partition_order"]
    assert app.finish([behind])[0].state == "ready"
    sim.restart()
    (reason,) = app.why("second").reasons
    assert (reason.passing, reason.override) == (False, "bide now first --force")


def test_a_claim_whose_answer_was_lost_gives_the_partition_its_turn_back(app, sim, partitioned, monkeypatch):
    job, store = (
        partitioned(bide.Partition("customer", ordered=True), lambda ctx, n: 1 / n),
        app.internals.runtime.store,
    )
    job.enqueue_many(runs_of("held", 2))
    sim.run()
    run, step = job.enqueue(customer="other", n=1), store.step

    @contextmanager
    def unanswered(*arguments, **options):
        with step(*arguments, **options) as db:
            yield db
        raise bide.StoreBusy("the commit's answer was lost")

    with monkeypatch.context() as patch, suppress(bide.StoreBusy):
        patch.setattr(store, "step", unanswered)
        sim.run()
    assert run.state == "running"
    sim.run()
    assert (run.state, run.info().attempts) == ("succeeded", 1)


def test_what_cannot_work_is_refused_when_it_is_declared(app, partitioned):
    with pytest.raises(bide.InvalidInput, match=r"partitioned by 'custmer'.*did you mean 'customer'"):
        partitioned(bide.Partition("custmer"))
    with pytest.raises(bide.InvalidInput, match="one at a time"):
        bide.Partition("customer", ordered=True, concurrency=2)
    with pytest.raises(bide.InvalidInput, match="a command has no arguments"):
        app.add("command", bide.Command(ANY_PROGRAM), partition=bide.Partition("customer"))
    partitioned(bide.Partition("customer", name="shared"), name="one")
    with pytest.raises(bide.InvalidInput, match="differs from an earlier one"):
        partitioned(bide.Partition("customer", name="shared", concurrency=2), name="other")

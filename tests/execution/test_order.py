"""Claiming ahead keeps the order of starts wherever attempts go one at a time."""

import pytest


@pytest.mark.parametrize("workers", [False, True], ids=["threads", "workers"])
@pytest.mark.parametrize(("job_limit", "owner_limit"), [(None, 1), (1, None)], ids=["one slot", "concurrency=1"])
def test_runs_start_in_the_order_of_their_enqueueing(project, monkeypatch, store_url, workers, job_limit, owner_limit):
    count = 300 if store_url.startswith("sqlite") else 120
    project.settings = f"store={store_url!r}"
    monkeypatch.syspath_prepend(project.folder)
    jobs = project.write(f"""
        @app.job(idempotent=True, concurrency={job_limit})
        def work(ctx, n: int):
            note(n)
            time.sleep(0.012 if n % {count // 3} == {count // 4} else 0)
    """)
    jobs.app.migrate()
    jobs.work.enqueue_many({"n": n} for n in range(count))
    jobs.app.drain(workers=workers, concurrency=owner_limit)
    assert project.notes() == [str(n) for n in range(count)]

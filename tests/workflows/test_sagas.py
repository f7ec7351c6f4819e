"""A real owner, killed at every step of a saga in turn."""

import pytest

SAGA = """
def record(sql, effect):
    sql.execute("INSERT INTO effects VALUES (?, ?)", effect)

def die_once(moment):
    if not os.path.exists(moment):
        note("", moment)
        os.kill(os.getpid(), 9)

def work(ctx, trip: int, fails: bool):
    die_once(f"{ctx.key} before" if ctx.attempt == 1 else __file__)
    if ctx.job == "pay" and fails:
        raise bide.Fail("declined")
    if not ctx.state:
        ctx.state["done"] = True
        ctx.commit([trip, ctx.job])
        die_once(f"{ctx.key} after" if ctx.job != "hotel" else __file__)

jobs = {name: app.job(name=name, idempotent=True, on_commit=record)(work) for name in NAMES}
trip = app.workflow("trip")
flight = trip.step(jobs["flight"], compensate=jobs["undo flight"])
hotel = trip.step(jobs["hotel"], after=[flight], compensate=jobs["undo hotel"])
trip.step(jobs["pay"], after=[hotel])

if __name__ == "__main__":
    app.drain()
"""
NAMES = ["flight", "hotel", "pay", "undo hotel", "undo flight"]


@pytest.mark.parametrize("fails", [False, True])
def test_a_saga_finishes_or_compensates_with_each_effect_once(project, store_url, fails):
    project.settings = f"store={store_url!r}, lease='1s'"
    jobs = project.write(f"NAMES = {NAMES}{SAGA}")
    jobs.app.migrate()
    jobs.app.tables.migrate("test", ["CREATE TABLE effects (trip integer, name text)"])
    run, deaths = jobs.trip.start(trip=1, fails=fails), 0
    while project.start("jobs.py").wait() == -9:
        deaths += 1
    with jobs.app.tables.read() as sql:
        effects = [name for (name,) in sql.execute("SELECT name FROM effects")]
    if fails:
        assert (run.state, effects, deaths) == ("failed", ["flight", "hotel", "undo hotel", "undo flight"], 8)
    else:
        assert (run.state, effects, deaths) == ("succeeded", ["flight", "hotel", "pay"], 5)

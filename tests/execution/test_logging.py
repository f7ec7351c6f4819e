import json

import pytest

SET_UP = """
import json, logging
import sentry_sdk

class Transport(sentry_sdk.transport.Transport):
    def capture_envelope(self, envelope):
        if event := envelope.get_event():
            note(json.dumps({"pid": os.getpid(), **event}, default=str), "events")

def set_up():
    sentry_sdk.init("http://key@127.0.0.1:9/1", transport=Transport, auto_enabling_integrations=False)
    logging.basicConfig(filename="log", level=logging.INFO, format="%(levelname)s %(name)s %(message)s")

@app.job(retry=bide.Fixed("0s", attempts=2))
def charge(ctx):
    logging.getLogger("shop").info("charging %s", ctx.attempt)
    logging.getLogger("shop").debug("not wanted")
    raise KeyError("card")
"""


@pytest.mark.parametrize(("workers", "where"), [(False, "module"), (True, "module"), (True, "main")])
def test_each_record_is_logged_once_and_sentry_reports_one_event_for_a_final_failure(project, workers, where):
    project.write(
        SET_UP,
        ending=f"""
if __name__ == {"'__main__'" if where == "main" else "__name__"} and __name__ != "jobs":
    set_up()
if __name__ == "__main__":
    note(os.getpid())
    charge.enqueue()
    app.drain(workers={workers})
""",
    )
    assert project.start("jobs.py").wait(60) == 0
    assert [line for line in project.notes("log") if line.startswith(("INFO", "DEBUG", "WARNING", "ERROR"))] == [
        "INFO shop charging 1",
        "WARNING bide charge: run 1 will be retried: KeyError: 'card'",
        "INFO shop charging 2",
        "ERROR bide charge: run 1 failed: KeyError: 'card'",
    ]
    assert project.notes("log").count('    raise KeyError("card")') == 2
    (event,) = map(json.loads, project.notes("events"))
    (exception,) = event["exception"]["values"]
    assert (exception["type"], [event["extra"][name] for name in ("job", "run", "attempt")]) == (
        "KeyError",
        ["charge", 1, 2],
    )
    assert (str(event["pid"]) != project.notes()[0]) == (workers and where == "module")
    if where == "module":
        assert exception["stacktrace"]["frames"][-1]["function"] == "charge"


def test_logs_can_be_json(project):
    jobs = project.write("""
        import logging

        @app.job
        def job(ctx):
            logging.getLogger("shop").warning("two\\nlines", extra={"order": 7, "thing": object})
            raise KeyError("card")
    """)
    run = jobs.job.enqueue()
    warning, failure = map(json.loads, project.bide("run", "--until-idle", "--log-format", "json").splitlines())
    assert (warning["logger"], warning["message"], warning["order"]) == ("shop", "two\nlines", 7)
    assert [failure[name] for name in ("level", "job", "run", "attempt")] == ["ERROR", "job", run.id, 1]
    assert failure["exception"].endswith("KeyError: 'card'")
    output = run.receipts()[0].output
    assert (output.startswith("two\nlines\n"), output.count("Traceback")) == (True, 1)


def test_now_shows_a_failures_traceback_once(project):
    project.write("job = app.job(name='job')(lambda ctx: 1 / 0)")
    assert project.bide("now", "job", expect=1).count("Traceback") == 1


def test_the_command_gives_each_failure_to_the_apps_own_handlers_whatever_dictconfig_disables(project):
    jobs = project.write("""
        if __name__ in sys.modules:  # The test's own process is left alone.
            import logging.config
            file = {"class": "logging.FileHandler", "filename": "log"}
            handlers = {"file": file, "console": {"class": "logging.StreamHandler"}}
            logging.config.dictConfig({"version": 1, "handlers": handlers, "root": {"handlers": list(handlers)}})

        raises = app.job(name="raises")(lambda ctx: 1 / 0)
        dies = app.job(name="dies", isolation="process")(lambda ctx: os._exit(3))
    """)
    jobs.raises.enqueue()
    jobs.dies.enqueue()
    printed = project.bide("run", "--until-idle", expect=(0, 1))
    logged = sorted(line.partition(":")[0] for line in project.notes("log") if ": run " in line)
    assert (logged, printed.count("dies: run 2")) == (["dies", "raises"], 1)

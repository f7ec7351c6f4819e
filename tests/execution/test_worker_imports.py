"""What works in a thread works in a worker."""

import subprocess

import pytest
from support.project import eventually


def test_a_job_that_a_library_made_is_found_in_the_script_that_declared_it(project):
    project.write("""
        hook = app.webhook("hook", secret="whsec_c2VjcmV0", local_addresses=True, retry=None)

        if __name__ == "__main__":
            from http.server import BaseHTTPRequestHandler, HTTPServer
            import threading

            class Receiver(BaseHTTPRequestHandler):
                def do_POST(self):
                    self.rfile.read(int(self.headers["content-length"]))
                    self.send_response(204)
                    self.end_headers()

            server = HTTPServer(("127.0.0.1", 0), Receiver)
            threading.Thread(target=server.serve_forever, daemon=True).start()
            app.add("isolated", hook, args={"url": f"http://127.0.0.1:{server.server_port}/", "body": 1},
                    isolation="process")
            run = app.get("isolated").now()
            app.drain()
            note(run.state)
    """)
    assert (project.start("jobs.py").wait(60), project.notes()) == (0, ["succeeded"])


@pytest.mark.parametrize("argv", [["jobs.py"], ["-m", "jobs"]])
def test_a_scripts_job_can_use_a_spawned_process_pool(project, argv):
    project.write("""
        import multiprocessing
        from concurrent.futures import ProcessPoolExecutor

        def square(n):
            return n * n

        @app.job(isolation="process")
        def job(ctx) -> int:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                return pool.submit(square, 7).result()

        if __name__ == "__main__":
            run = job.enqueue()
            app.drain()
            note(run.result("1s"))
    """)
    assert (project.start(*argv).wait(60), project.notes()) == (0, ["49"])


def test_a_job_that_no_import_declares_runs_in_a_thread_or_is_refused_if_it_needs_a_worker(project):
    project.write("""
        if __name__ == "__main__":
            plain = app.job(name="plain")(lambda ctx: os.getpid())
            run = plain.enqueue()
            app.drain(workers=True)
            note(run.result("1s") == os.getpid())
            for needs in ({"isolation": "process"}, {"budget": bide.Budget(memory="1GiB")}):
                try:
                    app.job(name="isolated", **needs)(lambda ctx: None)
                except bide.InvalidInput as error:
                    note("only under `if __name__" in str(error))
        else:
            app.job(name="imported", isolation="process")(lambda ctx: None)
        app.job(name="after", isolation="process")(lambda ctx: None)
    """)
    assert (project.start("jobs.py").wait(60), project.notes()) == (0, ["True"] * 3)


def test_a_job_that_needs_a_worker_is_refused_at_a_prompt(project):
    code = "import bide; bide.App('a').job(name='a', isolation='process')(lambda ctx: None)"
    assert "not declared in a file" in project.start("-c", code, stderr=subprocess.PIPE).communicate()[1]


def test_importing_one_handler_does_not_keep_another_from_enqueueing(project):
    (project.folder / "slow.py").write_text("""
import os, time
from jobs import app, note

if "BIDE_TREE" in os.environ:
    note("importing")
    while not os.path.exists("enqueued"):
        time.sleep(0.02)
late = app.job(name="late")(lambda ctx: None)
""")
    jobs = project.write("""
        child = app.job(name="child")(lambda ctx: None)

        @app.job
        def early(ctx):
            note("", "began")
            while not os.path.exists("notes"):
                time.sleep(0.02)
            try:
                child.enqueue()
            finally:
                note("", "enqueued")
    """)
    (project.folder / "main.py").write_text("""
import bide, jobs, slow

with jobs.app.running(workers=bide.Workers(processes=1)) as owner:
    owner.wait()
""")
    run = jobs.early.enqueue()
    project.start("main.py")
    eventually(lambda: project.notes("began"))
    jobs.app.get("late").now()
    assert run.wait("30s").state == "succeeded"

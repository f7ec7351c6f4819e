"""What happens around an extension, such as a stop or a change of release, spoils neither its runs nor others'."""

import signal
import sys

import psutil
import pytest
from support.project import eventually

from bide.extensions import manifests


class TestUnreadableManifests:
    @pytest.fixture
    def odd(self, sim, write, app, monkeypatch):
        """A newer release installed it, with a setting that this one does not know."""

        class Newer(manifests._Top, kw_only=True):
            colour: str = ""

        manifest = write(id="odd") / "bide-extension.toml"
        manifest.write_text(f'colour = "blue"\n{manifest.read_text()}')
        with monkeypatch.context() as patch:
            patch.setattr(manifests, "_Top", Newer)
            app.extensions.install(app.extensions.review(manifest))
        return app.get("odd/main")

    def test_it_is_listed_and_held_until_it_is_replaced(self, app, sim, install, odd):
        held, healthy = odd.enqueue(), install().enqueue()
        assert healthy.wait().state == "succeeded"
        sim.run()
        assert ["no setting 'colour'" in " ".join(each.held) for each in app.extensions.list()] == [True, False]
        assert (held.state, "no setting 'colour'" in app.why("odd/main").reasons[0].message) == ("ready", True)
        install(id="odd", version="1.0.1")
        assert (held.wait().state, app.extensions.get("odd").held) == ("succeeded", [])

    def test_it_can_be_uninstalled(self, app, odd):
        app.extensions.uninstall("odd")
        assert app.extensions.list() == []


def test_a_signal_to_every_process_does_not_end_an_attempt(app, install):
    signalled = []

    @app.extensions.call("signal", needs="report")
    def signal_the_sandboxes(extension):
        for process in psutil.Process().children():
            if any(word.endswith("guest.py") for word in process.cmdline()):
                for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
                    process.send_signal(number)
                signalled.append(process)

    run = install('ctx.call("signal"); time.sleep(0.05)').enqueue()
    app.drain()
    assert (run.state, bool(signalled)) == ("succeeded", True)


def test_it_is_held_with_the_true_cause_while_the_owners_python_is_gone(app, install, monkeypatch, tmp_path):
    job = install()
    monkeypatch.setattr(sys, "_base_executable", str(tmp_path / "python"))
    with app.running():
        run = job.enqueue()
        eventually(lambda: run.state == "failed" or "moved or rebuilt" in str(app.why("sample/main").reasons))
        assert (run.state, run.info().attempts) == ("ready", 0)

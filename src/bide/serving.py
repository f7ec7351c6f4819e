"""The process that the system starts: it imports the app that a service's intent names, and is its owner."""

import importlib
import logging
import os
import signal
import sys
import time
from contextlib import closing, suppress
from logging.handlers import RotatingFileHandler

import msgspec

from bide import launch
from bide.api.app import App
from bide.model.errors import BideError, InvalidInput
from bide.model.service import Form
from bide.model.units import SECOND, Millis
from bide.runtime import service_intent as intents
from bide.runtime.client import Runtime
from bide.runtime.driver import Session
from bide.runtime.location import without_passwords
from bide.runtime.service_intent import Intent
from bide.service import schedulers
from bide.service.headless import Headless
from bide.service.processes import Traces

log = logging.getLogger("bide")
_OVERSTAY_SECONDS = 2
_START_AGAIN = 75  # EX_TEMPFAIL


class _Stopper:
    """Stops the owner on the system's signal or on `uninstall`, even if that comes before the owner has started."""

    def __init__(self) -> None:
        self.asked = False
        self._session: Session | None = None

    def stop(self, *_: object) -> None:
        self.asked = True
        if self._session:
            self._session.stop(None)

    def see_out(self, session: Session) -> None:
        self._session = session
        if self.asked:
            self.stop()
        session.wait()


class _Lines(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return without_passwords(super().format(record))


def serve(folder: str, form: Form, began: float) -> int:
    """Return the exit code. A system starts a failed process again."""
    if (intent := intents.load(folder)) is None or form not in intent.forms or intent.folder != folder:
        return 0
    if form == "on-demand" and sys.platform != "win32":  # No time limit is set by launchd itself.
        signal.alarm(intent.time_limit // SECOND + _OVERSTAY_SECONDS)
    traces, stopper = Traces(folder, form), _Stopper()
    handler = RotatingFileHandler(traces.log, maxBytes=2**20, backupCount=1, encoding="utf-8", errors="replace")
    handler.setFormatter(_Lines("%(asctime)s %(message)s"))
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stopper.stop)
    try:
        with closing(traces.listen(stopper.stop)), closing(_load(intent)) as app:
            # It may have been turned off before the listener was up.
            if (latest := intents.load(folder)) and form in latest.forms:
                traces.note_failure(None)
                traces.restart_wanted = False
                if form == "resident":
                    stopper.see_out(app.internals.driver.start(app.internals.purpose(), None, workers=True))
                else:
                    _do_what_is_due(app, intent, stopper, round((time.monotonic() - began) * 1000))
    except (Exception, SystemExit) as error:
        traces.note_failure(_cause(error))
        log.error("%s", _cause(error), exc_info=not isinstance(error, BideError))
        return 1
    return _START_AGAIN if traces.restart_wanted else 0


def _do_what_is_due(app: App, intent: Intent, stopper: _Stopper, spent: Millis) -> None:
    intent.note_start(spent)
    headless = Headless(app.internals, intent.working_time(), workers=True)
    if session := headless.begin():
        stopper.see_out(session)
    if not stopper.asked:
        at = headless.next_start()
        schedulers.registration(intent.launch("on-demand")).arm(at, app.internals.runtime.clock.wall())
        launch.set_alarm(intent.folder, at / 1000)


def _load(intent: Intent) -> App:
    with suppress(OSError):  # Few apps depend on the folder that they were installed from.
        os.chdir(intent.working_folder)
    os.environ.update(intent.variables)
    sys.path[:0] = [entry for entry in intent.source.search if entry not in sys.path]
    module, _, attribute = intent.source.import_path.partition(":")
    with Runtime.during_import():
        app = getattr(importlib.import_module(module), attribute, None)
    if not isinstance(app, App):
        raise InvalidInput(f"importing {module} does not make the app {attribute!r}: make it at module level")
    runtime = app.internals.runtime
    app.configure(
        store=None if runtime.database else intent.store, tenant=intent.tenant, import_path=intent.source.import_path
    )
    # A framework's settings choose its database, and the handlers' own queries would go there whatever the store.
    if runtime.database and without_passwords(runtime.url) != without_passwords(intent.store):
        raise InvalidInput(f"its settings name the database {runtime.url}, and not {intent.store}")
    return app


def _cause(error: BaseException) -> str:
    text = str(error) if isinstance(error, BideError) else f"{type(error).__name__}: {error}"
    return without_passwords(" ".join(text.split()))


def main() -> int | str:
    if sys.argv[1] != "--trial":
        return serve(launch.folder_from(sys.argv[1]), "resident", time.monotonic())
    try:
        store = _load(msgspec.json.decode(sys.stdin.buffer.read(), type=Intent)).internals.runtime.store
        if store.shared:  # Its host or password may have come from a variable, such as PGPASSWORD.
            with store.read():
                pass
    except (Exception, SystemExit) as error:
        return _cause(error)
    return 0


if __name__ == "__main__":
    sys.exit(main())

"""What the user has asked of the service, in a private file. The system is told only where that file is."""

import os
import re
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from bide import launch
from bide.model.errors import ServiceError
from bide.model.service import Form
from bide.model.units import MINUTE, SECOND, Millis
from bide.system import frozen
from bide.system.registration import Launch, write_whole

TIME_LIMIT = 5 * MINUTE
FAILURE = "{}.failure"
_FILE, _LATENESS = "intent.json", "lateness"
_LAST_MOMENTS = 20 * SECOND


class Source(msgspec.Struct, frozen=True):
    """Where an app's code is, and the Python that runs it."""

    import_path: str
    file: str
    search: list[str]  # These folders are put before sys.path.
    python: str
    prefix: str
    launcher: str

    @property
    def is_frozen(self) -> bool:
        """A frozen app's one program stands for all of these."""
        return self.launcher == self.python


class Intent(msgspec.Struct, frozen=True):
    app: str
    store: str  # The store's address may hold a password.
    tenant: str | None
    folder: str
    source: Source
    working_folder: str
    variables: dict[str, str]  # Bide's own, which the system would not set
    forms: frozenset[Form] = frozenset()
    time_limit: Millis = TIME_LIMIT
    refusals: dict[Form, str] = {}  # Each says why the system did not do as it was last asked.

    def starts_on_demand(self, folder: str) -> bool:
        """As far as can be told without asking the system."""
        in_place = all(map(os.path.exists, (self.source.python, self.source.launcher, self.source.file)))
        working = in_place and not os.path.exists(os.path.join(folder, FAILURE.format("on-demand")))
        return "on-demand" in self.forms.difference(self.refusals) and folder == self.folder and working

    def note_start(self, took: Millis) -> None:
        """A short start is paid from the last moments. What a long one takes beyond that shortens the lifespan."""
        late = max(0, took - (self.time_limit - lifespan(self.time_limit)) // 4)
        if late != self._lateness():
            write_whole(os.path.join(self.folder, _LATENESS), b"%d" % late)

    def _lateness(self) -> Millis:
        with suppress(OSError, ValueError), open(os.path.join(self.folder, _LATENESS), "rb") as file:
            return int(file.read())
        return 0

    def working_time(self) -> Millis:
        """The lifespan of this app's headless runs. They and their clients must judge by the same one."""
        return max(0, lifespan(self.time_limit) - self._lateness())

    def launch(self, form: Form) -> Launch:
        import hashlib

        digest = hashlib.sha256(os.fsencode(os.path.normcase(self.folder))).hexdigest()
        app = "" if self.app == "bide" else f"{re.sub('[^A-Za-z0-9_]+', '_', self.app)[:32]}-"
        name, marker = f"bide-{app}{digest[:10]}-{form}", f"bide-store-{digest[:32]}"
        # -P keeps the working folder and the script's own off sys.path.
        program = ("-m", "bide.serving") if form == "resident" else (self.source.launcher,)
        arguments = (frozen.FLAG, form) if self.source.is_frozen else ("-P", *program)
        return Launch(form, name, marker, self.source.python, arguments, self.folder, self.time_limit)


def lifespan(time_limit: Millis) -> Millis:
    """How long a headless owner works, which leaves it the time to stop cleanly."""
    return time_limit - min(_LAST_MOMENTS, time_limit // 3)


def load(folder: str) -> Intent | None:
    path = os.path.join(folder, _FILE)
    try:
        with open(path, "rb") as file:
            return _migrated(msgspec.json.decode(file.read(), type=Intent))
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        # A missing or damaged intent asks for nothing.
        return None
    except OSError as error:
        raise ServiceError(f"{path} cannot be read ({error.strerror}): check its permissions") from error


def _migrated(intent: Intent) -> Intent:
    """Release 0.1.0 recorded the command's default app in a module that has since moved."""
    source = intent.source
    if source.import_path != "bide.own_app:app":
        return intent
    file = os.path.join(os.path.dirname(source.file), "cli", "default_app.py")
    return replace(intent, source=replace(source, import_path="bide.cli.default_app:app", file=file))


def save(intent: Intent) -> None:
    import shutil

    folder = intent.folder
    write_whole(os.path.join(folder, _FILE), msgspec.json.format(msgspec.json.encode(intent)))
    notices = os.path.join(folder, launch.NOTICES)
    if "on-demand" in intent.forms:
        os.makedirs(notices, 0o700, exist_ok=True)
    else:
        shutil.rmtree(notices, ignore_errors=True)

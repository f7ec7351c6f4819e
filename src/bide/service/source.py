"""Finding where an app's code is, so that a process that the system starts can import it."""

import os
import subprocess
import sys
from types import ModuleType

import msgspec

from bide import launch
from bide.model.command import Command
from bide.model.errors import InvalidInput
from bide.runtime.client import Runtime
from bide.runtime.service_intent import Intent, Source
from bide.system import frozen

_TRIAL_PATIENCE = 120


def source_of(runtime: Runtime) -> Source:
    """Its `import_path` and `file` are empty if no module has the app as a global."""
    if frozen.is_frozen():
        home, program = _home(runtime), sys.executable
        return Source(f"{home[0].__name__}:{home[1]}" if home else "", program, [], program, program, program)
    import_path, file, search = "", "", []
    if (home := _home(runtime)) and (path := getattr(home[0], "__file__", None)):
        module, attribute = home
        file = os.path.abspath(path)
        name = module.__spec__.name if module.__spec__ else os.path.splitext(os.path.basename(file))[0]
        root = os.path.dirname(file)
        for _ in range(name.count(".") + hasattr(module, "__path__")):
            root = os.path.dirname(root)
        given = [os.path.abspath(entry) for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry]
        import_path, search = f"{name}:{attribute}", [root, *given]
    return Source(import_path, file, search, sys.executable, sys.prefix, os.path.abspath(launch.__file__))


def _home(runtime: Runtime) -> tuple[ModuleType, str] | None:
    if runtime.import_path:
        name, _, attribute = runtime.import_path.partition(":")
        if name in sys.modules:
            return sys.modules[name], attribute or "app"
    # A module that declares jobs is preferred to one that merely makes the app, since importing it declares them.
    declaring = [handler.function.__module__ for handler in reversed(runtime.registry.handlers.values())]
    for name in (*declaring, "__main__", *list(sys.modules)):
        for attribute, value in list(getattr(sys.modules.get(name), "__dict__", {}).items()):
            if type(value).__name__ == "App" and getattr(getattr(value, "internals", None), "runtime", None) is runtime:
                return sys.modules[name], attribute
    return None


def require_startable(intent: Intent) -> None:
    """Import the app as the system would, in a new process without this one's variables."""
    source = intent.source
    if frozen.is_frozen() and not frozen.supported:
        raise InvalidInput(frozen.MISSING_CALL)
    if hasattr(sys, "getandroidapilevel"):
        raise InvalidInput("this program has no Python for the system to start: on Android, use bide.android")
    if not source.import_path:
        raise InvalidInput("the system could not find this app: make it a global of a module or a script")
    for path in (source.python, source.launcher, intent.folder):
        if any(ord(letter) < 32 or 0xD800 <= ord(letter) < 0xE000 or letter == "\x7f" for letter in path):
            raise InvalidInput(f"the system cannot be given the path {path!r}: rename it to plain text on one line")
    command = frozen.command("trial") if source.is_frozen else [source.python, "-P", "-m", "bide.serving"]
    try:
        trial = subprocess.run(
            [*command, "--trial"],
            input=msgspec.json.encode(intent),
            env=Command("trial").inherited,
            capture_output=True,
            timeout=_TRIAL_PATIENCE,
        )
        problem = trial.returncode and (trial.stderr.decode(errors="replace").strip() or "it exited").splitlines()[-1]
    except subprocess.TimeoutExpired:
        problem = f"that took over {_TRIAL_PATIENCE} s"
    if problem:
        raise InvalidInput(
            f"the system could not import {source.import_path} and reach its store ({problem}): "
            "both must work without your shell's variables"
        )


def is_anothers(intent: Intent, here: Intent) -> bool:
    """Whether the service runs another installation of the app, which is still there."""
    theirs, ours = intent.source.prefix, here.source.prefix
    return os.path.exists(theirs) and os.path.realpath(theirs) != os.path.realpath(ours)


def what_has_moved(intent: Intent, here: Intent) -> str | None:
    old, new = intent.source, here.source
    if intent.folder != here.folder:
        return f"the store has moved from {os.path.dirname(os.path.dirname(intent.folder))}"
    for what, path in (("interpreter", old.python), ("copy of Bide", old.launcher), ("app", old.file)):
        if not os.path.exists(path):
            return f"its {what} is no longer at {path}"
    for what, theirs, ours in (
        ("Python", old.prefix, new.prefix),
        ("copy of Bide", old.launcher, new.launcher),
        ("app", old.file, new.file or old.file),
    ):
        if os.path.realpath(theirs) != os.path.realpath(ours):
            return f"it runs the {what} at {theirs}, and this is the one at {ours}"
    return None

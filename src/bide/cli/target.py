"""Which app and store a command works on."""

import importlib
import os
import shlex
import sys
from functools import cached_property

import click

from bide import App, BideError, InvalidInput
from bide.runtime.client import Runtime
from bide.runtime.location import without_passwords

OWN_APP = "bide.cli.default_app:app"


class Target:
    def __init__(
        self,
        import_path: str | None,
        data_dir: str | None,
        store: str | None,
        tenant: str | None,
        program: str = "bide",
        programs_app: str | None = None,
    ) -> None:
        """`program` is what the user typed to start the command, and it may imply an app."""
        self._program, self._programs_app = program, programs_app
        self._tenant = tenant
        self._import_path, self._data_dir, self._store = import_path, data_dir, store

    @cached_property
    def app(self) -> App:
        app, import_path = _load(self._import_path or self._programs_app or OWN_APP)
        app.configure(data_dir=self._data_dir, store=self._store, tenant=self._tenant, import_path=import_path)
        return app

    @property
    def is_own(self) -> bool:
        return self._import_path is None and self._programs_app is None

    def offer_events(self) -> None:
        if self.is_own:  # Every event of this app's is one that the user emits, so consent is enough.
            self.app.extensions.event("*")

    def close(self) -> None:
        if "app" in self.__dict__:
            self.app.close()

    def hint(self, command: str) -> str:
        """A `bide` command, with the options that make it work on this same store."""
        # An address from the environment needs no option, which would hide it behind a copy that lacks its password.
        store = self._store and self._store != os.environ.get("BIDE_STORE") and without_passwords(self._store)
        given = {"--app": self._import_path, "--data-dir": self._data_dir, "--store": store, "--tenant": self._tenant}
        options = "".join(f"{option} {shlex.quote(value)} " for option, value in given.items() if value)
        return f"{self._program} {options}{command.removeprefix('bide ')}"


pass_target = click.make_pass_decorator(Target)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON, for programs.")


def _load(import_path: str) -> tuple[App, str]:
    module_name, _, attribute = import_path.partition(":")
    module_name, attribute = module_name.removesuffix(".py").removeprefix("./").replace("/", "."), attribute or "app"
    if import_path != OWN_APP:
        sys.path.insert(0, os.getcwd())
    try:
        with Runtime.during_import():
            module = importlib.import_module(module_name)
    except BideError:
        raise
    except Exception as error:
        raise InvalidInput(f"--app {import_path}: {_import_problem(module_name, error)}") from error
    app = getattr(module, attribute, None)
    if not isinstance(app, App):
        apps = [name for name, value in vars(module).items() if isinstance(value, App)]
        remedy = f"use --app {module_name}:{apps[0]}" if apps else "name one that is"
        raise InvalidInput(f"--app {import_path}: {attribute!r} in that module is not a bide.App: {remedy}")
    return app, f"{module_name}:{attribute}"


def _import_problem(module: str, error: Exception) -> str:
    import traceback

    if isinstance(error, ModuleNotFoundError) and f"{module}.".startswith(f"{error.name}."):
        return f"there is no module {module!r}: run this from the folder that holds it, or install it"
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = "" if isinstance(error, SyntaxError) else f" at {frame.filename}, line {frame.lineno}"
    return f"importing it raised {type(error).__name__}: {error}{place}"


def complete_job(ctx: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    given = ctx.find_root().params
    try:
        target = Target(given.get("app"), given.get("data_dir"), given.get("store"), given.get("tenant"))
        jobs = target.app.definitions()
    except BideError:
        return []
    return [job.name for job in jobs if job.name.startswith(typed)]

"""What a look sees where the collector's tables are missing or old, since looking must not create or upgrade them."""

import os
import shutil
import tempfile
import weakref
from datetime import datetime

import bide
from bide.usage.adapters import Adapters
from bide.usage.configuration import Configuration
from bide.usage.storage import schema
from bide.usage.templates import Templates


class _Copy(bide.App):
    """It has a private store, and the original's clock."""

    def __init__(self, original: bide.App, path: str) -> None:
        super().__init__(original.name, store=f"sqlite:///{path}")
        self._original = original

    def time(self, *, trusted: bool = False) -> datetime:
        return self._original.time(trusted=trusted)


class StandIn(Configuration):
    """Today's tables in a temporary folder, with whatever the app's store had when this was made."""

    def __init__(self, app: bide.App, adapters: Adapters, templates: Templates) -> None:
        self._original, self._copied = app, _stamp(app)
        folder = tempfile.mkdtemp(prefix="bide-")
        path = os.path.join(folder, "copy.db")
        copy = _Copy(app, path)
        weakref.finalize(self, _remove, copy, folder, os.getpid())
        if self._copied:
            app.backup(path)
        super().__init__(copy, adapters, templates)

    def is_outdated(self) -> bool:
        """An owner of the earlier release may still be collecting."""
        return _stamp(self._original) != self._copied


def _stamp(app: bide.App) -> list[object]:
    if not schema.exists(app):
        return []
    with app.tables.read() as sql:
        tables = ("usage_settings", "usage_sources", "usage_overrides")
        return [row for table in tables for row in sql.execute(f"SELECT * FROM {table}")]


def _remove(copy: bide.App, folder: str, pid: int) -> None:
    if os.getpid() == pid:  # A forked child leaves the copy to its parent.
        copy.close()
        shutil.rmtree(folder, ignore_errors=True)

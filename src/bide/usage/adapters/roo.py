"""Roo Code: a list for each task, whose entries get their counters later."""

from collections.abc import Iterable
from pathlib import Path

from bide import Watch
from bide.usage.adapter import File, Visit
from bide.usage.adapters import editor_tasks
from bide.usage.adapters.locations import ROOTS


class Roo:
    name = "roo"
    roots = staticmethod(ROOTS[name])

    def files(self, root: Path) -> Iterable[File]:
        return editor_tasks.files(root)

    def watches(self, root: Path) -> Iterable[Watch]:
        return [Watch(root / "tasks")]

    def read(self, file: File, visit: Visit) -> None:
        editor_tasks.read(file, visit, input_may_hold_cache=True)


adapter = Roo()

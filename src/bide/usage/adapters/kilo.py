"""Kilo: OpenCode's database, and the tasks of its older extension, which are Roo Code's."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from bide import Watch
from bide.usage.adapter import File, Visit
from bide.usage.adapters import editor_tasks
from bide.usage.adapters.locations import ROOTS
from bide.usage.adapters.opencode import OpenCode


class Kilo(OpenCode):
    name = "kilo"
    roots = staticmethod(ROOTS[name])
    reasoning_apart_from = ()  # Its versions do not map to OpenCode's, so only a row's own total can tell.

    def files(self, root: Path) -> Iterator[File]:
        yield from super().files(root)
        yield from editor_tasks.files(root)

    def watches(self, root: Path) -> Iterable[Watch]:
        return [Watch(root / "tasks")] if (root / "tasks").is_dir() else super().watches(root)

    def read(self, file: File, visit: Visit) -> None:
        if editor_tasks.is_task(file):
            editor_tasks.read(file, visit, input_may_hold_cache=True)
        else:
            super().read(file, visit)


adapter = Kilo()

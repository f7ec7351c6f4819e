"""The adapters that come with Bide, and those that other packages add."""

import importlib
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import bide
from bide.usage.adapter import Adapter
from bide.usage.adapters import locations

GROUP = "bide.usage.adapters"


class Adapters(Mapping[str, Adapter]):
    """Each is imported when first asked for."""

    def __init__(self, given: Iterable[Adapter]) -> None:
        self._loaded = {_checked(adapter.name): adapter for adapter in given}

    @cached_property
    def _entry_points(self) -> dict[str, Any]:
        if not any(map(_may_name_group, sys.path)):
            return {}
        from importlib.metadata import entry_points

        return {point.name: point for point in entry_points(group=GROUP)}

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys((*locations.ROOTS, *self._entry_points, *self._loaded)))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __contains__(self, name: object) -> bool:
        return name in locations.ROOTS or name in list(self)

    def __getitem__(self, name: str) -> Adapter:
        if name not in self._loaded:
            if name in locations.ROOTS:
                self._loaded[name] = importlib.import_module(f"{__name__}.{name}").adapter
            elif name in self._entry_points:
                self._loaded[_checked(name)] = self._entry_points[name].load()
            elif name in locations.UNCOUNTED:
                raise bide.NotFound(f"{name} cannot be counted: {locations.UNCOUNTED[name].reason}")
            else:
                raise bide.NotFound(f"no adapter for {name!r} is installed: there are {', '.join(self)}")
        return self._loaded[name]

    def roots(self, name: str, environ: Mapping[str, str], home: Path) -> Iterable[Path]:
        """A built-in adapter is not imported for this, so an agent that is not installed costs only a `stat`."""
        if name in locations.ROOTS and name not in self._loaded:
            return locations.ROOTS[name](environ, home)
        return self[name].roots(environ, home)


def _may_name_group(folder: str) -> bool:
    """Asking importlib.metadata takes a fifth of a report's time, so its files are searched for the group first."""
    try:
        packages = [name for name in os.listdir(folder or ".") if name.lower().endswith("-info")]
    except OSError:
        return os.path.isfile(folder)  # An archive could hold anything.
    for package in packages:
        with suppress(OSError), open(os.path.join(folder, package, "entry_points.txt"), "rb") as declared:
            if GROUP.encode() in declared.read():
                return True
    return False


def _checked(name: str) -> str:
    if not re.fullmatch(r"[a-z][a-z0-9_.-]{0,49}", name):
        raise bide.InvalidInput(f"an adapter's name is a lower-case word such as 'claude', not {name!r}")
    return name

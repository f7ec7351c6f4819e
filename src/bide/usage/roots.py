"""Where the agents on this machine keep their data."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import bide
from bide.usage.adapter import Adapter
from bide.usage.adapters import Adapters, locations
from bide.usage.storage import records
from bide.usage.views import Source


def candidates(adapters: Adapters, names: Iterable[str] | None = None) -> Iterator[tuple[str, str]]:
    """Agents and the roots that this process's variables give them, whether or not those exist."""
    for name in adapters if names is None else names:
        try:
            roots = [_resolved(root) for root in adapters.roots(name, os.environ, Path.home())]
        except Exception as error:  # Another package's fault must not keep the other agents from being read.
            import logging

            logging.getLogger("bide").warning("usage: cannot look for %s: %s: %s", name, type(error).__name__, error)
            continue
        yield from ((name, root) for root in roots)


def uncounted() -> Iterator[Source]:
    """The agents that are installed, but keep no usable counts."""
    for name, agent in locations.UNCOUNTED.items():
        if root := agent.root(os.environ, Path.home()):
            yield Source(name, name, records.shown(str(root)), False, "uncounted", agent.reason, 0, None, None, [])


def meant(adapter: Adapter, given: str | os.PathLike[str]) -> str:
    """People also name the home folder that holds a root, or the folder or file inside it that holds the logs."""
    path = Path(_resolved(given))
    if not os.path.exists(path):
        raise bide.InvalidInput(f"{path} does not exist: give the folder in which {adapter.name} keeps its data")
    try:
        for candidate in (*adapter.roots({}, path), path, *path.parents[:4]):
            found = (Path(file.path) for file in adapter.files(candidate))
            if any(file.is_relative_to(path) and file.exists() for file in found):
                return _resolved(candidate)
    except OSError as error:
        raise bide.InvalidInput(f"{path} cannot be read: {error.strerror}") from None
    return str(path)


def sync_folder(given: str | os.PathLike[str]) -> str:
    """It is made if need be, but its parent is not, since that may be a drive that is not mounted."""
    path = Path(_resolved(given))
    try:
        path.mkdir(0o700, exist_ok=True)  # Its files name the user's projects.
    except FileNotFoundError:
        raise bide.InvalidInput(f"the folder {path.parent} does not exist: make it, or mount it") from None
    except OSError as error:
        raise bide.InvalidInput(f"{path} cannot be the sync folder: {error.strerror}") from None
    return str(path)


def _resolved(path: str | os.PathLike[str]) -> str:
    resolved = os.path.realpath(os.path.expanduser(path))
    try:
        resolved.encode()
    except UnicodeEncodeError:
        raise bide.InvalidInput(f"the name of {resolved!r} is not valid Unicode: rename it") from None
    return resolved

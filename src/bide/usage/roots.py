"""Where the agents on this machine keep their data."""

import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import bide
from bide.usage.adapter import Adapter


def discover(adapters: Mapping[str, Adapter], expected_too: bool) -> Iterator[tuple[str, str]]:
    """Agents and their roots, by this process's variables. A usual root is `expected` even before it exists."""
    for name in adapters:
        try:
            roots = [_resolved(root) for root in adapters[name].roots(os.environ, Path.home())]
        except Exception as error:  # another package's fault must not keep the others from being read
            logging.getLogger("bide").warning("usage: cannot look for %s: %s: %s", name, type(error).__name__, error)
            continue
        for position, root in enumerate(roots):
            if os.path.exists(root) or (expected_too and position == 0):
                yield name, root


def meant(adapter: Adapter, given: str | os.PathLike[str]) -> str:
    """People also name the home folder that holds a root, or the folder or file inside it that holds the logs."""
    path = Path(_resolved(given))
    if not os.path.exists(path):
        raise bide.InvalidInput(f"{path} does not exist: give the folder in which {adapter.name} keeps its data")
    try:
        for candidate in (path, *adapter.roots({}, path), *path.parents[:4]):
            found = (Path(file.path) for file in adapter.files(candidate))
            if any(file.is_relative_to(path) for file in found):
                return _resolved(candidate)
    except OSError as error:
        raise bide.InvalidInput(f"{path} cannot be read: {error.strerror}") from None
    return str(path)


def _resolved(path: str | os.PathLike[str]) -> str:
    resolved = os.path.realpath(os.path.expanduser(path))
    try:
        resolved.encode()
    except UnicodeEncodeError:
        raise bide.InvalidInput(f"the name of {resolved!r} is not valid Unicode: rename it") from None
    return resolved

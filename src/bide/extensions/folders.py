"""The folders that an extension may use: its own, and those that the user chose. Nothing in them is trusted."""

import os
import stat
import sys
import tempfile
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from types import ModuleType

from bide.model.errors import Denied, InvalidInput
from bide.store import meta
from bide.store.base import Connection, Store

MOST_ENTRIES = 10_000
MOST_DEPTH = 32
_BLOCK = 4096
_SYSTEM = ("/proc", "/sys", "/dev")


class Unmeasurable(Exception):
    """A folder holds too much, or hides what it holds."""


def root(store: Store, db: Connection) -> Path:
    """Where extensions' own folders are: beside a SQLite store, and for a server's in the user's data folder."""
    if not store.shared:
        return Path(f"{store.location}-bide", "extensions").resolve()
    import platformdirs

    home = os.environ.get("BIDE_HOME") or platformdirs.user_data_dir("bide", appauthor=False)
    return Path(home, f"extensions-{meta.uid(db)}").resolve()


def size(folder: str | Path) -> int:
    """What it holds, in whole blocks, so that neither empty nor sparse files are free. Links are not followed."""
    total = entries = 0
    unread = [(os.fspath(folder), 0)]
    while unread:
        path, depth = unread.pop()
        try:
            with os.scandir(path) as listing:
                for entry in listing:
                    entries += 1
                    if entries > MOST_ENTRIES or depth >= MOST_DEPTH:
                        raise Unmeasurable(f"holds over {MOST_ENTRIES:,} entries, or folders nested {MOST_DEPTH} deep")
                    total += _blocks(entry)
                    if entry.is_dir(follow_symlinks=False):
                        unread.append((entry.path, depth + 1))
        except (FileNotFoundError, NotADirectoryError):  # It was removed or replaced meanwhile.
            continue
        except OSError as error:
            raise Unmeasurable(f"cannot be measured ({error.strerror})") from None
    return total


def _blocks(entry: os.DirEntry[str]) -> int:
    try:
        length = entry.stat(follow_symlinks=False).st_size
    except FileNotFoundError:
        return 0
    return max(1, -(-length // _BLOCK)) * _BLOCK


def remove(folder: str | Path) -> None:
    """Delete a folder, however deep. Each folder in it is first moved to the top, so that no path grows long."""
    if not os.path.isdir(folder):
        return
    names = (f".removing-{os.urandom(4).hex()}-{number}" for number in count())
    unread = [os.fspath(folder)]
    while unread:
        path = unread.pop()
        for entry in list(os.scandir(path)):
            if entry.is_dir(follow_symlinks=False):
                unread.append(os.path.join(folder, next(names)))
                os.rename(entry.path, unread[-1])
                continue
            if sys.platform == "win32":  # There a file that is read-only cannot be deleted.
                os.chmod(entry.path, stat.S_IWRITE)
            os.unlink(entry.path)
        if path != os.fspath(folder):
            os.rmdir(path)
    os.rmdir(folder)


def grantable(given: str | os.PathLike[str], writing: bool, store: Store, private: Iterable[str | Path]) -> str:
    """The real path of a folder that the user chose, unless it would give away the store, Bide or another extension."""
    text = os.path.expanduser(given)
    if "\0" in text or not os.path.isdir(text):
        raise InvalidInput(f"{text!r} is not a folder: choose one that exists")
    folder = Path(text).resolve()
    require_harmless(folder, writing, store, private)
    try:
        if writing:
            size(folder)
    except Unmeasurable as problem:
        raise Denied(f"{folder} {problem}: choose a folder of the extension's own") from None
    return str(folder)


def require_harmless(folder: Path, writing: bool, store: Store, private: Iterable[str | Path]) -> None:
    """This is asked again at each attempt, since the store or the app may have moved into the folder meanwhile."""
    sealed = [*private, *_SYSTEM] + ([] if store.shared else [f"{store.location}-bide"])
    if writing:
        sealed += [sys.prefix, sys.base_prefix, Path(__file__).parents[1], *_imported_packages()]
    precious = [*sealed, Path.home(), tempfile.gettempdir()] + ([] if store.shared else [store.location])
    if writing:
        # A frozen app's program lies outside `sys.prefix`, and is started again for each worker.
        precious += [sys.executable, *(entry or os.curdir for entry in sys.path)]
    for other in precious:
        if _is_within(Path(other), folder):
            raise Denied(f"{folder} cannot be given to an extension, since it holds {other}: choose a folder inside it")
    for other in sealed:
        if _is_within(folder, Path(other)):
            raise Denied(f"{folder} cannot be given to an extension, since it is part of {other}")


def _imported_packages() -> list[str]:
    """The folders of the packages that this process has imported from outside Python's own."""
    modules = [module for name, module in sys.modules.copy().items() if "." not in name]
    files = [vars(module).get("__file__") for module in modules if type(module) is ModuleType]
    pythons = (os.path.join(sys.prefix, ""), os.path.join(sys.base_prefix, ""))
    return [
        os.path.dirname(file)
        for file in files
        if isinstance(file, str) and os.path.basename(file).startswith("__init__.") and not file.startswith(pythons)
    ]


def _is_within(inner: Path, outer: Path) -> bool:
    """Folders are compared by identity too, since on some systems one has several spellings."""
    inner, outer = inner.resolve(), outer.resolve()
    if inner.is_relative_to(outer):
        return True
    return os.path.exists(outer) and any(os.path.exists(up) and up.samefile(outer) for up in (inner, *inner.parents))

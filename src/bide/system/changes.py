"""Finding out afterwards whether files have changed."""

import contextlib
import os
import stat
import time
from collections.abc import Iterator


def is_of_store(path: str, store: str) -> bool:
    """Such a change must not count, or storing one would be the next."""
    return path.startswith(store) and path[len(store) :].split(os.sep)[0] in ("", "-wal", "-shm", "-journal", "-bide")


def changed_since(path: str, recursive: bool, since_ms: int, store: str = "\0") -> bool:
    """Whether anything at `path` was created, changed or deleted after a Unix time. False if `path` is missing."""
    since = since_ms * 1_000_000

    def is_newer(status: os.stat_result) -> bool:
        # ctime catches a file moved in with its old date. A file dated in the future has not changed every time.
        return status.st_ctime_ns > since or since < status.st_mtime_ns <= time.time_ns()

    try:
        root = os.stat(path := os.path.realpath(path))
    except (OSError, ValueError):
        return False
    holder = os.path.dirname(store)  # This folder's times move whenever one of the store's files comes or goes.
    if path != holder and is_newer(root):  # A folder's own times cover its deleted entries.
        return True
    for entry in entries_of(path, recursive) if stat.S_ISDIR(root.st_mode) else ():
        if entry.path == holder or is_of_store(entry.path, store):
            continue
        with contextlib.suppress(OSError):
            if (recursive or not entry.is_dir(follow_symlinks=False)) and is_newer(entry.stat(follow_symlinks=False)):
                return True
    return False


def entries_of(root: str, recursive: bool) -> Iterator[os.DirEntry[str]]:
    """What a folder holds, passing over whatever cannot be read and never following a link."""
    pending = [root]
    while pending:
        with contextlib.suppress(OSError), os.scandir(pending.pop()) as entries:
            for entry in entries:
                yield entry
                if recursive and entry.is_dir(follow_symlinks=False):
                    pending.append(entry.path)

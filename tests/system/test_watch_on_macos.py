"""Our watch behind watchdog's own macOS back end. Only the native events are stand-ins."""

import importlib
import os
import sys
from types import SimpleNamespace
from unittest.mock import MagicMock

import pytest

from bide.system import watch

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it stands in for the native module")
FLAGS = ("created", "removed", "modified", "renamed", "inode_meta_mod", "xattr_mod", "owner_change", "root_changed")


@pytest.mark.parametrize(
    ("path", "is_directory", "flag", "is_change"),
    [
        ("sub", True, "created", True),
        ("gone", True, "removed", True),
        ("gone", True, "renamed", True),
        ("file", False, "modified", True),
        ("sub/deep", False, "modified", False),
        ("sub/deeper", True, "created", False),
    ],
)
def test_a_flat_watch_hears_of_its_own_entries_alone(tmp_path, monkeypatch, path, is_directory, flag, is_change):
    monkeypatch.setitem(sys.modules, "_watchdog_fsevents", MagicMock())
    fsevents = importlib.import_module("watchdog.observers.fsevents")
    observer, changes = fsevents.FSEventsObserver(), []
    monkeypatch.setattr(observer, "start", lambda: None)
    monkeypatch.setattr(watch, "sys", SimpleNamespace(platform="darwin"))
    monkeypatch.setattr(watch.FileWatcher, "_new_observer", lambda self: observer)
    watch.FileWatcher().watch(str(tmp_path), False, lambda: changes.append(path), pytest.fail)

    flags = {f"is_{name}": name == flag for name in FLAGS}
    native = SimpleNamespace(path=os.path.realpath(tmp_path / path), inode=1, is_directory=is_directory, **flags)
    (emitter,) = observer.emitters
    emitter.queue_events(0, [native])
    while not observer.event_queue.empty():
        observer.dispatch_events(observer.event_queue)
    assert bool(changes) == is_change

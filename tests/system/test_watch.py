import os
import queue
import shutil
import signal
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from support.programs import python_command, require, run_in_namespaces

from bide.system.changes import changed_since
from bide.system.watch import FileWatcher

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="inotify")

PATIENCE = 20


class Watch:
    def __init__(self, watcher, path, recursive=True):
        self.changed = threading.Event()
        self.failures = queue.SimpleQueue()
        self.end = watcher.watch(str(path), recursive, self.changed.set, self.failures.put)

    def failure(self):
        return self.failures.get(timeout=PATIENCE)

    def saw_change(self):
        return self.changed.wait(PATIENCE) and self.failures.empty()


@pytest.fixture
def watcher():
    watcher = FileWatcher(max_watches=3, max_folders=5)
    yield watcher
    watcher.close()


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root/sub").mkdir(parents=True)
    for name in ("root/note", "root/sub/deep", "outside"):
        (tmp_path / name).write_text("old")
    return tmp_path / "root"


CHANGES = {
    "create": lambda root: (root / "sub/new").write_text("new"),
    "write": lambda root: (root / "sub/deep").write_text("new"),
    "touch": lambda root: (root / "sub/deep").touch(),
    "delete": lambda root: (root / "sub/deep").unlink(),
    "rename": lambda root: (root / "sub/deep").rename(root / "sub/other"),
    "move in": lambda root: (root.parent / "outside").rename(root / "sub/inside"),
    "move out": lambda root: (root / "sub").rename(root.parent / "elsewhere"),
    "new folder": lambda root: (root / "sub/folder").mkdir(),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_is_reported(watcher, root, change):
    watch = Watch(watcher, root)
    CHANGES[change](root)
    assert watch.saw_change()


@linux_only
def test_reading_wakes_nothing(watcher, root, context_switches):
    watches = [Watch(watcher, root), Watch(watcher, root / "note")]
    before = context_switches()
    shutil.copytree(root, root.parent / "backup")
    (root / "note").open("a").close()
    assert context_switches() == before
    assert not any(watch.changed.is_set() for watch in watches)


@linux_only
def test_changes_beside_or_below_a_watch_are_ignored(watcher, root, context_switches):
    shallow, single, deep = Watch(watcher, root, recursive=False), Watch(watcher, root / "note"), Watch(watcher, root)
    (root / "sub/deep").write_text("new")
    assert deep.saw_change()
    context_switches()
    assert not shallow.changed.is_set()
    (root / "sibling").write_text("new")
    assert shallow.saw_change()
    context_switches()
    assert not single.changed.is_set()


@linux_only
def test_a_file_is_followed_through_an_editors_saves(watcher, root, context_switches):
    note = root / "note"

    def replace():
        (root / "draft").write_text("new")
        (root / "draft").replace(note)

    def back_up_and_rewrite():
        note.rename(root / "note~")
        note.write_text("newer")

    watch = Watch(watcher, note)
    for save in (replace, back_up_and_rewrite, replace, note.touch):
        save()
        assert watch.saw_change()
        context_switches()
        watch.changed.clear()


def test_a_linked_folder_is_watched_at_its_target(watcher, root):
    (root.parent / "link").symlink_to(root)
    watch = Watch(watcher, root.parent / "link")
    (root / "note").write_text("new")
    assert watch.saw_change()


def test_a_missing_path_fails_at_once(watcher, root):
    watch = Watch(watcher, root / "absent")
    assert watch.failures.get_nowait() == f"{root / 'absent'} does not exist"
    watch.end()
    assert "cannot be watched" in Watch(watcher, "nul\0").failure()


@pytest.mark.parametrize("name", [".", "note"])
@pytest.mark.parametrize("remove", [shutil.rmtree, lambda root: root.rename(root.parent / "moved")])
def test_losing_the_path_fails_and_it_can_be_watched_again(watcher, root, name, remove):
    watch = Watch(watcher, root / name)
    remove(root)
    assert watch.failure() == f"{root / name} was deleted or moved away"
    root.mkdir()
    (root / "note").touch()
    again = Watch(watcher, root / name)
    (root / "note").write_text("new")
    assert again.saw_change()
    assert watch.failures.empty()


def test_a_file_that_stays_deleted_fails(watcher, root):
    watch = Watch(watcher, root / "note")
    (root / "note").unlink()
    assert "deleted or moved away" in watch.failure()
    assert not watch.changed.is_set()


def test_ending_a_watch_frees_its_place_and_spares_the_others(watcher, root):
    first, second, _ = (Watch(watcher, root) for _ in range(3))
    assert Watch(watcher, root).failure() == "no more than 3 paths can be watched at once"
    first.end()
    first.end()
    last = Watch(watcher, root)
    (root / "note").write_text("new")
    assert second.saw_change()
    assert last.saw_change()
    assert not first.changed.is_set()


def test_too_many_folders_fail_whether_old_or_new(watcher, root):
    watch = Watch(watcher, root)
    (root / "a/b/c/d").mkdir(parents=True)
    assert "more than 5 folders" in watch.failure()
    assert "more than 5 folders" in Watch(watcher, root).failure()
    assert Watch(watcher, root, recursive=False).failures.empty()


def test_close_ends_every_thread(watcher, root):
    earlier = set(threading.enumerate())
    Watch(watcher, root)
    started = set(threading.enumerate()) - earlier
    watcher.close()
    for thread in started:
        thread.join(PATIENCE)
    assert started
    assert not any(thread.is_alive() for thread in started)


def exhaust_the_limit(root):
    Path("/proc/sys/user/max_inotify_watches").write_text("3")  # the namespace's own limit
    watcher = FileWatcher()
    watch = Watch(watcher, root)
    assert watch.failures.empty()
    Path(root, "third/fourth").mkdir(parents=True)
    assert "system's limit" in watch.failure()
    assert "system's limit" in Watch(watcher, root).failure()
    assert Watch(watcher, Path(root, "sub")).failures.empty()


@linux_only
def test_the_systems_limit_fails_a_watch_whether_met_early_or_late(root):
    run_in_namespaces(exhaust_the_limit, root)


def unmount(root):
    subprocess.run(["mount", "-t", "tmpfs", "drive", root], check=True)
    watch = Watch(FileWatcher(), root)
    subprocess.run(["umount", root], check=True)
    assert "deleted or moved away" in watch.failure()
    assert not watch.changed.is_set()


@linux_only
def test_unmounting_fails_a_watch(root):
    require("mount")
    run_in_namespaces(unmount, root)


def print_failure(root):
    watch = Watch(FileWatcher(), root)
    print("watching", flush=True)
    print(watch.failure())


@linux_only
def test_an_overflowing_kernel_queue_fails_a_watch(root):
    capacity = int(Path("/proc/sys/fs/inotify/max_queued_events").read_text())
    with subprocess.Popen(python_command(print_failure, root), stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout.readline() == "watching\n"
        child.send_signal(signal.SIGSTOP)
        try:
            os.waitpid(child.pid, os.WUNTRACED)
            for _ in range(capacity // 2 + 1):  # by turns, since the kernel merges an event with its twin
                os.utime(root / "note")
                os.utime(root / "sub/deep")
        finally:
            child.send_signal(signal.SIGCONT)
        assert "faster than the system could report" in child.stdout.read()


def moment(root):
    """A Unix time in ms that is after every earlier change and before every later one, by the file system's clock."""
    clock = root.parent / "clock"
    clock.touch()
    now = clock.stat().st_mtime_ns // 1_000_000 + 1
    while clock.stat().st_mtime_ns <= now * 1_000_000:
        clock.touch()
    return now


@pytest.mark.parametrize("change", CHANGES)
def test_changed_since_finds_a_change(root, change):
    since = moment(root)
    (root / "sub/deep").read_text()
    assert not changed_since(str(root), True, since)
    CHANGES[change](root)
    assert changed_since(str(root), True, since)


def test_changed_since_keeps_to_its_path(root):
    (root / "link").symlink_to(root.parent)
    since = moment(root)
    (root.parent / "outside").write_text("new")
    assert not changed_since(str(root), True, since)
    (root / "sub/new").touch()
    assert not changed_since(str(root), False, since)
    assert not changed_since(str(root / "note"), True, since)
    (root / "note").write_text("new")
    assert changed_since(str(root), False, since)
    assert changed_since(str(root / "note"), False, since)
    assert not changed_since(str(root / "absent"), True, 0)


def test_a_file_dated_in_the_future_is_not_forever_changed(root):
    os.utime(root / "note", (0, time.time() + 86400))
    assert not changed_since(str(root), True, moment(root))


def test_only_the_stores_own_files_are_passed_over(root):
    watcher, since = FileWatcher(store=str(root / "app.db")), moment(root)
    (root / "app.db-bide").mkdir()
    for name in ("app.db", "app.db-wal", "app.db-bide/lock"):
        (root / name).touch()
    assert not watcher.changed_since(str(root), True, since)
    watch = Watch(watcher, root)
    (root / "app.db.sql").touch()
    assert (watch.saw_change(), watcher.changed_since(str(root), True, since)) == (True, True)
    watcher.close()

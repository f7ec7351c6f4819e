"""The notes app, with a script that presses its buttons and answers its dialogs as a user would."""

import json
import os
import sys
import time
import traceback
from pathlib import Path

import backend
import notes
import roles

import bide

report = {}


def until(condition):
    deadline = time.monotonic() + 60
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        yield
    return result


class User:
    def __init__(self, qt):
        from PySide6 import QtCore, QtTest, QtWidgets

        self.qt, self.widgets, self.later, self.keys = qt, QtWidgets, QtCore.QTimer.singleShot, QtTest.QTest.keyClicks
        self.window = next(each for each in qt.topLevelWidgets() if each.windowTitle() == "Notes")

    def press(self, label):
        self.later(0, self.window.findChild(self.widgets.QPushButton, label).click)
        yield

    def dialog(self, kind):
        yield from until(lambda: type(self.qt.activeModalWidget()) is kind)
        return self.qt.activeModalWidget()

    def pick(self, path):
        dialog = yield from self.dialog(self.widgets.QFileDialog)
        dialog.findChild(self.widgets.QLineEdit, "fileNameEdit").setText(os.path.abspath(path))
        dialog.accept()

    def agree(self):
        box = yield from self.dialog(self.widgets.QMessageBox)
        text = box.text()
        box.button(box.StandardButton.Yes).click()
        yield
        return text

    def rows(self, widget):
        return [widget.item(row).text() for row in range(widget.count())]

    def sees_plugin(self, words):
        rows = self.window.plugins.list
        yield from until(lambda: any(row.startswith(words) for row in self.rows(rows)))
        rows.setCurrentRow(next(number for number, row in enumerate(self.rows(rows)) if row.startswith(words)))

    def search(self, words):
        page = self.window.notes
        page.titles.clear()
        page.query.setText(words)
        yield from self.press("Search")
        return (yield from until(lambda: self.rows(page.titles)))

    def save(self, text):
        self.window.notes.title.setText("list")
        self.window.notes.text.setPlainText(text)
        yield from self.press("Save")
        yield from until(lambda: "list" in backend.titles() and backend.read("list")["text"] == text)


def is_idle(*jobs):
    return not any(job.counts for job in backend.app.status(only=jobs).jobs)


def story(qt, server):
    user, app = User(qt), backend.app
    for id in ("search", "sync", "export"):
        yield from user.press("Install or update")
        yield from user.pick(f"{id}-1.0.0.bidex")
        report[f"consent to {id}"] = yield from user.agree()
        yield from user.sees_plugin(f"{id} 1.0.0: enabled")
    yield from user.press("Settings")
    yield from user.pick("exports")
    yield from user.sees_plugin("sync")
    yield from user.press("Settings")
    form = yield from user.dialog(user.widgets.QDialog)
    user.keys(form.findChild(user.widgets.QLineEdit, "server"), f"{server}/sync")
    form.accept()
    report["consent to the server"] = yield from user.agree()

    yield from user.press("Import")
    yield from user.pick("inbox")
    yield from until(lambda: Path("all synced").exists() and is_idle("import_folder", "search/index"))
    report["found"] = yield from user.search("word749")
    app.get("export/write").now()
    report["notice"] = yield from until(user.window.statusBar().currentMessage)

    yield from user.press("Install or update")
    yield from user.pick("search-1.1.0.bidex")
    yield from user.sees_plugin("search 1.1.0: enabled")
    report["found after the update"] = yield from user.search("word7")
    yield from user.sees_plugin("sync")
    yield from user.press("Revoke")
    yield from user.agree()
    yield from user.sees_plugin("sync 1.0.0: revoked")

    app.device.set(online=False)
    for text in ("one", "two", "three", "hang"):
        yield from user.save(text)
    report["offline"] = app.why("deliver").codes
    app.device.set(online=True)
    yield from until(Path("hanging").exists)
    report["closed at"] = time.time()
    print(json.dumps(report), flush=True)
    user.window.close()


def drive(server):
    from PySide6.QtCore import QTimer
    from PySide6.QtWidgets import QApplication

    qt = QApplication([])
    steps = story(qt, server)

    def step():
        try:
            next(steps, None)
        except Exception:
            traceback.print_exc()
            print(getattr(qt.activeModalWidget(), "text", str)(), file=sys.stderr, flush=True)
            os._exit(1)

    timer = QTimer(interval=20, timeout=step)
    timer.start()
    return notes.main()


if __name__ == "__main__":
    if not os.environ.get("FORGET_THE_CALL"):
        bide.freeze_support()
    sys.exit(drive(os.environ["NOTES_SERVER"]) if len(sys.argv) == 1 else roles.main())

"""The icon and its menu. Whatever touches the store does so in another thread, so that Exit always answers."""

import logging
import os
import signal
import socket
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import partial

from PySide6.QtCore import QObject, QRect, QSocketNotifier, Qt, QTimer, Signal
from PySide6.QtGui import QColor, QCursor, QIcon, QPainter, QPixmap
from PySide6.QtWidgets import QApplication, QMenu, QSystemTrayIcon

from bide.api.app import App
from bide.model.errors import BideError, Conflict
from bide.runtime.owners import Running
from bide.tray.glance import Glance, Mood, glance

log = logging.getLogger("bide")

_GRACE, _LAST_RESORT = 3.0, 8.0
_GATHER = 250
_LONGEST_LINE = 90
# A colour and a sign, for those who cannot tell the colours apart. The sign is rectangles on a grid of 16.
_FACES: dict[Mood, tuple[str, list[tuple[int, int, int, int]]]] = {
    "idle": ("#2e7d32", [(7, 3, 2, 6), (7, 7, 5, 2)]),
    "running": ("#1565c0", [(5, 4, 2, 8), (7, 5, 2, 6), (9, 6, 2, 4), (11, 7, 1, 2)]),
    "waiting": ("#b26a00", [(3, 7, 2, 2), (7, 7, 2, 2), (11, 7, 2, 2)]),
    "paused": ("#616161", [(5, 4, 2, 8), (9, 4, 2, 8)]),
    "attention": ("#c62828", [(7, 3, 2, 6), (7, 11, 2, 2)]),
}


def _draw(mood: Mood) -> QIcon:
    colour, sign = _FACES[mood]
    image = QPixmap(64, 64)
    image.fill(Qt.GlobalColor.transparent)
    with QPainter(image) as painter:
        painter.setRenderHint(QPainter.RenderHint.Antialiasing)
        painter.scale(4, 4)
        painter.setPen(Qt.PenStyle.NoPen)
        painter.setBrush(QColor(colour))
        painter.drawEllipse(0, 0, 16, 16)
        for rectangle in sign:
            painter.fillRect(QRect(*rectangle), QColor("white"))
    return QIcon(image)


def _label(text: str) -> str:
    """To Qt, `&` marks a shortcut."""
    line = " ".join(text.split())
    return (line if len(line) <= _LONGEST_LINE else f"{line[: _LONGEST_LINE - 1]}…").replace("&", "&&")


class Tray(QObject):
    changed, seen, refused, ended = Signal(), Signal(object), Signal(str), Signal()

    def __init__(self, app: App, open_dashboard: Callable[[], None]) -> None:
        super().__init__()
        self._app, self._shown, self._looking = app, Glance("idle", "Starting"), threading.Lock()
        self._menu = menu = QMenu()
        self._headline = menu.addAction("")
        self._headline.setEnabled(False)
        menu.addSeparator()
        menu.addAction("Open the &dashboard", lambda: self._act(open_dashboard))
        self._pause = menu.addAction("", lambda: self._act(app.resume if self._shown.paused else app.pause))
        self._jobs = menu.addMenu("Run &now")
        menu.addSeparator()
        self._exit = menu.addAction("", self.ended.emit)
        menu.aboutToShow.connect(self.changed)
        self.icon = QSystemTrayIcon(self)
        self.icon.setContextMenu(menu)
        self.icon.activated.connect(self._clicked)
        # A busy owner announces each step. They are looked at together, and an idle one causes no look at all.
        self._gathering = QTimer(self)
        self._gathering.setSingleShot(True)
        self._gathering.timeout.connect(lambda: self._act(self._look))
        self.changed.connect(self._gather)
        self.seen.connect(self._show)
        self.refused.connect(self._warn)
        self._show(self._shown)

    def _gather(self) -> None:
        if not self._gathering.isActive():
            self._gathering.start(_GATHER)

    def _clicked(self, how: QSystemTrayIcon.ActivationReason) -> None:
        # macOS opens the menu itself.
        if how is QSystemTrayIcon.ActivationReason.Trigger and QApplication.platformName() != "cocoa":
            self._menu.popup(QCursor.pos())

    def _act(self, action: Callable[[], object]) -> None:
        def act() -> None:
            try:
                action()
            except BideError as error:
                self.refused.emit(str(error))

        threading.Thread(target=act, name="bide-tray", daemon=True).start()

    def _look(self) -> None:
        with self._looking:
            try:
                self.seen.emit(glance(self._app.status()))
            except BideError as error:
                self.seen.emit(Glance("attention", str(error)))

    def _run_now(self, job: str) -> None:
        self._act(lambda: self._app.get(job).now())

    def _warn(self, problem: str) -> None:
        self.icon.showMessage(self._app.name, problem, QSystemTrayIcon.MessageIcon.Warning)

    def _show(self, now: Glance) -> None:
        before, self._shown = self._shown, now
        self.icon.setIcon(_draw(now.mood))
        self.icon.setToolTip(f"{self._app.name}: {now.headline}")
        self._headline.setText(_label(now.headline))
        self._pause.setText("&Resume all jobs" if now.paused else "&Pause all jobs")
        self._exit.setText(_label(now.exit).replace("Exit", "E&xit", 1))
        self._jobs.setEnabled(bool(now.jobs))
        # While the names stay the same, an open menu keeps its place.
        if [name for name, _ in now.jobs] != [name for name, _ in before.jobs]:
            self._jobs.clear()
            for name, _ in now.jobs:
                self._jobs.addAction(name, partial(self._run_now, name))
        for action, (name, standing) in zip(self._jobs.actions(), now.jobs, strict=True):
            action.setText(_label(f"{name} ({standing})"))


def show(app: App, open_dashboard: Callable[[], None]) -> None:
    """Run the app's jobs, or stand by for the owner that does, until Exit is chosen."""
    qt = QApplication([f"bide-{app.name}"])
    qt.setQuitOnLastWindowClosed(False)
    if not QSystemTrayIcon.isSystemTrayAvailable():
        raise Conflict("this desktop has no tray: on GNOME, add the AppIndicator extension; or use `bide run`")
    tray = Tray(app, open_dashboard)
    tray.ended.connect(qt.quit)
    with ExitStack() as stack:
        # Python handles a signal only when it runs, and an idle Qt would never let it.
        waking, woken = map(stack.enter_context, socket.socketpair())
        waking.setblocking(False)
        stack.callback(signal.set_wakeup_fd, signal.set_wakeup_fd(waking.fileno()))
        notifier = QSocketNotifier(woken.fileno(), QSocketNotifier.Type.Read)
        notifier.activated.connect(lambda: woken.recv(64))
        stack.callback(app.follow(tray.changed.emit))
        owner = stack.enter_context(app.running(workers=True))
        _stop_on_signals(owner, lambda: QTimer.singleShot(0, qt.quit))
        threading.Thread(target=_end_with, args=(owner, tray), daemon=True).start()
        tray.changed.emit()
        tray.icon.show()
        qt.exec()
        tray.icon.hide()
        for seconds, action in ((_GRACE, partial(owner.stop, now=True)), (_LAST_RESORT, _leave_now)):
            timer = threading.Timer(seconds, action)
            timer.daemon = True
            timer.start()


def _stop_on_signals(owner: Running, exit: Callable[[], None]) -> None:
    """The first lets attempts finish, as it does for `bide run`. A second is the same as Exit."""
    actions = iter([owner.stop])
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: next(actions, exit)())


def _end_with(owner: Running, tray: Tray) -> None:
    """An icon must not go on showing an owner that has ended. If it failed, leaving the `with` raises the cause."""
    with suppress(Exception):
        owner.wait()
    tray.ended.emit()


def _leave_now() -> None:
    log.error("the owner did not stop in time; the next one will recover its runs")
    os._exit(1)

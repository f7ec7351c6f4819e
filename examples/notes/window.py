"""The window: notes on one tab, and plug-ins on the other."""

from collections.abc import Callable

import backend
from PySide6 import QtWidgets
from PySide6.QtCore import Qt, Signal

import bide

extensions = backend.app.extensions


def ask(parent: QtWidgets.QWidget, title: str, lines: list[str], question: bool = True) -> bool:
    """Much of this text is a stranger's, so it is never read as markup."""
    box = QtWidgets.QMessageBox(parent)
    box.setWindowTitle(title)
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText("\n".join(lines))
    buttons = QtWidgets.QMessageBox.StandardButton
    box.setStandardButtons(buttons.Yes | buttons.No if question else buttons.Ok)
    box.setDefaultButton(buttons.No if question else buttons.Ok)  # A stray Enter must not consent.
    return box.exec() == buttons.Yes


class Page(QtWidgets.QWidget):
    def __init__(self, parts: list[QtWidgets.QWidget], actions: dict[str, Callable[[], None]]) -> None:
        super().__init__()
        column, row = QtWidgets.QVBoxLayout(self), QtWidgets.QHBoxLayout()
        for part in parts:
            column.addWidget(part)
        column.addLayout(row)
        for label, action in actions.items():
            button = QtWidgets.QPushButton(label, objectName=label)
            button.clicked.connect(lambda _=False, action=action: self.attempt(action))
            row.addWidget(button)

    def attempt(self, action: Callable[[], None]) -> None:
        try:
            action()
        except bide.BideError as error:
            ask(self, "That did not work", [str(error)], question=False)


class Notes(Page):
    def __init__(self) -> None:
        self.query = QtWidgets.QLineEdit(placeholderText="Words to search for")
        self.titles = QtWidgets.QListWidget()
        self.title = QtWidgets.QLineEdit(placeholderText="Title")
        self.text = QtWidgets.QPlainTextEdit()
        actions = {"Search": self.search, "Save": self.save, "Import": self.import_folder}
        super().__init__([self.query, self.titles, self.title, self.text], actions)
        self.searching: bide.Run | None = None
        self.titles.itemClicked.connect(lambda item: self.open(item.text()))
        self.show_titles(backend.titles())

    def show_titles(self, titles: list[str]) -> None:
        self.titles.clear()
        self.titles.addItems(titles)

    def open(self, title: str) -> None:
        self.title.setText(title)
        self.text.setPlainText(backend.read(title)["text"])

    def save(self) -> None:
        backend.save(self.title.text(), self.text.toPlainText())
        self.show_titles(backend.titles())

    def import_folder(self) -> None:
        if folder := QtWidgets.QFileDialog.getExistingDirectory(self, "A folder of text files"):
            backend.import_folder.enqueue(folder=folder)

    def search(self) -> None:
        if not self.query.text().strip():
            self.show_titles(backend.titles())
            return
        job = backend.app.get("search/find")
        self.searching = job.options(priority="interactive").enqueue(words=self.query.text())

    def on_change(self, change: bide.ExtensionChange) -> None:
        search = self.searching
        if search and change.run == search.id and change.state in ("succeeded", "failed"):
            # The answer is a stranger's, so only titles that exist are shown. A failure raises, and is shown too.
            known = backend.titles()
            self.attempt(lambda: self.show_titles([title for title in search.result() if title in known]))


class Plugins(Page):
    def __init__(self) -> None:
        self.list = QtWidgets.QListWidget()
        actions = {"Install or update": self.install, "Settings": self.configure, "Revoke": self.revoke}
        super().__init__([self.list], actions)
        self.refresh()

    def refresh(self) -> None:
        row, self.shown = self.list.currentRow(), extensions.list()
        self.list.clear()
        self.list.addItems(
            ["; ".join([f"{each.id} {each.version}: {each.standing}", *each.held]) for each in self.shown]
        )
        self.list.setCurrentRow(max(0, row))

    def selected(self) -> bide.ExtensionInfo:
        if not self.shown:
            raise bide.NotFound("Install a plug-in first.")
        return extensions.get(self.shown[self.list.currentRow()].id)

    def install(self) -> None:
        file, _ = QtWidgets.QFileDialog.getOpenFileName(self, "A plug-in", filter="Plug-ins (*.bidex)")
        if not file:
            return
        review = extensions.review(file)
        if review.replaces:
            review = extensions.update(file)
        lines = review.changes if review.replaces else review.summary
        if review.wider and ask(self, f"Allow {review.id} {review.version}?", lines):
            backend.install(review)

    def configure(self) -> None:
        info = self.selected()
        values = self.ask_for(info.settings) if info.settings else {}
        widenings = extensions.review_settings(info.id, values)
        if values and (not widenings or ask(self, f"Allow {info.id} this?", widenings)):
            extensions.configure(info.id, values, consent=True)
        for folder in info.folders:
            purpose = "write in" if folder.writable else "read"
            if path := QtWidgets.QFileDialog.getExistingDirectory(self, f"A folder for {info.id} to {purpose}"):
                extensions.grant_folder(info.id, folder.name, path)

    def ask_for(self, settings: list[bide.ExtensionSetting]) -> dict[str, str]:
        """Bide reads each type from text, so one kind of field will do. Only what was edited is returned."""
        dialog = QtWidgets.QDialog(self)
        form, fields = QtWidgets.QFormLayout(dialog), {}
        for setting in settings:
            field = fields[setting.name] = QtWidgets.QLineEdit(objectName=setting.name)
            if setting.type == "secret":
                field.setEchoMode(QtWidgets.QLineEdit.EchoMode.Password)
            elif setting.value is not None:
                field.setText(str(setting.value))
            form.addRow(QtWidgets.QLabel(setting.label, textFormat=Qt.TextFormat.PlainText), field)
        form.addRow(QtWidgets.QPushButton("OK", clicked=dialog.accept))
        return {name: field.text() for name, field in fields.items() if field.isModified()} if dialog.exec() else {}

    def revoke(self) -> None:
        info = self.selected()
        if ask(self, f"Revoke {info.id}?", [extensions.CONSEQUENCES["stop_and_revoke"]]):
            extensions.revoke(info.id)


class Window(QtWidgets.QMainWindow):
    changed = Signal(object)

    def __init__(self) -> None:
        super().__init__(windowTitle="Notes")
        self.notes, self.plugins = Notes(), Plugins()
        tabs = QtWidgets.QTabWidget()
        tabs.addTab(self.notes, "Notes")
        tabs.addTab(self.plugins, "Plug-ins")
        self.setCentralWidget(tabs)
        # Bide calls from a thread of its own, and the signal carries each change over to the window's.
        self.changed.connect(self.on_change)
        self.stop_watching = extensions.watch(self.changed.emit)

    def on_change(self, change: bide.ExtensionChange) -> None:
        self.notes.on_change(change)
        if change.kind == "notice":
            self.statusBar().showMessage(f"{change.extension}: {change.text}")
        elif change.kind in ("changed", "needs_consent", "quarantined"):
            self.plugins.refresh()

    def closeEvent(self, event: object) -> None:  # noqa: N802
        self.stop_watching()

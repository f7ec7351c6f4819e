"""A small notes app with an offline outbox and plug-ins. `pyinstaller notes.py` builds it."""

import sys

import backend

import bide


def main() -> int:
    # Qt is imported only here, so that Bide's workers and services do not load it.
    from PySide6.QtWidgets import QApplication
    from window import Window

    qt = QApplication.instance() or QApplication(sys.argv)
    with backend.app.running() as running:
        window = Window()
        window.show()
        code = qt.exec()
        running.stop(quickly=True)
    return code


if __name__ == "__main__":
    bide.freeze_support()
    sys.exit(main())

import shlex
import sys

import pytest

import bide
from bide.cli import main, target


@pytest.fixture
def own():
    """A client of the command's own store."""
    app = bide.App("bide")
    yield app
    app.close()


@pytest.fixture
def cli(project, own, monkeypatch, capsys):
    """The command, in this process, which is ten times as quick. It returns what was printed."""
    monkeypatch.chdir(project.folder)
    monkeypatch.setattr(target.Target, "app", own)
    monkeypatch.setattr("gc.freeze", lambda: None)
    # The command sets up the log and the signals of its process, which here is the tests'.
    monkeypatch.setattr("bide.cli.run.show_log", lambda *arguments, **options: None)
    monkeypatch.setattr("bide.cli.run.interrupt_on_termination", lambda: None)

    def run(line, *words, expect=0):
        monkeypatch.setattr(sys, "argv", ["bide", *shlex.split(line), *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            main()
        printed = capsys.readouterr()
        assert (ended.value.code or 0) in (expect if isinstance(expect, tuple) else [expect]), printed
        run.out = printed.out
        return printed.out + printed.err

    return run
